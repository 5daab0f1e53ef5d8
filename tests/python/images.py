"""Images with a real Python of each supported version, built from the interpreters that .ci/install-tools installs."""

import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.engines import make_busybox_layer

VERSIONS = ["3.10", "3.12", "3.15"]
PREFIX = "opt/python"
CONFIG = {"Env": [f"PATH=/{PREFIX}/bin:/bin"]}

_OMITTED_NAMES = re.compile(
    r"test|tests|idlelib|tkinter|turtledemo|ensurepip|lib2to3|distutils|pydoc_data|site-packages|config-.*"
    r"|_?(test|tkinter|curses|codecs_|xx|readline|ssl|hashlib|sqlite3).*\.so|.*\.opt-\d\.pyc"
)


def find_interpreter(version):
    """Return the path of the `python3` of `version`, or skip the test."""
    tools_directory = Path(os.environ.get("TOOLS") or Path.home() / ".cache/dunnage-test-tools")
    if not (path := tools_directory / f"python{version}/bin/python3").exists():
        pytest.skip(f"these tests need Python {version}; .ci/install-tools installs it")
    return path


@cache
def make_python_layer(version):
    """Return a layer with BusyBox and Python `version`, without OpenSSL, SQLite and the GUI and test packages."""
    interpreter = find_interpreter(version)
    root = interpreter.parents[1]
    standard_library = root / f"lib/python{version}"
    extensions = [path for path in standard_library.glob("lib-dynload/*.so") if not _OMITTED_NAMES.fullmatch(path.name)]
    ldd_output = subprocess.check_output(["ldd", interpreter, *extensions], text=True)
    libraries = {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", ldd_output)}
    layer = io.BytesIO(make_busybox_layer())
    with tarfile.open(fileobj=layer, mode="a", dereference=True, format=tarfile.GNU_FORMAT) as tar:
        tar.add(standard_library, f"{PREFIX}/lib/{standard_library.name}", filter=_omit_unused_entry)
        for path in map(str, [interpreter, *extensions, *sorted(libraries)]):
            _add_binary(tar, path, path.replace(str(root), PREFIX).lstrip("/"))
    return layer.getvalue()


def _add_binary(tar, path, name):
    """Most of the size of conda-forge's binaries is debug information, which is omitted if `strip` is installed."""
    with tempfile.TemporaryDirectory() as directory:
        if name.startswith(PREFIX) and shutil.which("strip"):
            subprocess.run(["strip", "--strip-debug", path, "-o", f"{directory}/stripped"], check=True)
            path = f"{directory}/stripped"
        tar.add(path, name)


def _omit_unused_entry(entry):
    return None if entry.name.endswith(".so") or _OMITTED_NAMES.fullmatch(os.path.basename(entry.name)) else entry
