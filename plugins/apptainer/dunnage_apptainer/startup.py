"""The startup scripts that set a container's environment variables and execute its command.

Apptainer sources the scripts in an image's `/.singularity.d/env` with an embedded shell, so the image needs no shell.
These scripts are mounted there. Apptainer's mechanisms are unsuitable: `--env` exposes values on the command line,
`--env-file` and the script that it generates for an image's ENV evaluate them, and a missing executable gives
Apptainer's exit status 255.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dunnage.backends import Bind

IMAGE_ENV_SCRIPT = "10-docker2singularity.sh"
FIRST_SCRIPT = "11-dunnage.sh"  # It precedes a definition file's %environment, which may refer to its variables.
LAST_SCRIPT = "99-zz-dunnage.sh"
# LAST_SCRIPT executes the command or exits. If it is not sourced, this path fails, so nothing runs misconfigured.
UNREACHABLE_COMMAND = "/dunnage-startup-script-was-not-read"

_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RESERVED_VARIABLES = {"UID", "EUID", "GID", "PPID", "RANDOM", "SRANDOM", "LINENO", "DIRSTACK"}
_UNSAFE_BYTE = re.compile(rb"[^ !#-&(-\[\]-~]")


def write_script(private_directory: str, name: str, text: str) -> Bind:
    """Write a script in `private_directory`, and return the bind mount that makes Apptainer source it."""
    Path(private_directory, name).write_text(text)
    return Bind(f"{private_directory}/{name}", f"/.singularity.d/env/{name}", read_only=True)


def is_exportable(name: str) -> bool:
    """Return whether Apptainer's shell can set the variable `name`."""
    return bool(_VARIABLE_NAME.fullmatch(name)) and name not in _RESERVED_VARIABLES


def format_exports(variables: Mapping[str, str]) -> str:
    """Return `export` statements that set each exportable variable to its literal value."""
    return "".join(f"export {name}={quote_word(value)}\n" for name, value in variables.items() if is_exportable(name))


def format_exec(argv: Sequence[str], variables: Mapping[str, str]) -> str:
    """Return statements that execute `argv`, or exit with a shell's status 126 or 127 if it cannot be executed.

    The image's `env` program sets the `variables` that `format_exports` omits.
    """
    if assignments := [f"{name}={value}" for name, value in variables.items() if not is_exportable(name)]:
        argv = ["env", "--", *assignments, *argv]
    program = quote_word(argv[0])
    return f"""if [ -z "$(command -v -- {program})" ]; then
    if [[ {program} == */* && -e {program} ]]; then printf '%s: not executable\\n' {program} >&2; exit 126; fi
    printf '%s: command not found\\n' {program} >&2
    exit 127
fi
exec {" ".join(map(quote_word, argv))}
"""


def quote_word(text: str) -> str:
    """Quote `text` for Apptainer's shell, which drops carriage returns and rejects invalid UTF-8 unless escaped."""
    escaped = _UNSAFE_BYTE.sub(lambda match: b"\\x%02x" % match[0][0], os.fsencode(text))
    return f"$'{escaped.decode()}'"
