import os

import pytest

from dunnage import Dir, File, Secret
from tests.cli.conftest import run_cli
from tests.history.conftest import make_task, wait_for_recorded_calls
from tests.support import write_file


@pytest.mark.parametrize("backend_name", ["docker", "podman", "host"])
def test_shell_with_recorded_call_restores_inputs_and_reruns_command(engines, backend_name, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    script = 'cat /var/inputs/text /var/inputs/word; echo " $LEVEL $TOKEN" {{.inputs.word}}'
    options = {"backend": backend_name, "env_vars": {"LEVEL": "3"}, "secrets": Secret("token")}
    task = make_task(script, inputs={"text": File, "word": str}, **options)
    record = task.run({"text": File(write_file("b.txt", "content\n")), "word": "it's"}).record
    wait_for_recorded_calls(1)
    result = run_cli("shell", record.id, stdin='eval "$DUNNAGE_COMMAND"; exit 5\n')
    assert (result.exit_code, result.stdout) == (5, b"content\nit's 3 s3cr3t it's\n"), result.stderr
    assert "Warning" not in result.stderr


def test_shell_with_changed_or_missing_inputs_warns():
    files = {name: File(write_file(f"{name}.txt", "old")) for name in ("same", "edited", "deleted")}
    write_file("tree/leaf", "old")
    task = make_task("true", inputs=dict.fromkeys(files, File) | {"tree": Dir, "big": str})
    record = task.run(files | {"tree": Dir("tree"), "big": "x" * 2**21}).record
    wait_for_recorded_calls(1)
    write_file("edited.txt", "new")
    write_file("tree/leaf", "new")
    os.remove("deleted.txt")
    result = run_cli("shell", record.id, "--", "echo", "here")
    assert (result.exit_code, result.stdout) == (0, b"here\n")
    for warning in ("edited has changed", "tree has changed", "deleted is unavailable", "big is missing"):
        assert warning in result.stderr
    assert "same" not in result.stderr


def test_shell_with_cache_hit_exits_2():
    task = make_task("true", cache="auto")
    task()
    cached_record = task.run({}).record
    wait_for_recorded_calls(2)
    result = run_cli("shell", cached_record.id)
    assert (result.exit_code, "it was a cache hit" in result.stderr) == (2, True)
