"""Placeholder syntax, size limits, and the guards on values that are embedded in code."""

import shlex

import pytest

from dunnage.command import CommandTemplate, find_placeholders
from dunnage.errors import DefinitionError, InputError
from tests.command.shells import make_script_template, make_template, run_command

METACHARACTERS = 'it\'s "$(x)" `y`; \\ {z}\n'


@pytest.mark.parametrize("placeholder", ["{{.inputs.v}}", "{{ .inputs.v }}", "{{$inputs.v}}", "{{  .Inputs.v\t}}"])
def test_template_accepts_placeholder_syntax_variants(placeholder):
    template = make_template(["tool", f"--a={placeholder}"])
    assert template.input_names == {"v"}
    assert template.render({"v": METACHARACTERS}) == (["tool", f"--a={METACHARACTERS}"], {})


@pytest.mark.parametrize(
    "text",
    ["{{.Id}}", "{{json .Config}}", "{{.Namespace}}", "{{print $1}}", "{{ input }}", "f'{{{x}}}'", "{{.InputSize}}"],
)
def test_render_leaves_unrelated_braces_unchanged(text):
    assert make_template(["tool", text, text + "§"]).render({"v": "a"}).argv == ["tool", text, text + "a"]


@pytest.mark.parametrize(
    "text",
    [
        *["{{.input.v}}", "{{inputs.v}}", "{{.inputs.v | quote}}", "{{.inputs}}"],
        *["{{.inputs.v}", "{.inputs.v}", "{{.inputs['v']}}", "{{.output.o}}", "{{.OutputPrefix}}", "{{ .input }}"],
    ],
)
def test_template_rejects_malformed_placeholder(text):
    with pytest.raises(DefinitionError, match="not a placeholder") as exc_info:
        make_template(["tool", text])
    assert text in str(exc_info.value)


def test_template_with_unknown_input_suggests_similar_name():
    with pytest.raises(DefinitionError, match=r"'wrod'.*Did you mean 'word'"):
        CommandTemplate(["echo", "{{.inputs.wrod}}"], ["word"])


def test_render_does_not_expand_placeholder_in_value():
    template = CommandTemplate(["echo", "{{.inputs.a}}{{.inputs.b}}"], ["a", "b", "unused"])
    assert template.render({"a": "{{.inputs.b}}", "b": "B"}).argv == ["echo", "{{.inputs.b}}B"]


def test_render_with_special_input_names_uses_distinct_variables(tmp_path):
    names = ["a-b", "a_b", "_a_2d_b", "é", "A_b", "1", "VAR"]
    text = "echo " + " ".join(f"{{{{.inputs.{name}}}}}" for name in names)
    command = CommandTemplate(["dash", "-c", text], names).render({name: name for name in names})
    assert run_command(command, tmp_path).split() == names


def test_render_detects_shell_in_entrypoint_without_expanding_it():
    command = make_template(["/init", "{{.inputs.other}}", "sh", "-c", "echo §"], entrypoint_length=4).render(
        {"v": "a"}
    )
    assert command.argv == ["/init", "{{.inputs.other}}", "sh", "-c", 'echo "${DUNNAGE_INPUT_v?}"']
    assert command.env == {"DUNNAGE_INPUT_v": "a"}


@pytest.mark.parametrize(("value", "reason"), [("a\0", "NUL"), ("\udc80", "UTF-8"), ("é" * 65536, "too long")])
def test_render_rejects_value_invalid_in_command_line(value, reason):
    with pytest.raises(InputError, match=f"input 'v'.*{reason}.* /data/v "):
        make_template(["echo", "§"], input_dir="/data/").render({"v": value})


@pytest.mark.parametrize("argv", [["echo", "§§"], ["echo", *["§"] * 30]])
def test_render_rejects_combined_size_above_limit(argv):
    with pytest.raises(InputError, match="too long"):
        make_template(argv).render({"v": "a" * 100_000})


@pytest.mark.parametrize("token", ["a\0", "a" * 128 * 1024], ids=["NUL", "long"])
def test_template_rejects_token_invalid_in_command_line(token):
    with pytest.raises(DefinitionError):
        make_template(["echo", token])


