"""A Python task's definition, its ways of calling, and its errors."""

import asyncio
import inspect
import json
import logging
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import File, Mount, Resources, Stdout
from dunnage.errors import ContainerFailed, DefinitionError
from dunnage.testing import fake
from tests.python.support import host_task, read_log
from tests.support import make_host_task, write_file

FACTOR = 2


@host_task(reuse=True)
def scale(value: int, offset: int = 0) -> int:
    """Multiply a value."""
    return FACTOR * value + offset


def test_task_supports_every_way_of_calling():
    assert scale(1, offset=1) == 3
    assert asyncio.run(scale.aio(2)) == 4
    assert scale.submit(scale.submit(3)).result() == 12
    assert list(scale.map({"value": value} for value in range(20))) == list(range(0, 40, 2))
    assert scale.override(reuse=False)(5) == 10
    with fake(scale, lambda value, offset: -1):
        assert scale(1) == scale.override(retries=1)(1) == -1


def test_task_has_signature_and_docstring_of_function():
    assert str(inspect.signature(scale)) == "(value: int, offset: int = 0) -> int"
    assert (scale.__name__, scale.__doc__) == ("scale", "Multiply a value.")


def test_local_runs_function_in_this_process():
    @host_task()
    async def get_pid() -> int:
        return os.getpid()

    assert get_pid.local() == os.getpid() != get_pid()


def test_unpickled_task_runs_remotely_and_locally():
    restored = pickle.loads(pickle.dumps(scale.override(name="renamed")))
    assert (restored.name, restored(4), restored.local(4)) == ("renamed", 8, 8)


def test_rebound_constant_misses_cache_and_replaces_worker(monkeypatch):
    task = scale.override(cache="auto")
    assert [(result.outputs, result.cached) for result in map(task.run, [{"value": 1}] * 2)] == [
        ({"o0": 2}, False),
        ({"o0": 2}, True),
    ]
    assert task.override(reuse=False).run({"value": 1}).cached
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 7)
    assert task(1) == 7


def test_exception_is_container_failed_with_users_file_and_lines(reuse):
    def parse(text):
        return int(text)

    @host_task(reuse=reuse)
    def convert(text: str) -> int:
        return parse(text)

    with pytest.raises(ContainerFailed) as raised:
        convert("x")
    message = str(raised.value)
    assert message.startswith("task 'convert' raised ValueError: invalid literal for int() with base 10: 'x'\n")
    assert f'File "{__file__}", line {parse.__code__.co_firstlineno + 1}, in parse\n    return int(text)' in message
    assert "_dunnage" not in message
    assert (raised.value.exit_code, raised.value.record.leftovers) == (1, None)


def test_failed_call_keeps_files_of_working_directory(reuse):
    @host_task(reuse=reuse)
    def fail() -> int:
        Path("checkpoint").write_text("half")
        sys.exit(0)

    with pytest.raises(ContainerFailed, match="raised SystemExit: 0") as raised:
        fail()
    assert (raised.value.record.leftovers / "working-directory/checkpoint").read_text() == "half"


def test_process_that_exits_with_status_0_fails_call(reuse):
    @host_task(reuse=reuse)
    def vanish() -> int | None:
        os._exit(0)

    with pytest.raises(ContainerFailed, match="its function did not return"):
        vanish()


def test_print_and_logging_reach_calls_log(reuse, caplog):
    @host_task(reuse=reuse)
    def talk(word: str) -> None:
        print("print", word)
        logging.getLogger("library").info("info %s", word)

    caplog.set_level(logging.INFO)
    assert sorted(read_log(talk.run({"word": "a"}).record).splitlines()) == ["info a", "print a"]


def test_options_apply_to_python_task(reuse, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22")

    @host_task(
        reuse=reuse,
        env_vars={"GREETING": "hello"},
        secrets="TOKEN",
        label="{{.inputs.source}}",
        resources=lambda count: Resources(cpu=count / 10),
        publish={"o0": f"{tmp_path}/results/"},
    )
    def greet(source: str, count: int, template: File) -> File:
        print(os.environ["TOKEN"])
        Path("greeting.txt").write_text(f"{os.environ['GREETING']} {template.name} {Path(template).read_text()}")
        return File("greeting.txt")

    record = greet.run({"source": "s1", "count": 2, "template": write_file(tmp_path / "a.txt", "world")}).record
    assert (tmp_path / "results/greeting.txt").read_text() == "hello a.txt world"
    assert (record.label, record.resources.cpu, read_log(record)) == ("greet(s1)", 0.2, "***\n")


def test_missing_package_error_names_its_distribution(host_python):
    @host_task()
    def load() -> None:
        import yaml.loader  # noqa: F401

    host_python("3.12")
    with pytest.raises(ContainerFailed, match=r'no module yaml.*with_pip_packages\("PyYAML"\)'):
        load()


def test_newer_syntax_and_standard_module_errors_name_remedy(host_python):
    @host_task(reuse=True)
    def use_template() -> str:
        return t"text".strings[0]

    @host_task()
    def parse_toml() -> None:
        import tomllib  # noqa: F401

    host_python("3.10")
    with pytest.raises(ContainerFailed, match=r"(?s)SyntaxError.*has Python 3\.10\. Use an image with Python 3\.15"):
        use_template()
    with pytest.raises(ContainerFailed, match=r"Python 3\.10 has no module tomllib\. Use an image with Python 3\.15"):
        parse_toml()


def test_missing_python3_error_names_remedy(reuse, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ContainerFailed, match="has no python3 on its PATH"):
        scale.override(reuse=reuse)(1)


def test_mount_outside_cache_key_is_omitted_from_options_key(tmp_path):
    mount = Mount(tmp_path, "/models", read_only=False, in_cache_key=False)
    assert scale.override(mounts=[mount]).options.cache_key == scale.options.cache_key


def generate() -> list[int]:
    yield 1


def take_by_position(value: int, /) -> None: ...
def return_stream() -> Stdout: ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (generate, "cannot be a generator"),
        (take_by_position, "cannot be positional-only"),
        (return_stream, "not a stream"),
        (dict, "decorates a function"),
        (scale, "decorates a function"),
    ],
)
def test_unsupported_function_raises_definition_error(function, message):
    with pytest.raises(DefinitionError, match=message):
        host_task()(function)


def test_batch_size_is_rejected_on_other_tasks():
    with pytest.raises(DefinitionError, match="set it in @python_task"):
        scale.override(batch_size=2)
    with pytest.raises(DefinitionError, match="cannot apply the option batch_size"):
        make_host_task("true", batch_size=2)()


SCRIPT = """
from dunnage_python import python_task

@python_task(image="unused", backend="host", cache="auto", reuse=True, batch_size=4)
def double(number: list[int]) -> list[int]:
    return [2 * item for item in number]

if __name__ == "__main__":
    print(list(double.map({"number": number} for number in (1, 2))))
"""


def test_command_line_runs_and_plans_python_task(tmp_path):
    def run_command(*arguments):
        return subprocess.check_output([sys.executable, "-m", "dunnage_cli", *arguments], cwd=tmp_path, text=True)

    write_file(tmp_path / "steps.py", SCRIPT)
    assert json.loads(run_command("run", "steps.py:double", "--number", "2")) == {"o0": 4}
    plan = [json.loads(line) for line in run_command("plan", "--json", "steps.py").splitlines()]
    assert {row["label"]: row["status"] for row in plan} == {"double(number=1)": "run", "double(number=2)": "cached"}
