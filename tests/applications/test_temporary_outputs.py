"""`temporary_outputs` removes all data of the calls in its block."""

import asyncio
import copy
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Dir, File, Stdout, temporary_outputs
from dunnage.backends.engine import _warm_inputs
from tests.engines import IMAGE
from tests.support import make_host_task, wait_until, write_file

PROGRAM = """
import sys
from dunnage import ContainerTask, File, temporary_outputs
from dunnage.errors import ContainerFailed
script = "tee /var/outputs/o < /var/inputs/f; echo {{.inputs.name}}; exit {{.inputs.status}}"
task = ContainerTask("t", sys.argv[1], ["sh", "-c", script], {"f": File, "name": str, "status": int}, None, {"o": File},
                     backend=sys.argv[2], cache="auto", reuse=True, output_dir="results", local_logs=False)
with temporary_outputs():
    upload = File.from_bytes(b"private " * 9000, name="private.txt")
    assert task(upload, "private", 0).read_bytes() == upload.read_bytes()
    [error] = task.map([{"f": upload, "name": "private", "status": 1}], return_exceptions=True)
    assert (error.record.leftovers / "o").exists()
print(flush=True)
sys.stdin.read()
"""


def test_temporary_outputs_removes_inputs_outputs_and_logs(backend, engines, home, tmp_path):
    def find_private_paths():
        paths = [*home.rglob("*"), *tmp_path.rglob("*")]
        return [
            path for path in paths if "private" in path.name or (path.is_file() and b"private" in path.read_bytes())
        ]

    command = [sys.executable, "-c", PROGRAM, IMAGE, backend]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        assert find_private_paths() == []
    assert (process.returncode, find_private_paths()) == (0, [])


@pytest.fixture
def make_task(tmp_path):
    return lambda script: make_host_task(script, outputs={"o": File}, workdir=tmp_path)


def test_temporary_outputs_is_scoped_to_asyncio_task(make_task):
    task = make_task("touch /var/outputs/o")

    async def call_in_block(output_ready, exit_requested):
        with temporary_outputs():
            output_ready.set_result(await task.aio())
            await exit_requested

    async def main():
        output_ready, exit_requested = asyncio.Future(), asyncio.Future()
        block_task = asyncio.create_task(call_in_block(output_ready, exit_requested))
        temporary_path, persistent_path = Path(await output_ready), Path(await task.aio())
        assert temporary_path.exists()
        exit_requested.set_result(None)
        await block_task
        return temporary_path.exists(), persistent_path.exists()

    assert asyncio.run(main()) == (False, True)


def test_temporary_outputs_cancels_running_call_on_exit(make_task, tmp_path, home):
    with temporary_outputs():
        future = make_task("touch started; sleep 3600").submit()
        wait_until((tmp_path / "started").exists)
    assert future.cancelled()
    assert list(home.glob("work/*")) == []


@pytest.fixture
def count_container_calls(engines):
    script = "cat /var/inputs/d/f /var/inputs/f > /dev/null && echo >> /tmp/calls && wc -l < /tmp/calls"
    return make_host_task(script, {"f": File, "d": Dir}, {"o": Stdout}, image=IMAGE, backend="docker", reuse=True)


def test_temporary_outputs_blocks_share_warm_container_and_erase_inputs(count_container_calls, home, tmp_path):
    path, counts = write_file(tmp_path / "d/f", "private " * 20_000), []
    for _ in range(3):
        with temporary_outputs():
            counts.append(count_container_calls(path, path.parent))
        assert [path for path in home.rglob("*") if path.is_file() and b"private" in path.read_bytes()] == []
    assert (counts, count_container_calls(path, path.parent)) == (["1", "2", "3"], "1")


def test_temporary_outputs_removes_warm_container_that_mounts_its_file(count_container_calls, home, monkeypatch):
    monkeypatch.setattr(_warm_inputs, "_MAX_COPIED_BYTES_PER_CALL", 0)
    with temporary_outputs():
        upload = File.from_bytes(b"private " * 20_000, name="f")
        count_container_calls(upload, Path(upload).parent)
    assert list(home.glob("work/*/outputs")) == []


def test_detach_keeps_output_until_last_copy_is_freed(make_task, home):
    task = make_task("echo content > /var/outputs/o")
    with temporary_outputs() as block:
        detached, other = block.detach(task()), task()
    file_copy = copy.copy(detached)
    del detached
    assert (file_copy.read_text(), file_copy.name, other.exists_sync()) == ("content\n", "o", False)
    del file_copy
    assert list(home.glob("work/*")) == []


def test_detach_does_not_move_published_output(make_task, tmp_path):
    with temporary_outputs() as block:
        path = Path(block.detach(make_task("touch /var/outputs/o").override(publish={"o": f"{tmp_path}/result"})()))
    assert (path, path.exists()) == (tmp_path / "result", True)