def test_find_placeholders_returns_name_context_and_kind():
    argv = ["sh", "-c", "echo {{.inputs.a}}", "sh", "{{.inputs.b}}"]
    assert find_placeholders(argv) == [("a", True, "inputs"), ("b", False, "inputs")]
    assert find_placeholders(["tool", "f({{.paths.a}})", "{{.args.b}}"]) == [("a", True, "paths"), ("b", False, "args")]


def make_direct_and_script_templates(line):
    """Return a template that runs `line` without a shell, and one that runs it with `bash -c`."""
    return [make_template(shlex.split(line)), make_script_template("bash", line)]


@pytest.mark.parametrize(
    "line",
    [
        *["python tool.py § -c §", "python -c 'print(1)' §", "bash run.sh -c a=§", "sh -c 'cat $1' sh ./§"],
        *["awk -F § '{print a}' ./§", "jq --arg a § . §", "grep -e § -c §", "echo sh -c a§", "test a§ = b§"],
        *["sh -c §", "python -c ' § '", "jq § file", "sqlite3 db §", "conda run -n § tool §", "bin/tool § > tool"],
        *["tool --out=§ -Dlog.dir=§ O=§ --out=out/§.bam ./§.bam §/a /data/§/ s3://b/year=§/a ./*§*.fq"],
        *["echo 'Hello, §!'", "printf '%s' 'a (§)'"],
    ],
)
def test_render_in_plain_argument_or_complete_script_accepts_any_value(line):
    direct_template, script_template = make_direct_and_script_templates(line)
    assert direct_template.render({"v": METACHARACTERS}).argv == [
        word.replace("§", METACHARACTERS) for word in shlex.split(line)
    ]
    assert script_template.render({"v": METACHARACTERS}).env == {"DUNNAGE_INPUT_v": METACHARACTERS}


@pytest.mark.parametrize(
    ("line", "accepted", "rejected"),
    [
        ("""python -c 'print("§")'""", "Hello, wörld!", '"'),
        ("""/opt/bin/python3.11 -W ignore -uc 'print("§")'""", "s3://a/b.txt", "a\\"),
        ("""conda run -n python python -c 'print(§)'""", "[1, 2.5]", "exit()"),
        ("""python -c '# "\nprint(§, "")'""", "-1e-05", "a, b"),
        ("""python '-cprint("\\§")'""", "n", ""),
        ("""/start --verbose python -c 'print("§")'""", "", "\n"),
        ("""perl -Mautodie -i -lane 'print "§"'""", "a b", "@{[1]}"),
        ("""perl -pe 's/"/§/'""", "word", "a/e"),
        ("""ruby -e 'puts "#{§}"'""", "1", "system ls"),
        ("""Rscript -e 'x <- 1' -e 'cat("§")'""", "a b", '")'),
        ("""node --eval='console.log(`§`)'""", "a", "${x}"),
        ("""awk -F, '{print $§}' file""", "2", "1; x"),
        ("""find . -exec sed -i 's/a/§/g' {} +""", "a b.txt", "a/w x"),
        ("""sed 's|a|§|'""", "/a/b", "a|e"),
        ("""sed -n /§/p""", "a b", "a/e"),
        ("""jq -r '.§ | length'""", "a.b", "a|env"),
        ("""git -c 'alias.x=!echo §' x""", "a", "a b"),
        ("""bwa mem -R '@RG\\tID:§\\tSM:§'""", "NA12878_rep-1.2", "a\\tPL:b"),
        ("""bcftools view -i 'QUAL>§ && DP>§'""", "-1.5e3", "1 || 1"),
        ("""tool --where 'region = §'""", "chr1:1,000-2,000", "a;b"),
        ("""perl -e '$s = "a\nb" . § . "c\nd"'""", "a", "a b"),
        ('''sqlite3 db "select * from t where a = '§'"''', "a b", "' or ''='"),
        ("""psql -c 'select 1-§'""", "1", "-1"),
        ("""ssh -p 22 host 'ls §'""", "/a/b.txt", "a b"),
        ("""su - user -c 'echo "§"'""", "a b", "$x"),
        ("""sudo -u user bash -c 'echo §'""", "a", "a b"),
        ("""env -S 'echo §'""", "a", "a b"),
        ("""jq .§""", "a.b_1", "a,env"),
        ("""jq .§""", "a", "a-1"),
        ("""jq '.a + §'""", "-1.5", "env"),
        ("""awk '$1 == §'""", "2", "chr1"),
        ("""awk '$1 == "§" && $2 ~ /§/'""", "chr-1", '"'),
        ("""python -c 'print(§)'""", "[1, 2]", "os.environ"),
        ("""python -c 'print(f"{1} §")'""", "/a/b-c", "{a}"),
        ("""sed -n §p""", "1,5", "1eslee"),
        ("""sed -n 1,§p""", "5", "5w"),
        ("""sed '1i §'""", "sample-1", "a;b"),
        ("""bcftools view -i 'INFO/§>1'""", "DP", "a b"),
        ("""fish -c 'echo §'""", "a.txt", "(a)"),
    ],
)
def test_render_in_inline_code_accepts_only_safe_values(line, accepted, rejected):
    for template in make_direct_and_script_templates(line):
        rendered = template.render({"v": accepted})
        assert rendered.env == {"DUNNAGE_INPUT_v": accepted} or rendered.argv == [
            word.replace("§", accepted) for word in shlex.split(line)
        ]
        with pytest.raises(InputError, match=r"input 'v' could be interpreted as code .* /var/inputs/v"):
            template.render({"v": rejected})


