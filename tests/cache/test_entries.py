"""What a cache entry stores, and how a hit restores it."""

import os
import shutil
import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from dunnage import Dir, File, Offer, Plugins, Stdout, TypeEngine
from dunnage.errors import ContainerFailed, OutputError, StorageError
from tests.cache.support import PRINT_NONCE
from tests.support import make_host_task

STDOUT_OUTPUT = {"o": Stdout}


@dataclass
class Report:
    body: File


@pytest.mark.parametrize("error", [ContainerFailed, OutputError])
def test_cache_after_failed_call_stores_nothing(tmp_path, error):
    failure = "exit 1" if error is ContainerFailed else "echo x > /var/outputs/o"
    task = make_host_task(
        f"echo 1 > /var/outputs/o; [ -e {tmp_path}/ok ] || {failure}", outputs={"o": int}, cache="auto"
    )
    with pytest.raises(error):
        task()
    (tmp_path / "ok").touch()
    assert task() == 1


def test_entry_after_edit_of_returned_files_is_unchanged(write_input):
    script = f"""cd /var/outputs; mkdir d; {PRINT_NONCE} > d/a; ln -s /var/inputs/f i
        echo '{{"body": "/var/outputs/d/a"}}' > r.json"""
    task = make_host_task(script, {"f": File}, {"d": Dir, "r": Report, "i": File, "none": File | None}, cache="auto")
    results = set()
    for _ in range(3):
        directory, report, linked, none = task(write_input("f", "input"))
        results.add((Path(directory, "a").read_text(), Path(report.body).read_text(), Path(linked).read_text(), none))
        Path(report.body).write_text("edited")
        os.unlink(linked)
    [(text, *rest)] = results
    assert rest == [text, "input", None]


@pytest.mark.parametrize("corrupt_file", [os.unlink, lambda path: os.truncate(path, 1)])
def test_cache_with_corrupt_entry_misses(home, corrupt_file):
    task = make_host_task("echo 12 > /var/outputs/o", outputs={"o": Decimal | None}, cache="auto")
    task()
    corrupt_file(*home.glob("cache/objects/*/*"))
    assert [(result.outputs, result.cached) for result in (task.run({}), task.run({}))] == [
        ({"o": 12}, False),
        ({"o": 12}, True),
    ]


def test_scalar_outputs_are_restored_exactly_from_manifest(home):
    texts = {"z": "-0.0", "nan": "nan", "integral": "1", "big": str(2**62 + 1), "yes": "true", "text": "é 1"}
    outputs = {
        "z": float,
        "nan": float,
        "integral": float,
        "big": int,
        "yes": bool,
        "text": str,
        "no": int | None,
    } | STDOUT_OUTPUT
    script = "".join(f"echo {text} > /var/outputs/{name}; " for name, text in texts.items())
    task = make_host_task(script + PRINT_NONCE, outputs=outputs, cache="auto")
    first = task.run({})
    shutil.rmtree(home / "cache/objects")
    second = task.run({})
    assert second.cached
    assert repr(second.outputs) == repr(first.outputs)


def test_hit_with_stored_scalar_publishes_original_file(tmp_path):
    task = make_host_task("echo 012 > /var/outputs/o", outputs={"o": int}, cache="auto")
    task()
    assert task.override(publish={"o": str(tmp_path / "n")}).run({}).cached
    assert (tmp_path / "n").read_text() == "012\n"


@pytest.mark.parametrize("is_plugin_first", [False, True])
def test_hit_with_plugin_converter_converts_stored_file(is_plugin_first):
    plugins = Plugins()
    plugins.add("dunnage_converters", Offer(int, lambda *_: lambda output: int(output.read_text(), 16)))
    default_task = make_host_task("echo 12 > /var/outputs/o", outputs={"o": int}, cache="auto")
    tasks = [(default_task, 12), (default_task.override(engine=TypeEngine(plugins)), 18)]
    for index, (task, value) in enumerate(reversed(tasks) if is_plugin_first else tasks):
        result = task.run({})
        assert (result.outputs["o"], result.cached) == (value, index == 1)


def test_manifest_with_secret_output_omits_value(home, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-two")
    task = make_host_task('echo "$TOKEN" > /var/outputs/o', outputs={"o": str}, cache="auto", secrets=["token"])
    assert [(result.outputs["o"], result.cached) for result in (task.run({}), task.run({}))] == [
        ("hunter-two", False),
        ("hunter-two", True),
    ]
    assert not any(
        b"hunter" in path.read_bytes() for path in [*home.glob("cache/index*"), *home.glob("cache/entries/*/*")]
    )


def test_manifest_with_long_text_output_omits_value(home):
    task = make_host_task("seq 1 200000", outputs=STDOUT_OUTPUT, cache="auto")
    assert task() == task()
    assert [path.stat().st_size < 2000 for path in home.glob("cache/entries/*/*")] == [True]


def test_call_with_newer_index_raises_storage_error(make_nonce_task, home):
    (home / "cache").mkdir()
    connection = sqlite3.connect(home / "cache/index.sqlite")
    connection.execute("PRAGMA user_version = 4")
    connection.close()
    with pytest.raises(StorageError, match="format 4, from a newer Dunnage"):
        make_nonce_task()()
