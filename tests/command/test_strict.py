"""In every shell, a strict script fails if one of its commands fails, and otherwise behaves as the original does."""

import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from dunnage.command import CommandTemplate, build_script_command, is_unaffected_by_strict_mode
from dunnage.errors import DefinitionError, InputError
from tests.command.test_shells import GUARDED_SCRIPTS, PAYLOADS, UNRESTRICTED_SCRIPTS, generate_texts

SHELLS = {"dash": ["dash"], "busybox": ["busybox", "sh"], "bash-as-sh": ["bash", "--posix"], "bash": ["bash"]}
parametrize_shells = pytest.mark.parametrize("shell", SHELLS)

# Python ignores SIGPIPE, so it reports a closed pipe with an ordinary status.
PYTHON_YES = f"{sys.executable} -Sc 'while 1: print(1)' 2>/dev/null"


def run_process(argv, directory, env=()):
    """Return the exit status, standard output and standard error of `argv`."""
    if shutil.which(argv[0]) is None:
        pytest.skip(f"{argv[0]} is not installed")
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **dict(env)}
    process = subprocess.run(argv, env=env, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    return process.returncode, process.stdout.decode(errors="replace"), process.stderr.decode(errors="replace")


def run_strict_script(shell, text, directory, *arguments):
    """Run the strict form of `text`, in which `fail N` is a program that exits with status N."""
    argv = build_script_command(text.replace("fail ", "sh -c 'exit $0' "))
    return run_process([*SHELLS[shell], *argv[1:], *arguments], directory)


@pytest.mark.parametrize("shell", ["busybox", "bash-as-sh", "bash"])
def test_failed_pipe_stage_in_sourced_file_fails_script(shell, tmp_path):
    (tmp_path / "library.sh").write_text("count() { sh -c 'exit 3' | wc -l; }")
    assert run_strict_script(shell, ". ./library.sh; count; echo on", tmp_path)[:2] == (3, "0\n")
    assert run_strict_script(shell, "set +o pipefail; . ./library.sh; count; echo on", tmp_path)[:2] == (0, "0\non\n")


@pytest.mark.parametrize("command", [". ./library.sh", "PATH=$PWD:$PATH; . library.sh", '. "$(pwd)/library.sh"'])
@pytest.mark.parametrize("text", ["false|cat", "x=$(false |\ncat)", "f() {\nfalse \\\n| cat; }; f"])
def test_pipe_in_sourced_file_fails_script_in_dash(command, text, tmp_path):
    (tmp_path / "library.sh").write_text(text)
    status, stdout, _ = run_strict_script("dash", f"{command}; echo on", tmp_path)
    assert status and not stdout
    assert run_strict_script("dash", f"set +o pipefail; {command}; echo on", tmp_path)[:2] == (0, "on\n")


@parametrize_shells
def test_sourced_file_may_have_any_name(shell, tmp_path):
    (tmp_path / "a 'b' $(c)").write_text("echo sourced")
    template = CommandTemplate(build_script_command(". ./{{.inputs.name}}; true & wait; echo on | cat"), ["name"])
    command = template.render({"name": "a 'b' $(c)"})
    assert run_process([*SHELLS[shell], *command.argv[1:]], tmp_path, command.env)[:2] == (0, "sourced\non\n")
    assert (tmp_path / "a 'b' $(c)").exists()


@parametrize_shells
def test_sourced_file_with_vertical_bars_but_no_pipe_runs(shell, tmp_path):
    (tmp_path / "library.sh").write_text(
        "# a | b\ncase b in a | b|c) echo 'x|y' \\| $((1 | 2)) ;; esac\nfalse || : >| file\ncat <<E\n| z\nE\n"
    )
    assert run_strict_script(shell, ". ./library.sh", tmp_path) == (0, "x|y | 3\n| z\n", "")


# Each script exits with status 3 before it prints "on".
FAILING_SCRIPTS = [
    *["fail 3", "fail 3 | cat", "echo | fail 3 | cat", "fail 2 | fail 3", "fail 3 | true", "fail 3 | head -1"],
    *["for x in a; do fail 3 | cat; done", "f() { fail 3 | cat; echo on; }; f", "( fail 3 | cat; echo on )"],
    *["{ fail 3; echo on; } | cat", "f() { fail 3; echo on; }; f | cat", "echo | while read x; do fail 3; :; done"],
    *["exec fail 3 | cat", "exit 3 | cat", "{ trap : EXIT; fail 3; } | cat", "cat <<E | fail 3 | cat\na\nE"],
    *["x=$(fail 3)", "x=$(fail 3 | cat)", "x=$(fail 3; echo a)", "x=$(fail 3) y=$(true)", "x=$(fail 3)$(true)"],
    *["echo on $(fail 3)", 'echo "on `fail 3`"', "echo on $(echo $(fail 3 | cat))", "x=$(fail 3) echo on"],
    *["export x=$(fail 3)", "f() { local x=$(fail 3); }; f", "for x in $(fail 3); do :; done", ": > $(fail 3)a"],
    *["cat <<E\non $(fail 3)\nE", "case $(fail 3) in *) esac", ": ${x:-$(fail 3)}", ": $((1 + $(fail 3)0))"],
    *["echo $(fail 3) | cat", "fail 3 && echo on", "true && fail 3 && echo on", "false || fail 3 && echo on"],
    *["f() { fail 3; echo on; }; f && echo on", "[ a ] && fail 3 && :", "fail 3 | grep a && echo on"],
    *["fail 3 & wait", "fail 3 & true & wait", "fail 3 | cat & wait", "fail 3 & a=$!; true & wait $a $!"],
    *["( fail 3 & wait )", "fail 3 && : & wait", "if true; then fail 3 | cat; fi", "case a in a) fail 3 | cat; esac"],
    *["set -euo pipefail; fail 3 | cat", "set +e; set -e; fail 3 | cat", "set +o pipefail; set -o pipefail; fail 3|:"],
    *["IFS=e3; fail 3 | cat", "exec 9>a 8>b; fail 3 | cat >&9", "trap 'echo bye' EXIT; fail 3 | cat"],
    *["eval '(exit 3); echo on'", "case a in b) ;; $(fail 3)) esac"],
    *[
        "f() { fail 3 | cat; }; f || :; f",
        "set -x; fail 3 | cat",
        "{ fail 3 | cat; } > a",
        "true |\n  # why\n  fail 3 |\n  cat",
    ],
]
FAILING_PROCESS_SUBSTITUTIONS = [
    "cat <(fail 3)",
    "cat <(true) <(fail 3 | cat)",
    "while read x; do :; done < <(fail 3)",
    "echo a | tee >(cat >/dev/null; fail 3) | cat",
    "echo a > >(cat >/dev/null; fail 3)",
    'eval "(exit 3) | cat"',
]


def assert_script_fails(shell, text, directory):
    status, stdout, stderr = run_strict_script(shell, text + "\necho on", directory)
    assert (status, "on" in stdout) == (3, False), (text, stderr)
    assert sum(line.startswith("The script failed with status 3 at line") for line in stderr.splitlines()) == 1, text


@parametrize_shells
def test_script_with_failed_command_exits_with_its_status(shell, tmp_path):
    for text in FAILING_SCRIPTS + (FAILING_PROCESS_SUBSTITUTIONS if shell != "dash" else []):
        assert_script_fails(shell, text, tmp_path)


@parametrize_shells
@pytest.mark.parametrize(
    "text",
    [
        *["grep a missing | wc -l", "grep a < missing | wc -l", "echo b | grep a", "grep a missing && echo"],
        *["[ a -gt 1 ] && echo", "false | grep a && echo", "echo $(false | grep a)", "missing_program | cat"],
        *["while read x; do :; done < missing", "{ :; } > missing/a", "( : ) < missing", "sh -c 'kill -9 $$' | cat"],
        *["if :; then :; fi < missing | cat", "f() { grep a; }; f < missing | cat", "echo $(cat < missing)"],
        *["sh -c 'exit 141' | cat", "{ sh -c 'kill -PIPE $$'; echo; } | wc -l"],
    ],
)
def test_script_with_other_failure_exits_with_nonzero_status(shell, text, tmp_path):
    status, stdout, _ = run_strict_script(shell, text + "\necho on", tmp_path)
    assert status != 0
    assert "on" not in stdout


# Scripts that succeed, mapped to their expected output.
SUCCEEDING_SCRIPTS = {
    "yes | head -1; yes | cat | sed 1q; { yes; :; } | head -1; { yes | cat; } | head -1": "y y y y",
    f"{PYTHON_YES} | head -1; {PYTHON_YES} | cat | grep -m1 1": "1 1",
    "echo a | grep b | wc -l; echo a | LC_ALL=C egrep b | /bin/grep b | wc -l": "0 0",
    "echo a | gzip | zgrep b | wc -l; { [ ] && :; } < /dev/null; echo $?": "0 1",
    "for x in a b c; do echo a | grep $x; grep $x /dev/null; done | wc -l": "1",
    "{ yes | head -1; x=$(yes | head -1); echo $x; } > file; cat file": "y y",
    "f() { grep b; }; echo a | f | wc -l; echo a | f && echo yes; echo no": "0 no",
    "{ grep a /dev/null; echo $?; } | cat; echo $(grep -c a /dev/null) $(echo | grep a) $([ ] && echo a)": "1 0",
    "for x in a b; do [ $x = a ] && echo $x; done | cat": "a",
    "if fail 3 | cat; then echo a; else echo b; fi; ! fail 3 | cat; fail 3 | cat || echo $?": "b 3",
    "if yes | grep -q y; then echo a; fi; while fail 3 | cat; do echo b; done; until true | true; do :; done": "a",
    "f() { false; { false; echo a; } | cat; echo $(false; echo b); false && :; echo c; }; f || :": "a b c",
    "f() { false; { false; echo a; } | cat; false && :; echo b; }; if f; then :; fi": "a b",
    'if [ -z "$(fail 3 || :)" ]; then echo a; fi; x=$(false; echo b) || :; echo $x $(fail 3 || :)': "a b",
    "[ -f a ] && echo a; test -f a && fail 3 && :; grep -q a /dev/null && echo b; echo $?": "1",
    "{ [ ] || [ ]; } && echo a; command -v missing && echo b; ! true && echo c; false && echo d || echo e": "e",
    "set +e; fail 3; echo $?; fail 3 | cat; echo $? $(fail 4) $(false; echo a); fail 3 && :; fail 3 & wait": "3 3 a",
    "set +o pipefail; fail 3 | cat; echo a; set -eu -o pipefail; echo $#": "a 0",
    'set +e; fail 3; echo $? | cat; fail 4; echo "$? $(true)"; fail 5; x=$(echo $?); echo $x': "3 4 5",
    'set -- a "b c"; echo "$2" | cat; f() { echo $1 $# | cat; }; f d; echo $(echo $1)': "b c d 1 a",
    "$(echo echo) a; `echo echo` b|$(echo cat);$(echo echo) c&wait;(echo d)&&{ echo e;}": "a b c d e",
    "x=a; echo ${x:-$(fail 3)} ${y:+$(fail 3)} ${y:=$(echo b)} $y ${x:+${z-`echo c`}}": "a b b c",
    "cat <<A | tr a b; cat <<B |\na $(echo c)\nA\nd\nB\ncat\necho `echo e # f`": "b c d e",
    "sleep 60 & kill -9 $!; wait; fail 3 & wait $! || echo $?; wait; echo a & (true & wait); wait": "3 a",
    "sleep 60 >/dev/null 2>&1 & echo a | cat; kill -9 $!": "a",
    "f() ( echo a ); g()\n{\n return 3\n}\nf; g || echo $?; for x in a; do echo a; break; done; exit; false": "a 3 a",
    "trap 'echo $?' EXIT; x=1 y=$(echo 2); A=b env | grep ^A=; case $x in 1) echo $y & ;; esac; wait": "A=b 2 0",
    "echo a | { read x; echo $x$x; }; printf 'b\\n' | if true; then cat; fi # end": "aa b",
}
SUCCEEDING_BASH_SCRIPTS = {
    "head -1 <(yes); cat <(grep a /dev/null); while read x; do y=$x; done < <(echo a); echo $y": "y a",
    "echo a | tee >(tr a b > copy) >/dev/null; cat copy; echo $(<copy)": "b b",
    "set +e; fail 3 | fail 4; echo ${PIPESTATUS[@]}": "3 4",
    "shopt -s lastpipe; echo a | read x; echo $x; a=($(echo b c)); echo ${a[1]}": "a c",
    "function f { echo a >&2; }; f |& cat; for ((i = 0; i < 2; i++)); do [[ $i == 1 ]] && echo $i; done": "a 1",
    "time { echo a | cat; } 2>/dev/null; time echo b | cat": "a b",
}


@parametrize_shells
def test_script_with_ignored_statuses_succeeds(shell, tmp_path):
    for text, expected in (SUCCEEDING_SCRIPTS | (SUCCEEDING_BASH_SCRIPTS if "bash" in shell else {})).items():
        status, stdout, stderr = run_strict_script(shell, text, tmp_path)
        assert (status, stdout.split()) == (0, expected.split()), (text, stderr)
        assert "The script failed" not in stderr


def test_script_with_pipe_in_eval_under_dash_requires_disabling_pipefail(tmp_path):
    status, stdout, stderr = run_strict_script("dash", 'c="echo a | cat"; eval "$c"', tmp_path)
    assert (status, stdout) == (2, "")
    assert "set +o pipefail" in stderr
    assert run_strict_script("dash", 'set +o pipefail; eval "echo a | cat"', tmp_path) == (0, "a\n", "")


@parametrize_shells
@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("\n  true\n  /bin/false secret\n", "line 2 (false)"),
        ("true\necho secret |\n false | cat", "line 2, stage 2 of 3 (false)"),
        ("f() {\n false | false\n}\nf", "line 2, stage 1 of 2 (false) and stage 2 of 2 (false)"),
        ("echo \\\n $(false secret)", "line 2 (false, in a substitution)"),
        ("false &\nwait", "line 1 (false, in the background)"),
        ("secret=false; $secret", "line 1"),
    ],
)
def test_failure_message_contains_location_without_arguments(shell, text, location, tmp_path):
    assert run_strict_script(shell, text, tmp_path) == (1, "", f"The script failed with status 1 at {location}.\n")


