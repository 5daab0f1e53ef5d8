"""The shell functions that a strict script calls.

This text, including every `_dn_` name and message, is part of stored cache keys: any change to it invalidates the
cached results of scripts. Kubernetes expands `$$` and `$(NAME)` in a command, so neither appears here.

| Variable | Value |
|---|---|
| `_dn_label` | The current line number and program name, for the failure message |
| `_dn_st` | The status that the next command must see as `$?` |
| `_dn_e` | `-e` if a failure must terminate the script here, else `+e` |
| `_dn_if` | One dot for each active function call that is a condition |
| `_dn_pf` | 1 unless the script has disabled `pipefail` |
| `_dn_feed` | 1 where another command reads the output, and 2 in a stage that only runs grep |
| `_dn_early` | 1 if a non-final stage of the last pipeline failed |
| `_dn_shut` | 1 until the first command inside a redirected group or loop runs |
| `_dn_jobs` | The process IDs of the background jobs of this shell |

`_prelude_conditions.py` and `_prelude_jobs.py` have the functions that only some scripts need.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Extension(NamedTuple):
    """An addition to the prelude. It is separate so that other scripts keep their text, and so their cache keys.

    Attributes:
        functions: The body of each additional function. One that overrides a builtin is always defined.
        patches: For a function of the base prelude, a substring of its body and the replacement.
        prologue: The commands before the base initialization.
        epilogue: The commands after it.
    """

    functions: Mapping[str, str]
    patches: Mapping[str, tuple[str, str]]
    prologue: str = ""
    epilogue: str = ""


_INITIALIZATION = (
    "set -e; _dn_st=0 _dn_e=-e _dn_label= _dn_if= _dn_pf=1 _dn_feed= _dn_early= _dn_jobs=; "
    """trap '_dn_exit "$?" || :' EXIT; """
)

# STATUS_FD, STDOUT_FD and PROCESS_FD are replaced with file descriptors that the script does not use. They carry the
# statuses of pipeline stages, the saved standard output, and the statuses of process substitutions.
_FUNCTIONS = {
    # The EXIT trap, which prints the failure message.
    "_dn_exit": """
        case $1:$_dn_label in 0:* | *:) ;; *) echo "The script failed with status $1 at $_dn_label." >&2 ;; esac;
        return "$1";
    """,
    # Runs before each command, with `$?`, a label, and a dot if the command is a condition.
    "_dn_at": """
        _dn_st=$1 _dn_label=$2 _dn_early= _dn_shut=;
        case ${3-}$_dn_if$- in .*) _dn_e=+e ;; *e*) _dn_e=-e ;; *) _dn_e=+e ;; esac;
        return "$1";
    """,
    "_dn_is": 'return "$1";',
    # Starts a subshell. Shells disagree about whether a command substitution inherits `set -e`.
    "_dn_in": 'set "$_dn_e"; _dn_jobs=; return "$_dn_st";',
    # Follows a function that was called as a condition.
    "_dn_out": '_dn_if=${_dn_if%.}; return "$1";',
    # Follows a redirected group or loop. Some shells continue when its redirection fails.
    "_dn_opened": '_dn_st=$1; return "$((${_dn_shut:-0} * $1))";',
    # Follows a test before `&&`. Status 1 means false, and any other nonzero status is a failure.
    "_dn_tested": """
        _dn_st=$1;
        case $1:$_dn_early in 0:* | 1:) ;; *) return "$1" ;; esac;
    """,
    # Ends a block whose output is read. Status 1 that has not triggered `set -e` is the result of a test: ignore it.
    "_dn_soft": """
        case $1:$- in 1:*e*) ;; *) return "$1" ;; esac;
    """,
    # Runs grep. Unlike `grep || ...`, it distinguishes a failed redirection from "no match".
    "_dn_grep": """
        _dn_early=; "$@" && :; _dn_st=$?;
        case $_dn_st:$_dn_early:$_dn_feed$_dn_e in 1::2* | 1::1-e) ;; *) return "$_dn_st" ;; esac;
    """,
    # Restores the status that _dn_grep masked from `set -e`.
    "_dn_back": """
        case $1 in 0) return "$_dn_st" ;; *) return "$1" ;; esac;
    """,
    # Runs the pipeline in _dn_pipe, and collects the status of each stage. The last is number 0.
    "_dn_run": """
        { _dn_log=$(
            exec STATUS_FD>&1 >&STDOUT_FD STDOUT_FD>&-; set +e; _dn_pipe "$@"; _dn_stage 0 "$?"
        ); } STDOUT_FD>&1;
    """,
    # Reports the status of a stage. A SIGPIPE is ignored only if it came from the stage's own output.
    "_dn_stage": """
        case $1:$2:$_dn_pf$_dn_e in
            0:*) ;;
            *:141:1-e) trap "" PIPE; echo 2>/dev/null || set -- "$1" 0 ;;
            *:141:*) set -- "$1" 0 ;;
        esac;
        echo "<$1=$2>" >&STATUS_FD; exit 0;
    """,
    # Reports the status of a stage that has side effects, for which a SIGPIPE is a failure.
    "_dn_whole": """
        case $2:$_dn_pf in 141:1) echo "Stage $1 of a pipe did not finish, because a later stage stopped reading."
            "Write its output to a file, and read that file in a separate command." >&2 ;; esac;
        echo "<$1=$2>" >&STATUS_FD; exit 0;
    """,
    # Follows a stage whose reader may exit early. cat detects the broken pipe, which many tools report as an
    # ordinary error.
    "_dn_relay": """
        command cat STATUS_FD>&- || case $? in 126 | 127) echo "<no cat>" ;; *) echo "<$1 cut>" ;; esac >&STATUS_FD;
    """,
    # Returns the status of the last stage that failed, as pipefail does. Its arguments name the stages.
    # A final grep with no match does not mask the status of an earlier stage that failed.
    "_dn_judge": """
        _dn_w=0 _dn_n=0 _dn_y= _dn_early=;
        for _dn_z do
            _dn_n=$((_dn_n + 1)); _dn_k=$((_dn_n % $#));
            case $_dn_log in *"<no cat>"*) _dn_x=127 ;;
                *"<$_dn_k="*) _dn_x=${_dn_log#*"<$_dn_k="}; _dn_x=${_dn_x%%">"*} ;; *) _dn_x=255 ;; esac;
            case $_dn_k:$_dn_x:$_dn_early:$_dn_z in 0:1:1:*grep) continue ;; esac;
            case $_dn_k:$_dn_x:$_dn_pf:$_dn_log in
                *:0:*:*) continue ;; 0:*) ;; *::* | *"<$_dn_k cut>"*) continue ;; *) _dn_early=1 ;; esac;
            _dn_w=$_dn_x _dn_y="$_dn_y${_dn_y:+ and} stage $_dn_n of $# ($_dn_z)";
        done;
        _dn_label="${_dn_label%% (*}${_dn_y:+,}$_dn_y"; return "$_dn_w";
    """,
    # Emulates `set -o pipefail` and `set +o pipefail`.
    "_dn_pipefail": """
        case $1 in -) _dn_pf=1 ;; *) _dn_pf= ;; esac;
        command set "$1o" pipefail 2>/dev/null || :;
    """,
    # Precedes a pipeline that requires the shell's native pipefail.
    "_dn_native": """
        case $_dn_pf in 1) command set -o pipefail 2>/dev/null || {
            echo "This shell cannot see a failure in this pipe. Use bash, or set +o pipefail." >&2; exit 2;
        } ;; esac;
    """,
    # Precedes `.` in a shell without pipefail, and fails if _dn_sourced has a pipe. The shell's own parser decides:
    # `|fi|` is a syntax error in a pipeline, but not in a pattern, a string or a comment.
    "_dn_no_pipe": r"""
        case $_dn_sourced in */*) ;; *) _dn_sourced=$(
            IFS=:; for _dn_dir in $PATH; do
                ! [ -f "$_dn_dir/$_dn_sourced" ] || { echo "$_dn_dir/$_dn_sourced"; break; };
            done
        ) ;; esac;
        [ -f "$_dn_sourced" ] || return 0;
        _dn_text=$(sed -e 's/||/\&\&/g' -e 's/^|/ |/' -e 's/\([^\\>]\)|/\1|fi|/g' <"$_dn_sourced") &&
            printf '%s\n' "$_dn_text" | sh -n 2>/dev/null || {
            echo "This shell cannot see a failure in a pipe of $_dn_sourced. Use bash, or set +o pipefail." >&2;
            exit 2;
        };
    """,
    # Follows a command with process substitutions. It waits for the `>(...)` processes, whose count is $2.
    "_dn_subs": """
        _dn_st=$1 _dn_n=$2 _dn_w=0;
        case $1:$_dn_pf in 0:1) ;; *) return 0 ;; esac;
        echo "0 . ." >&PROCESS_FD;
        while [ "$_dn_n" -ge 0 ] && IFS=" " read -r _dn_x _dn_y _dn_z <&PROCESS_FD; do
            [ "$_dn_y" = "<" ] || _dn_n=$((_dn_n - 1));
            case $_dn_x in 0 | 141) ;; *) _dn_w=$_dn_x _dn_label=$_dn_z ;; esac;
        done;
        return "$_dn_w";
    """,
}


def build_prelude(script: str, descriptors: dict[str, str], extensions: Sequence[Extension]) -> str:
    """Return the definitions that the rewritten `script` needs, on one line so that its line numbers are preserved."""
    available, initialization = dict(_FUNCTIONS), _INITIALIZATION
    for extension in extensions:
        available |= extension.functions
        for name, (old, new) in extension.patches.items():
            available[name] = available[name].replace(old, new, 1)
        initialization = extension.prologue + initialization + extension.epilogue
    builtin_overrides = [name for name in available if not name.startswith("_dn_")]
    functions = {name: available[name] for name in ["_dn_exit", *builtin_overrides]}
    worklist = [script, initialization, *functions.values()]
    for text in worklist:  # The loop appends to the list, to include transitive dependencies.
        for name in re.findall(r"_dn_\w+", text):
            if name in available and name not in functions:
                functions[name] = available[name]
                worklist.append(functions[name])
    definitions = "".join(f"{name}() {{ {' '.join(body.split())} }}; " for name, body in functions.items())
    return re.sub("|".join(descriptors), lambda match: descriptors[match[0]], definitions) + initialization
