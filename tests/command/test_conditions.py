"""In every shell, an error in a condition fails a strict script, and "false" does not."""

import hashlib

import pytest

from dunnage.command import build_script_command
from tests.command.test_strict import PYTHON_YES, parametrize_shells, run_strict_script

# Conditions with an error, mapped to the script's exit status. It is 125 if the error is in a subshell.
ERRORS = {
    **dict.fromkeys(['[ "$(fail 3)" ]', '[ "$(fail 3 | wc -l)" -gt 0 ]', "test `fail 3; echo a` = a"], 3),
    **dict.fromkeys(["echo $(fail 3)", 'x=$(fail 3); [ "$x" ]', '[ "$(echo $(fail 3; :); :)" ]'], 3),
    **dict.fromkeys(["fail 3 | grep -q a", '[ "$(f() { fail 3; :; }; f; :)" ]', "! [ $(fail 3 && :; :) ]"], 3),
    **dict.fromkeys(["missing", "missing | false", "(missing; :)", "x=$(missing)", "missing; :", "c=missing; $c"], 127),
    **dict.fromkeys(["grep -q a missing", "grep a missing | false", "echo | grep '['", "false || grep a missing"], 2),
    **dict.fromkeys(["(grep a missing; :)", 'echo "$(fail 3)" | cat', "x=$(grep a missing)"], 125),
    **dict.fromkeys(['[ "" -gt 0 ]', "n=NA; test $n -le 1", "! [ 1.5 -eq 1 ]"], 2),
    "/dev/null": 126,
}
BASH_ERRORS = dict.fromkeys(["[[ a && $(fail 3) ]]", "(( $(fail 3) + 1 ))", "grep -q a <(fail 3; echo a)"], 3)


@parametrize_shells
def test_condition_with_error_fails_script(shell, tmp_path):
    for condition, expected in (ERRORS | (BASH_ERRORS if "bash" in shell else {})).items():
        for pattern in ("if Q; then echo on; else echo on; fi", "g() { Q; }; g || echo on"):
            status, stdout, stderr = run_strict_script(shell, pattern.replace("Q", condition), tmp_path)
            assert (status, "on" in stdout) == (expected, False), (condition, pattern, stderr)
            assert "The script failed with status" in stderr


@parametrize_shells
def test_error_fails_script_in_every_kind_of_condition(shell, tmp_path):
    for text in [
        *["until missing; do break; done", "while missing; do :; done", "if false; then :; elif missing; then :; fi"],
        *["! missing", '[ -z "$(missing)" ]', '[ "$(missing)" ] && :', "missing && : || echo", "x=$(missing || echo)"],
        *["{ missing || echo; } | cat", "f() { missing; :; }; f || :; if f; then :; fi", "! grep a < missing"],
    ]:
        status, _, stderr = run_strict_script(shell, text, tmp_path)
        assert status != 0, text
        assert "The script failed" in stderr


@parametrize_shells
def test_ignored_error_in_condition_does_not_fail_script(shell, tmp_path):
    body = "; ".join(f"if {condition}; then :; fi" for condition in ERRORS)
    for pattern in ("{ Q; } || true", "g() { Q; }; g || false || :", "set +e; Q", "if (set +e; Q); then :; fi"):
        status, _, stderr = run_strict_script(shell, pattern.replace("Q", body), tmp_path)
        assert (status, "The script failed" in stderr) == (0, False), (pattern, stderr)


# Conditions without an error, mapped to their status.
STATUSES = {
    **dict.fromkeys(["fail 3", "fail 3 | cat", "x=$(fail 3)", "(fail 3)", "false; fail 3", "x=$(fail 3) && :"], 3),
    **dict.fromkeys(["grep -q a /dev/null", "echo | grep a | grep b", '[ "$(grep a /dev/null)" ]'], 1),
    **dict.fromkeys(["command -v missing", "x=$(command -v missing)", '[ "$(command -v missing)" ]'], 1),
    **dict.fromkeys(["n=$(grep -c a /dev/null); [ $n = 1 ]", '[ "$([ ] && echo a)" ]', '[ "${PATH:+}" ]'], 1),
    **dict.fromkeys(['[ "$(fail 3 || echo a)" = a ]', '[ "$(yes | head -1)" ]', f"{PYTHON_YES} | grep -q 1"], 0),
    **dict.fromkeys(['[ "${PATH:-$(fail 3)}" ]', "grep -q a <<E\n$(echo a)\nE\n:", "(false; :)"], 0),
    "fail 125": 125,
    "[ 1 -gt 2 ]": 1,
    "[ NA -eq NA ] 2>/dev/null": 2,
}
BASH_STATUSES = {
    **dict.fromkeys(["[[ -f missing && $(cat missing) ]]", "[[ a && $(command -v missing) ]]"], 1),
    **dict.fromkeys(["[[ a && $(echo a) == a && ! $(</dev/null) ]]", "grep -q y <(yes)"], 0),
    "false | true; (exit ${PIPESTATUS[0]})": 1,
    "wait -n; false": 1,
}


@parametrize_shells
def test_condition_without_error_keeps_its_status(shell, tmp_path):
    statuses = STATUSES | (BASH_STATUSES if "bash" in shell else {})
    for pattern in ("if Q; then echo 0; else echo $?; fi", "g() { Q; }; g && echo 0 || echo $?"):
        text = "\n".join(["set -u", *(pattern.replace("Q", condition) for condition in statuses)])
        status, stdout, stderr = run_strict_script(shell, text, tmp_path)
        assert (status, stdout.split()) == (0, [*map(str, statuses.values())]), stderr


@parametrize_shells
def test_error_in_condition_reports_its_location(shell, tmp_path):
    expected = "The script failed with status 1 at line 2 (false, in a substitution).\n"
    assert run_strict_script(shell, 'true\nif [ "$(false secret)" ]; then :; fi', tmp_path) == (1, "", expected)


UNAFFECTED_SCRIPT = """
    set -euo pipefail; trap 'rm -f a' EXIT
    is_empty() { [ ! -s "$1" ]; }
    run() { x=$(tool "$(cat a)" | grep b); grep c d; }
    if is_empty a || ! command -v tool; then run; fi
    while read -r line; do [[ $line ]] && tool <(cat a) | head; done < a
    grep -q a b && tool | grep c && ( tool )
    if [ "$(tool)" ] || tool; then run; fi || true
    tool | tee a; echo "${PIPESTATUS[0]}"; exec tool
"""


def test_script_without_fallible_condition_or_job_keeps_its_cache_key():
    text = build_script_command(UNAFFECTED_SCRIPT)[-1]
    assert (
        hashlib.sha256(text.encode()).hexdigest() == "b9b342be771b5b824126eefa7dc56684a1e32e22b7fcc1839873dc012d75a764"
    )


@pytest.mark.parametrize("text", ["if tool; then :; fi", "! tool", "tool || exit", '[ "$(tool)" ]', "tool & wait"])
def test_script_with_fallible_condition_or_job_has_text_that_no_release_generated(text):
    assert any(name in build_script_command(text)[-1] for name in ("_dn_abort", "_dn_end"))
