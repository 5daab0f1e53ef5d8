import asyncio
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest

from dunnage import DataFrame, Dir, File
from dunnage.errors import StorageError
from dunnage.testing.stores import read_tree, write_tree

TREE = {"a": b"1", "sub/b": b"2", "sub/deep/c": b"3", "sub/empty/": b""}


def test_reference_constructor_normalizes_fields():
    assert File(Path("in/a.csv")) == File("in/a.csv", "a.csv", "", None) == File[Literal["csv"]]("in/a.csv")
    assert File("a") != Dir("a")
    assert Dir("s3://b/directory/").name == "directory"
    assert File("file:///a%20b").name == "a b"
    assert File(File("s3://b/k")).path == "s3://b/k"
    assert pickle.loads(pickle.dumps(DataFrame(Path("t"), hash="h"))) == DataFrame("t", "", "h")


@pytest.mark.parametrize("reference_class", [File, Dir])
def test_subscripted_reference_class_is_class_itself(reference_class):
    assert reference_class[Literal["csv"]] is reference_class


@pytest.mark.parametrize("reference_class", [File, Dir, DataFrame])
def test_fspath_accepts_only_local_reference(reference_class, tmp_path):
    assert Path(reference_class((tmp_path / "a b").as_uri())) == tmp_path / "a b"
    with pytest.raises(StorageError, match=r"s3://b/k is remote.*Download"):
        Path(reference_class("s3://b/k"))


def test_importing_file_loads_no_heavy_modules():
    script = "import sys; from dunnage import File; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "pluggy", "obstore", "dunnage._types.engine"} & set(module_names)


def test_open_sync_supports_create_append_read_modes(store):
    file = File.new_remote("notes.txt")
    assert file.path.startswith(store)
    assert not file.exists_sync()
    for mode, text in (("x", "é\n"), ("a", "more\n")):
        with file.open_sync(mode) as stream:
            stream.write(text)
    with pytest.raises(OSError, match="exists"), file.open_sync("x"):
        pass
    with file.open_sync() as stream:
        assert stream.read() == "é\nmore\n".encode()


def test_async_methods_round_trip_content(store, tmp_path):
    async def use_async_methods():
        file = File.named_remote("lines")
        async with file.open("w") as stream:
            await stream.write("a\nb\n")
        async with File.named_remote("lines").open("r") as stream:
            assert [line async for line in stream] == ["a\n", "b\n"]
        assert Path(await file.download()).read_text() == "a\nb\n"

        directory = await Dir.from_local(write_tree(tmp_path / "tree", TREE), f"{store}/tree")
        assert await directory.exists()
        assert [file.name async for file in directory.walk()] == ["a", "b", "c"]
        assert await directory.list_files() == [await directory.get_file("a")]
        assert read_tree(await directory.download()) == TREE

    asyncio.run(use_async_methods())


def test_open_with_exception_in_block_uploads_nothing(remote):
    async def write_then_raise():
        async with File(remote).open("wb") as stream:
            await stream.write(b"partial")
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        asyncio.run(write_then_raise())
    with pytest.raises(ZeroDivisionError), File(remote).open_sync("wb") as stream:
        stream.write(b"partial")
        raise ZeroDivisionError
    assert not File(remote).exists_sync()


def test_from_local_without_destination_uploads_nothing(store, tmp_path):
    write_tree(tmp_path / "tree", TREE)
    file = File.from_local_sync(tmp_path / "tree/a", hash_method=hashlib.sha256)
    assert file == File(tmp_path / "tree/a", hash=hashlib.sha256(b"1").hexdigest())
    assert Dir.from_local_sync(tmp_path / "tree") == Dir(tmp_path / "tree")
    assert not Dir(store).exists_sync()


@pytest.mark.parametrize(
    ("reference_class", "name", "message"),
    [(File, "missing", "does not exist"), (File, "sub", "not a file"), (Dir, "a", "not a directory")],
)
def test_from_local_with_invalid_path_raises(reference_class, name, message, tmp_path):
    with pytest.raises(StorageError, match=message):
        reference_class.from_local_sync(write_tree(tmp_path, TREE) / name)


def test_file_transfer_accepts_file_or_directory_destination(store, tmp_path):
    file = File.from_local_sync(write_tree(tmp_path / "tree", TREE) / "a", f"{store}/")
    assert file.path == f"{store}/a"
    assert file.download_sync(f"{tmp_path}/new/") == file.download_sync(tmp_path / "new") == f"{tmp_path}/new/a"
    file.download_sync(tmp_path / "new/renamed")
    assert read_tree(tmp_path / "new") == {"a": b"1", "renamed": b"1"}


def test_download_to_source_path_preserves_content(tmp_path):
    tree = write_tree(tmp_path / "tree", TREE)
    assert File(tree / "a").download_sync() == File(tree / "a").download_sync(tree / "a") == f"{tree}/a"
    assert Dir(tree).download_sync() == Dir(tree).download_sync(tree) == str(tree)
    assert read_tree(tree) == TREE


def test_dir_methods_find_files_by_depth_or_key(store, tmp_path):
    directory = Dir.from_local_sync(write_tree(tmp_path / "tree", TREE), Dir.new_remote().path)
    assert [file.path for file in directory.walk_sync(max_depth=2)] == [
        f"{directory.path}/a",
        f"{directory.path}/sub/b",
    ]
    assert directory.get_file_sync("sub/b").name == "b"
    assert directory.get_file_sync("sub") is None
    with pytest.raises(StorageError, match="not a normalized relative path"):
        directory.get_file_sync("../x")
    with pytest.raises(StorageError, match="does not exist"):
        Dir(f"{store}/missing").list_files_sync()


def test_empty_dir_lists_no_files():
    assert Dir.empty().is_empty
    assert Dir.empty().list_files_sync() == os.listdir(Dir.empty()) == []
