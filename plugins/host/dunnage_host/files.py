"""Read the version of a program, script or library, and what it refers to."""

import hashlib
import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

_HASHED_BYTES = 256 * 1024  # This covers a whole script, and the build id of an ELF file.
_LOADER_TIMEOUT_SECONDS = 60
_ELF_LOADER = re.compile(rb"(/[\w./+-]*/ld[\w.-]*\.so[.\d]*)\0")
_LIBRARY_PATH = re.compile(r"(?m)(?:=> |^\s*)(/.*) \(0x")
_SHELL_SHEBANG = re.compile(r"#!.*\b(?:ba|da|a|k|z)?sh\b")
_COMMENT = re.compile(r"(?m)^\s*#(?!!).*")
# Outside a shell, only a shebang, an import or the start of a string can name another file.
_REFERENCE = re.compile(r"""(?m)\A#!.*|^\s*(?:import|from|use)\s.*|(?<=["'`])[\w./~@+-]+""")


class ProgramFile(NamedTuple):
    """A file that a command may run or load.

    Attributes:
        version: Text that changes when the file does.
        references: For a script, the part of its text that may name other programs and modules.
        libraries: For an ELF program, the paths of the shared libraries that it loads at startup.
    """

    version: str
    references: str = ""
    libraries: tuple[str, ...] = ()


def describe_status(real_path: str, status: os.stat_result) -> str:
    # The mtime changes when an upgrade of a Python package rewrites its launcher with the same bytes. The ctime is
    # omitted, since it changes whenever conda or uv links the file into another environment.
    return f"{real_path} {status.st_mode & 0o111} {status.st_size} {status.st_mtime_ns}"


def read_program(real_path: str, status: os.stat_result, library_path: str) -> ProgramFile:
    """Read the file at `real_path`. `library_path` is the command's LD_LIBRARY_PATH."""
    version = describe_status(real_path, status)
    try:
        with open(real_path, "rb") as file:
            content = file.read(_HASHED_BYTES)
    except PermissionError, FileNotFoundError:
        return ProgramFile(version)
    version += f" {hashlib.sha256(content).hexdigest()}"
    if content.startswith(b"\x7fELF"):
        loader = _ELF_LOADER.search(content)
        return ProgramFile(version, libraries=_list_libraries(loader[1], real_path, library_path) if loader else ())
    text = _COMMENT.sub("", os.fsdecode(content.partition(b"\0")[0]))
    is_shell_script = _SHELL_SHEBANG.match(text) or real_path.endswith((".sh", ".bash"))
    return ProgramFile(version, text if is_shell_script else " ".join(_REFERENCE.findall(text)))


def _list_libraries(loader: bytes, path: str, library_path: str) -> tuple[str, ...]:
    """Ask the dynamic loader, which resolves the libraries of `path` without running it. `ldd` is much slower."""
    with suppress(FileNotFoundError, PermissionError):  # The program cannot run either.
        process = subprocess.run(
            [loader, "--list", path],
            env={"LD_LIBRARY_PATH": library_path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOADER_TIMEOUT_SECONDS,
            check=False,
        )
        return tuple(_LIBRARY_PATH.findall(os.fsdecode(process.stdout)))
    return ()
