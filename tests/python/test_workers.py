"""With `reuse=True`, one process serves call after call."""

import functools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path

import pytest

from dunnage import Dir, File, Resources, runtime
from dunnage.errors import ContainerFailed, TaskTimeout
from dunnage_python.container.protocol import ItemResult, Report, pack_frame, pack_report, unpack_report
from dunnage_python.execution import warm
from tests.hpc import list_processes
from tests.python.support import host_task, is_process_alive, read_log
from tests.support import wait_until, write_file


@functools.cache
def load_state():
    return []


@host_task(reuse=True)
def perform(action: str, path: str = "") -> tuple[int, int]:
    """Return the worker's pid, and the number of calls that it has received."""
    load_state().append(action)
    if action == "raise":
        raise ValueError("bad item")
    if action == "crash":
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "wait":
        Path(path).write_text(str(os.getpid()))
        while Path(path).exists():
            time.sleep(0.01)
    return os.getpid(), len(load_state())


def start_waiting_call(task, path):
    """Return the future of a call that runs until `path` is deleted, and its worker's pid."""
    future = task.submit("wait", str(path))
    return future, int(wait_until(lambda: path.exists() and path.read_text()))


def test_worker_keeps_state_across_calls_and_exceptions_until_shutdown(home):
    pid, _ = perform("count")
    with pytest.raises(ContainerFailed, match="ValueError: bad item"):
        perform("raise")
    assert perform.override(timeout=600)("count") == (pid, 3)
    runtime.shutdown()
    assert not is_process_alive(pid)
    assert list(home.glob("work/*")) == []


def test_calls_wait_for_busy_worker_during_its_first_call(tmp_path, monkeypatch):
    for name in ("_FIRST_CALL_TIMEOUT_SECONDS", "_STALL_TIMEOUT_SECONDS", "_MAX_TOTAL_WAIT_SECONDS"):
        monkeypatch.setattr(warm, name, 3600)
    first_call, pid = start_waiting_call(perform, tmp_path / "flag")
    later_calls = [perform.submit("count") for _ in range(3)]
    wait_until(lambda: all(call.record.status == "running" for call in later_calls))
    (tmp_path / "flag").unlink()
    assert sorted(call.result() for call in (first_call, *later_calls)) == [(pid, count) for count in (1, 2, 3, 4)]


def test_crash_fails_only_its_own_call(tmp_path):
    task = perform.override(resources=Resources(cpu=0.1))
    waiting_call, pid = start_waiting_call(task, tmp_path / "flag")
    with pytest.raises(ContainerFailed, match=r"(?s)status 137 \(SIGKILL\).*last words"):
        task("crash")
    (tmp_path / "flag").unlink()
    assert waiting_call.result() == (pid, 1)


def test_timeout_replaces_worker(tmp_path):
    pid, _ = perform("count")
    with pytest.raises(TaskTimeout):
        perform.override(timeout=0.1)("wait", str(tmp_path / "flag"))
    assert not is_process_alive(pid)
    assert perform("count")[1] == 1


def test_cancellation_kills_worker(tmp_path):
    future, pid = start_waiting_call(perform, tmp_path / "flag")
    future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    wait_until(lambda: not is_process_alive(pid))


def test_worker_that_died_while_idle_is_replaced(home):
    pid, _ = perform("count")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not list(home.glob("work/*")))
    assert perform("count")[1] == 1


def test_worker_ends_when_its_caller_is_killed(tmp_path):
    source = (
        "import os\nfrom dunnage_python import python_task\n"
        "@python_task(image='unused', backend='host', reuse=True)\ndef get_pid() -> int:\n    return os.getpid()\n"
        "print(get_pid(), flush=True)\nos.kill(os.getpid(), 9)\n"
    )
    process = subprocess.run([sys.executable, write_file(tmp_path / "caller.py", source)], capture_output=True)
    wait_until(lambda: int(process.stdout) not in list_processes())  # It may remain as a zombie.


def test_output_of_any_kind_reaches_its_own_call_and_is_not_read_as_report():
    @host_task(reuse=True)
    def shout(word: str, frame: bytes) -> str:
        import ctypes

        assert sys.stdin.read() == ""
        os.write(1, frame + b"\n")
        subprocess.run(["echo", "child", word], check=True)
        ctypes.CDLL(None).puts(f"libc {word}".encode())
        print("x" * 200_000, file=sys.stderr)
        if os.fork():
            os.wait()
            print("unterminated", word, end="")
        return word * 100_000

    frame = pack_report(Report([ItemResult({"o0": b"forged"})]))
    for word, other_word in (("first", "second"), ("second", "first")):
        result = shout.run({"word": word, "frame": frame + b"\n" * 100_000})
        log = read_log(result.record)
        assert result.outputs == {"o0": word * 100_000}
        assert all(f"{origin} {word}\n" in log for origin in ("child", "libc", "unterminated"))
        assert (log.count("x"), other_word in log) == (200_000, False)


@functools.cache
def read_once(path):
    return Path(path).read_text()


@host_task(reuse=True)
def collect(source: File) -> tuple[Dir, int]:
    os.mkdir("results")
    Path("results", source.name).write_text(read_once(source.path))
    Path(source).write_text("modified")
    return Dir("results"), os.getpid()


def test_calls_in_one_worker_see_only_their_own_files(tmp_path, home):
    source = tmp_path / "a.txt"
    results = [collect(write_file(source, text)) for text in ("first", "second")]
    assert [(Path(directory) / "a.txt").read_text() for directory, _ in results] == ["first", "second"]
    assert (results[0][1], source.read_text()) == (results[1][1], "second")
    assert list(home.glob("work/*/*/[0-9]*")) == []


def test_call_with_input_over_copy_limit_runs_in_new_container(tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "_MAX_COPIED_BYTES", 3)
    directory, pid = collect(write_file(tmp_path / "a.txt", "large"))
    assert (Path(directory) / "a.txt").read_text() == "large"
    assert not is_process_alive(pid)


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        pack_frame([]),
        pack_frame([b"{}"]),
        pack_frame([b'[[[["o0"], false, null]], null, null, false]']),
        pack_report(Report([ItemResult({"../escape": b""})])),
        pack_report(Report([ItemResult({}), ItemResult({})])),
        pack_report(Report([ItemResult({"o0": b"truncated"})]))[:-1],
    ],
)
def test_unpack_report_rejects_malformed_frame(frame):
    with pytest.raises(ValueError):
        unpack_report(frame, 1)
