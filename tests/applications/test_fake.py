"""A faked call converts, publishes, retries and awaits as a real call does."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Glob, Sidecars
from dunnage.errors import ContainerFailed, InputError, OutputError, StorageError
from dunnage.testing import fake
from tests.support import make_host_task, write_file


@dataclass
class Sample:
    reads: File


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_task(inputs=None, output_type=int, **options):
    return make_host_task("exit 1", inputs, {"o": output_type}, backend="not-installed", **options)


def test_fake_receives_values_of_declared_types():
    write_file("d/f")
    received = {}
    task = make_task({"files": list[File], "directory": Dir | None, "sample": Sample, "ratio": float})
    with fake(task, lambda **inputs: received.update(inputs) or 0) as calls:
        task(["d/f"], Path("d"), {"reads": "d/f"}, 1)
    assert received == {"files": [File("d/f")], "directory": Dir("d"), "sample": Sample(File("d/f")), "ratio": 1.0}
    assert (type(received["ratio"]), calls[0]["files"]) == (float, ["d/f"])


@pytest.mark.parametrize(
    ("output_type", "result", "target", "expected_result", "expected_files"),
    [
        (Annotated[File, Sidecars(".bai")], "d/a.bam", "out/s.bam", "out/s.bam", ["s.bam", "s.bam.bai"]),
        (File, "d/a.bam", "out/", "out/o.bam", ["o.bam"]),
        (Annotated[File, Glob("*.bam")], "d/a.bam", "out/", "out/a.bam", ["a.bam"]),
        (Dir, "d", "out", "out", ["a.bam", "a.bam.bai"]),
        (list[File], ["d/a.bam"], "out", ["out/a.bam"], ["a.bam"]),
        (dict[str, File], {"key": "d/a.bam"}, "out", {"key": "out/key"}, ["key"]),
        (str, "x", "out/text", "x", ["text"]),
        (File | None, None, "out/absent", None, []),
    ],
)
def test_fake_publishes_outputs(output_type, result, target, expected_result, expected_files):
    def to_relative_paths(value):
        if isinstance(value, dict):
            return {key: to_relative_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(to_relative_paths, value))
        return str(Path(value).relative_to(Path.cwd())) if isinstance(value, File | Dir) else value

    sources = [write_file("d/a.bam"), write_file("d/a.bam.bai")]
    with fake(task := make_task(output_type=output_type, publish={"o": target}), lambda: result):
        assert to_relative_paths(task()) == expected_result
    assert {path.name: path.read_text() for path in Path("out").glob("*")} == dict.fromkeys(expected_files, "x")
    assert all(source.exists() for source in sources)


def test_fake_with_unpublishable_output_raises():
    with fake(task := make_task(output_type=File, publish={"o": "target"}), lambda: "missing") as calls:
        with pytest.raises(OutputError, match="missing, which does not exist"):
            task()
        write_file("target")
        with pytest.raises(StorageError, match="did not publish it"):
            task()
    assert len(calls) == 1


def test_fake_is_retried():
    def fail_twice():
        if len(calls) < 3:
            raise ContainerFailed("simulated failure", 1)
        return 7

    with fake(task := make_task(retries=2), fail_twice) as calls:
        result = task.run({})
    assert (result.outputs, result.record.attempts) == ({"o": 7}, 3)


def test_fake_with_async_function_is_awaited():
    async def double(n):
        await asyncio.sleep(0)
        return 2 * n

    async def main():
        return task(1), await task.aio(2), await task.submit(3)

    with fake(task := make_task({"n": int}), double):
        assert asyncio.run(main()) == (2, 4, 6)


def test_fake_with_input_changed_during_call_raises():
    task = make_task({"f": File})
    with fake(task, lambda f: Path(f).write_text("changed")), pytest.raises(InputError, match="was modified"):
        task(write_file("f"))


def test_fake_writes_no_history(home):
    with fake(task := make_task(), lambda: 1):
        record = task.run({}).record
    assert (record.is_temporary, list(home.iterdir())) == (True, [])
