import fcntl
import os
import sys
from concurrent.futures import Future

import pytest

from dunnage_python.execution import program
from tests.python.images import CONFIG, find_interpreter, make_python_layer
from tests.support import make_host_task


@pytest.fixture(scope="session")
def python_image(engines):
    """Return `load(engine, version)`, which loads an image with that version of Python, and returns its name."""

    def load(engine, version):
        name = f"localhost/python:{version}"
        with open(f"{engines.directory}/python-image.lock", "w") as lock:  # A second load would move the tag.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not engines.get_client(engine).images(name, quiet=True):
                engines.add_image(engine, name, make_python_layer(version), **CONFIG)
        return name

    return load


@pytest.fixture(autouse=True)
def host_python(monkeypatch):
    """Make this environment's `python3` that of the host backend. Return a function that selects another version."""
    search_path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{search_path}")
    return lambda version: monkeypatch.setenv("PATH", f"{find_interpreter(version).parent}:{search_path}")


@pytest.fixture(params=[False, True], ids=["cold", "warm"])
def reuse(request):
    return request.param


@pytest.fixture
def only_full_batches(monkeypatch):
    """Make every batch wait until it is full, so that its items do not depend on timing."""
    monkeypatch.setattr(program, "WARM_LINGER_SECONDS", 3600)
    monkeypatch.setattr(program, "COLD_LINGER_SECONDS", 3600)
    pending_call = make_host_task("true", {"n": int}).submit(Future())  # No call is then the process's only one.
    yield
    pending_call.cancel()
