"""Engines that are accessed through a real sshd."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from dunnage import File, Plugins, Stdout, runtime
from dunnage.errors import BackendUnavailable
from tests.backends.conftest import parametrize_setups
from tests.engines import ENGINES
from tests.support import wait_until

HOST_VARIABLES = {"docker": "DOCKER_HOST", "podman": "CONTAINER_HOST"}


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def sshd(engines):
    """A running sshd, as `(directory, url)`. The directory contains the client's key."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("these tests need sshd")
    with tempfile.TemporaryDirectory() as directory_name:
        directory, port = Path(directory_name), find_unused_port()
        for key in ("host", "client"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
        (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
        (directory / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/client.pub\n"
            f"StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
            f"SetEnv DOCKER_HOST={engines.get_address('docker')}\n"
        )
        os.makedirs("/run/sshd", exist_ok=True)
        with subprocess.Popen([program, "-D", "-f", directory / "config", "-E", directory / "log"]) as server:
            try:
                wait_until(lambda: is_listening(port))
                yield directory, f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
            finally:
                server.terminate()


@pytest.fixture
def configure_ssh(tmp_path, monkeypatch):
    """ssh takes its home from the user database, so a wrapper script passes the test's configuration file."""
    (wrapper := tmp_path / "ssh").touch(mode=0o755)
    wrapper.write_text(f'#!/bin/sh\necho $$ > {tmp_path}/pid\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (config := tmp_path / "config").touch()
    return lambda text: config.write_text(f"IdentitiesOnly yes\nIdentityAgent none\n{text}")


@pytest.fixture
def ssh_engine(sshd, configure_ssh, setup_engines, engine, monkeypatch):
    directory, url = sshd
    configure_ssh(f"IdentityFile {directory}/client\nUserKnownHostsFile {directory}/known\n")
    monkeypatch.setenv(HOST_VARIABLES[engine], f"{url}{setup_engines.directory}/{engine}.sock")


@parametrize_setups([*ENGINES, "podman-remote"])
def test_tunnel_transfers_complete_streams_and_files(ssh_engine, make_task, tmp_path):
    (file := tmp_path / "f").write_bytes(content := os.urandom(2_000_000))
    script = "cp /var/inputs/f /var/outputs/f; yes | head -c 20000000"
    copy, stdout = make_task(script, {"f": File}, {"f": File, "o": Stdout}, local_logs=False)(file)
    assert (Path(copy).read_bytes() == content, len(stdout)) == (True, 19_999_999)


@parametrize_setups(["docker"])
def test_docker_url_without_path_queries_remote_socket(ssh_engine, sshd, make_task, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", sshd[1])
    assert make_task("echo hello", outputs={"o": Stdout})() == "hello"


@parametrize_setups(ENGINES)
def test_killed_tunnel_restarts_until_backend_closes(ssh_engine, make_task, tmp_path):
    def has_exited(pid):
        status = Path(f"/proc/{pid}/status")
        return not status.exists() or "zombie" in status.read_text()

    task = make_task("echo hello", outputs={"o": Stdout})
    task()
    os.kill(first_pid := int((tmp_path / "pid").read_text()), signal.SIGKILL)
    wait_until(lambda: has_exited(first_pid))
    assert task() == "hello"
    runtime.shutdown()
    assert has_exited(int((tmp_path / "pid").read_text()))


@parametrize_setups(["podman"])
def test_default_podman_machine_is_used(sshd, configure_ssh, setup_engines, make_task, tmp_path, monkeypatch):
    directory, url = sshd
    machine = {
        "URI": f"{url}{setup_engines.directory}/podman.sock",
        "Identity": f"{directory}/client",
        "IsMachine": True,
    }
    (tmp_path / "containers").mkdir()
    connections = {"Connection": {"Default": "machine", "Connections": {"machine": machine}}}
    (tmp_path / "containers/podman-connections.json").write_text(json.dumps(connections))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setattr("dunnage_podman.service._ROOTFUL_SOCKET", str(tmp_path / "none.sock"))
    monkeypatch.setattr("dunnage_podman.service.shutil.which", lambda program: None)
    monkeypatch.delenv("CONTAINER_HOST")
    backend = Plugins().load_by_name("dunnage_backends", "podman")()
    try:
        assert backend.describe().endswith("the connection 'machine'")
    finally:
        backend.close()


@parametrize_setups(ENGINES)
def test_unreachable_host_raises_backend_unavailable(configure_ssh, make_task, engine, monkeypatch):
    monkeypatch.setenv(HOST_VARIABLES[engine], f"ssh://tester@127.0.0.1:{find_unused_port()}/run/engine.sock")
    with pytest.raises(BackendUnavailable, match="Connection refused"):
        make_task("true")()