@pytest.mark.parametrize(
    ("text", "accepted", "rejected"),
    [
        ("python3 - a <<'EOF'\nprint('§')\nEOF", "a b", "'"),
        ("cat > fit.R <<EOF\ncat('§')\nEOF\nRscript fit.R", "a b", "'"),
        ("""x=§; python -c "print('$x')\"""", "a b", "'"),
        ('n=§; awk "NR == $n"', "1", "NR"),
        ("""test="\\$1 == \\"§\\""; awk "$test { print }\"""", "chr-1", '"'),
        ("""$PYTHON -c 'print("§")'""", "a", '"'),
        ("ssh host bash <<EOF\necho §\nEOF", "a", ";"),
        ("sqlite3 db <<< 'select §'", "1", "1; drop table t"),
        ('x=$(basename § .bam); tool "a $x"', "/a/b.bam", ";"),
        ("day=§; echo $((${day%%-*} + 1))", "2024-02-29", "a[0]"),
        ("declare -A m; echo ${m[§]}", "key", "a]"),
        ("cat <<'EOF'\n§\nEOF", METACHARACTERS, "a\nEOF"),
        ("cat <<'EOF'\n§\nEOF", "é", "Eé"),
        ("echo '§", "a", "a b"),
        ("cat <<§\nEOF", "EOF", "a b"),
    ],
)
def test_render_in_code_nested_in_script_accepts_only_safe_values(text, accepted, rejected):
    template = make_script_template("bash", text)
    template.render({"v": accepted})
    with pytest.raises(InputError, match="could be interpreted as code"):
        template.render({"v": rejected})


def test_workarounds_in_input_error_accept_any_value():
    with pytest.raises(InputError) as exc_info:
        make_script_template("dash", "tool --title 'Report on §'").render({"v": METACHARACTERS})
    for workaround in (
        "./{{.inputs.v}}.bam",
        "python -c CODE {{.inputs.v}}",
        """"$(printf 'Report on %s' {{.inputs.v}})\"""",
    ):
        assert workaround in str(exc_info.value)
        assert make_script_template("dash", f"tool {workaround}").render({"v": METACHARACTERS}).env == {
            "DUNNAGE_INPUT_v": METACHARACTERS
        }


@pytest.mark.parametrize("opener", ["$(", '"${x:-', "(", "eval ", "$((", "a=(", "cat <<E\n$(", "case a in a) "])
def test_render_with_excessive_nesting_rejects_unsafe_value(opener):
    with pytest.raises(InputError):
        make_script_template("bash", opener * 3000 + "echo §").render({"v": "$(x)"})
