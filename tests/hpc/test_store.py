"""Locking in the image store. These tests do not need Apptainer."""

import errno
import os
import stat
from concurrent.futures import CancelledError
from unittest.mock import Mock

import pytest

from dunnage_apptainer.store import ImageStore


@pytest.fixture
def store(tmp_path):
    return ImageStore(tmp_path / "store")


def test_lock_entry_with_locked_key_waits_until_cancelled(store):
    on_wait = Mock(side_effect=[None, None, CancelledError])
    with store.lock_entry("a", on_wait) as staging_directory:
        with pytest.raises(CancelledError), store.lock_entry("a", on_wait):
            pass
        assert list(store.directory.glob("partial-*")) == [staging_directory]
        with store.lock_entry("b", on_wait):
            pass
    with store.lock_entry("a", on_wait):
        assert on_wait.call_count == 3
    assert list(store.directory.glob("partial-*")) == []


def test_lock_file_is_writable_by_other_users_despite_umask(store):
    previous_umask = os.umask(0o077)
    try:
        with store.lock_entry("a", Mock()):
            [lock_file] = store.directory.glob("*.lock")
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(lock_file.stat().st_mode) == 0o666


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_entry_without_file_system_locks_proceeds_unlocked(store, monkeypatch, error_number):
    monkeypatch.setattr("fcntl.lockf", lockf := Mock(side_effect=OSError(error_number, os.strerror(error_number))))
    with store.lock_entry("a", Mock()) as staging_directory:
        assert staging_directory.is_dir()
    assert lockf.called
    assert not staging_directory.exists()


def test_lock_entry_with_io_error_raises(store, monkeypatch):
    monkeypatch.setattr("fcntl.lockf", Mock(side_effect=OSError(errno.EIO, "disk failure")))
    with pytest.raises(OSError, match="disk failure"), store.lock_entry("a", Mock()):
        pass
