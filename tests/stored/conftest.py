import pytest

from tests.stored import tasks
from tests.stored.snapshots import restore_snapshot


@pytest.fixture(scope="session")
def restored_roots():
    """The shared copy of each snapshot, by name."""
    return {}


@pytest.fixture
def open_snapshot(tmp_path_factory, monkeypatch, restored_roots):
    """Return a function that restores a snapshot, selects its home and working directory, and returns its root.

    With `is_shared`, tests reuse one copy of the snapshot, so each must touch only its own cache entry.
    """

    def open_snapshot(name, *, is_shared=False):
        root = restored_roots.get(name) if is_shared else None
        if root is None:
            root = tmp_path_factory.mktemp("stored")
            restore_snapshot(name, root)
            tasks.write_input_files(root / "project")
            if is_shared:
                restored_roots[name] = root
        # Records older than DUNNAGE_HISTORY_DAYS are pruned, and the snapshots keep their timestamps.
        variables = {"DUNNAGE_HOME": str(root / "home"), "DUNNAGE_HISTORY_DAYS": "1000000", "DUNNAGE_HISTORY": "off"}
        for variable, value in (tasks.TEST_ENVIRONMENT | variables).items():
            monkeypatch.setenv(variable, value)
        monkeypatch.chdir(root / "project")
        return root

    return open_snapshot
