"""`File.from_bytes`, `File.from_stream`, `File.read_bytes` and `File.read_text`."""

import io
import os

import pytest

from dunnage import File, temporary_outputs
from dunnage.errors import InputError


def test_from_stream_in_temporary_outputs_writes_local_file_until_exit(store, home):
    with temporary_outputs():
        (stream := io.BytesIO(b"skip caf\xc3\xa9")).seek(5)
        file = File.from_stream(stream, name="a.txt")
        assert (file.name, file.read_text(), file.read_text("latin-1")) == ("a.txt", "café", "cafÃ©")
        assert file.path.startswith(str(home))
    assert not os.path.exists(file.path)


def test_read_bytes_of_remote_file_leaves_no_local_copy(remote, home):
    file = File.from_local_sync(File.from_bytes(b"\xff\r\n"), f"{remote}/a")
    assert file.read_bytes() == b"\xff\r\n"
    assert list(home.glob("work/*")) == []


@pytest.mark.parametrize("name", ["../../a b.pdf", "/etc/a b.pdf", "C:\\Users\\me\\a b.pdf", "s3://bucket/a b.pdf"])
def test_from_bytes_with_path_as_name_keeps_last_component(name, home):
    file = File.from_bytes(b"1", name=name)
    assert [str(path) for path in home.glob("outputs/*/a b.pdf")] == [file.path]


@pytest.mark.parametrize("name", ["", "..", "a/", "a\0", "a\n", "\udcff", "é" * 128])
def test_from_bytes_with_invalid_name_raises(name):
    with pytest.raises(InputError, match="is not a valid file name"):
        File.from_bytes(b"1", name=name)


def test_from_stream_with_failing_stream_leaves_no_file(home):
    class FailingStream(io.BytesIO):
        def read(self, size):
            return super().read(size) or self.close() or super().read(size)

    with pytest.raises(ValueError, match="closed"):
        File.from_stream(FailingStream(b"partial"))
    assert list(home.glob("outputs/*/*")) == []
