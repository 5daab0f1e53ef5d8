"""Push recipes for other machines, and run `dunnage build`."""

import base64
import json
import os
import tarfile

import pytest

from dunnage import Plugins, runtime
from dunnage.backends import Backend, ImageMonitor
from dunnage.errors import ImageError
from dunnage_images.builder import EngineBuilder
from tests.engines import IMAGE
from tests.images import run_cli
from tests.support import write_file

TASKS_TEMPLATE = f"""
from dunnage import ContainerTask, Image
image = Image({IMAGE!r}).clone(registry="127.0.0.1:5000/team", name="NAME").with_commands("echo NAME >/name")
recipe = ContainerTask("recipe", image, ["cat", "/name"], cache="auto")
plain = ContainerTask("plain", {IMAGE!r}, ["true"])
"""


@pytest.fixture(autouse=True)
def auth_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "config.json"))
    return write_file(tmp_path / "config.json", "{}")


@pytest.fixture
def image_name(tmp_path):
    """Write tasks.py with a unique image name, and return that name."""
    name = f"n{os.urandom(4).hex()}"
    write_file(tmp_path / "tasks.py", TASKS_TEMPLATE.replace("NAME", name))
    return name


def test_build_command_builds_and_pushes_only_missing_image(image_name, make_task, engines, backend):
    image_id = run_cli("build", "tasks.py:recipe", "--backend", backend).stdout.strip()
    client = engines.get_client(backend)
    assert client.inspect_image(image_id)["RepoTags"][0].startswith(f"localhost/{image_name}:")
    assert not (engines.directory / f"registry-5000/docker/registry/v2/repositories/team/{image_name}").exists()

    first_push = run_cli("build", "tasks.py:recipe", "--push", DUNNAGE_BACKEND=backend)
    assert ("Building" in first_push.stderr, "Pushing" in first_push.stderr) == (False, True)
    for tag in client.inspect_image(image_id)["RepoTags"]:
        client.remove_image(tag)
    second_push = run_cli("build", "tasks.py:recipe", "--push", "--backend", backend)
    assert (second_push.stdout, second_push.stderr) == (first_push.stdout, "")
    assert make_task(first_push.stdout.strip(), "cat /name")() == image_name


def test_build_and_inspect_commands_print_recipe_without_engine(image_name):
    env = dict.fromkeys(["DOCKER_HOST", "CONTAINER_HOST"], "unix:///nonexistent")
    env["PATH"] = "/nonexistent"  # An installed Apptainer would build the recipe.
    expected = f'FROM {IMAGE}\nRUN ["/bin/sh", "-ec", "echo {image_name} >/name"]\n'
    assert run_cli("build", "tasks.py:recipe", "--dockerfile", **env).stdout == expected
    assert f"command(echo {image_name} >/name)" in run_cli("inspect", "tasks.py:recipe", **env).stdout
    assert "is not a recipe" in run_cli("build", "tasks.py:plain", expected_exit_code=3, **env).stderr
    assert "needs Docker or Podman" in run_cli("build", "tasks.py:recipe", expected_exit_code=6, **env).stderr


@pytest.mark.parametrize("backend", ["docker"], indirect=True)
def test_serialized_task_refers_to_pushed_image(image_name, make_task):
    spec_json = json.dumps(json.loads(run_cli("serialize", "tasks.py:recipe").stdout))
    [reference] = [text for text in spec_json.split('"') if text.startswith(f"127.0.0.1:5000/team/{image_name}:")]
    assert make_task(reference, "cat /name", pull="always")() == image_name
    assert IMAGE not in spec_json


def test_backend_without_engine_gets_image_from_registry_or_archive(make_task, busybox):
    class ClusterBackend(Backend):
        def resolve(self, image, options, progress):
            return image

        prepare = None

    monitor = ImageMonitor(lambda: None, print, Plugins.default())
    options, expected_value = make_task(busybox).options, busybox.steps[0].values[0]
    with pytest.raises(ImageError, match=r"has to be in a registry.*clone\(registry="):
        ClusterBackend().resolve_recipe(EngineBuilder(busybox, options), options, monitor)
    builder = EngineBuilder(busybox.clone(registry="127.0.0.1:5000"), options)
    assert make_task(ClusterBackend().resolve_recipe(builder, options, monitor), "echo $TEST")() == expected_value

    builder.save(monitor, builder.build(monitor), "saved.tar")
    with tarfile.open("saved.tar") as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        assert f"TEST={expected_value}" in json.load(archive.extractfile(manifest["Config"]))["config"]["Env"]


def test_push_uses_stored_credentials(make_task, busybox, auth_file):
    task = make_task(busybox.clone(registry="127.0.0.1:5001"))
    with pytest.raises(ImageError, match=r"(?s)cannot push 127\.0\.0\.1:5001/dunnage:.*auth"):
        runtime.registry_uri(task.image, task.options)
    credentials = {"auth": base64.b64encode(b"tester:letmein").decode()}
    auth_file.write_text(json.dumps({"auths": {"127.0.0.1:5001": credentials}}))
    assert make_task(runtime.registry_uri(task.image, task.options), "echo ran", pull="always")() == "ran"