# A, B and C stand for nested scripts, and Q for one that is a condition.
SCRIPT_PATTERNS = [
    *["A\nB", "A; B; C", "( A )", "{ A; } | tr 1 2", "{ A; } | { cat; B; } | cat", "if Q; then B; else C; fi"],
    *["{ Q; } || { B; }", "! { Q; }; echo $?", "for i in 1 2; do A; done", "fN() { A; }; fN"],
    *["fN() { Q; }; fN || echo $?", "case a in b) A;; a) B;; esac"],
]


def generate_script(rng, depth, is_condition=False):
    """Return a script that behaves identically in bash's strict mode. Every stage reads all of its input."""
    simple_commands = [f"echo {rng.randrange(100)}", f"echo {rng.randrange(100)} $x", "x=$((x + 1))", "true"] * 3
    simple_commands += [f"(exit {rng.randint(2, 9)})", "sh -c :"]
    if not depth:
        return rng.choice(simple_commands)
    # Bash ignores a failed substitution in a condition.
    pattern = rng.choice(SCRIPT_PATTERNS if is_condition else [*SCRIPT_PATTERNS, "y=$( A ); echo $y"])
    return re.sub(
        "[ABCQ]",
        lambda match: generate_script(rng, depth - 1, is_condition or match[0] == "Q"),
        pattern.replace("N", str(depth)),
    )


