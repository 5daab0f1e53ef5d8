"""The shell functions that fail a script if one of its background jobs fails or outlives it.

No shell can wait for the jobs of its subshells. So a script that starts a job in a subshell lists its jobs in a
temporary file, and each of them must be passed to `wait` or `kill`.

This text is part of the cache keys of the scripts that use it.

| Variable | Value |
|---|---|
| `_dn_jobPID` | The label of a job, until the script waits for it or kills it |
| `_dn_file` | The temporary file, if any. It has `PID LABEL` for each job started, and `PID` for each one claimed. |
| `_dn_top` | 1 outside subshells, until the jobs have been checked |
| `_dn_code` | The script's exit status, once its EXIT trap has started |
| `_dn_term` | 143 if the script may terminate a job without its process ID, as `pkill` and `kill %1` do |
| `_dn_nl` | Whitespace that ends in a newline |
"""

import re

from dunnage.command._prelude import Extension

_FUNCTIONS = {
    # Follows each `&`.
    "_dn_job": '_dn_jobs="$_dn_jobs $!"; eval "_dn_job$!=\\$1"; _dn_note "$! $1";',
    "_dn_note": '[ -z "$_dn_file" ] || echo "$1" >>"$_dn_file";',
    # Moves a job's label to _dn_x. Later calls for the same job set _dn_x to the empty string.
    "_dn_claim": """
        case $1 in "" | *[!0-9]*) _dn_x= ;; *) eval "_dn_x=\\${_dn_job$1-} _dn_job$1="; _dn_note "$1" ;; esac;
    """,
    # Waits for one job, and records the first failure. $2 is a status that is not a failure.
    "_dn_wait": """
        command wait "$1" && :; _dn_y=$?;
        case $_dn_y:$_dn_w in 0:* | "${2-}":*) ;; *:0) _dn_w=$_dn_y _dn_label=${_dn_x:-$_dn_label} ;; esac;
    """,
    # Collects the status of the finished jobs that were not waited for. Sets _dn_live to the label of a running one.
    "_dn_reap": """
        _dn_w=$1 _dn_live=; eval "set -- $_dn_jobs";
        for _dn_z do
            eval "_dn_x=\\${_dn_job$_dn_z-}"; [ -n "$_dn_x" ] || continue;
            if command kill -0 "$_dn_z" 2>/dev/null; then _dn_live=$_dn_x; continue; fi;
            _dn_claim "$_dn_z"; case $- in *e*) _dn_wait "$_dn_z" "$_dn_term" ;; esac;
        done;
        return "$_dn_w";
    """,
    # Starts the EXIT trap.
    "_dn_begin": '_dn_code=$1; return "$1";',
    # Ends the EXIT trap. A job gets one second to exit, since it may just have closed a pipe or received a signal.
    "_dn_end": """
        [ -n "$_dn_top" ] || return 0;
        _dn_top= _dn_w=0 _dn_live= _dn_lost=;
        [ "${_dn_code:-0}" != 0 ] || for _dn_n in 0 1 2 3 4 5 6 7 8 9 10; do
            [ "$_dn_n" = 0 ] || command sleep 0.1 2>/dev/null || :;
            _dn_reap 0 || { _dn_live=; _dn_exit "$_dn_w" || :; break; };
            [ -n "$_dn_live" ] || { [ ! -f "$_dn_file" ] || _dn_scan; break; };
        done;
        [ -z "$_dn_file" ] || command -p rm -f "$_dn_file" || :;
        [ -z "$_dn_live" ] || echo "The script ended while the job at $_dn_live was still running."
            "Use 'wait' to let it finish, or 'kill' with its process ID to stop it." >&2;
        [ -z "$_dn_lost" ] || echo "The job at $_dn_lost outlived its subshell or pipeline stage."
            "Use 'wait' in that subshell to let it finish, or 'kill' with its process ID to stop it." >&2;
        case $_dn_w:$_dn_live$_dn_lost in 0:) ;; 0:*) _dn_label=; exit 1 ;; *) _dn_label=; exit "$_dn_w" ;; esac;
    """,
    # Sets _dn_lost to the label of a job in _dn_file that no shell has waited for or killed.
    "_dn_scan": """
        while IFS=" " read -r _dn_z _dn_x; do eval "_dn_job$_dn_z=\\$_dn_x"; done <"$_dn_file";
        while IFS=" " read -r _dn_z _dn_x; do eval "_dn_lost=\\${_dn_lost:-\\$_dn_job$_dn_z}"; done <"$_dn_file";
    """,
    # Precedes `exit` and `exec PROGRAM`, which skip the rest of the EXIT trap and all of it, respectively.
    "_dn_leave": "case $1:$_dn_code in exit:) ;; *) _dn_end ;; esac;",
    # Replaces `exit` in the action of a trap.
    "_dn_quit": '_dn_leave exit; exit "${1-${_dn_code:-$?}}";',
    # The builtin `wait` returns only the status of the last job in its arguments.
    "wait": """
        _dn_w=0 _dn_n=$#;
        case $-:${1-} in
            *e*:) eval "set -- $_dn_jobs"; _dn_jobs= ;;
            *e*:[0-9]*) ;;
            *) command wait "$@" && :; _dn_waited "$?" "$@"; return ;;
        esac;
        for _dn_z do _dn_claim "$_dn_z"; [ "$_dn_n$_dn_x" = 0 ] || _dn_wait "$_dn_z"; done;
        [ "$_dn_n" != 0 ] || command wait; return "$_dn_w";
    """,
    # Follows the builtin `wait`, with its status and its arguments, and lists the finished jobs in _dn_file.
    "_dn_waited": """
        _dn_w=$1; shift;
        case $_dn_file:${1-} in :*) set -- ;; *:[0-9]*) ;; *) eval "set -- $_dn_jobs" ;; esac;
        for _dn_z do
            case $_dn_z in "" | *[!0-9]*) ;; *) command kill -0 "$_dn_z" 2>/dev/null || _dn_note "$_dn_z" ;; esac;
        done;
        return "$_dn_w";
    """,
    # A job that the script kills does not count as failed or as running.
    "kill": """
        case ${1-} in -[sn]) _dn_y=${2-} ;; *) _dn_y=${1-} ;; esac;
        case $_dn_y in 0 | -0 | *STOP | *CONT | *USR[12]) ;; *) for _dn_z do _dn_claim "$_dn_z"; done ;; esac;
        command kill "$@";
    """,
}


