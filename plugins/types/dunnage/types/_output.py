"""`Output`, which a converter reads."""

import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from dunnage._staging.outputs.output import check_size, decode_text
from dunnage.errors import OutputError
from dunnage.types._output_files import OutputFiles, check_file_type
lazy from dunnage._types.json_parsing import load_json
lazy from dunnage.types._value_limit import check_json_value_count

MAX_NESTING = 100

_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)
_NUMBER = re.compile("([0-9]+)")

type Converter = Callable[[Output], Any]


class Output:
    """One file or directory that a container wrote.

    Attributes:
        path: Its path in the container.
    """

    def __init__(self, path: str, files: OutputFiles) -> None:
        self.path = path
        self._files = files
        self._entry = files.file_system.find(path)

    @property
    def is_dir(self) -> bool:
        """Whether it is a directory."""
        return self._entry.is_dir

    def read_bytes(self) -> bytes:
        """Return the content of a file."""
        check_file_type(self._entry, is_dir=False)
        check_size(self._entry.status.st_size)
        return self._files.file_system.read_file(self._entry)

    def read_text(self, encoding: str = "utf-8-sig", *, keep_end: bool = False) -> str:
        """Return its text, without one final line ending unless `keep_end` is set."""
        return decode_text(self.read_bytes(), encoding, keep_end=keep_end)

    def read_json(self, *, all_digits: bool = False) -> Any:
        """Parse it as JSON. With `all_digits`, which is slower, a Decimal can be read exactly from any number in it."""
        content = self.read_bytes()
        check_json_value_count(content)
        if _exceeds_max_nesting(content):
            raise OutputError(f"its JSON is nested more than {MAX_NESTING} levels deep")
        try:
            return load_json(content, all_digits=all_digits)
        except ValueError as error:
            raise OutputError(f"it is not JSON: {error}") from None

    def local_path(self) -> str:
        """Return a local path to read it at, which is valid until the converter returns."""
        return self._files.get_readable_path(self._entry)

    def children(self) -> dict[str, str]:
        """Return the container paths of this directory's entries, by name. Numbers in names sort numerically."""
        check_file_type(self._entry, is_dir=True)
        names = sorted(self._files.file_system.list_names(self._entry), key=get_natural_sort_key)
        return {name: f"{self.path}/{name}" for name in names}

    def at(self, path: str) -> Output:
        """Return another file or directory of the same container, such as one of `children`."""
        return Output(path, self._files)


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key by which `2` comes before `10`."""
    parts: list[Any] = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def _exceeds_max_nesting(json_text: bytes) -> bool:
    if json_text.count(b"[") + json_text.count(b"{") <= MAX_NESTING:
        return False
    structure = json_text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return any(map(MAX_NESTING.__lt__, accumulate(map(_DEPTH_CHANGES.__getitem__, brackets))))