@parametrize_shells
def test_random_script_matches_bash_strict_mode(shell, tmp_path):
    rng = random.Random(shell)
    statuses = set()
    for _ in range(60):
        text = generate_script(rng, 3) + "\necho end"
        expected = run_process(["bash", "-O", "inherit_errexit", "-eo", "pipefail", "-c", text], tmp_path)[:2]
        assert run_strict_script(shell, text, tmp_path)[:2] == expected, text
        statuses.add(expected[0])
    assert {0} < statuses  # Some scripts succeed, and some fail.


@pytest.mark.parametrize("shell", ["dash", "busybox", "bash"])
def test_render_in_strict_script_preserves_or_rejects_value(shell, tmp_path):
    for text, expected in (UNRESTRICTED_SCRIPTS | GUARDED_SCRIPTS).items():
        argv = build_script_command(":\n" + text.replace("§", "{{.inputs.v}}"))
        template = CommandTemplate([*SHELLS[shell], *argv[1:]], ["v"])
        for value in ["7", *PAYLOADS[:6], *generate_texts(shell + text, 2)]:
            try:
                command = template.render({"v": value})
            except InputError:
                assert text in GUARDED_SCRIPTS and value != "7", (text, value)
                continue
            assert run_process(command.argv, tmp_path, command.env)[1] == expected.replace("§", value), (text, value)
            assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text", ["\n  tool -a 'b | c' > out  # why\n", "python - <<E\nprint(1)\nE\n", "", "{{.inputs.v}}"]
)
def test_build_script_command_leaves_single_command_unchanged(text):
    assert build_script_command(text) == ["sh", "-c", text.replace("\n  ", "\n")]
    assert is_unaffected_by_strict_mode(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            (text, True)
            for text in ["set -e; a; b", "# why\nset -eux\na || :\nif [ c ]; then d; fi", "set -o errexit; a"]
        ],
        *[(text, False) for text in ["set -e; a || b", "set -e; if a; then b; fi", "! a"]],
        *[(text, False) for text in ["a; b", "a | b", "a $(b)", "a &", "a; set -e; b", "set -e; a && b", "eval a"]],
        *[(text, False) for text in ["set -e; f() { a | b; }", "set -e; a `b`", "set -e; a & wait", "#!/bin/bash\na"]],
    ],
)
def test_is_unaffected_by_strict_mode_classifies_script(text, expected):
    assert is_unaffected_by_strict_mode(text) == expected


