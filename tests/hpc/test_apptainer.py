"""Images, limits and configuration of the apptainer backend. The slurm backend resolves images in the same way."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Cache, File, Image, Options, Resources, Stdout
from dunnage.backends import compute_portable_id
from dunnage.errors import ContainerFailed, DefinitionError, ImageError, InputError, TaskTimeout
from dunnage_apptainer.backend import ApptainerBackend
from dunnage_apptainer.launcher import Launcher
from dunnage_apptainer.references import get_source_uri
from tests.engines import IMAGE, make_busybox_layer
from tests.engines.registry import FULL_CONFIG, NATIVE_ARCHITECTURE, make_image_config, publish_index
from tests.hpc import write_image_archive
from tests.support import make_shell_task, write_file


@pytest.fixture
def backend_name():
    return "apptainer"


@pytest.fixture
def store_directory(task_options, tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_APPTAINER_IMAGES", str(directory := tmp_path / "store"))
    return directory


@pytest.fixture
def registry(store_directory, engines, tmp_path, monkeypatch):
    """Run Apptainer in the engines' network namespace, where it can reach only their registry."""
    checksum = subprocess.check_output(["cksum"], input=f"{engines.directory}\n", text=True).split()[0]
    command = f"nsenter --net=/run/netns/engines-{checksum} {shutil.which('apptainer')}"
    script = f'#!/bin/sh\necho "$2" >> {tmp_path}/commands\nexec {command} "$@"\n'
    (wrapper := write_file(tmp_path / "bin/apptainer", script)).chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    repository = f"hpc-{os.urandom(4).hex()}"

    class Registry:
        def publish_version(self, version):
            configs = {architecture: {"Env": [f"V={version}"]} for architecture in ("amd64", "arm64")}
            return publish_index(engines, repository, make_busybox_layer(), configs)

        def count_pulls(self):
            return (tmp_path / "commands").read_text().split().count("pull")

    return Registry()


def test_source_uri_is_normalized_as_in_docker():
    assert set(map(get_source_uri, ["python", "library/python:latest", "docker://index.docker.io/python"])) == {
        "docker://docker.io/library/python:latest"
    }
    assert get_source_uri("host:5000/a/b") == "docker://host:5000/a/b:latest"
    assert get_source_uri("quay.io/a/b:1@sha256:ab") == "docker://quay.io/a/b@sha256:ab"


def test_pull_policy_determines_when_image_is_pulled(make_task, registry, store_directory):
    task = make_task("echo $V", image=registry.publish_version(1), cache="auto")
    always_pull_task, never_pull_task = task.override(pull="always"), task.override(pull="never")
    with pytest.raises(ImageError, match="pull is 'never'"):
        never_pull_task()
    assert task() == never_pull_task() == "1"
    assert registry.count_pulls() == 1
    assert always_pull_task.run({}).cached
    registry.publish_version(2)
    assert [task(), always_pull_task(), task()] == ["1", "2", "2"]
    assert sorted(path.suffix for path in store_directory.iterdir()) == [".json", ".lock", ".sif", ".sif"]


def test_pulled_image_has_portable_id_of_its_config(registry, engines, store_directory):
    def resolve_image(**options):
        return ApptainerBackend().resolve(reference, Options(**options), lambda done, total: None)

    layer, configs = make_busybox_layer(), dict.fromkeys([NATIVE_ARCHITECTURE, "s390x"], FULL_CONFIG)
    reference = publish_index(engines, f"hpc-{os.urandom(4).hex()}", layer, configs)
    expected_id = compute_portable_id(make_image_config(NATIVE_ARCHITECTURE, layer, FULL_CONFIG))
    assert [resolve_image().identity, resolve_image().identity, registry.count_pulls()] == [expected_id, expected_id, 1]
    assert resolve_image(pull="always").identity == expected_id

    [entry_path] = store_directory.glob("*.json")
    released_entry = {
        name: value for name, value in json.loads(entry_path.read_text()).items() if name != "portable_id"
    }
    entry_path.write_text(json.dumps(released_entry))
    assert resolve_image().identity == released_entry["id"]
    assert resolve_image(pull="always").identity == resolve_image().identity == expected_id


