from concurrent.futures import Future

import pytest

from tests.support import make_host_task


@pytest.fixture
def divide():
    return make_host_task("echo $((12 / {{.inputs.n}})) > /var/outputs/o", {"n": int}, {"o": int}, name="divide")


@pytest.fixture
def make_echo_task():
    return lambda python_type: make_host_task("cp /var/inputs/v /var/outputs/o", {"v": python_type}, {"o": python_type})


@pytest.fixture
def gate():
    """A future that the test completes."""
    future = Future()
    yield future
    future.cancel()


@pytest.fixture
def blocking_task(tmp_path):
    """A task that creates `started` in `tmp_path`, and runs until `go` exists there."""
    return make_host_task("touch started; until [ -e go ]; do sleep 0.02; done", workdir=tmp_path)
