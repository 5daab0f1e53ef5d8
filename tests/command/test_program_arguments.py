"""A value does not become code, an option or an escape sequence in the arguments or the input of a program."""

import shlex
from typing import Any

import pytest

from dunnage import ContainerTask, Stdout
from dunnage._execution.steps import plan_call, resolve_call
from dunnage.backends import ResolvedImage
from dunnage.command import CommandTemplate, build_script_command
from dunnage.errors import InputError
from dunnage.storage import Scratch
from dunnage_host.backend import HostBackend
from tests.command.shells import make_script_template, make_template, run_command

AWK_PAYLOAD = '1{system("touch ran")}'


def make_script_templates(script):
    """Return a template that runs `script` with `bash -c`, and one that runs its strict form."""
    strict_argv = build_script_command("#!/bin/bash\n:\n" + script.replace("§", "{{.inputs.v}}"))
    return [make_script_template("bash", script), make_template(strict_argv)]


def make_templates(line):
    return [make_template(shlex.split(line)), *make_script_templates(line)]


def assert_guarded(templates, accepted_values, rejected_values, message):
    for template in templates:
        for value in accepted_values:
            template.render({"v": value})
        for value in rejected_values:
            with pytest.raises(InputError, match=message):
                template.render({"v": value})


def make_task(python_type, **options):
    return ContainerTask("t", "image", inputs={"v": python_type}, outputs={"o": Stdout}, backend="host", **options)


@pytest.mark.parametrize(
    "line",
    [
        *["awk NR==§", "awk 'NR>§'", "awk NR/2==§", "gawk --source=NR==§", "perl -e '$x=§'"],
        *["sed -n §p", "sed --expression=§p", "sed -n /a/,§p", "sed §s/a/b/", "sed '/^a/§'", "sed s/a/b/§"],
        *["jq .a/§", "jq -r --arg b c .a=§ file", "awk -F , -v a=1 NR/§", "env gawk NR=§"],
        *["python3 -c x=§", "perl -ne x/§", "Rscript -e 1 -e x=§"],
    ],
)
def test_render_operand_in_code_of_interpreter_accepts_only_constant(line):
    rejected_values = [AWK_PAYLOAD, "env", "2,env", "1-1", "a b", "1/2", "1\n"]
    assert_guarded(make_templates(line), ["7", "1.5e3", "1,5", "true"], rejected_values, "interpreted as code")


@pytest.mark.parametrize(
    "line",
    [
        *["tool §.bam", "tool -o§", "tool me@§", "tool §=1", "tool --set=a=§", "tool §§"],
        *["sed --expression=1/§", "bcftools view file -i QUAL=§"],
    ],
)
def test_render_value_joined_to_other_text_accepts_only_one_word(line):
    rejected_values = [AWK_PAYLOAD, "a b", "a/b", "a=b", "a\n"]
    assert_guarded(make_templates(line), ["7", "é_1.2,a:b@c+d-e"], rejected_values, "interpreted as code")


@pytest.mark.parametrize(
    "script",
    [
        'x=§; sed -n "${x}p"',
        'p=NR==; p+=§; awk "$p"',
        'p=§p; sed -n "$p"',
        'a=NR=; awk "$a"=§',
        'f() { awk "NR==$1"; }; f §',
        'awk "NR==$(echo §)"',
        'f() { echo "$1"; }; awk "NR==$(f §)"',
        'tool "$(echo §)" "$(tool "$(date)")"; awk "NR==$(echo §)$(tool "$(date)")"',
    ],
)
def test_render_value_joined_through_variable_accepts_only_one_word(script):
    assert_guarded(make_script_templates(script), ["7"], [AWK_PAYLOAD, "a b"], r"`\./\{\{\.inputs\.v\}\}\.bam`")


