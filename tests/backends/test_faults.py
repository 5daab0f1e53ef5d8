import errno
import os
import signal
import socket
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import docker
import pytest

from dunnage import ContainerTask, File, Stdout, runtime
from dunnage.backends import _disk
from dunnage.backends.engine._container import Container
from dunnage.errors import BackendUnavailable, ContainerFailed, DunnageError, OutputError, TaskTimeout
from tests.backends.conftest import LOCAL_SETUPS, LogMonitor, make_request, parametrize_setups
from tests.engines import ENGINES, IMAGE, Engines
from tests.support import make_host_task, wait_until


def submit_and_wait_for_start(task, executor, capfd):
    """Call `task` on `executor`, and return the future once the container is running."""
    call = executor.submit(task)
    wait_until(lambda: call.done() or "] 42" in capfd.readouterr().err)
    return call


BLOCKING_SCRIPT = "trap 'exit 143' TERM; echo 1 > /var/outputs/o; echo $((6 * 7)); sleep 3600 & wait"


@parametrize_setups(LOCAL_SETUPS)
@pytest.mark.any_engine
def test_external_container_removal_fails_call(make_task, setup_engines, engine, capfd):
    with ThreadPoolExecutor() as executor:
        call = submit_and_wait_for_start(make_task(BLOCKING_SCRIPT, outputs={"o": int}), executor, capfd)
        [container] = setup_engines.list_containers(engine)
        setup_engines.get_client(engine).remove_container(container, force=True)
        with pytest.raises(ContainerFailed, match=r"removed|SIGKILL|SIGTERM"):
            call.result()


TRAPPING_SCRIPT = "trap 'exit 0' TERM; echo 1 > /var/outputs/o; echo $((6 * 7)); sleep 3600 & wait"


@pytest.mark.parametrize(
    ("setup", "action"),
    [*((engine, action) for engine in ENGINES for action in ("stop", "kill", "restart")), ("docker-warm", "stop")],
    indirect=["setup"],
)
def test_externally_stopped_container_fails_call(make_task, setup_engines, engine, capfd, action):
    future = make_task(TRAPPING_SCRIPT, outputs={"o": int}, network="none").submit()
    wait_until(lambda: future.done() or "] 42" in capfd.readouterr().err)
    [container] = setup_engines.list_containers(engine)
    # The call removes the container as soon as it has exited, which may fail this request.
    with suppress(docker.errors.APIError):
        getattr(setup_engines.get_client(engine), action)(container, *(["TERM"] if action == "kill" else []))
    with pytest.raises(ContainerFailed, match=r"externally|SIGKILL") as caught:
        future.result(timeout=60)
    assert caught.value.exit_code == 137


@parametrize_setups(["docker"])
def test_stop_that_leaves_docker_event_log_fails_call(make_task, setup_engines, home, capfd):
    script = "trap 'touch trapped; until [ -e release ]; do sleep 0.02; done; exit 0' TERM; cd /var/outputs; "
    future = make_task(script + "echo 1 > o; echo $((6 * 7)); sleep 3600 & wait", outputs={"o": int}).submit()
    wait_until(lambda: future.done() or "] 42" in capfd.readouterr().err)
    client, [container] = setup_engines.get_client("docker"), setup_engines.list_containers("docker")
    client.kill(container, "TERM")
    [marker] = wait_until(lambda: list(home.glob("work/*/outputs/trapped")))
    for _ in range(300):
        client.resize(container, 24, 80)  # Each logs an event.
    marker.with_name("release").touch()
    with pytest.raises(ContainerFailed, match="externally"):
        future.result(timeout=60)


