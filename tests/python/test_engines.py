"""Python tasks on Docker and Podman."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Mount, Resources, runtime
from dunnage.errors import ContainerFailed
from dunnage_python import python_task
from tests.backends.test_discovery import run_as_user  # noqa: F401
from tests.engines import IMAGE
from tests.python.backend_cases import check_batch, check_single_call
from tests.python.images import CONFIG, make_python_layer
from tests.support import write_file


@pytest.mark.parametrize(("engine", "version"), [("docker", "3.10"), ("podman", "3.12")])
def test_worker_serves_calls_and_is_removed_at_shutdown(engine, version, python_image, engines, tmp_path):
    # Another test process may move the tag between the calls, which would replace the worker.
    image_id = engines.get_client(engine).inspect_image(python_image(engine, version))["Id"]
    options = {"backend": engine, "image": image_id, "reuse": True, "user": "1234"}
    assert check_single_call(tmp_path, version, **options) == check_single_call(tmp_path, version, **options)
    runtime.shutdown()
    assert engines.list_containers(engine) == []


@pytest.fixture
def options(python_image):
    return {"backend": "docker", "image": python_image("docker", "3.10")}


def test_call_and_batch_run_in_sandbox(options, tmp_path, only_full_batches):
    check_single_call(tmp_path, "3.10", sandbox=True, **options)
    check_batch(tmp_path, "3.10", sandbox=True, **options)


@pytest.mark.exhaustive
def test_batch_forms_on_engine_that_shares_no_files(remote_engines, tmp_path, monkeypatch, only_full_batches):
    monkeypatch.setenv("DOCKER_HOST", remote_engines.get_address("docker"))
    image = remote_engines.add_image("docker", "localhost/python:3.10", make_python_layer("3.10"), **CONFIG)
    check_batch(tmp_path, "3.10", backend="docker", image=image, reuse=True)


@pytest.mark.parametrize("in_child", [False, True])
def test_oom_kill_fails_call_and_replaces_worker(in_child, options):
    @python_task(reuse=True, resources=Resources(memory="64Mi"), **options)
    def allocate(size: int, in_child: bool) -> int:
        if in_child:
            subprocess.run([sys.executable, "-c", f"b'x' * {size}"], check=False)
            return size
        return len(b"x" * size)

    with pytest.raises(ContainerFailed, match="ran out of memory") as raised:
        allocate(2**30, in_child)
    assert raised.value.oom_killed
    assert allocate(1, in_child) == 1


@functools.cache
def load_weights():
    return Path("/models/weights").read_text()


def test_edited_mount_replaces_worker_unless_it_is_outside_cache_key(options, tmp_path):
    @python_task(reuse=True, cache="auto", mounts=[Mount(tmp_path, "/models")], **options)
    def predict() -> str:
        return load_weights()

    unkeyed = predict.override(mounts=[Mount(tmp_path, "/models", read_only=False, in_cache_key=False)])
    write_file(tmp_path / "weights", "old")
    assert (predict(), unkeyed()) == ("old", "old")
    write_file(tmp_path / "weights", "newer")
    assert (predict(), unkeyed.run({}).cached) == ("newer", True)


@pytest.mark.exhaustive
def test_unprivileged_caller_owns_outputs(options, engines, run_as_user):  # noqa: F811
    (socket := engines.directory / "docker.sock").chmod(0o660)
    script, variables = Path(__file__).with_name("unprivileged.py"), {"GROUP": str(socket.stat().st_gid)}
    assert run_as_user(sys.executable, script, options["image"], **engines.environment, **variables) == "ok\n"


def return_one() -> int:
    return 1


def test_image_without_python3_error_names_remedy(backend):
    with pytest.raises(ContainerFailed, match="has no python3 on its PATH"):
        python_task(backend=backend, image=IMAGE, reuse=backend == "docker")(return_one)()


def test_entrypoint_that_skips_function_fails_call(engines):
    image = engines.add_image("docker", "localhost/python-skipped:test", Entrypoint=["true"])
    with pytest.raises(ContainerFailed, match="ENTRYPOINT does not run its arguments"):
        python_task(backend="docker", image=image)(return_one)()