@pytest.mark.parametrize("text", ["a\necho 'b", "a\nif b; then c", "a\nb | | c", "a\ncoproc b", "a\n" + "(" * 5000])
def test_build_script_command_rejects_unparsable_script(text):
    with pytest.raises(DefinitionError, match="at line 2"):
        build_script_command(text)


def test_build_script_command_rejects_substitution_reading_preceding_assignment():
    with pytest.raises(DefinitionError, match="assigns a and uses it"):
        build_script_command("a=$(b) c=$(d $a)")


def test_build_script_command_rejects_substitution_in_arithmetic_loop_header():
    with pytest.raises(DefinitionError, match=r"line 2 .* `for \(\(\.\.\.\)\)`.* before the loop"):
        build_script_command("#!/bin/bash\nfor ((i = 0; i < $(zcat a | wc -l); i++)); do :; done")
    assert build_script_command("#!/bin/bash\nfor ((i = 0; i < 2; i++)); do echo $(date); done > $(mktemp)")


@pytest.mark.parametrize("shell", ["zsh", "ksh"])
def test_build_script_command_for_other_shell_rejects_failure_that_it_would_ignore(shell):
    script = f"#!/bin/{shell}\nx=$(a | b); [ -f c ] && d; e || true; for f in *; do g; done"
    assert build_script_command(script) == [f"/bin/{shell}", "-e", "-o", "pipefail", "-c", script]
    for text in ["a $(b)", "local x=$(a)", "grep a b && c", "a & wait", "if a; then b; fi", "a <(b)"]:
        with pytest.raises(DefinitionError, match=f"{shell} would ignore a failure .* #!/bin/bash"):
            build_script_command(f"#!/bin/{shell}\n{text}")