@pytest.mark.parametrize(
    "script",
    [
        'echo "select §" | sqlite3',
        "echo -n x=§ | python3",
        "printf 'select %s;\\n' § | sqlite3",
        "printf '%s %s\\n' select § | cat | sqlite3",
        'q="select §"; echo "$q" | sqlite3',
        "{ echo select; echo §; } | sqlite3",
        'f() { echo "select $1"; }; f § | sqlite3',
        'f() { sqlite3; }; echo "select §" | f',
        'sqlite3 < <(echo "select §")',
        'python3 <(echo "print(§)")',
        "python3 <<< x=§",
    ],
)
def test_render_value_in_piped_text_accepts_only_one_word(script):
    assert_guarded(make_script_templates(script), ["7", "a.b"], ["1; drop table t", "a b"], "piped into a program")


@pytest.mark.parametrize(
    "script",
    [
        "echo § | tool; printf '%s\\n' § § | tool; for x in § §; do echo \"$x\"; done | tool",
        'echo "Report on §" > report; echo "Report on §"',
        """echo "$(printf 'Report on %s' §)" | tool""",
        """tool "$(printf 'Report on %s' §)"; tool "$(date).txt"; echo "on $(date)" | tool""",
        "grep -- § file; grep -c -- pattern § §/a; env grep -- §; echo § | xargs grep --",
        "jq --arg a b/§ . c/§; jq -f a/§ b/§; sed -e p a/§; awk -f a/§ b/§; python3 a/§ -c x=§; bcftools view a/§",
        "tool --name=§ name=§ ./§ > §; x=§ tool",
        '[ -n § ] && test § = a && [[ § == a ]]; f() { grep -- "$1"; }; f §; set -- §',
    ],
)
def test_render_value_used_as_data_accepts_any_value(script):
    for template in make_script_templates(script):
        for value in (AWK_PAYLOAD, "-v"):
            assert template.render({"v": value}).env == {"DUNNAGE_INPUT_v": value}


@pytest.mark.parametrize(
    "line",
    ["grep § file", "grep -e §", "grep § -- file", "tool §/a", "env -- grep §", "tini -- grep §", "basename §"],
)
def test_render_value_at_start_of_argument_rejects_option(line):
    accepted_values = ["a-b", "", "-5", "-1.5e-3"]
    message = r"as an option.*`--`.*\{\{\.flags\.v\}\} or \{\{\.args\.v\}\}"
    assert_guarded(make_templates(line), accepted_values, ["-v", "--help", "--", "-5v", "-\n"], message)


@pytest.mark.parametrize(
    "script",
    [
        'x=§; grep "$x" file',
        'a=(§); grep "${a[@]}"',
        'for x in §; do grep "${x%.txt}"; done',
        'f() { grep "$@"; }; f §',
        'grep() { command grep "$@"; }; grep §',
        'grep "$(printf %s §)"',
        'grep "$unset"§',
        "echo § | xargs grep",
        'echo § | while read -r x; do grep "$x" file; done',
        "eval grep § file",
        "sh -c 'grep § file'",
        "ssh host 'grep § file'",
        "su -c \"grep '§' file\"",
        'echo "grep § file" | ssh host',
        "sh -c 'grep \"$1\" file' sh §",
    ],
)
def test_render_value_that_flows_to_start_of_argument_rejects_option(script):
    assert_guarded(make_script_templates(script), ["a-b", "-5"], ["-v"], "as an option")


def test_render_operand_of_ssh_accepts_only_one_word():
    assert_guarded(make_templates("ssh host ls -- §"), ["a.b", "-v"], ["a b", "a;b", "*"], "interpreted as code")


def test_render_value_that_forms_option_with_adjacent_text_is_rejected():
    assert_guarded(make_templates("cat §"), ["-"], ["-v"], "as an option")
    assert_guarded(make_templates("cat §v"), ["a"], ["-"], "as an option")
    assert_guarded(make_templates("cat §-v"), ["a"], [""], "not empty")


def test_render_script_argument_is_guarded_only_where_script_uses_it(tmp_path):
    command = make_template(["dash", "-c", 'echo "$1" | grep -c -- "$1"', "sh", "§"]).render({"v": "-v"})
    assert run_command(command, tmp_path) == "1\n"
    assert_guarded([make_template(["dash", "-c", 'grep "$1"', "sh", "§"])], ["a"], ["-v"], "as an option")


