"""Run commands sequentially through a shell that is a container's process 1 and reads its attached stdin.

This is much faster than the engine's exec API, and process 1 can kill every process that a command leaves running.
"""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence

from dunnage._definition.streams import Stream
from dunnage._execution.request import Outcome
from dunnage.backends.engine._container import Container

SHELL_ARGV = ("/bin/sh", "-s")
EOF_EXIT_CODE = 254
"""The shell's exit code when its stdin reaches EOF. It is nonzero, so it cannot be mistaken for a success."""

# `dunnage_oom_file` is the file in which the container's cgroup counts OOM kills. Without it, only the engine can
# report one, after the container has stopped. So the shell then exits whenever an OOM kill is possible.
#
# `kill -9 -1` signals every process except process 1, and succeeds until all of them are reaped, which each `(:)`
# triggers. The end markers are printed after that, so no output can follow them. If processes remain, the shell exits.
_SETUP_SCRIPT = r"""
unset SHLVL
dunnage_oom_file=
for dunnage_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
  { read -r dunnage_first_pid <"${dunnage_file%/*}/cgroup.procs"; } 2>/dev/null || continue
  [ "$dunnage_first_pid" = $$ ] && [ -r "$dunnage_file" ] && dunnage_oom_file=$dunnage_file
done
dunnage_has_memory_limit=
dunnage_finish_command() {
  dunnage_oom_killed=0
  if [ "$dunnage_oom_file" ]; then
    while read -r dunnage_line; do
      case $dunnage_line in "oom_kill "[1-9]*) dunnage_oom_killed=1 ;; esac
    done <"$dunnage_oom_file"
  elif [ "$1" = 137 ] || [ "$dunnage_has_memory_limit" ]; then
    exit "$1"
  fi
  dunnage_attempts=0
  while kill -9 -1 2>/dev/null; do
    (:)
    [ $((dunnage_attempts += 1)) = 500 ] && exit "$1"
  done
  printf '\001%s%03d%d' "$2" "$1" $dunnage_oom_killed
  printf '\001%s%03d%d' "$2" "$1" $dunnage_oom_killed >&2
  return 254
}
"""
# An end marker is this byte, a random token, three digits for the exit code, and one digit for an OOM kill.
_MARKER_START = b"\x01"
_MARKER_DIGIT_COUNT = 4

type LogCallback = Callable[[Stream, bytes], None]


def start_shell(container: Container, *, has_memory_limit: bool) -> bool:
    """Start `container`, and return whether its process 1 is a working shell."""
    container.start()
    container.streams.send_input(_SETUP_SCRIPT.encode())
    is_working = try_script(container, ":")
    if has_memory_limit:
        container.streams.send_input(b"dunnage_has_memory_limit=yes\n")
    return is_working


def is_nonempty_file(container: Container, path: str) -> bool:
    return try_script(container, f"[ -s {shlex.quote(path)} ]")


def run_command(
    container: Container, argv: Sequence[str], variables: Mapping[str, str], workdir: str | None, on_log: LogCallback
) -> Outcome | None:
    """Run `argv` and return its outcome, or None if the container's output ended first."""
    exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in variables.items())
    change_directory = f"cd {shlex.quote(workdir)} && " if workdir else ""
    container.memory_meter.reset()
    container.cpu_meter.reset(is_new_container=False)
    result = _run_script(container, f"({exports}{change_directory}exec {shlex.join(argv)}) </dev/null", on_log)
    return result and Outcome(
        *result, peak_memory=container.memory_meter.measure_peak(), cpu_seconds=container.cpu_meter.measure_seconds()
    )


def try_script(container: Container, script: str, on_log: LogCallback = lambda stream, chunk: None) -> bool:
    """Run `script`, and return whether it succeeded."""
    return _run_script(container, script, on_log) == (0, False)


def _run_script(container: Container, script: str, on_log: LogCallback) -> tuple[int, bool] | None:
    """Run `script`, forward its output up to the end markers, and return `(exit_code, oom_killed)`, or None at EOF."""
    token = os.urandom(12).hex()
    marker_prefix = _MARKER_START + token.encode()
    marker_length = len(marker_prefix) + _MARKER_DIGIT_COUNT
    container.streams.send_input(f"{script}; dunnage_finish_command $? {token}\n".encode(errors="surrogateescape"))
    partial_markers = dict.fromkeys(Stream, b"")
    for stream, chunk in container.read_output():
        data = partial_markers[stream] + chunk
        marker_index = data.rfind(_MARKER_START, -marker_length)
        if marker_index < 0 or not marker_prefix.startswith(data[marker_index : marker_index + len(marker_prefix)]):
            marker_index = len(data)
        partial_markers[stream] = data[marker_index:]
        if marker_index:
            on_log(stream, data[:marker_index])
        if len(partial_markers[Stream.STDOUT]) == len(partial_markers[Stream.STDERR]) == marker_length:
            exit_code, oom_killed = divmod(int(partial_markers[stream][-_MARKER_DIGIT_COUNT:]), 10)
            return exit_code, bool(oom_killed)
    for stream, remainder in partial_markers.items():
        on_log(stream, remainder)
    return None
