"""The placeholders that expand to paths, arguments, flags, outputs and resources."""

import random
import re

import pytest

from dunnage.command import CommandTemplate, substitute_placeholders
from dunnage.errors import DefinitionError, InputError
from tests.command.shells import SHELLS, run_command
from tests.command.test_shells import PAYLOADS, UNRESTRICTED_SCRIPTS, generate_texts


def make_multi_input_template(*argv):
    return CommandTemplate(argv, ["v", "one", "job.sh"], outputs=["o0"], single_paths=["one", "job.sh"])


def test_render_without_shell_expands_each_kind_to_arguments():
    template = make_multi_input_template(
        "tool", "{{.flags.v}}", "{{.args.v}}", "{{.paths.v}}", "-i={{.paths.job.sh}}", "{{.inputs.v}}"
    )
    words = {("flags", "v"): ["-k", "a b"], ("args", "v"): [], ("paths", "v"): ["", "$x"], ("paths", "job.sh"): ["/j"]}
    assert template.placeholder_keys == {*words, ("inputs", "v")}
    assert template.input_names == {"v"}
    assert template.render({"v": "t"}, words) == (["tool", "-k", "a b", "", "$x", "-i=/j", "t"], {})


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("key", [("paths", "one"), ("outputs", "o0")])
def test_render_single_path_in_any_quoting_preserves_path(shell, key, tmp_path):
    for (text, expected), path in zip(
        UNRESTRICTED_SCRIPTS.items(), generate_texts(shell + key[0], len(UNRESTRICTED_SCRIPTS)), strict=True
    ):
        template = make_multi_input_template(*shell.split(), "-c", text.replace("§", "{{.%s.%s}}" % key))  # noqa: UP031
        assert run_command(template.render({}, {key: [path]}), tmp_path) == expected.replace("§", path), (text, path)


MULTIWORD_SCRIPTS = [
    "printf '<%s>' . § .",
    "printf '<.>'; for x in §; do printf '<%s>' \"$x\"; done; printf '<.>'",
    "set -- . § .; printf '<%s>' \"$@\" # '§",
    "x=`printf '<%s>' . § .`; printf %s \"$x\"",
    "printf %s \"$(printf '<%s>' . § .)\"",
    "IFS=a; f() { printf '<%s>' \"$@\"; }; f . § .;:",
    "cat <<EOF | tr -d '\\n' | wc -c > /dev/null; printf '<%s>' . § .\n$(printf '<%s>' §)\nEOF",
]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("kind", ["paths", "args", "flags"])
def test_render_multiword_placeholder_preserves_each_word(shell, kind, tmp_path):
    rng = random.Random(shell + kind)
    candidates = ["", "*", "a b", "a=b", "#", "~", "{a,b}", *PAYLOADS, *generate_texts(shell + kind, 60)]
    for text in MULTIWORD_SCRIPTS:
        template = make_multi_input_template(*shell.split(), "-c", text.replace("§", f"{{{{.{kind}.v}}}}"))
        for count in (0, 1, 20):
            words = rng.choices(candidates, k=count)
            stdout = run_command(template.render({}, {(kind, "v"): words}), tmp_path)
            assert stdout == "".join(f"<{word}>" for word in [".", *words, "."]), (text, words)


@pytest.mark.parametrize("shell", SHELLS)
def test_render_empty_args_as_command_does_not_consume_next_line(shell, tmp_path):
    template = make_multi_input_template(*shell.split(), "-c", "false && {{.args.v}}\necho next")
    assert run_command(template.render({}, {("args", "v"): []}), tmp_path) == "next\n"


def test_render_args_or_path_as_complete_script_does_not_evaluate_them(tmp_path):
    command = make_multi_input_template("dash", "-c", "{{.args.v}}").render(
        {}, {("args", "v"): ["echo", "a; touch ran"]}
    )
    assert run_command(command, tmp_path) == "a; touch ran\n"
    run_command(
        make_multi_input_template("dash", "-c", "{{.paths.one}}").render({}, {("paths", "one"): ["/a; touch ran"]}),
        tmp_path,
    )


