import pytest

from dunnage import Stdout
from tests.cache.support import PRINT_NONCE
from tests.support import make_host_task, write_file


@pytest.fixture
def make_nonce_task():
    """Return a factory of cached tasks whose result differs on each actual run."""
    return lambda inputs=None, **options: make_host_task(
        PRINT_NONCE, inputs, {"o": Stdout}, **{"cache": "auto", **options}
    )


@pytest.fixture
def write_input(tmp_path):
    """Return a `write_file` whose path is relative to `tmp_path`."""
    return lambda name, text="x": write_file(tmp_path / name, text)