def test_build_script_command_rejects_tee_in_input_process_substitution():
    with pytest.raises(DefinitionError, match=r"line 2 .* `tee` in `<\(...\)`"):
        build_script_command("#!/bin/bash\nhead <(tool | tee copy)")


@parametrize_shells
def test_script_whose_reader_interrupts_stage_with_side_effects_fails(shell, tmp_path):
    for stage in [
        *["yes | tee copy", "{ yes; touch a; }", "{ yes; echo a > a; }", "f() { yes | tee copy; }; f"],
        "while :; do touch a; yes; done",
    ]:
        status, stdout, stderr = run_strict_script(shell, f"{stage} | head -1; echo on", tmp_path)
        assert (status, stdout) == (141, "y\n"), stage
        assert "a later stage stopped reading. Write its output to a file" in stderr
    script = f"echo a | tee copy | cat; ( cd .; {PYTHON_YES} ) | head -1; while :; do echo b; done | head -1"
    assert run_strict_script(shell, script, tmp_path)[:2] == (0, "a\n1\nb\n")


def test_script_above_argument_size_limit_runs_strictly(tmp_path):
    command = CommandTemplate(build_script_command("x=$((x + 1))\n" * 5000 + "echo $x; false | cat"), []).render({})
    status, stdout, stderr = run_process(command.argv, tmp_path, command.env)
    assert (status, stdout) == (1, "5000\n")
    assert "line 5001" in stderr


