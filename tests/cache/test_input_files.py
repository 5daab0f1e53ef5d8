"""How the cache detects changes to input files."""

import hashlib
import mmap
import os
from dataclasses import dataclass

import pytest

from dunnage import Dir, File, Stdout
from dunnage.errors import InputError
from dunnage_state import get_seconds_until_stable
from tests.cache.support import PRINT_NONCE
from tests.support import make_host_task, wait_until

STDOUT_OUTPUT = {"o": Stdout}


def wait_until_stable(path):
    """Wait until a file is old enough for its digest to be cached."""
    wait_until(lambda: not get_seconds_until_stable(os.stat(path)))


@dataclass
class Report:
    body: File


def test_key_includes_file_name_only_if_command_sees_it(make_nonce_task, write_input):
    a, copy, other = write_input("a"), write_input("copy"), write_input("other", "y")
    task = make_nonce_task({"f": File})
    assert task(a) == task(copy) != task(other)
    named = task.override(file_input_layout="NAMED_DIR")
    assert named(a) == named(write_input("elsewhere/a")) != named(copy)
    nested = make_nonce_task({"r": Report})
    assert nested(Report(File(a))) == nested(Report(File(write_input("elsewhere/a")))) != nested(Report(File(copy)))


def test_key_includes_directory_names_contents_and_modes(make_nonce_task, write_input):
    task, file = make_nonce_task({"d": Dir}), write_input("d/a")
    results = [task(file.parent)]
    assert task(write_input("copy/a").parent) == results[0]
    for edit in (
        lambda: file.write_text("y"),
        lambda: file.chmod(0o755),
        lambda: file.rename(file.with_name("b")),
        file.mkdir,
    ):
        edit()
        results.append(task(file.parent))
    assert len(set(results)) == 5


@pytest.mark.parametrize("size", [10, 100_000])
def test_cache_after_edit_with_same_size_and_mtime_misses(write_input, size):
    task = make_host_task("head -c 1 /var/inputs/f", {"f": File}, STDOUT_OUTPUT, cache="auto")
    for index, letter in enumerate("abcdefgh"):
        os.utime(file := write_input("f", letter * size), ns=(1, 1))
        if index % 2:
            wait_until_stable(file)
        assert task(file) == letter


def test_key_with_large_file_hashes_it_once(make_nonce_task, write_input, monkeypatch):
    os.truncate(file := write_input("f"), 64 << 20)
    reads = []
    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or file_digest(*arguments))
    task = make_nonce_task({"f": File})
    assert task(file) == task(file) == task(file)
    assert len(reads) == 1


def test_cache_with_input_changed_during_run_stores_nothing(write_input):
    file = write_input("f", "before")
    task = make_host_task(f"printf after > {file}; {PRINT_NONCE}", {"f": File}, STDOUT_OUTPUT, cache="auto")
    for _ in range(2):  # A cache hit would succeed.
        with pytest.raises(InputError, match="was modified"):
            task(write_input("f", "before"))


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("python_type", [File, Dir])
def test_cache_with_input_rewritten_identically_stores_nothing(write_input, size, python_type):
    file = write_input("d/f", "x" * size)
    wait_until_stable(file)
    task = make_host_task(
        f"cp -p {file} copy; cp -p copy {file}; {PRINT_NONCE}", {"f": python_type}, STDOUT_OUTPUT, cache="auto"
    )
    argument = file if python_type is File else file.parent
    if size == 10:
        assert task(argument) != task(argument)
        return
    for _ in range(2):  # Only the ctime shows the write to a file that is too large to be compared.
        with pytest.raises(InputError, match="was modified"):
            task(argument)


def test_cache_after_edit_through_mmap_misses(write_input):
    task = make_host_task("head -c 1 /var/inputs/f", {"f": File}, STDOUT_OUTPUT, cache="auto")
    with open(path := write_input("f", "0" * 100_000), "r+b") as file, mmap.mmap(file.fileno(), 0) as array:
        for letter in "ABCD":
            array[0] = ord(letter)
            wait_until_stable(path)
            assert task(path) == letter
