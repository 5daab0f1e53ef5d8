import copy
import os
import pickle
import threading

import pytest

from dunnage import File, Offer, Plugins, hookimpl
from dunnage.errors import StorageError
from dunnage.storage import Entry, Storage, Store, is_remote, to_local_path, walk_files
from dunnage.testing.stores import StoreSuite, read_tree, write_tree


class MemoryStore(Store):
    """A minimal third-party store."""

    def __init__(self):
        self.objects = {}

    def stat(self, uri):
        return self.make_entry(uri.rpartition("/")[2], uri) if uri in self.objects else None

    def list(self, uri):
        prefix = uri.rstrip("/") + "/"
        return [self.make_entry(key.removeprefix(prefix), key) for key in self.objects if key.startswith(prefix)]

    def download(self, uri, path, on_progress):
        with open(path, "wb") as file:
            on_progress(file.write(self.objects[uri]))

    def upload(self, path, uri, on_progress):
        with open(path, "rb") as file:
            content = file.read()
        on_progress(len(content))
        self.objects[uri] = content

    def delete(self, uri):
        self.objects.pop(uri, None)

    def make_entry(self, key, uri):
        return Entry(key, len(self.objects[uri]), str(hash(self.objects[uri])))


def make_storage(store):
    plugins = Plugins(installed=False)
    plugins.add("dunnage_stores", Offer("mem", lambda: store))
    return Storage(plugins)


class TestThirdPartyStore(StoreSuite):
    large_size = many = 20

    @pytest.fixture
    def root(self):
        return "mem://root"

    @pytest.fixture
    def storage(self):
        return make_storage(MemoryStore())


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("a:b.txt", "{cwd}/a:b.txt"),
        ("logs/http://x", "{cwd}/logs/http:/x"),
        ("50%20 #1?", "{cwd}/50%20 #1?"),
        ("./a/", "{cwd}/a"),
        ("~/a", "/home/someone/a"),
        ("file:///a%20b/c#d", "/a b/c#d"),
        ("FILE://localhost/a", "/a"),
        ("link/../x", "{cwd}/deep/x"),
        ("link/../er/../../link", "{cwd}/link"),
    ],
)
def test_to_local_path_returns_absolute_path(location, path, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"deep/er/": b""}))
    monkeypatch.setenv("HOME", "/home/someone")
    os.symlink("deep/er", "link")
    assert not is_remote(location)
    assert to_local_path(location) == path.format(cwd=os.getcwd())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("s3://b/k", "is remote"),
        ("file://data/x", "has the host 'data'"),
        ("", "not a valid path"),
        ("a\0", "not a valid path"),
    ],
)
def test_to_local_path_with_invalid_location_raises(location, message):
    with pytest.raises(StorageError, match=message):
        to_local_path(location)


def test_unknown_scheme_error_names_package_to_install():
    with pytest.raises(StorageError, match=r"s3://b/k.*dunnage-objectstore"):
        Storage(Plugins(installed=False)).stat("s3://b/k")


def test_bound_storage_survives_copy_but_not_pickle():
    file = File("mem://a").bind(storage := make_storage(MemoryStore()))
    assert copy.deepcopy(file).storage is copy.copy(file).storage is storage
    assert pickle.loads(pickle.dumps(file)).storage is Storage.default()


def test_walk_files_follows_symlinks(tmp_path):
    write_tree(tmp_path, {"tree/a": b"", "outside/b": b""})
    (tmp_path / "tree/link").symlink_to("../outside")
    (tmp_path / "tree/again").symlink_to("../outside")
    assert sorted(key for key, _ in walk_files(tmp_path / "tree")) == ["a", "again/b", "link/b"]


@pytest.mark.parametrize(
    ("create_entry", "message"),
    [
        (lambda path: path.symlink_to("."), "symlink loop"),
        (lambda path: path.symlink_to("nowhere"), "dangling symlink"),
        (lambda path: path.symlink_to("invalid"), "dangling symlink|symbolic links"),
        (os.mkfifo, "FIFO"),
    ],
)
def test_walk_files_with_unsupported_entry_raises(tmp_path, create_entry, message):
    create_entry(write_tree(tmp_path / "tree", {"/": b""}) / "invalid")
    with pytest.raises(StorageError, match=message) as exc_info:
        list(walk_files(tmp_path / "tree"))
    assert "invalid" in str(exc_info.value)


def test_upload_of_fifo_raises(storage, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StorageError, match="is a pipe"):
        storage.upload([(tmp_path / "pipe", str(tmp_path / "copy"))])


