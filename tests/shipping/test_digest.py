import os
import pickle
import subprocess
import sys

import pytest

from tests.shipping.support import compute_digest, make_shipper
from tests.support.packages import ROOT

PIPELINE = """
import functools
from dataclasses import dataclass
import helpers

LIMIT = 10
NAMES = {"a", "b", "c", "d"}
UNUSED = 11

@dataclass
class Options:
    depth: int = 12
    def get_depth(self):
        return self.depth + 13

@functools.lru_cache(maxsize=14)
def scale(x, factor=15):
    return x * factor + 16  # a comment

def unrelated():
    return 17

def task():
    import lazy
    return scale(LIMIT), Options().get_depth(), helpers.shift(18), lazy.VALUE, sorted(NAMES)
"""
MODULES = {"helpers": "OFFSET = 19\ndef shift(x): return x + OFFSET\ndef other(): return 20", "lazy": "VALUE = 21  # c"}


def compute_edited_digest(import_files, old, new):
    assert any(old in text for text in (PIPELINE, *MODULES.values()))
    modules = {name: text.replace(old, new) for name, text in MODULES.items()}
    return compute_digest(import_files(PIPELINE.replace(old, new), **modules).task)


@pytest.mark.parametrize(
    ("old", "new"),
    [*((str(number), "99") for number in (10, 12, 13, 14, 15, 16, 18, 19, 20, 21)), ("10", "10.0"), ('"d"', '"e"')],
)
def test_edit_of_dependency_changes_digest(old, new, import_files):
    assert compute_edited_digest(import_files, old, new) != compute_edited_digest(import_files, "", "")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("11", "99"),
        ("17", "99"),
        ("# a comment", "# another"),
        ("# c", ""),
        ("import functools", "# New lines\n\nimport os\nimport functools"),
        ("scale(LIMIT), ", "scale(\n        LIMIT,\n    ), "),
        ("LIMIT = 10", "LIMIT = 2 * 5"),
    ],
)
def test_edit_that_changes_no_behaviour_keeps_digest(old, new, import_files):
    """The two versions are also in different directories."""
    assert compute_edited_digest(import_files, old, new) == compute_edited_digest(import_files, "", "")


def test_digest_is_equal_for_script_and_module_with_another_hash_seed(import_files):
    footer = "if __name__ == '__main__':\n    from tests.shipping.support import *\n    print(compute_digest(task))"
    module = import_files(PIPELINE + footer, **MODULES)
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, module.__file__], env=environment, text=True)
    assert output.strip() == compute_digest(module.task)


def test_digest_has_recorded_value(import_files):
    """A change here, as from a new version of Python, makes every cached result of a Python task miss."""
    assert compute_digest(import_files(PIPELINE, **MODULES).task)[:16] == "a92219db58c00592"


STATE = """
import numpy, settings
from dataclasses import dataclass
@dataclass
class Options:
    depth: int = 1
    scale = 1
LIMIT, TABLE, OPTIONS, WEIGHTS, NAMES = 1, {"a": [1]}, Options(), numpy.zeros(3), {"a"}
def make():
    count = 1
    def set_count(value):
        nonlocal count
        count = value
    return set_count, lambda: count
set_count, get_count = make()
def helper(x=1): return x
def task(): return LIMIT, TABLE, OPTIONS, WEIGHTS, NAMES, get_count(), helper(), settings.SIZE, len("")
"""


@pytest.mark.parametrize(
    "statement",
    [
        "LIMIT = True",
        "TABLE['a'].append(2)",
        "TABLE['b'] = TABLE.pop('a')",
        "OPTIONS.depth = 2",
        "Options.scale = 2",
        "WEIGHTS[1] = 1",
        "NAMES.add('b')",
        "set_count(2)",
        "helper.__defaults__ = (2,)",
        "settings.SIZE = 2",
        "len = bool",
    ],
)
def test_change_after_first_call_changes_digest(statement, import_files):
    module = import_files(STATE, settings="SIZE = 1")
    shipper = make_shipper(module.task)
    first = shipper.ship()
    assert shipper.ship() is first
    exec(statement, vars(module))
    assert shipper.ship().digest == compute_digest(module.task) != first.digest


def test_unchanged_function_is_not_traversed_again(import_files, monkeypatch):
    shipper = make_shipper(import_files(STATE, settings="SIZE = 1").task)
    shipper.ship()
    shipper.ship()  # `copyreg` adds an attribute to a class when it first reduces an instance.
    monkeypatch.setattr(shipper, "_traverse", None)
    assert shipper.ship().digest


def test_pickled_shipper_keeps_shipment(import_files):
    shipper = make_shipper(import_files("def task(): return 1").task)
    assert pickle.loads(pickle.dumps(shipper)).ship() == shipper.ship()


NOTEBOOK_CELLS = [
    "import enum, math\nclass Color(enum.Enum):\n    RED = 1\nOLD = Color.RED",
    "class Scaler:\n    def scale(self, x): return math.floor(x * 2)\nx = 1",
    "%pwd\nimport os\ndef task(): return Scaler().scale(2.5), Color.RED.value, OLD.value, os.fspath('a')",
    "from tests.shipping.support import make_shipper, run_payload\nshipper = make_shipper(task)",
    "print(run_payload(shipper.ship().payload))",
    "class Scaler:\n    def scale(self, x): return math.floor(x * 4)",
    "class Color(enum.Enum):\n    RED = 2",
    "print(run_payload(shipper.ship().payload))",
]


def test_redefined_notebook_cell_ships_new_definition(tmp_path):
    program = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {NOTEBOOK_CELLS!r}:
    shell.run_cell(cell).raise_error()
"""
    environment = os.environ | {"IPYTHONDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.splitlines() == ["(5, 1, 1, 'a')", "(10, 2, 1, 'a')"]
