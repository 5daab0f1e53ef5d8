import tempfile
from pathlib import Path

import pytest

from dunnage.testing.backends import BackendSuite

pytestmark = pytest.mark.any_engine


class TestBackend(BackendSuite):
    """Runs the suite on the host backend, and on Docker and Podman in the cold, warm and remote setups."""

    @pytest.fixture
    def inherits_environment(self, setup):
        return setup == "host"

    @pytest.fixture
    def enforces_resources(self, setup):
        return setup != "host"

    @pytest.fixture
    def mountable_directory(self):
        """A directory outside pytest's temporary directories, which the remote engines cannot access."""
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory)