def test_download_follows_symlink_destination_but_rejects_fifo(storage, tmp_path):
    write_tree(tmp_path, {"new": b"new", "old": b"old"})
    (tmp_path / "link").symlink_to("old")
    storage.download(str(tmp_path / "new"), tmp_path / "link")
    assert (tmp_path / "old").read_bytes() == b"new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StorageError, match="exists and is not a regular file"):
        storage.download(str(tmp_path / "new"), tmp_path / "pipe")


@pytest.mark.parametrize("key", ["../x", "a/../../x", "/etc/x", "a//b", ".", "../", "a\0"])
def test_download_directory_with_unsafe_key_raises(tmp_path, key):
    store = MemoryStore()
    store.objects[f"mem://d/{key}"] = b"x"
    with pytest.raises(StorageError, match="not a normalized relative path"):
        make_storage(store).download_directory("mem://d", tmp_path / "local/d")
    assert not (tmp_path / "local").exists()


def test_list_with_file_directory_conflict_raises():
    store = MemoryStore()
    store.objects = {"mem://d/a": b"1", "mem://d/a/b": b"2"}
    with pytest.raises(StorageError, match="mem://d/a is both"):
        make_storage(store).list("mem://d")


def test_spark_and_hadoop_markers_are_read_as_directories(tmp_path):
    storage = make_storage(store := MemoryStore())
    empty_keys = ["mem://d", "mem://d/year=1", "mem://d/none_$folder$", "mem://d/_SUCCESS"]
    store.objects = {"mem://d/year=1/part": b"1", **dict.fromkeys(empty_keys, b"")}
    storage.download_directory("mem://d", tmp_path / "d")
    assert read_tree(tmp_path / "d") == {"year=1/part": b"1", "none/": b"", "_SUCCESS": b""}
    assert storage.stat("mem://d") is None
    assert storage.stat("mem://d/_SUCCESS").size == 0


def test_interrupted_directory_upload_is_unreadable_until_repeated(tmp_path):
    class FailingStore(MemoryStore):
        should_fail = True

        def upload(self, path, uri, on_progress):
            if self.should_fail and uri.endswith("/b"):
                raise ConnectionError("gone")
            super().upload(path, uri, on_progress)

    storage = make_storage(store := FailingStore())
    tree = write_tree(tmp_path / "tree", {"a": b"1", "b": b"2"})
    with pytest.raises(StorageError, match="mem://d/b: gone"):
        storage.upload_directory(tree, "mem://d")
    with pytest.raises(StorageError, match="incomplete"):
        storage.list("mem://d")
    store.should_fail = False
    storage.upload_directory(tree, "mem://d")
    assert sorted(store.objects) == ["mem://d/a", "mem://d/b"]


def test_upload_directory_without_delete_permission_completes(tmp_path):
    class NoDeleteStore(MemoryStore):
        def delete(self, uri):
            raise PermissionError

    storage = make_storage(NoDeleteStore())
    storage.upload_directory(write_tree(tmp_path / "tree", {"a": b"1", "b": b"2"}), "mem://d")
    assert [entry.key for entry in storage.list("mem://d")] == ["a", "b"]


def test_upload_of_several_files_runs_concurrently(tmp_path):
    barrier = threading.Barrier(4, timeout=30)

    class BarrierStore(MemoryStore):
        def upload(self, path, uri, on_progress):
            barrier.wait()
            super().upload(path, uri, on_progress)

    path = write_tree(tmp_path, {"a": b"1"}) / "a"
    make_storage(store := BarrierStore()).upload((path, f"mem://{index}") for index in range(4))
    assert len(store.objects) == 4


def test_download_directory_to_existing_directory_keeps_other_files(storage, tmp_path):
    source = write_tree(tmp_path / "source", {"a/new": b"1", "both": b"new"})
    destination = write_tree(tmp_path / "destination", {"a/old": b"2", "both": b"old"})
    storage.download_directory(str(source), destination)
    assert read_tree(destination) == {"a/new": b"1", "a/old": b"2", "both": b"new"}


def test_download_notifies_progress_hook(tmp_path):
    events = []

    class ProgressPlugin:
        @hookimpl
        def dunnage_progress(self, progress):
            events.append((progress.title, progress.done, progress.total, progress.is_over))

    plugins = Plugins()
    plugins.register(ProgressPlugin())
    Storage(plugins).download(str(write_tree(tmp_path, {"a": bytes(10)}) / "a"), tmp_path / "b")
    assert events == [("Downloading a", 0, 10, False), ("Downloading a", 10, 10, True)]
