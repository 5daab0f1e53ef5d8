"""Calling, overriding and inspecting a task."""

import asyncio
import inspect
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from dunnage import ContainerTask, Dir, File, Image, Secret, Stdout, Timeout, container_task
from dunnage.errors import BackendUnavailable
from tests.engines import IMAGE
from tests.support import make_host_task


class Sum(NamedTuple):
    total: int
    text: Stdout


@container_task(image=IMAGE, script="echo $(({{.inputs.a}} + {{.inputs.b}})) | tee /var/outputs/total", backend="host")
def add(a: int, b: int = 1) -> Sum:
    """Add two numbers."""


def test_execute_runs_flyte_documentation_examples(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("DUNNAGE_BACKEND", backend)

    def execute_script(script, values, **definition):
        task = ContainerTask(name="example", image=IMAGE, command=["sh", "-c"], arguments=[script], **definition)
        return asyncio.run(task.execute(**values))

    (tmp_path / "a.txt").write_text("text")
    assert execute_script(
        "echo {{.inputs.v}} > /var/outputs/o", {"v": "a b"}, inputs={"v": str}, outputs={"o": str}
    ) == ("a b",)
    assert execute_script(
        "printf '%s' '{{.inputs.v}}' > /var/outputs/o", {"v": 5}, inputs={"v": int}, outputs={"o": str}
    ) == ("5",)
    [copy] = execute_script(
        "cat /var/inputs/f > /var/outputs/o", {"f": File(tmp_path / "a.txt")}, inputs={"f": File}, outputs={"o": File}
    )
    assert Path(copy).read_text() == "text"
    directories = {"input_data_dir": "/data/in", "output_data_dir": "/data/out"}
    listing = execute_script(
        "find /data/in/d -type f > /data/out/o",
        {"d": Dir(tmp_path)},
        inputs={"d": Dir},
        outputs={"o": str},
        **directories,
    )
    assert listing == ("/data/in/d/a.txt",)
    assert execute_script(
        "printf 42 > /var/outputs/n; printf true > /var/outputs/b", {}, outputs={"n": int, "b": bool}
    ) == (
        42,
        True,
    )


def test_call_returns_none_value_or_named_tuple():
    script = "cd /var/outputs; echo 1 > a; echo 2 > b"
    assert make_host_task(script)() is None
    assert make_host_task(script, outputs={"a": int})() == 1
    result = make_host_task(script, outputs={"b": int, "a": int})()
    assert (result, result.a, pickle.loads(pickle.dumps(result)).b) == ((2, 1), 1, 2)
    assert asyncio.run(make_host_task(script).execute()) == ()
    assert type(add(2)) is Sum


def test_sync_call_inside_event_loop_returns_result():
    async def call_in_event_loop():
        return add(1), await add.aio(2, b=3), await add.execute(a=4)

    assert asyncio.run(call_in_event_loop()) == ((2, "2"), (5, "5"), (5, "5"))


def test_inputs_with_reserved_names_are_accepted():
    names = ["self", "timeout", "inputs", "min-length", "class"]
    task = make_host_task(f"cd /var/inputs; cat {' '.join(names)}", dict.fromkeys(names, str), {"o": Stdout})
    values = dict.fromkeys(names, "x")
    assert task(**values) == asyncio.run(task.aio(**values)) == asyncio.run(task.execute(**values))[0] == "xxxxx"
    assert str(inspect.signature(task)) == "(**inputs)"


def test_signature_and_help_describe_function():
    assert str(inspect.signature(add)) == f"(a: int, b: int = 1) -> {__name__}.Sum"
    text = pydoc.render_doc(add.override(timeout=5), renderer=pydoc.plaintext)
    assert "add(a: int, b: int = 1)" in text
    assert "Add two numbers." in text


def test_override_returns_modified_copy():
    changed = add.override(timeout=30, image="other", name="sum")
    assert (changed.options.timeout, changed.image, changed.name, changed(1).total) == (
        Timeout(30),
        Image("other"),
        "sum",
        2,
    )
    assert add.options.timeout == changed.override(timeout=None).options.timeout == Timeout()


def test_override_keeps_options_passed_as_iterators():
    assert add.override(secrets=iter(["a"])).override(retries=1).options.secrets == (Secret("a"),)


def test_task_is_picklable():
    assert pickle.loads(pickle.dumps(add))(1, 2).total == 3


def test_auto_image_matches_python_version():
    assert make_host_task("true", image="auto").image.uri == f"python:3.{sys.version_info.minor}-slim"


def test_unknown_backend_error_suggests_name():
    with pytest.raises(BackendUnavailable, match="Did you mean 'docker'"):
        make_host_task("true", backend="dokcer")()


def test_import_loads_no_heavy_module():
    code = "import sys; from dunnage import ContainerTask; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {
        "asyncio",
        "docker",
        "podman",
        "requests",
        "pydantic",
        "mashumaro",
        "msgspec",
        "google.protobuf",
        "sqlite3",
    }
    assert "dunnage.task" in loaded
    assert loaded & heavy == set()


def test_home_directories_have_mode_700(tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_HOME", str(home := tmp_path / "new"))
    make_host_task("touch /var/outputs/o", outputs={"o": File}, cache="auto")().read_bytes()
    assert {path.name: path.stat().st_mode & 0o777 for path in [home, *home.iterdir()]} == dict.fromkeys(
        ["new", "work", "outputs", "cache", "history", "locks"], 0o700
    )