def test_result_from_apptainer_hits_shared_cache_on_docker_and_podman(make_task, registry, tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    script = "cat {{.paths.f}} /proc/sys/kernel/random/uuid"
    task = make_task(script, {"f": File}, image=registry.publish_version(1), cache="auto")
    expected = task.override(platform=f"linux/{NATIVE_ARCHITECTURE}")(write_file(tmp_path / "cluster/input"))
    for backend in ("docker", "podman"):
        monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / backend))
        assert task.override(backend=backend)(write_file(tmp_path / "laptop/input")) == expected


def test_processes_with_shared_store_pull_once(registry, tmp_path):
    reference = registry.publish_version(1)
    program = f"import dunnage; dunnage.ContainerTask('t', {reference!r}, ['true'], backend='apptainer')()"
    environments = [os.environ | {"DUNNAGE_HOME": str(tmp_path / name)} for name in "abc"]
    callers = [subprocess.Popen([sys.executable, "-c", program], env=env) for env in environments]
    assert [caller.wait() for caller in callers] == [0, 0, 0]
    assert registry.count_pulls() == 1


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("127.0.0.1:5000/absent", "manifest unknown"),
        ("127.0.0.1:5001/private", "authentication required"),
        ("localhost/tool", "docker-daemon:localhost/tool"),
        ("absent.sif", "No such file"),
        (__file__, "SIF|sif"),
    ],
    ids=["missing tag", "private registry", "local reference", "missing file", "invalid file"],
)
def test_unavailable_image_raises_image_error(make_task, registry, store_directory, reference, reason):
    with pytest.raises(ImageError, match=f"(?s)cannot get image.*({reason})"):
        make_task("true", image=reference)()
    assert list(store_directory.glob("partial-*")) == []


def test_docker_daemon_image_runs_and_recipe_is_converted_once(make_task, store_directory, engines, capfd):
    assert make_task("echo 1", image=f"docker-daemon:{IMAGE}")() == "1"
    task = make_task("cat result", image=Image(IMAGE).with_workdir("/app").with_commands(["echo 2 > result"]))
    assert task() == task() == "2"
    assert capfd.readouterr().err.count("Converting") == 1


def test_rebuilt_local_sif_or_sandbox_invalidates_cache(make_task, tmp_path):
    sif_path, sandbox_path = tmp_path / "a.sif", tmp_path / "sandbox"

    def build_images(version):
        archive = write_image_archive(tmp_path / "a.tar", Entrypoint=["env", f"A={version} '$x' \"y\""], Env=["B=b"])
        build_command = ["apptainer", "-s", "build", "--disable-cache", "--force"]
        subprocess.run([*build_command, sif_path, archive], check=True)
        subprocess.run([*build_command, "--sandbox", sandbox_path, archive], check=True)

    tasks = [make_task('echo "$A" $B', image=str(path), cache="auto") for path in (sif_path, sandbox_path)]
    for version in ("old", "new"):
        build_images(version)
        assert [task() for task in tasks] == [f"{version} '$x' \"y\" b"] * 2
        assert all(task.run({}).cached for task in tasks)


@pytest.mark.parametrize("is_sandbox", [False, True], ids=["sif", "sandbox"])
def test_runscript_replaces_entrypoint_and_command_of_base(make_task, tmp_path, is_sandbox):
    archive = write_image_archive(tmp_path / "a.tar", Entrypoint=["echo", "base"], Cmd=["command"])

    def build_image(name, runscript):
        definition = f"Bootstrap: docker-archive\nFrom: {archive.partition(':')[2]}\n%runscript\n{runscript}\n"
        flags = ["--disable-cache", *["--sandbox"] * is_sandbox]
        subprocess.run(
            ["apptainer", "-s", "build", *flags, tmp_path / name, write_file(tmp_path / "a.def", definition)],
            check=True,
        )
        return str(tmp_path / name)

    assert make_task("echo $A", image=build_image("wrapper", 'export A=wrapped; exec "$@"'))() == "wrapped"
    image = build_image("greeter", "echo greeting")
    assert make_task("echo script", image=image)() == "script"
    assert make_task("", image=image, command=[])() == "greeting"