@parametrize_setups(["host"])
def test_signal_to_all_processes_fails_host_call(make_task, capfd):
    """A service manager signals each process of a program, in the order in which they started."""
    future = make_task(TRAPPING_SCRIPT, outputs={"o": int}).submit()
    wait_until(lambda: future.done() or "] 42" in capfd.readouterr().err)
    child_pids = subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-f", "read leader|trap 'exit 0'"]).split()
    assert len(child_pids) == 2
    for pid in sorted(map(int, child_pids), key=lambda pid: os.getsid(pid) == pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    with pytest.raises(ContainerFailed, match="stopped externally"):
        future.result(timeout=60)


def disconnect_streams(task):
    backend = runtime.connect(task.options.backend, task.engine.plugins).backend
    for container in backend._manager._tracker.containers:
        container.streams.socket.shutdown(socket.SHUT_RDWR)


@parametrize_setups(LOCAL_SETUPS)
@pytest.mark.parametrize("scenario", [int, Stdout, "failure", "timeout"])
def test_stream_disconnect_fails_warm_call_or_stdout_output(make_task, setup, capfd, monkeypatch, scenario):
    monkeypatch.setattr("dunnage.backends.engine._container._EXIT_GRACE_SECONDS", 0.2)
    final_command = {"failure": "sleep 3; exit 3", "timeout": "sleep 3600"}.get(scenario, "sleep 3")
    script = f"echo $((6 * 7)) >&2; echo 1 > /var/outputs/o; {final_command}"
    task = make_task(
        script, outputs={"o": Stdout if scenario is Stdout else int}, timeout=3 if scenario == "timeout" else None
    )
    with ThreadPoolExecutor() as executor:
        call = submit_and_wait_for_start(task, executor, capfd)
        disconnect_streams(task)
        outcome = call.exception() or call.result()
    if setup.endswith("warm"):
        assert isinstance(outcome, BackendUnavailable)
    else:
        expected_types = {Stdout: OutputError, "failure": ContainerFailed, "timeout": TaskTimeout}
        assert type(outcome) is expected_types.get(scenario, int)


@pytest.mark.parametrize("reuse", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.any_engine
def test_engine_crash_raises_backend_unavailable(backend, reuse, monkeypatch, capfd, home):
    disposable_engines = Engines.start()
    try:
        for name, value in disposable_engines.environment.items():
            monkeypatch.setenv(name, value)
        task = ContainerTask(
            "t", IMAGE, ["sh", "-c", BLOCKING_SCRIPT], outputs={"o": int}, backend=backend, reuse=reuse
        )
        with ThreadPoolExecutor() as executor:
            call = submit_and_wait_for_start(task, executor, capfd)
            disposable_engines.kill(backend)
            with pytest.raises(BackendUnavailable, match="lost the connection"):
                call.result()
        assert list(home.glob("work/*")) == []
        disposable_engines.restart(backend)
        assert len(disposable_engines.list_containers(backend)) == 1
        runtime.shutdown()
        assert disposable_engines.list_containers(backend) == []
    finally:
        disposable_engines.stop()


@parametrize_setups([*LOCAL_SETUPS, "host"])
@pytest.mark.parametrize("filled_by", ["container", "staging"])
@pytest.mark.any_engine
def test_full_disk_raises_no_space_error(make_task, engines, home, tmp_path, filled_by):
    with engines.small_disk(home):
        (tmp_path / "f").write_bytes(bytes(3 << 20 if filled_by == "staging" else 1))
        script = "head -c 9999999 /dev/zero > /var/outputs/junk; echo whole > /var/outputs/o; true"
        with pytest.raises(DunnageError, match=r"(?i)no space"):
            make_task(script, {"f": File}, {"o": str}, writable_inputs="f")(tmp_path / "f")
        runtime.shutdown()
        assert list(home.glob("work/*")) == []


@parametrize_setups(["docker", "docker-warm", "host"])
def test_briefly_full_disk_fails_only_running_call(make_task, setup, engines, home):
    script = """cd /var/outputs; echo 1 > o
        head -c {{.inputs.size}} /dev/zero >> junk || until [ -e release ]; do sleep 0.02; done; rm junk"""
    task = make_task(script, {"size": int}, {"o": str}, **({} if setup == "host" else {"network": "none"}))
    with engines.small_disk(home):
        future = task.submit(3 << 20)
        [output_file] = wait_until(lambda: list(home.glob("work/*/outputs/o")))
        wait_until(lambda: str(home / "work") in _disk._states_by_directory)
        wait_until(lambda: _disk._states_by_directory[str(home / "work")].full_sample_count)
        output_file.with_name("release").touch()
        with pytest.raises(OutputError, match="no space was left"):
            future.result(timeout=60)
        assert task(1 << 18) == "1"
        runtime.shutdown()


@pytest.mark.any_engine
def test_full_disk_of_engine_fails_call(backend, engines, monkeypatch, tmp_path):
    def assert_call_fails(cleanup_command, **options):
        command = ["sh", "-c", f"echo 1 > /var/outputs/o; head -c 99999999 /dev/zero >> /tmp/junk; {cleanup_command}"]
        with pytest.raises(OutputError, match="no space was left"):
            ContainerTask("t", IMAGE, command, outputs={"o": int}, backend=backend, **options)()
        runtime.shutdown()

    with tempfile.TemporaryDirectory(dir="/tmp") as parent, engines.small_disk(parent, "48m"), ExitStack() as stack:
        small_engines = Engines.start(hidden=tmp_path, parent=parent)
        stack.callback(small_engines.stop)
        stack.callback(runtime.shutdown)
        for name, value in small_engines.environment.items():
            monkeypatch.setenv(name, value)
        assert_call_fails("sleep 1; rm /tmp/junk")
        assert_call_fails("sleep 1; rm /tmp/junk", reuse=True)
        # A remote engine's disk cannot be sampled. This leaves less space than a test write takes.
        monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(Container, "list_written_directories", lambda container: [])
        assert_call_fails("truncate -s $(($(stat -c %s /tmp/junk) - 12288)) /tmp/junk")


def test_full_temporary_directory_fails_host_call(engines, tmp_path):
    script = "head -c 9999999 /dev/zero >> $TMPDIR/junk; sleep 1.2; rm $TMPDIR/junk"
    with engines.small_disk(tmp_path), pytest.raises(OutputError, match="no space was left"):
        make_host_task(script, env_vars={"TMPDIR": str(tmp_path)})()


def test_disk_without_free_inodes_fails_call(engines, home):
    home.mkdir(exist_ok=True)
    with engines.small_disk(home):
        subprocess.run(["mount", "-o", "remount,nr_inodes=200", str(home)], check=True)
        script = "cd /var/outputs; n=0; while true > $n; do n=$((n + 1)); done"
        with pytest.raises(OutputError, match="no space was left"):
            make_host_task(script, outputs={"o": str | None})()
        runtime.shutdown()


@parametrize_setups(LOCAL_SETUPS)
@pytest.mark.any_engine
def test_command_silent_beyond_response_timeout_succeeds(make_task, monkeypatch):
    monkeypatch.setattr("dunnage.backends.engine._api._RESPONSE_TIMEOUT_SECONDS", 5)
    assert make_task("sleep 6; echo done", outputs={"o": Stdout})() == "done"


@parametrize_setups([*ENGINES, "docker-warm", "host"])
@pytest.mark.parametrize("log_command", ["yes 'a line of the log' | head -c 100000000", "head -c 50000000 /dev/zero"])
@pytest.mark.any_engine
def test_large_logs_use_bounded_memory(make_task, log_command):
    task = make_task(f"{log_command}; echo; echo last; exit 1", local_logs=False)
    make_task("true")()
    tracemalloc.start()
    try:
        with pytest.raises(ContainerFailed) as exc_info:
            task()
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert exc_info.value.logs.endswith("last\n")


@parametrize_setups(["docker", "docker-warm", "docker-remote"])
def test_device_output_is_rejected(make_task):
    with pytest.raises(OutputError, match=r"/var/outputs/o is a (device|FIFO)"):
        make_task("mknod /var/outputs/o c 1 5", outputs={"o": str})()


@parametrize_setups([*LOCAL_SETUPS, "host"])
@pytest.mark.any_engine
def test_tree_deeper_than_recursion_limit_is_removed(make_task):
    script = "cd /var/outputs; echo 1 > o; mkdir -p $(yes d | head -1500 | tr '\\n' /)"
    assert make_task(script, outputs={"o": int})() == 1


@parametrize_setups(ENGINES)
def test_output_setuid_bit_is_cleared(make_task):
    output = make_task("cp /bin/busybox /var/outputs/o; chmod 6777 /var/outputs/o", outputs={"o": File})()
    assert os.stat(output).st_mode == 0o100775


@parametrize_setups([f"{engine}-remote" for engine in ENGINES])
def test_container_is_removed_after_unpack_failure(make_task, monkeypatch):
    def fail_unpack(archive, destination):
        next(iter(archive))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("dunnage.backends.engine._cold.unpack", fail_unpack)
    with pytest.raises(DunnageError, match="No space") as exc_info:
        make_task("head -c 50000000 /dev/zero > /var/outputs/o", outputs={"o": File})()
    assert exc_info.value.__traceback__  # The traceback keeps the archive's generator alive during the removal.


@parametrize_setups([f"{engine}-remote" for engine in ENGINES])
def test_remote_outputs_preserve_holes_and_hard_links(backend_instance):
    script = "cd $OUT; echo start > a; echo end | dd of=a bs=1M seek=20 2>/dev/null; ln a b"
    with closing(backend_instance.prepare(make_request(backend_instance, script))) as handle:
        handle.run(LogMonitor())
        first, second = (Path(handle.workspace.outputs, name) for name in "ab")
        assert first.read_bytes() == b"start\n".ljust(20 << 20, b"\0") + b"end\n"
        assert first.samefile(second)
        assert first.stat().st_blocks < 4096


@parametrize_setups(["docker", "podman-warm", "host"])
@pytest.mark.any_engine
def test_file_descriptor_exhaustion_raises_dunnage_error(setup, setup_engines, engine):
    script = f"""
import logging, os, resource
from dunnage import ContainerTask
from dunnage.backends.engine._container import Container
from dunnage.errors import DunnageError

task = ContainerTask("t", {IMAGE!r}, ["true"], backend={engine!r}, reuse={setup.endswith("warm")}, local_logs=False)
logging.disable()  # The history plugin logs a warning when it cannot record a call.
task()
_, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard_limit))
descriptors = []
# Each iteration exhausts the descriptors, and then frees exactly free_count of them.
for free_count in range(64):
    try:
        while True:
            descriptors.append(os.dup(1))
    except OSError:
        pass
    for _ in range(free_count):
        os.close(descriptors.pop())
    try:
        task()
        break
    except DunnageError as error:
        assert "Too many open files" in str(error), error
else:
    raise SystemExit("the call never succeeded")
for descriptor in descriptors:
    os.close(descriptor)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
