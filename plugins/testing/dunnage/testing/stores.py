"""The conformance suite for stores. Subclass `StoreSuite` in a pytest module, with a `root` fixture."""

import filecmp
import os
import random
from pathlib import Path

import pytest

from dunnage import Plugins
from dunnage.errors import StorageError
from dunnage.storage import Storage, join_location
from dunnage.storage._listings import walk_tree

__all__ = ["StoreSuite", "read_tree", "write_tree"]


def write_tree(directory: Path, tree: dict[str, bytes]) -> Path:
    """Create files by relative path. A path that ends with a slash is an empty directory."""
    for key, content in tree.items():
        path = directory / key.rstrip("/")
        (path if key.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not key.endswith("/"):
            path.write_bytes(content)
    return directory


def read_tree(directory: str | os.PathLike[str]) -> dict[str, bytes]:
    """Read a directory into the form that `write_tree` takes."""
    return {key: b"" if key.endswith("/") else Path(path).read_bytes() for key, path in walk_tree(directory)}


class StoreSuite:
    """Tests that a writable store transfers files and directories exactly, and fails cleanly."""

    large_size = 20 * 2**20 + 1
    """Set this above the size at which the store transfers a file in parts."""
    many = 1100
    """Set this above the length of a page of the store's listings."""

    @pytest.fixture
    def root(self) -> str:
        """Return the URI of a directory that does not exist yet, and that the test may fill."""
        raise NotImplementedError("a StoreSuite needs a `root` fixture")

    @pytest.fixture
    def storage(self) -> Storage:
        """Override this if the store is not offered by an installed plugin."""
        return Storage(Plugins())

    @pytest.mark.parametrize("content", [b"", bytes(range(256)) + b"\r\n"], ids=["empty", "binary"])
    def test_file_round_trips(self, storage: Storage, root: str, tmp_path: Path, content: bytes) -> None:
        uri = join_location(root, "deep/file")
        storage.upload([(write_tree(tmp_path, {"file": content}) / "file", uri)])
        storage.download(uri, tmp_path / "downloaded/file")
        assert read_tree(tmp_path / "downloaded") == {"file": content}
        entry = storage.stat(uri)
        assert entry and (entry.key, entry.size) == ("file", len(content))

    def test_large_file_round_trips_and_reports_progress(self, storage: Storage, root: str, tmp_path: Path) -> None:
        (tmp_path / "file").write_bytes(random.Random(0).randbytes(self.large_size))
        uri, store = join_location(root, "file"), storage.get_store(root)
        sent: list[int] = []
        received: list[int] = []
        store.upload(str(tmp_path / "file"), uri, sent.append)
        store.download(uri, str(tmp_path / "downloaded"), received.append)
        assert filecmp.cmp(tmp_path / "file", tmp_path / "downloaded", shallow=False)
        assert sum(sent) == sum(received) == self.large_size

    @pytest.mark.parametrize(
        "tree",
        [
            {"/": b""},
            {"a/b/c": b"1", "a/empty/": b"", "a/zero": b"", "a.txt": b"2", ".hidden": b"3"},
            {name: name.encode() for name in ("a b ", "50%", "%41", "a+b&c=d", "#?", "é漢", "[x]*", "c:d", "~", "<'>")},
        ],
        ids=["empty", "nested", "special characters"],
    )
    def test_directory_round_trips(self, storage: Storage, root: str, tmp_path: Path, tree: dict[str, bytes]) -> None:
        storage.upload_directory(write_tree(tmp_path / "tree", tree), root)
        storage.download_directory(root, tmp_path / "downloaded")
        assert read_tree(tmp_path / "downloaded") == tree
        files = sorted((key, len(content)) for key, content in tree.items() if not key.endswith("/"))
        assert [entry[:2] for entry in storage.list(root)] == files
        assert storage.list(f"{root}/") == storage.list(root)

    def test_listing_includes_every_page(self, storage: Storage, root: str, tmp_path: Path) -> None:
        tree = {str(number): b"%d" % number for number in range(self.many)}
        storage.upload_directory(write_tree(tmp_path / "tree", tree), root)
        storage.download_directory(root, tmp_path / "downloaded")
        assert read_tree(tmp_path / "downloaded") == tree

    def test_directory_listing_excludes_keys_with_same_prefix(
        self, storage: Storage, root: str, tmp_path: Path
    ) -> None:
        storage.upload_directory(
            write_tree(tmp_path / "tree", {"run1/a": b"1", "run10/b": b"2", "run1.log": b"3"}), root
        )
        assert [entry.key for entry in storage.list(join_location(root, "run1"))] == ["a"]
        assert not storage.is_directory(join_location(root, "run"))

    def test_version_changes_with_content(self, storage: Storage, root: str, tmp_path: Path) -> None:
        uri = join_location(root, "file")
        versions = set()
        for content in (b"old", b"new"):
            storage.upload([(write_tree(tmp_path, {"file": content}) / "file", uri)])
            assert storage.list(root) == [storage.stat(uri)]
            versions.add(storage.list(root)[0].version)
        assert len(versions) == 2

    def test_download_returns_version(self, storage: Storage, root: str, tmp_path: Path) -> None:
        storage.upload_directory(write_tree(tmp_path / "tree", {"file": b"1"}), root)
        assert storage.download(join_location(root, "file"), tmp_path / "file") == storage.stat(
            join_location(root, "file")
        )
        assert storage.download_directory(root, tmp_path / "downloaded") == storage.list_contents(root)

    def test_download_of_missing_path_raises_and_writes_nothing(
        self, storage: Storage, root: str, tmp_path: Path
    ) -> None:
        assert storage.stat(root) is None
        for download in (storage.download, storage.download_directory):
            with pytest.raises(StorageError, match="does not exist") as caught:
                download(root, tmp_path / "downloaded")
            assert root in str(caught.value)
            assert not (tmp_path / "downloaded").exists()

    def test_file_and_directory_are_distinguished(self, storage: Storage, root: str, tmp_path: Path) -> None:
        storage.upload_directory(write_tree(tmp_path / "tree", {"file": b"1"}), root)
        assert storage.stat(root) is None
        with pytest.raises(StorageError, match="is a directory"):
            storage.download(root, tmp_path / "downloaded")
        with pytest.raises(StorageError, match="is a file"):
            storage.list(join_location(root, "file"))

    def test_interrupted_upload_keeps_old_object(self, storage: Storage, root: str, tmp_path: Path) -> None:
        def interrupt(byte_count: int) -> None:
            raise StorageError("interrupted")

        uri = join_location(root, "file")
        write_tree(tmp_path, {"old": b"old", "new": bytes(self.large_size)})
        storage.upload([(tmp_path / "old", uri)])
        with pytest.raises(Exception, match="interrupted"):
            storage.get_store(uri).upload(str(tmp_path / "new"), uri, interrupt)
        storage.download_directory(root, tmp_path / "downloaded")
        assert read_tree(tmp_path / "downloaded") == {"file": b"old"}

    def test_delete_is_idempotent(self, storage: Storage, root: str, tmp_path: Path) -> None:
        uri = join_location(root, "file")
        storage.upload([(write_tree(tmp_path, {"file": b"1"}) / "file", uri)])
        for _ in range(2):
            storage.get_store(uri).delete(uri)
            assert storage.stat(uri) is None
