"""With `batch_size`, the function sees lists, while callers, the cache, errors and the history see single items."""

import inspect
import os
import signal
import time
from itertools import batched
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import pytest

import dunnage
from dunnage import File, Resources
from dunnage.backends import Stream
from dunnage.errors import ContainerFailed, DefinitionError, OutputError, TaskTimeout
from dunnage_history import list_calls
from dunnage_python.container.protocol import format_marker
from dunnage_python.execution.item_group import ItemGroup
from tests.python.support import host_task, read_log
from tests.support import wait_until, write_file


@host_task(batch_size=4)
def describe(word: list[str]) -> list[tuple[str, list[str]]]:
    """Return each word in capitals, with all the words of its batch."""
    print("batch", *word)
    if "raise" in word:
        raise ValueError("bad item")
    if "crash" in word:
        os.kill(os.getpid(), signal.SIGKILL)
    if "hang" in word:
        time.sleep(600)
    return [(item.upper(), word) for item in word if item != "omit"]


def run_words(task, words, **options):
    return list(task.run_many([{"word": word} for word in words], return_exceptions=True, **options))


def test_single_call_takes_and_returns_one_item(reuse):
    assert str(inspect.signature(describe)) == "(word: str) -> tuple[str, list[str]]"
    assert describe.override(reuse=reuse)("a") == describe.local(word="a") == ("A", ["a"])


def test_map_forms_batches_and_records_each_item(reuse, only_full_batches):
    results = run_words(describe.override(reuse=reuse), "abcdefgh", concurrency=1)
    assert [result.outputs["o0"] for result in results] == list("ABCDEFGH")
    assert all(len(result.outputs["o1"]) == 4 for result in results)
    assert sorted(call.label for call in list_calls(task="describe")) == [f"describe(word={w!r})" for w in "abcdefgh"]


def test_batch_takes_resources_of_one_call(only_full_batches):
    with dunnage.limits(cpu=1):
        task = describe.override(resources=Resources(cpu=1))
        futures = [task.submit(word) for word in "abcd"]
    assert [future.result()[1] for future in futures] == [list("abcd")] * 4


def test_only_new_item_runs_among_cached_ones(reuse):
    task = describe.override(reuse=reuse, cache="auto")
    run_words(task, "abcd")
    results = run_words(task.override(batch_size=3), "abXcd")
    assert [result.cached for result in results] == [True, True, False, True, True]
    assert results[2].outputs == {"o0": "X", "o1": ["X"]}


@pytest.mark.parametrize(("word", "message"), [("raise", "ValueError: bad item"), ("crash", "SIGKILL")])
def test_bad_item_fails_alone(word, message, reuse, only_full_batches):
    first, second, error, last = run_words(describe.override(reuse=reuse), ["a", "b", word, "d"])
    assert [result.outputs["o0"] for result in (first, second, last)] == ["A", "B", "D"]
    assert (type(error), error.item, error.record.attempts) == (ContainerFailed, 2, 1)
    assert message in str(error)
    assert error.logs.endswith(f"batch {word}\n")


def test_result_of_wrong_length_fails_every_item(reuse, only_full_batches):
    errors = run_words(describe.override(reuse=reuse), ["a", "omit", "c", "d"])
    assert [type(error) for error in errors] == [OutputError] * 4
    assert all("length 3 for a batch of size 4" in str(error) for error in errors)


def test_batch_output_is_in_first_items_log(only_full_batches):
    first, second = run_words(describe.override(batch_size=2), "ab")
    assert read_log(first.record) == "batch a b\n"
    assert read_log(second.record) == "[dunnage] The output of its batch is in the log of describe(word='a')\n"


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_markers_are_recognized_across_chunks(chunk_size):
    items = [Mock(is_stopped=False) for _ in range(2)]
    group = ItemGroup(items, "token")
    output = b"load\x01to" + format_marker("token", 0) + b"first" + format_marker("token", 1) + b"second\x01tok"
    for chunk in batched(output, chunk_size, strict=False):
        group.log(Stream.STDOUT, bytes(chunk))
    group.flush_logs()
    logs = [b"".join(call.args[1] for call in item.monitor.log.call_args_list) for item in items]
    assert logs == [b"load\x01tofirst", b"second\x01tok"]


def test_timeout_fails_whole_batch(only_full_batches):
    errors = run_words(describe.override(reuse=True, batch_size=2, timeout=0.1), ["a", "hang"])
    assert [type(error) for error in errors] == [TaskTimeout] * 2


def test_retry_runs_alone(only_full_batches):
    first, error = run_words(describe.override(reuse=True, batch_size=2, retries=1), ["a", "raise"])
    assert (first.record.attempts, error.record.attempts) == (1, 2)
    assert error.logs == "batch raise\n"


def test_cancelled_item_leaves_its_batch_running(tmp_path, only_full_batches):
    @host_task(batch_size=2, reuse=True)
    def wait_for_deletion(path: list[str]) -> list[int]:
        Path(path[0]).touch()
        while Path(path[0]).exists():
            time.sleep(0.01)
        return list(range(len(path)))

    first, second = (wait_for_deletion.submit(str(tmp_path / "flag")) for _ in range(2))
    wait_until((tmp_path / "flag").exists)
    first.cancel()
    wait_until(lambda: first.record.status == "cancelled")
    (tmp_path / "flag").unlink()
    assert second.result() == 1


class Copy(NamedTuple):
    file: File
    size: int


def test_items_with_equal_file_names_keep_their_own_files(reuse, tmp_path, only_full_batches):
    @host_task(batch_size=2, reuse=reuse, cache="auto")
    def repeat(source: list[File], count: list[int]) -> list[Copy]:
        paths = [Path(f"{index}.txt") for index in range(len(source))]
        sizes = [
            path.write_text(n * Path(file).read_text()) for path, file, n in zip(paths, source, count, strict=True)
        ]
        return [Copy(File(path), size) for path, size in zip(paths, sizes, strict=True)]

    items = [{"source": write_file(tmp_path / text / "in.txt", text), "count": n} for n, text in enumerate("ab", 1)]
    for _ in range(2):
        assert [(Path(copy.file).read_text(), copy.size) for copy in repeat.map(items)] == [("a", 1), ("bb", 2)]


def take_scalar(text: str) -> list[int]: ...
def return_scalar(text: list[str]) -> int: ...
def take_default(text: list[str] = []) -> list[int]: ...  # noqa: B006
def take_nothing() -> list[int]: ...


@pytest.mark.parametrize(
    ("function", "batch_size", "message"),
    [
        (take_scalar, 2, r"parameter 'text' must be a list\[T\]"),
        (return_scalar, 2, r"the result must be a list\[T\]"),
        (take_default, 2, "cannot have a default"),
        (take_nothing, 2, "at least one parameter"),
        (describe.__wrapped__, 0, "batch_size must be an int >= 1"),
    ],
)
def test_invalid_batch_declaration_raises_definition_error(function, batch_size, message):
    with pytest.raises(DefinitionError, match=message):
        host_task(batch_size=batch_size)(function)
