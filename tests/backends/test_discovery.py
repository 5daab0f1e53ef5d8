"""Engine discovery, and callers who are not root."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dunnage import ContainerTask, Stdout
from dunnage.backends.engine import SocketProcess
from dunnage.errors import BackendUnavailable
from dunnage_host.backend import HostBackend
from dunnage_podman import service
from dunnage_podman.registries import qualify_reference
from tests.engines import IMAGE, SCRIPT, make_busybox_layer, make_image_archive
from tests.support import wait_until

ROOT = Path(__file__).parents[2]
ENGINE_NAME_TASK = ContainerTask("engine_name", IMAGE, ["sh", "-c", "echo ${container:-docker}"], outputs={"o": Stdout})


@pytest.fixture
def no_podman(tmp_path, monkeypatch):
    monkeypatch.delenv("CONTAINER_HOST")
    for name in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(service, "_ROOTFUL_SOCKET", str(tmp_path / "rootful.sock"))
    monkeypatch.setenv("PATH", str(tmp_path))


def test_default_backend_is_first_available_engine(engines, monkeypatch, tmp_path):
    assert ENGINE_NAME_TASK() == "docker"
    monkeypatch.setenv("DUNNAGE_BACKEND", "podman")
    assert [ENGINE_NAME_TASK(), ENGINE_NAME_TASK.override(backend="docker")()] == ["podman", "docker"]
    monkeypatch.delenv("DUNNAGE_BACKEND")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    assert ENGINE_NAME_TASK() == "podman"


def test_no_engine_error_lists_attempted_addresses(no_podman, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(BackendUnavailable) as exc_info:
        ENGINE_NAME_TASK()
    for part in ("none.sock", "podman/podman.sock", "rootful.sock", "not installed", "DUNNAGE_BACKEND=host"):
        assert part in str(exc_info.value)


@pytest.mark.parametrize("is_current", [True, False])
def test_docker_context_selects_daemon(engines, monkeypatch, tmp_path, is_current):
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    subprocess.run(
        ["docker", "context", "create", "custom", f"--docker=host={engines.get_address('docker')}"], check=True
    )
    if is_current:
        subprocess.run(["docker", "context", "use", "custom"], check=True)
    else:
        monkeypatch.setenv("DOCKER_CONTEXT", "custom")
    assert ENGINE_NAME_TASK.override(backend="docker")() == "docker"


def test_cache_hit_does_not_import_docker_client(engines):
    # Docker sends metadata of this size without a Content-Length, and then closes the connection.
    image = engines.add_image("docker", "localhost/large-config:test", Env=[f"WORDS={'word ' * 20_000}"])
    program = (
        f"import sys, dunnage; task = dunnage.ContainerTask('t', {image!r}, ['true'], cache='auto', backend='docker');"
        "print(task.run({}).cached, task.run({}).cached, 'docker' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert outputs == ["False True True\n", "True True False\n"]


def test_unknown_docker_context_raises_backend_unavailable(monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    with pytest.raises(BackendUnavailable, match="context 'misspelt' does not exist"):
        ENGINE_NAME_TASK.override(backend="docker")()


@pytest.mark.parametrize("socket", ["podman/podman.sock", "rootful.sock"])
def test_podman_socket_is_discovered(engines, no_podman, tmp_path, socket):
    (tmp_path / "podman").mkdir()
    (tmp_path / socket).symlink_to(engines.directory / "podman.sock")
    assert ENGINE_NAME_TASK.override(backend="podman")() == "podman"


@pytest.mark.parametrize("settings", ['runtime = "crun"', 'active_service = "gone"', "service_destinations = {}"])
def test_containers_conf_without_connections_is_accepted(engines, no_podman, tmp_path, settings):
    (tmp_path / "containers").mkdir()
    (tmp_path / "containers/containers.conf").write_text(f"[engine]\n{settings}\n")
    (tmp_path / "rootful.sock").symlink_to(engines.directory / "podman.sock")
    assert ENGINE_NAME_TASK.override(backend="podman")() == "podman"


def test_private_podman_service_failure_includes_output(no_podman, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (program := tmp_path / "podman").touch(mode=0o755)
    program.write_text("#!/bin/sh\necho no subuid ranges; exit 1")
    with pytest.raises(BackendUnavailable, match="did not start: no subuid ranges"):
        ENGINE_NAME_TASK.override(backend="podman")()


def test_podman_short_names_resolve_to_docker_hub():
    names = ["python:3.11", "acme/tool", "localhost/x", "quay.io/a/b"]
    assert list(map(qualify_reference, names)) == ["docker.io/library/python:3.11", "docker.io/acme/tool", *names[2:]]


@pytest.fixture
def run_as_user(engines):
    """A function that runs a command as an unprivileged user, whose home directory is its `home` attribute."""
    home = Path(tempfile.mkdtemp(prefix="user-", dir="/tmp"))

    def run_command(*command, **variables):
        required_directories = {sys.base_prefix, sys.prefix, str(ROOT)}
        env = {
            "PATH": f"{os.defpath}:/usr/sbin:/sbin",
            "PYTHONDONTWRITEBYTECODE": "1",
            "TMPDIR": str(home),
            **variables,
        }
        command = [SCRIPT.with_name("as-user.sh"), home, *sorted(required_directories), "--", *command]
        process = subprocess.run(command, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_command.home = home
    yield run_command
    shutil.rmtree(home)


@pytest.mark.any_engine
def test_unprivileged_user_owns_outputs_of_rootful_engine(engines, backend, run_as_user):
    (socket := engines.directory / f"{backend}.sock").chmod(0o660)
    script = Path(__file__).with_name("unprivileged.py")
    variables = {**engines.environment, "GROUP": str(socket.stat().st_gid)}
    assert run_as_user(sys.executable, script, backend, IMAGE, **variables) == "ok\n"


def test_rootless_podman_runs_on_private_service(engines, run_as_user):
    if not shutil.which("newuidmap"):
        pytest.skip("rootless Podman needs newuidmap")
    (run_as_user.home / "image.tar").write_bytes(make_image_archive(IMAGE, make_busybox_layer()))
    (config := run_as_user.home / "containers.conf").write_text(
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
    )
    # `system migrate` stops the process that holds the user namespace.
    script = """trap 'podman system migrate' EXIT
        podman load -qi image.tar >&2; "$@"; podman ps -aq; pgrep -u tester -fc 'system servic[e]' || true"""
    command = [sys.executable, Path(__file__).with_name("unprivileged.py"), "podman", IMAGE]
    assert run_as_user("sh", "-ec", script, "sh", *command, CONTAINERS_CONF=str(config)).split() == ["ok", "0"]
    wait_until(lambda: not list(run_as_user.home.glob("dunnage-socket-*")))


def test_socket_process_close_terminates_forked_child():
    server_program = "import socket, sys, time; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); "
    server_program += "time.sleep(100)"
    service = SocketProcess(
        "test server", lambda path: ["sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", server_program, path]
    )
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(20)
        client.connect(service.url.removeprefix("unix://"))
        service.close()
        with pytest.raises(ConnectionResetError):
            client.recv(1)


def test_host_calls_share_one_symlink_to_home_with_space(tmp_path):
    backend, barrier = HostBackend(), threading.Barrier(8)

    def get_symlink_path(index):
        barrier.wait()
        return Path(backend.get_data_directories(f"{tmp_path}/a b/{index}")[0]).parents[1]

    with ThreadPoolExecutor(8) as executor:
        [link] = set(executor.map(get_symlink_path, range(8)))
    assert link.readlink() == tmp_path / "a b"
