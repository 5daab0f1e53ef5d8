"""The shell functions that distinguish an error from "false" in a condition, where the shell ignores `set -e`.

An error exits the current shell. If that is a subshell whose status a condition reads, it prints the failure message
and exits with status 125, which each enclosing subshell passes on. Statuses 126 and 127 pass on unchanged.

This text is part of the cache keys of the scripts that use it.

| Variable | Value |
|---|---|
| `_dn_lax` | One dot for each active function call on the left of `|| true` |
| `_dn_was` | `e` in a subshell that has disabled `set -e` only because it is in a condition |
| `_dn_on` | `e` if an error in the current command must terminate the script |
| `_dn_errexit` | 1 in a substitution that emulates `set -e` |
| `_dn_bad` | The status of a stage of the last pipeline that reported an error |
"""

from dunnage.command._prelude import Extension

_FUNCTIONS = {
    # Terminates the script with the status $1, unless that is 0 or failures are ignored.
    "_dn_abort": """
        case $1:$_dn_lax:$_dn_was:$- in
            12[5-7]::e:* | [1-9]*:::*e*) exit "$1" ;;
            [1-9]*::e:*) _dn_exit "$1" || exit 125 ;;
        esac;
        return "$1";
    """,
    # Follows a command, with its status, its kind, and a dot if it is a condition. It returns that status.
    "_dn_check": """
        case $1:${3-}$_dn_if$_dn_lax:$_dn_errexit$- in 0:*) return 0 ;; *::1*e*) exit "$1" ;; esac;
        case $2:$1:$_dn_early:$_dn_bad in
            lookup:*) return 1 ;;
            pipe*:*:*:?*) _dn_abort "$_dn_bad" ;;
            pipe-test:*:1:* | grep:*:1:* | grep:2:* | number:2:* | subshell:125:*) _dn_abort "$1" ;;
            builtin:* | pipe*) ;;
            *:12[67]:*) _dn_abort "$1" ;;
        esac;
        return "$1";
    """,
    # Precedes `_dn_in` in a substitution whose status is not the result of a condition.
    "_dn_strict": "case $_dn_on in e) _dn_e=-e _dn_if= _dn_errexit=1 ;; esac;",
    # Like `_dn_subs`, but also after a nonzero status, when the `>(...)` processes may not have started.
    "_dn_drain": """
        _dn_subs 0 "$(($1 ? 0 : $2))" || _dn_abort "$?" || :; _dn_st=$1;
    """,
    # Follows a function that was called on the left of `|| true`.
    "_dn_unlax": '_dn_lax=${_dn_lax%.}; return "$1";',
}

CONDITION_EXTENSION = Extension(
    _FUNCTIONS,
    patches={
        "_dn_at": ("", "case $_dn_lax:$_dn_was$- in :*e*) _dn_on=e ;; *) _dn_on= ;; esac; _dn_bad=; "),
        "_dn_in": ("", "case $_dn_e in +e) _dn_was=$_dn_on ;; *) _dn_was= ;; esac; "),
        "_dn_judge": ("done;", "case $_dn_x:$_dn_z in 12[5-7]:* | 2:*grep | 2:rg) _dn_bad=$_dn_x ;; esac; done;"),
    },
    prologue="_dn_lax= _dn_was= _dn_on=e _dn_errexit= _dn_bad=; ",
)
