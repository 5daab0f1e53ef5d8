"""The cache under concurrent calls and processes."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

from dunnage import Cache, Stdout
from dunnage_cache.session import LocalCacheSession
from tests.cache.support import PRINT_NONCE
from tests.engines import IMAGE
from tests.support import make_host_task, wait_until

STDOUT_OUTPUT = {"o": Stdout}


def test_serialize_with_equal_calls_runs_once(tmp_path, monkeypatch):
    try_lock = LocalCacheSession.try_lock
    monkeypatch.setattr(LocalCacheSession, "try_lock", lambda self: try_lock(self) or (tmp_path / "contended").touch())
    script = f"until [ -e {tmp_path}/contended ]; do sleep 0.02; done; {PRINT_NONCE}"
    task = make_host_task(script, outputs=STDOUT_OUTPUT, cache=Cache("auto", serialize=True))
    assert len(set(task.map([{}] * 4, concurrency=4))) == 1


def test_database_never_closed_has_bounded_wal(tmp_path):
    program = """if True:
        import os, pathlib, sys
        from dunnage_state import Database
        for _ in range(50):
            if not os.fork():
                database = Database(pathlib.Path(sys.argv[1]), ["CREATE TABLE rows (content BLOB)"])
                database.query("INSERT INTO rows VALUES (?)", bytes(200_000))
                os._exit(0)
            assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.sqlite"], check=True)
    assert (tmp_path / "a.sqlite-wal").stat().st_size < 2_000_000
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM rows").fetchall() == [(50,)]


FORK_PRELUDE = """
import os, sys
from dunnage import Cache, ContainerTask
task = ContainerTask("t", "i", ["cp", "/var/inputs/n", "/var/outputs/o"], {"n": int}, outputs={"o": int})
task = task.override(backend="host", cache=Cache("auto", serialize=True), local_logs=False)
def count_hits(numbers): return sum(result.cached for result in task.run_many({"n": n} for n in numbers))
"""


def test_cache_in_child_forked_during_map_works():
    code = """
import multiprocessing
children = []
for index, _ in enumerate(task.map({"n": n % 20} for n in range(400))):
    if index % 40 == 0:
        children.append(multiprocessing.get_context("fork").Process(target=task, args=[(index + 1) % 20]))
        children[-1].start()
print([child.join(60) or child.exitcode for child in children] == [0] * 10)
"""
    assert subprocess.check_output([sys.executable, "-c", FORK_PRELUDE + code], text=True) == "True\n"


def test_cache_in_child_outliving_parent_loses_no_entry():
    code = "task(0)\nif os.fork() == 0:\n input(); count_hits(range(1, 21)); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORK_PRELUDE + code], **pipes) as parent:
        parent.wait()
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
        subprocess.run([sys.executable, "-c", FORK_PRELUDE + "count_hits(range(21, 31))"], check=True)
        parent.stdin.close()
        parent.stdout.read()
    assert (
        subprocess.check_output([sys.executable, "-c", FORK_PRELUDE + "print(count_hits(range(31)))"], text=True)
        == "31\n"
    )


MAP_PROGRAM = f"""
from dunnage import ContainerTask
task = ContainerTask("t", {IMAGE!r}, ["cp", "/var/inputs/n", "/var/outputs/o"], {{"n": int}}, outputs={{"o": int}})
task = task.override(backend="host", cache="auto", local_logs=False)
for n, result in enumerate(task.run_many({{"n": n}} for n in range(150))):
    assert result.outputs == {{"o": n}}
    print(result.cached, flush=True)
"""


def test_maps_after_sigkill_resume_from_shared_cache(home):
    processes = [
        subprocess.Popen([sys.executable, "-c", MAP_PROGRAM], stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    for process in processes:
        with process:
            assert all(process.stdout.readline() for _ in range(20))
            process.send_signal(signal.SIGKILL)
    cached = subprocess.check_output([sys.executable, "-c", MAP_PROGRAM], text=True).split()
    assert (len(cached), cached[:20]) == (150, ["True"] * 20)
    wait_until(lambda: not list(home.glob("work/*")))
