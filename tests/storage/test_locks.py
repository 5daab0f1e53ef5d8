"""File locks across threads, processes and forks."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from dunnage.errors import StorageError
from dunnage_state import Database, hold_lock, try_lock
from tests.support import write_file

SCRIPT_PREFIX = """
import os, sys, threading
from dunnage_state import hold_lock, try_lock
path = sys.argv[1]
"""


@pytest.fixture
def lock_path(tmp_path):
    return tmp_path / "test.lock"


def make_command(script, path):
    return [sys.executable, "-c", SCRIPT_PREFIX + script, str(path)]


def run_script(script, path):
    return subprocess.check_output(make_command(script, path), text=True, timeout=120).split()


def can_other_process_lock(path, key=""):
    return run_script(f"print(try_lock(path, {key!r}) is not None)", path) == ["True"]


@contextmanager
def lock_in_other_process(path, key=""):
    """Yield a process that holds the lock until its stdin is closed."""
    command = make_command(f"with hold_lock(path, {key!r}): print(flush=True); sys.stdin.read()", path)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def count_open_descriptors(path):
    """Return how many descriptors of this process refer to the file at `path`."""
    path_status, descriptor_count = os.stat(path), 0
    for name in os.listdir("/dev/fd"):
        try:
            descriptor_count += os.path.samestat(os.fstat(int(name)), path_status)
        except OSError:  # The descriptor of the listing itself is already closed.
            continue
    return descriptor_count


def make_failing_function(error_number):
    def raise_os_error(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


def test_try_lock_held_by_other_process_fails_only_for_same_key(lock_path):
    with lock_in_other_process(lock_path, "a"):
        assert try_lock(lock_path, "a") is None
        assert count_open_descriptors(lock_path) == 0
        try_lock(lock_path, "b")()
    try_lock(lock_path, "a")()


def test_lock_of_killed_process_is_released(lock_path):
    with lock_in_other_process(lock_path) as process:
        process.kill()
        process.wait()
        try_lock(lock_path)()


def test_try_lock_held_by_same_process_fails_without_releasing_lock(lock_path):
    with hold_lock(lock_path), ThreadPoolExecutor(1) as executor:
        assert try_lock(lock_path) is None
        assert executor.submit(try_lock, lock_path).result() is None
        assert not can_other_process_lock(lock_path)
    assert can_other_process_lock(lock_path)


def test_unlock_of_one_key_keeps_other_keys_locked(lock_path):
    with hold_lock(lock_path, "a"):
        try_lock(lock_path, "b")()
        assert not can_other_process_lock(lock_path, "a")
        assert can_other_process_lock(lock_path, "b")


def test_try_lock_through_other_path_to_same_file_fails_without_releasing_lock(lock_path, tmp_path):
    (tmp_path / "alias").symlink_to(".")
    with hold_lock(lock_path):
        assert try_lock(tmp_path / "alias" / lock_path.name) is None
        assert not can_other_process_lock(lock_path)


def test_second_unlock_does_not_release_next_holder(lock_path):
    with hold_lock(lock_path, "keeps the file open"):
        unlock = try_lock(lock_path)
        unlock()
        with hold_lock(lock_path):
            unlock()
            assert try_lock(lock_path) is None
            assert not can_other_process_lock(lock_path)


def test_hold_lock_in_threads_of_several_processes_loses_no_update(lock_path, tmp_path):
    script = """
import pathlib, time
counter_path = pathlib.Path(path).with_name("counter")
def increment_counter():
    for _ in range(20):
        with hold_lock(path):
            value = int(counter_path.read_text())
            time.sleep(0.001)
            counter_path.write_text(str(value + 1))
