"""The code that starts a script, where its interpreter alone is not enough. None of it is in the cache key."""

import re
import signal
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dunnage._execution.request import Outcome, Request
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage.command._builtins import SHELLS
from dunnage.command._strict import get_inline_option, may_start_process, parse_shebang
from dunnage.errors import ContainerFailed

# An input's name cannot start with a dot.
_STATUS_FILE_NAME = ".dunnage-status"
_MAIN_FILE_NAME = ".dunnage-main.py"

# Each launcher takes two paths and a command line. It runs the command, creates the first file if that succeeds or
# writes the status to the second if it fails, and exits with the status. It is in the script's language, so that it
# needs nothing else in the image. The function definition is a syntax error if an entrypoint evaluates its arguments.
#
# The shell's launcher also fails if a background job outlives the script, whichever shell started it. Every job
# inherits MARKER_FD, even without the environment. A daemon is exempt because it starts a new session, and an orphaned
# `sleep` because it has no effect. Kubernetes expands `$$`, so the launcher is /proc/self.
_SHELL_LAUNCHER = """
    _dn_launch() { shift 2; "$@"; };
    _dn_session() { read -r _dn_x <"$1/stat" && set -- ${_dn_x##*) } && _dn_x=$4; };
    _dn_find() {
        for _dn_p in /proc/[0-9]*; do
            [ "$_dn_p/fd/MARKER_FD" -ef /proc/self/fd/MARKER_FD ] && [ ! "$_dn_p" -ef /proc/self ] &&
            read -r _dn_name <"$_dn_p/comm" && [ "$_dn_name" != sleep ] &&
            _dn_session /proc/self && _dn_y=$_dn_x && _dn_session "$_dn_p" && [ "$_dn_x" = "$_dn_y" ] && return;
        done 2>/dev/null; return 1;
    };
    trap "exit 143" TERM; [ ! -r /proc/self/stat ] || exec MARKER_FD</proc/self/stat;
    _dn_launch "$@"; _dn_st=$? _dn_n=0;
    while [ "$_dn_st" = 0 ] && _dn_find; do
        [ "$((_dn_n += 1))" -gt POLL_COUNT ] || { sleep 0.1 2>/dev/null; continue; };
        echo "The script ended while its process $_dn_name was still running. Use 'wait' in the shell that started"
            "it, 'kill' to stop it, or 'setsid' to start it as a daemon." >&2; _dn_st=1;
    done;
    case $_dn_st in 0) : >"$1" ;; *) echo "status $_dn_st" >"$2" ;; esac; exit "$_dn_st"
"""
_PYTHON_LAUNCHER = """\
import os, sys
status = os.spawnvp(os.P_WAIT, sys.argv[3], sys.argv[3:])
with open(sys.argv[2 if status else 1], "w") as file:
    file.write("status %d" % status if status else "")
sys.exit(status if status >= 0 else 128 - status)
"""
_NODE_LAUNCHER = """\
Promise.all([import("child_process"), import("fs"), import("os")]).then(([{ spawnSync }, fs, os]) => {
  const [, successPath, failurePath, program, ...args] = process.argv;
  const result = spawnSync(program, args, { stdio: "inherit" });
  const status = result.signal ? 128 + os.constants.signals[result.signal] : result.error ? 127 : result.status;
  fs.writeFileSync(status ? failurePath : successPath, status ? "status " + status : "");
  process.exitCode = status;
});
"""

# Takes a fallback path and the script. The spawn and forkserver workers of multiprocessing import `__main__.__file__`,
# so the script needs a file. An in-memory file leaves the input directory unchanged, and `-c` keeps the working
# directory on `sys.path`.
_PYTHON_MAIN_LOADER = """\
def _dn_load():
    import os, sys
    path, source = sys.argv.pop(1), sys.argv.pop(1)
    try:
        memory_path = "/proc/%s/fd/%d" % (os.readlink("/proc/self"), os.memfd_create("script"))
        file, path = open(memory_path, "wb"), memory_path
    except (AttributeError, OSError):
        file = open(path, "wb")
    with file:
        file.write(getattr(os, "fsencode", str)(source))
    del globals()["_dn_load"]
    globals()["__file__"] = path
    return compile(source, path, "exec")
exec(_dn_load())
"""


