import os

import pytest

from dunnage import Image, Stdout
from tests.engines import IMAGE
from tests.support import make_shell_task
from tests.support.indexes import DEBIAN, provide_debian


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def busybox():
    """Return a unique recipe, which no other test has built."""
    return Image(IMAGE).with_env_vars({"TEST": os.urandom(8).hex()})


@pytest.fixture
def debian(engines, backend):
    provide_debian(engines, backend)
    return Image(DEBIAN)


@pytest.fixture
def make_task(backend):
    """Return a factory of tasks that run a script with `sh -e` and return its stdout."""

    def make_task(image, script="true", **options):
        command = ["sh", "-ec", script]
        return make_shell_task(script, outputs={"o": Stdout}, image=image, command=command, backend=backend, **options)

    return make_task


@pytest.fixture
def buildkit(monkeypatch):
    """Prefer Debian's `docker`, which has BuildKit built in. A newer one earlier on PATH may lack buildx."""
    monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")