@pytest.mark.parametrize("shell", SHELLS)
def test_render_ten_thousand_paths_preserves_each_path(shell, tmp_path):
    paths = [f"/var/inputs/v/{n:04}/sample é {n}.fastq.gz" + "'" * (n % 500 == 0) for n in range(10_000)]
    text = "/usr/bin/printf '%s\\n' {{.paths.v}} \"$1\"\nenv | grep -c DUNNAGE_SCRIPT"
    command = make_multi_input_template(*shell.split(), "-c", text, "sh", "last").render({}, {("paths", "v"): paths})
    assert run_command(command, tmp_path).splitlines() == [*paths, "last", "0"]


@pytest.mark.parametrize("argv", [["tool", "{{.paths.v}}"], ["sh", "-c", "tool {{.paths.v}}"]])
def test_render_rejects_paths_above_total_size_limit(argv):
    with pytest.raises(InputError, match="'v' is too long"):
        make_multi_input_template(*argv).render({}, {("paths", "v"): ["/" + "a" * 200] * 11_000})


def test_render_multiword_placeholder_guards_each_word():
    template = make_multi_input_template("sh", "-c", 'for f in {{.paths.v}}; do sh -c "wc $f"; done')
    template.render({}, {("paths", "v"): ["/a.txt", "/b.txt"]})
    with pytest.raises(InputError, match="path of input 'v' could be interpreted as code"):
        template.render({}, {("paths", "v"): ["/a.txt", "/b; c"]})


@pytest.mark.parametrize(
    "text",
    ['tool "§"', "tool '§'", "tool -a=§", "x=§", "tool > §", "cat <<E\n§\nE", "case § in a) ;; esac", "tool ${x:-§}"],
)
@pytest.mark.parametrize("placeholder", ["{{.paths.v}}", "{{.args.one}}", "{{.flags.one}}"])
def test_template_rejects_multiword_placeholder_that_is_not_standalone(text, placeholder):
    text = text.replace("§", placeholder)
    for argv in (["sh", "-c", text], ["tool", text]):
        with pytest.raises(DefinitionError, match=re.escape(placeholder) + " expands to zero or more words"):
            make_multi_input_template(*argv)


@pytest.mark.parametrize(
    ("invalid_placeholder", "suggestion"),
    [
        ("{{.path.v}}", "{{.paths.NAME}}"),
        ("{{.flag.v}}", "{{.flags.NAME}}"),
        ("{{.arg.v}}", "{{.args.NAME}}"),
        ("{.paths.v}", "{{.paths.NAME}}"),
        ("{{.paths.v[0]}}", "{{.paths.NAME}}"),
        ("{{paths.v}}", "{{.paths.v}}"),
        ("{{.files.v}}", "{{.paths.v}}"),
        ("{{outputs.o0}}", "{{.outputs.o0}}"),
        ("{{.out.o0}}", "{{.outputs.o0}}"),
        ("{{.paths.o0}}", "{{.outputs.o0}}"),
        ("{{.outputs.o0.bam}}", "{{.outputs.o0}}"),
        ("{{.inputs.v.field}}", "{{.inputs.v}}"),
        ("{{.resources.cpus}}", "'cpu'"),
        ("{{.resources.memory}}", "'memory_mib'"),
        ("{{.task.cpu}}", "{{.resources.cpu}}"),
    ],
)
def test_template_with_invalid_placeholder_suggests_correction(invalid_placeholder, suggestion):
    with pytest.raises(DefinitionError) as exc_info:
        make_multi_input_template("tool", invalid_placeholder)
    assert invalid_placeholder in str(exc_info.value)
    assert suggestion in str(exc_info.value)


@pytest.mark.parametrize("text", ["{{.Path}}", "{{.Args}}", "{{ outputs.x }}", "{{ args.x }}", "{{.metadata.name}}"])
def test_render_leaves_template_fields_of_other_tools_unchanged(text):
    assert make_multi_input_template("tool", text).render({}).argv == ["tool", text]


def test_substitute_placeholders_leaves_unmapped_placeholder_unchanged():
    assert (
        substitute_placeholders("{{ .Outputs.o }}.bam {{.inputs.o}}", {("outputs", "o"): "/o"})
        == "/o.bam {{.inputs.o}}"
    )