@pytest.mark.parametrize(
    "line", ["awk -v n=§ 1", "gawk -vn=§ 1", "gawk --assign=n=./§ 1", "busybox awk -v n=./§ 1", "awk 1 n=§ file"]
)
def test_render_awk_assignment_rejects_escape_sequence(line):
    assert_guarded(make_templates(line), ['it\'s $(a) "b"'], ["C:\\new", "@/a/"], "escape sequence.*ENVIRON")


def test_render_awk_assignment_in_value_or_variable_rejects_escape_sequence():
    assert_guarded(make_templates("awk -v § 1"), ["n=a b"], ["n=C:\\new"], "ENVIRON")
    assert_guarded(make_script_templates('a=awk x=n=§; $a -v "$x" 1'), ["a b"], ["C:\\new"], "ENVIRON")


def test_render_path_joined_to_other_text_is_guarded_only_as_basename():
    def render(script, path):
        argv = ["sh", "-c", script.replace("§", "{{.paths.v}}")]
        return CommandTemplate(argv, ["v"], single_paths=["v"]).render({}, {("paths", "v"): [path]})

    path = "/in/-a (1).bam"
    assert render('tool §.bai png:§; f=§; tool "${f%.bam}.bai" "$f"', path).env == {"DUNNAGE_PATH_v": path}
    assert render('tool "$(basename §).bai"', "/my files/a.bam").env == {"DUNNAGE_PATH_v": "/my files/a.bam"}
    with pytest.raises(InputError, match="as code"):
        render('tool "$(basename §).bai"', "/in/a (1).bam")
    for script in ('tool "$(basename §)"', 'f=§; tool "${f##*/}"'):
        with pytest.raises(InputError, match="as an option"):
            render(script, "/in/-v")


@pytest.mark.parametrize(
    ("python_type", "placeholder", "value", "expected"),
    [
        (str, "{{.args.v}}", "-a -b", ["-a", "-b"]),
        (str, "{{.flags.v}}", "-a", ["-v", "-a"]),
        (float | None, "{{.inputs.v}}", float("-inf"), ["-inf"]),
        (Any, "{{.inputs.v}}", -5, ["-5"]),
    ],
)
def test_preview_with_args_flags_or_number_accepts_leading_hyphen(python_type, placeholder, value, expected):
    assert make_task(python_type, command=["tool", placeholder]).preview({"v": value}).argv == ["tool", *expected]


@pytest.mark.parametrize("command", [build_script_command(":; basename {{.inputs.v}}"), ["basename", "{{.inputs.v}}"]])
def test_call_with_cached_result_of_rejected_value_raises(command, monkeypatch):
    task = make_task(str, command=command, cache="auto")
    with monkeypatch.context() as patch:
        patch.setattr(CommandTemplate, "check_value", lambda *arguments: None)
        task("--help")
        assert task.run({"v": "--help"}).cached
    with pytest.raises(InputError, match="as an option"):
        task("--help")


def resolve_with_entrypoint(entrypoint, command, value):
    with Scratch() as scratch:
        planned = plan_call(make_task(str, command=command)._definition, {"v": value}, "", scratch)
        return resolve_call(planned, "host", HostBackend(), ResolvedImage("id", entrypoint=entrypoint))


@pytest.mark.parametrize(
    ("entrypoint", "command", "accepted", "rejected"),
    [
        (("awk",), ["-v", "n={{.inputs.v}}", "1"], "a b", "a\\n"),
        (("sh", "-c"), ["echo {{.inputs.v}} | xargs grep"], "it's", "-v"),
        (("tini", "--"), ["grep", "{{.inputs.v}}"], "a b", "-v"),
        ((), ["{{.inputs.v}}.sh"], "a", "a b"),
    ],
)
def test_resolve_call_checks_value_with_image_entrypoint(entrypoint, command, accepted, rejected):
    assert resolve_with_entrypoint(entrypoint, command, accepted).inputs["v"].text == accepted
    with pytest.raises(InputError, match="could be interpreted"):
        resolve_with_entrypoint(entrypoint, command, rejected)