def wrap_script(request: Request, script: str) -> Request:
    """Return `request`, whose arguments start with the rendered `build_script_command(script)`, with its launchers."""
    arguments, input_directory = list(request.arguments), request.options.input_data_dir
    shebang_words, name = parse_shebang(textwrap.dedent(script).lstrip("\n"))
    # Without an `if __name__ == "__main__"` guard, each worker would run the whole script again.
    if get_inline_option(name) == "-c" and "__name__" in script:
        script_index = len(shebang_words) + 1
        arguments[script_index:script_index] = [_PYTHON_MAIN_LOADER, f"{input_directory}/{_MAIN_FILE_NAME}"]
        request = replace(request, arguments=arguments)
    status_file = "/dev/null"
    if entrypoint := list(request.image.entrypoint if request.entrypoint is None else request.entrypoint):
        status_file = f"{input_directory}/{_STATUS_FILE_NAME}"
        request = replace(request, check_script=partial(_check_status_file, request.task, entrypoint, status_file))
    elif get_inline_option(name) or (name in SHELLS and not may_start_process(script)):
        return request
    return replace(request, arguments=add_launcher(script, arguments, status_file, status_file))


def add_launcher(script: str, argv: Sequence[str], success_path: str, failure_path: str) -> list[str]:
    """Return a command line that runs `argv`, which is the rendered `build_script_command(script)`.

    It creates the file `success_path` if the script succeeds, and otherwise writes its status to `failure_path`.
    A background job that outlives a shell script is a failure.
    """
    shebang_words, name = parse_shebang(textwrap.dedent(script).lstrip("\n"))
    interpreter_argv = list(argv[: len(shebang_words)])
    if option := get_inline_option(name):
        launcher = [*interpreter_argv, option, _PYTHON_LAUNCHER if option == "-c" else _NODE_LAUNCHER]
    else:
        marker_fd = next((digit for digit in "456" if not re.search(f"{digit}[<>]", script)), "3")
        poll_count = "100" if "kill" in script else "10"  # A server that was killed may take seconds to exit.
        text = " ".join(_SHELL_LAUNCHER.split()).replace("MARKER_FD", marker_fd).replace("POLL_COUNT", poll_count)
        launcher = [*_select_launcher_shell(interpreter_argv, name), "-c", text, "sh"]
    return [*launcher, success_path, failure_path, *argv]


def _check_status_file(
    task: str, entrypoint: list[str], path: str, outcome: Outcome, file_system: ContainerFileSystem, logs: str
) -> None:
    """Raise if the status file at `path` contradicts `outcome`. The file is empty if the script succeeded."""
    code = outcome.exit_code
    if outcome.oom_killed or code - 128 in signal.valid_signals():  # A launcher that was killed wrote no file.
        return
    has_run = file_system.lexists(path)
    if not has_run or (not code and file_system.resolve(path).status.st_size):
        raise ContainerFailed(
            f"task {task!r} exited with status {code}, and its script {'failed' if has_run else 'did not run'}. "
            f'The ENTRYPOINT {entrypoint} must run its arguments and return their status, as `exec "$@"` does. '
            "Set entrypoint=[] to run the script without it.",
            code,
            logs,
        )


def _select_launcher_shell(interpreter_argv: list[str], name: str) -> list[str]:
    """Return the script's shell without its options, or `sh` for another interpreter.

    dash would drop the functions that an entrypoint exports to bash. `--posix` keeps bash from reading BASH_ENV twice.
    """
    if name not in ("sh", "ash", "dash", "bash"):
        return ["sh"]
    name_index = [word.rpartition("/")[2] for word in interpreter_argv].index(name)
    return interpreter_argv[: name_index + 1] + ["--posix"] * (name == "bash")
