"""The shell code around a tool's command: it fills the work directory, redirects streams and maps exit codes."""

import shlex
from collections.abc import Mapping

from dunnage_cwl.description.model import Json

SETUP_SCRIPT = "cwl.setup.sh"
EXIT_CODE_PREFIX = ".cwl-exit-code-"
"""An empty file with this prefix in the output directory records a successful exit code other than 0."""
_OPERATORS = {"stdin": "<", "stdout": ">", "stderr": "2>"}
_STANDARD_PATH = 'PATH="$PATH:/usr/bin:/bin"'  # The tool's EnvVarRequirement may have replaced it.


def format_setup_script(commands: str) -> bytes:
    return f"set -e\n{_STANDARD_PATH}\n{commands}".encode(errors="surrogateescape")


def build_launcher(
    process: Json, streams: Mapping[str, str], setup_path: str | None, output_directory: str
) -> list[str]:
    """Return the words to put before the command, or none if it needs no shell. `streams` has paths by name."""
    redirections = [f"{_OPERATORS[name]}{shlex.quote(path)}" for name, path in streams.items()]
    if "stderr" in streams and streams["stderr"] == streams.get("stdout"):
        redirections[-1] = "2>&1"
    lines = [f"/bin/sh {shlex.quote(setup_path)} || exit"] if setup_path else []
    command = " ".join(['exec "$@"', *redirections])
    success_codes = _list_success_codes(process)
    if success_codes == [0] and "stderr" not in streams:
        return ["/bin/sh", "-c", "\n".join([*lines, command]), "sh"] if lines or redirections else []

    lines += [f"({command})", "status=$?"]
    if 0 in success_codes:
        lines.append('[ "$status" = 0 ] && exit')
    if other_codes := "|".join(str(code) for code in success_codes if code):
        marker = shlex.quote(f"{output_directory}/{EXIT_CODE_PREFIX}")
        lines.append(f'case $status in {other_codes}) : >{marker}"$status"; exit;; esac')
    if "stderr" in streams:  # The error of a failed call shows the end of its logs.
        lines.append(f"{_STANDARD_PATH} tail -n 20 {shlex.quote(streams['stderr'])} >&2")
    if 0 not in success_codes:
        lines.append('[ "$status" = 0 ] && echo "the tool declares that exit code 0 is a failure" >&2 && exit 1')
    return ["/bin/sh", "-c", "\n".join([*lines, 'exit "$status"']), "sh"]


def _list_success_codes(process: Json) -> list[int]:
    """0 is a success unless it is listed only as a failure."""
    failure_codes = [*process.get("permanentFailCodes", ()), *process.get("temporaryFailCodes", ())]
    return sorted({*process.get("successCodes", ()), *([] if 0 in failure_codes else [0])})
