"""The fast paths for many files preserve results: moved directories, batched deletion and copies."""

import os
import stat
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from dunnage import Dir, File, Stdout, runtime, temporary_outputs
from dunnage._system import scratch
from dunnage._system.copying import copy_file
from dunnage.backends import _workspace
from dunnage.errors import OutputError
from tests.support import make_host_task

TREE = "cd /var/outputs; mkdir -p o/sub/empty; echo a > o/a; echo b > o/sub/b; "


def list_paths(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*"))


@pytest.fixture
def call_with_many_files(tmp_path, monkeypatch):
    """Return a function that makes a call whose three files exceed the threshold for background deletion."""
    monkeypatch.setattr(_workspace, "_SLOW_TO_DELETE", 2)
    (tmp_path / "f").write_text("x")
    task = make_host_task("cat /var/inputs/v/*", {"v": list[File]}, {"o": Stdout})
    return lambda: task([tmp_path / "f"] * 3)


@pytest.fixture
def deletion_allowed(monkeypatch):
    """Return an event that blocks background deletion until it is set."""
    allowed, remove = threading.Event(), scratch.remove_path

    def remove_when_allowed(path):
        if threading.current_thread().name == "dunnage-remover":
            allowed.wait(60)
        return remove(path)

    monkeypatch.setattr(scratch, "remove_path", remove_when_allowed)
    yield allowed
    allowed.set()


def test_many_copies_are_deleted_in_background_without_accumulating(call_with_many_files, deletion_allowed, home):
    assert [call_with_many_files(), call_with_many_files()] == ["xxx", "xxx"]
    [workspace] = home.glob("work/*")
    assert list_paths(workspace) == ["inputs.json", "v", "v/0", "v/1", "v/2"]
    deletion_allowed.set()
    runtime.shutdown()
    assert list(home.glob("work/*")) == []


def test_temporary_call_deletes_copies_synchronously(call_with_many_files, deletion_allowed, home):
    with temporary_outputs():
        assert call_with_many_files() == "xxx"
    assert list(home.glob("work/*")) == []


def test_directory_output_is_moved_and_modes_are_sanitized(tmp_path):
    script = TREE + "chmod 6777 o/a; chmod 400 o/sub/b; chmod 1777 o; chmod 500 o/sub; ls -di o/sub > inode"
    directory, inode = make_host_task(script, outputs={"o": Dir, "inode": str})()
    (tmp_path / "new").mkdir()
    default_mode = stat.S_IMODE((tmp_path / "new").stat().st_mode)
    modes = {name: stat.S_IMODE(Path(directory, name).stat().st_mode) for name in ["", *list_paths(directory)]}
    assert modes == {"": default_mode, "a": 0o775, "sub": default_mode, "sub/b": 0o600, "sub/empty": default_mode}
    if hasattr(os, "listxattr") and not os.listxattr(directory):
        assert Path(directory, "sub").stat().st_ino == int(inode.split()[0])


def test_moved_directory_is_available_to_other_outputs_and_cache():
    outputs = {"inner": Dir, "o": Dir, "again": Dir, "text": str}
    task = make_host_task(TREE + "ln -s o/sub inner; ln -s o again; ln -s o/sub/b text", outputs=outputs, cache="auto")
    for _ in range(3):
        inner, directory, again, text = task()
        assert list_paths(inner) == ["b", "empty"]
        assert list_paths(directory) == list_paths(again) == ["a", "sub", "sub/b", "sub/empty"]
        assert not Path(directory, "sub").is_symlink()
        for file in (Path(inner, "b"), Path(directory, "sub/b"), Path(again, "sub/b")):
            assert file.read_text() == f"{text}\n" == "b\n"
            file.write_text("edited")


@pytest.mark.parametrize("is_published", [False, True])
def test_partial_outputs_include_moved_directory(tmp_path, is_published):
    publish = {"o": tmp_path / "published"} if is_published else {}
    with pytest.raises(OutputError, match="output n") as caught:
        make_host_task(TREE + "echo x > n", outputs={"o": Dir, "n": int}, publish=publish)()
    assert list_paths(caught.value.record.leftovers) == ["n", "o", "o/a", "o/sub", "o/sub/b", "o/sub/empty"]
    assert not (tmp_path / "published").exists()


@dataclass
class Listed:
    directory: Dir

    def __post_init__(self):
        self.paths = list_paths(self.directory)


def test_dataclass_output_reads_directory_in_post_init():
    listed = make_host_task(TREE + """echo '{"directory": "o/sub"}' > listed""", outputs={"listed": Listed})()
    assert listed.paths == ["b", "empty"]


@pytest.mark.parametrize(
    "script",
    [
        "mkdir /var/outputs/o; ln {caller_directory}/o/a /var/outputs/o/a",
        "rmdir /var/outputs; ln -s {caller_directory} /var/outputs",
    ],
)
def test_directory_linked_to_caller_files_is_not_moved(tmp_path, script):
    (tmp_path / "caller/o").mkdir(parents=True)
    (original := tmp_path / "caller/o/a").write_text("caller")
    directory = make_host_task(script.format(caller_directory=tmp_path / "caller"), outputs={"o": Dir})()
    assert Path(directory, "a").read_text() == "caller"
    assert original.resolve() == original
    assert not Path(directory, "a").samefile(original)


def test_sources_below_symlinked_directories_have_real_paths(tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    for name in ("a", "deep/b"):
        (tmp_path / "real" / name).write_text(name)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/short").symlink_to("deep/b")
    (tmp_path / "root").symlink_to("/")
    paths = ["link/a", "link/deep/b", "link/short", "real/./deep//b", f"root{tmp_path}/link/a"]
    request = make_host_task("true", {"v": list[File]}).preview({"v": [f"{tmp_path}/{path}" for path in paths]})
    expected = [f"{tmp_path}/real/{name}" for name in ("a", "deep/b", "deep/b", "deep/b", "a")]
    assert [source.location for source in request.sources] == expected


def test_many_files_keep_order_modes_and_hard_links(tmp_path):
    paths = [tmp_path / f"{number}.txt" for number in range(600)]
    for number, path in enumerate(paths):
        path.write_text(str(number))
        path.chmod(0o755 if number % 2 else 0o640)
    script = "cp -Rp /var/inputs/v /var/outputs/o; cd /var/outputs/o; ln 599 link"
    task = make_host_task(script, {"v": list[File]}, {"o": Dir}, cache="auto")
    for directory in (task(paths), task(paths)):
        *copies, link = sorted(Path(directory).iterdir())
        assert link.samefile(copies[-1])
        for copy, path in zip(copies, paths, strict=True):
            assert (copy.read_text(), copy.stat().st_mode) == (path.read_text(), path.stat().st_mode)


def test_remove_path_with_large_directory_follows_no_symlink(tmp_path):
    (target := tmp_path / "target").mkdir()
    (target / "file").touch()
    (large := tmp_path / "large").mkdir()
    for number in range(200):
        (large / f"directory-{number}").mkdir()
        (large / f"directory-{number}/file").touch()
        (large / f"link-{number}").symlink_to(target)
    (large / "directory-7").chmod(0o500)
    assert scratch.remove_path(str(large))
    assert list_paths(tmp_path) == ["target", "target/file"]


@pytest.mark.parametrize("content", [b"", b"12", b"123456789" * 10_000], ids=len)
def test_copy_file_with_size_changed_after_stat_copies_all_bytes(tmp_path, content):
    (source := tmp_path / "source").write_bytes(b"1234")
    status = source.stat()
    source.write_bytes(content)
    copy_file(str(source), str(tmp_path / "copy"), status, 0o666)
    assert ((tmp_path / "copy").read_bytes(), stat.S_IMODE((tmp_path / "copy").stat().st_mode)) == (content, 0o666)
