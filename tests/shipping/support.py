"""Ship a function, and run its payload in another Python."""

import subprocess
import sys
from pathlib import Path

import dunnage_python
from dunnage import NativeInterface, TypeEngine
from dunnage_python.shipping import Shipper
from tests.python.images import find_interpreter

_DRIVER = f"""
import sys, traceback
sys.path.append({str(Path(dunnage_python.__file__).parent)!r})
from container.loading import load
sys.path.pop()
try:
    print(repr(load(sys.stdin.buffer.read()).function()), end="")
except Exception:
    traceback.print_exc(file=sys.stdout)
"""


def make_shipper(function):
    return Shipper(function, NativeInterface({}, {}), TypeEngine.default())


def compute_digest(function):
    return make_shipper(function).ship().digest


def run_payload(payload, python=None):
    """Return the repr of the result of a function that has no parameters, or the traceback."""
    command = [python or find_interpreter("3.10"), "-I", "-c", _DRIVER]
    return subprocess.run(command, input=payload, stdout=subprocess.PIPE, check=True, timeout=120).stdout.decode()


def run_shipped(function, python=None):
    return run_payload(make_shipper(function).ship().payload, python)


def assert_same_result(function, *, needs_current_python=False):
    """Assert that the shipped function returns what it returns in this process."""
    output = run_shipped(function, sys.executable if needs_current_python else None)
    assert output == repr(function()), output