threads = [threading.Thread(target=increment_counter) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
"""
    counter_path = write_file(tmp_path / "counter", "0")
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(run_script, [script] * 3, [lock_path] * 3))
    assert counter_path.read_text() == "180"


def test_hold_lock_calls_on_wait_until_holder_unlocks(lock_path):
    with lock_in_other_process(lock_path) as process, hold_lock(lock_path, on_wait=process.stdin.close):
        assert process.stdin.closed
        assert not can_other_process_lock(lock_path)


def test_hold_lock_stops_waiting_when_on_wait_raises(lock_path):
    with lock_in_other_process(lock_path):
        with pytest.raises(TimeoutError), hold_lock(lock_path, on_wait=make_failing_function(errno.ETIMEDOUT)):
            pytest.fail("the block ran without the lock")
        assert count_open_descriptors(lock_path) == 0


def test_hold_lock_with_exception_in_block_unlocks(lock_path):
    with pytest.raises(ZeroDivisionError), hold_lock(lock_path):
        raise ZeroDivisionError
    assert can_other_process_lock(lock_path)


def test_locks_on_one_file_share_one_descriptor_until_last_unlock(lock_path):
    unlock_functions = [try_lock(lock_path, str(index)) for index in range(100)]
    assert count_open_descriptors(lock_path) == 1
    for unlock in unlock_functions:
        unlock()
    assert count_open_descriptors(lock_path) == 0


def test_forked_child_neither_holds_nor_releases_lock_of_parent(lock_path):
    script = """
descriptor_count = len(os.listdir("/dev/fd"))
unlock = try_lock(path)
if os.fork() == 0:
    print(len(os.listdir("/dev/fd")) - descriptor_count, try_lock(path), flush=True)
    unlock()
    print(try_lock(path), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script, lock_path) == ["0", "None", "None"]


def test_forked_child_acquires_lock_after_parent_unlocks(lock_path):
    script = """
unlock = try_lock(path)
if os.fork() == 0:
    with hold_lock(path):
        unlock()  # The parent's function must not release the child's lock.
        print(try_lock(path), flush=True)
    os._exit(0)
unlock()
os.wait()
"""
    assert run_script(script, lock_path) == ["None"]


def test_fork_while_other_thread_is_in_try_lock_does_not_deadlock_child(lock_path):
    script = """
import fcntl, signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)
lockf, entered, forked = fcntl.lockf, threading.Event(), threading.Event()
def block_until_fork(*arguments):
    fcntl.lockf = lockf
    entered.set()
    forked.wait()
    lockf(*arguments)
fcntl.lockf = block_until_fork
threading.Thread(target=try_lock, args=(path, "parent")).start()
entered.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(try_lock(path, "child") is not None, flush=True)
    os._exit(0)
forked.set()
os.wait()
"""
    assert run_script(script, lock_path) == ["True"]


def test_try_lock_after_lock_file_is_deleted_locks_new_file(lock_path):
    unlock_deleted_file = try_lock(lock_path)
    lock_path.unlink()
    with hold_lock(lock_path):
        unlock_deleted_file()
        assert not can_other_process_lock(lock_path)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def test_try_lock_without_file_system_support_raises(lock_path, monkeypatch, error_number):
    monkeypatch.setattr(fcntl, "lockf", make_failing_function(error_number))
    with pytest.raises(OSError, match=os.strerror(error_number)):
        try_lock(lock_path)
    assert count_open_descriptors(lock_path) == 0


def test_failed_unlock_closes_lock_file(lock_path, monkeypatch):
    unlock = try_lock(lock_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(errno.ENOLCK)):
        patch.setattr(fcntl, "lockf", make_failing_function(errno.ENOLCK))
        unlock()
    assert count_open_descriptors(lock_path) == 0
    try_lock(lock_path)()


def test_try_lock_without_chmod_support_succeeds(lock_path, monkeypatch):
    write_file(lock_path, "").chmod(0o600)
    monkeypatch.setattr(os, "fchmod", make_failing_function(errno.EOPNOTSUPP))
    try_lock(lock_path)()


def test_lock_file_is_world_writable_regardless_of_umask(lock_path):
    run_script("os.umask(0o077); try_lock(path)", lock_path)
    assert stat.S_IMODE(lock_path.stat().st_mode) == 0o666


def test_try_lock_on_link_does_not_change_mode_of_target(lock_path, tmp_path):
    (target := write_file(tmp_path / "private")).chmod(0o600)
    lock_path.symlink_to(target)
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        try_lock(lock_path)
    lock_path.unlink()
    lock_path.hardlink_to(target)
    try_lock(lock_path)()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_database_waits_for_setup_lock_of_other_process(tmp_path):
    database = Database(tmp_path / "test.sqlite", ["CREATE TABLE items (value)"])
    with ThreadPoolExecutor(1) as executor:
        with lock_in_other_process(tmp_path / "setup.lock"):
            future = executor.submit(database.query, "SELECT count(*) FROM items")
            time.sleep(0.2)
            assert not database.path.exists()
        assert future.result() == [(0,)]
    database.close()


def test_database_without_file_system_lock_support_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", make_failing_function(errno.ENOSYS))
    with pytest.raises(StorageError, match=r"test\.sqlite.*file system that supports locks"):
        Database(tmp_path / "test.sqlite", []).query("SELECT 1")