def test_strict_script_contains_no_kubernetes_variable_syntax():
    text = build_script_command("\n".join(FAILING_SCRIPTS + FAILING_PROCESS_SUBSTITUTIONS))[-1]
    assert "$$" not in text
    assert not re.search(r"\$\([\w.-]+\)", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n  #!/usr/bin/env bash\n  a=(1 2); echo ${a[1]} $0\n  (exit 3) | cat; echo on", (3, "2 x\n")),
        ("#!/bin/sh -u\necho a; (exit 3) | cat", (3, "a\n")),
        (f"#!{sys.executable} -S\nimport sys\nprint('a | b', sys.argv[1:])\nsys.exit(3)", (3, "a | b ['x']\n")),
        ('#!/usr/bin/awk -f\nBEGIN { print "%s\\\\", ARGV[1]; exit 3 }', (3, "%s\\ x\n")),
        ("#!/usr/bin/env -S perl -l\nprint for @ARGV, <STDIN>; exit 3", (3, "x\n")),
    ],
)
def test_shebang_selects_interpreter(text, expected, tmp_path):
    assert run_process([*build_script_command(text), "x"], tmp_path)[:2] == expected


@pytest.mark.parametrize(
    "text",
    [
        f'#!{sys.executable} -S\n"""It\'s a\ndocstring."""\nprint("§")',
        "#!/usr/bin/perl -l\n# It's a comment.\nprint '§';",
    ],
)
def test_render_in_non_shell_script_guards_embedded_value(text, tmp_path):
    template = CommandTemplate(build_script_command(text.replace("§", "{{.inputs.v}}")), ["v"])
    assert run_process(template.render({"v": "a b"}).argv, tmp_path) == (0, "a b\n", "")
    with pytest.raises(InputError, match="could be interpreted as code"):
        template.render({"v": "a'\""})