def test_sandbox_id_ignores_host_targets_of_symlinks(task_options, tmp_path):
    def get_image_id():
        return Launcher().resolve_image(str(sandbox), Options(cache=Cache("auto")), lambda done, total: None).id

    image_file = write_file((sandbox := tmp_path / "sandbox") / "file")
    (sandbox / "absolute").symlink_to(host_file := write_file(tmp_path / "host"))
    (sandbox / "relative").symlink_to("../host")
    initial_id = get_image_id()
    host_file.write_text("changed on the host")
    assert get_image_id() == initial_id
    image_file.write_text("changed in the image")
    assert get_image_id() != initial_id


def test_pull_ignores_variables_that_redirect_its_output(make_task, store_directory, tmp_path, monkeypatch):
    for name in ("APPTAINER_PULLDIR", "SINGULARITY_PULLFOLDER", "APPTAINER_PULL_NAME"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    monkeypatch.setenv("APPTAINER_DISABLE_CACHE", "true")
    assert make_task("echo 1")() == "1"
    assert not (tmp_path / "elsewhere").exists()


def test_input_path_with_crlf_is_rejected(make_task, tmp_path):
    for name in ("a\nb", "a\r\nb"):
        (tmp_path / name).write_text(repr(name))
    task = make_task("cat {{.paths.f}}", {"f": File})
    assert task(tmp_path / "a\nb") == repr("a\nb")
    with pytest.raises(InputError, match="cannot mount"):
        task(tmp_path / "a\r\nb")


def test_image_without_shell_runs_command(make_task, tmp_path):
    image = write_image_archive(tmp_path / "a.tar", make_busybox_layer(shell=False))
    assert make_task("", image=image, command=["echo", "a b"])() == "a b"


def test_singularity_is_selected_when_no_engine_is_available(task_options, store_directory, tmp_path, monkeypatch):
    (bin_directory := tmp_path / "bin").mkdir()
    for program in Path(shutil.which("apptainer")).parent.glob("*fuse*"):
        (bin_directory / program.name).symlink_to(program)
    for name, program in {"singularity": "apptainer", "mksquashfs": "mksquashfs", "unsquashfs": "unsquashfs"}.items():
        (bin_directory / name).symlink_to(shutil.which(program))
    # Without FUSE, Apptainer runs ldd on the symlink of unsquashfs, which may find its libraries in `$ORIGIN/../lib`.
    (tmp_path / "lib").symlink_to(Path(shutil.which("unsquashfs")).resolve().parents[1] / "lib")
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.defpath}")
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{tmp_path}/none.sock")
    result = make_shell_task("echo 1", outputs={"o": Stdout}, image=task_options["image"]).run({})
    assert (result.outputs, result.record.backend) == ({"o": "1"}, "apptainer")


@pytest.mark.skipif(os.geteuid() != 0, reason="limits need root unless systemd delegates cgroups")
def test_memory_limit_is_enforced_unless_limits_are_off(make_task, tmp_path, monkeypatch):
    config_path = write_file(tmp_path / "apptainer.conf", "systemd cgroups = no\n")
    monkeypatch.setenv("APPTAINER_CONFIG_FILE", str(config_path))
    task = make_task("dd if=/dev/zero of=/dev/null bs=300M count=1", resources=Resources(cpu=1, memory="100Mi"))
    with pytest.raises(ContainerFailed) as exc_info:
        task()
    assert exc_info.value.exit_code == 137
    monkeypatch.setenv("DUNNAGE_APPTAINER_LIMITS", "off")
    assert task() == ""


def test_granted_gpus_index_into_callers_visible_devices(make_task, monkeypatch):
    monkeypatch.setattr("dunnage.backends._machine.local_gpus", lambda: 2)
    task = make_task("echo $CUDA_VISIBLE_DEVICES", resources=Resources(gpu=2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert task() == "5,3"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    with pytest.raises(DefinitionError, match="too few NVIDIA GPUs"):
        task()


def test_timeout_from_progress_callback_is_not_image_error(store_directory, tmp_path):
    def raise_timeout(done, total):
        raise TaskTimeout("the deadline has passed")

    with pytest.raises(TaskTimeout):
        Launcher().resolve_image("127.0.0.1:9/absent:1", Options(), raise_timeout)
