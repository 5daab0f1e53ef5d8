"""mypy and pyright accept every example of the manual, and resolve the subpackages of `dunnage`."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.packages import ROOT, SUBPACKAGES, VirtualEnvironment, build_member_wheels, list_libraries

PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Analysing these libraries would take most of the time, and no example's types depend on them.
MYPY_CONFIG = """
[mypy]
[mypy-cwl_utils.*,fastapi.*,flyte.*,flyteidl2.*,google.*,pandas.*,polars.*,pyarrow.*,rdflib.*,schema_salad.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
CHECKER_ARGUMENTS = {
    # The manual tells users to turn this check off, since a task's body is meant to be empty.
    "mypy": ["--disable-error-code=empty-body", "--ignore-missing-imports", f"--cache-dir={ROOT}/.mypy_cache/manual"],
    "pyright": ["--pythonpath", sys.executable, "--level", "error"],
}


def run_checker(checker, *arguments, cwd):
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # disables the check for a newer version
    command = [sys.executable, "-m", checker, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def python(request, tmp_path_factory):
    """Return the interpreter of an environment that has the subpackages installed."""
    if request.param == "editable":
        return sys.executable
    wheel_directory = tmp_path_factory.mktemp("wheels")
    build_member_wheels(wheel_directory)
    environment = VirtualEnvironment(tmp_path_factory.mktemp("venv"), list_libraries(SUBPACKAGES))
    environment.install_members(wheel_directory, *SUBPACKAGES)
    return environment.python


FUTURE_TYPES = """
from typing import Any, assert_type
from dunnage import GraphFuture, TaskFuture, container_task, gather
@container_task(image="i", script="true")
def split() -> list[str]: ...
@container_task(image="i", script="true")
def count(word: str) -> int: ...
def scatter(words: list[str]) -> list[TaskFuture[int]]:
    return [count.submit(word) for word in words]
words = split.submit()
assert_type(words[0], GraphFuture[str])
assert_type(words.then(len), GraphFuture[int])
assert_type(words.then(lambda items: items[0].upper()), GraphFuture[str])
assert_type(words.then(lambda items: [len(item) for item in items]), GraphFuture[list[int]])
assert_type(words.then(scatter), GraphFuture[list[int]])
assert_type(gather(count.submit(word) for word in "ab"), GraphFuture[list[int]])
assert_type(gather({"a": count.submit("a")}, skip_failed=True)["a"].result(), int)
assert_type(words.then(lambda items: count.submit(items[0])), GraphFuture[int])
assert_type(words.then(lambda items: [count.submit(item) for item in items]), GraphFuture[list[int]])
assert_type(words.then(lambda items: {item: count.submit(item) for item in items}), GraphFuture[dict[str, int]])
assert_type(words.then(lambda items: (count.submit(items[0]), words)), GraphFuture[Any])
assert_type(words.then(lambda items: gather(scatter(items))), GraphFuture[Any])
"""

# Both checkers are configured to report an unused ignore comment, so each one asserts an error.
PYTHON_TASK_TYPES = """
# mypy: warn-unused-ignores
# pyright: reportUnnecessaryTypeIgnoreComment=true
from typing import assert_type
from dunnage import TaskFuture
from dunnage_python import python_task
@python_task(image="i", cache="auto")
def repeat(text: str, count: int = 1) -> list[str]: return [text] * count
@python_task(image="i")
async def fetch(url: str) -> bytes: return b""
@python_task(image="i", reuse=True, batch_size=8)
def embed(text: list[str]) -> list[list[float]]: return [[1.0] for _ in text]
@python_task(image="i", batch_size=8)
def score(query: list[str], weight: list[float]) -> list[int]: return [1 for _ in query]
assert_type(repeat("a", count=2), list[str])
assert_type(repeat.local("a"), list[str])
assert_type(repeat.override(retries=1).submit("a"), TaskFuture[list[str]])
assert_type(fetch("a"), bytes)
assert_type(embed("a"), list[float])
assert_type(embed(text="a"), list[float])
assert_type(embed.local("a"), list[float])
assert_type(embed.submit(repeat.submit("a")[0]), TaskFuture[list[float]])
assert_type(next(embed.map([{"text": "a"}])), list[float])
assert_type(score.override(batch_size=2)("a", 0.5), int)
repeat(1)  # type: ignore
repeat.local("a", size=2)  # type: ignore
embed(["a"])  # type: ignore
score("a", "b")  # type: ignore
python_task(image="i", retry=1)  # type: ignore
"""


@pytest.mark.parametrize("checker", ["mypy", pytest.param("pyright", marks=pytest.mark.exhaustive)])
def test_checker_accepts_manual_examples(checker, tmp_path, tmp_path_factory):
    if checker == "pyright":
        # pyright requires a package to be in one directory, so it reads a copy with the layout of a wheel install.
        packages_directory = tmp_path_factory.mktemp("packages")
        for source in [ROOT / "core/dunnage", *ROOT.glob("plugins/*/dunnage")]:
            shutil.copytree(source, packages_directory / "dunnage", dirs_exist_ok=True)
        (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(packages_directory)]}))
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        if blocks := PYTHON_BLOCK.findall(page.read_text()):
            module_name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
            (tmp_path / f"{module_name}.py").write_text("\n".join(blocks))
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    (tmp_path / "future_types.py").write_text(FUTURE_TYPES)
    (tmp_path / "python_task_types.py").write_text(PYTHON_TASK_TYPES)
    for example in ROOT.glob("docs/examples/**/*.py"):
        shutil.copy(example, tmp_path)
    process = run_checker(checker, *CHECKER_ARGUMENTS[checker], ".", cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.xdist_group("typing")
@pytest.mark.parametrize(
    ("checker", "python_option", "python"),
    [
        pytest.param("mypy", "--python-executable", "editable", marks=pytest.mark.exhaustive),
        ("mypy", "--python-executable", "wheels"),
        ("pyright", "--pythonpath", "wheels"),  # It ignores `pkgutil.extend_path`, which an editable install needs.
    ],
    indirect=["python"],
)
def test_checker_resolves_subpackages(checker, python_option, python, tmp_path):
    lines = []
    for name in SUBPACKAGES:
        # A subpackage that exports no name is checked through its docstring.
        [exported_name] = importlib.import_module(f"dunnage.{name}").__all__[-1:] or ["__doc__"]
        lines += [f"import dunnage.{name}", f"reveal_type(dunnage.{name}.{exported_name})"]
    (tmp_path / "user.py").write_text("\n".join(lines))
    process = run_checker(checker, python_option, python, "user.py", cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    revealed_types = re.findall(r' is "(.*)"$', process.stdout, re.MULTILINE)
    assert len(revealed_types) == len(SUBPACKAGES)
    assert {"Any", "Unknown"}.isdisjoint(revealed_types)


def test_mypy_infers_task_signature(tmp_path):
    (tmp_path / "user.py").write_text(
        "from dunnage import container_task\n"
        "@container_task(image='i', script='true', timeout=3)\n"
        "def count(word: str) -> int: raise NotImplementedError\n"
        "reveal_type(count.override(retries=1)('a'))\n"
        "reveal_type(next(count.map([])))\n"
        "count(5)\n"
    )
    report = run_checker("mypy", "--strict", "user.py", cwd=tmp_path).stdout.splitlines()
    assert [line.endswith('int"') for line in report[:2]] == [True, True]
    assert 'has incompatible type "int"; expected "str"' in report[2]
    assert "Found 1 error" in report[3]