def build_job_extension(source: str, has_job_in_subshell: bool) -> Extension:
    """Return the extension for the script `source`, which has a background job."""
    term_status = "143" if "kill" in source else ""
    prologue = f"_dn_top=1 _dn_code= _dn_file= _dn_term={term_status} _dn_nl=$IFS; "
    epilogue = f"{format_exit_trap()}; "
    if has_job_in_subshell:
        epilogue += "_dn_file=$(command mktemp /dev/shm/dunnage.XXXXXX 2>/dev/null || command mktemp); "
    if not re.search(r"\btrap\b", source):
        # With an EXIT trap, bash catches every fatal signal that is not yet trapped, and a forked job loses one that
        # arrives before its exec. This order leaves SIGTERM uncaught, as it is in the original script.
        prologue, epilogue = f"{prologue}trap : TERM; ", f"trap - TERM; {epilogue}"
    return Extension(_FUNCTIONS, {"_dn_in": ("", "_dn_top=; ")}, prologue, epilogue)


def format_exit_trap(action_variable: str | None = None) -> str:
    """Return the command that sets the EXIT trap, which runs the action in `action_variable` and checks the jobs."""
    action = f'"${action_variable}$_dn_nl"' if action_variable else """'_dn_exit "$?" || :; '"""
    return f"""trap '_dn_begin "$?" && :; '{action}_dn_end EXIT"""
