"""In every quoting context, a value is passed unchanged or rejected, and is never executed."""

import random

import pytest

from dunnage.errors import InputError
from tests.command.shells import SHELLS, make_script_template, make_template, run_command

PAYLOADS = [
    "$(touch ran)",
    "`touch ran`",
    "; touch ran;",
    "'; touch ran; '",
    '"; touch ran; "',
    "a[$(touch ran)]",
    "($(touch ran))",
    "\ntouch ran\n",
    "x\nEOF\ntouch ran\n",
    "OF\ntouch ran\n",
    "EOF)\ntouch ran\n",
]
TEXT_FRAGMENTS = [
    *"'\"\\$`(){}[]<>|&;*?!#~=%-, \t\n\r\x01\x7f\x81é€😀aE1",
    "EOF",
    "$x",
    "$'",
    "{{.inputs.v}}",
    *PAYLOADS,
]


def generate_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(TEXT_FRAGMENTS, k=rng.randint(1, 6))) for _ in range(count)]


def generate_values(seed):
    return ["", "a  b *", "-5", "-n", "a\\tb\\c", *PAYLOADS, *generate_texts(seed, 12)]


# Scripts that accept any value, mapped to their expected output.
UNRESTRICTED_SCRIPTS = {
    'echo §; x=§; echo -n "$x" a; echo "`echo §.`" | cat': "§\n§ a§.\n",
    "printf '%s\\t%s\\n' § § | cat; echo -n § | cat": "§\t§\n§",
    "printf '<%s>' §": "<§>",
    "printf '<%s>' a§b §§ '§' \"§\" \"'§'\" '\"§\"'": "<a§b><§§><§><§><'§'><\"§\">",
    "printf '<%s>' \\§ \"\\§\" '\\§' \\\\§": "<§><\\§><\\§><\\§>",
    "printf '<%s>' $§ \"$§\" '$§' \\$§ ~§ $x§": "<$§><$§><$§><$§><~§><§>",
    'printf %s "$(printf "<%s>" § "$(printf %s. \'§\')")"': "<§><§.>",
    'x=`printf "<%s>" § "§" \'§\' $§`; printf %s "$x"': "<§><§><§><$§>",
    'printf %s "`printf \\"<%s>\\" § \'§\'`"': "<§><§>",
    'printf \'<%s>\' ${x:-§} "${x:-§}" ${x:-\'§\'} "${x:-"§"}" "${x:-\'§\'}"': "<§><§><§><§><'§'>",
    'x=a§; printf "<%s>" "${x%§}" "${x%\'§\'}" ${x%"§"}': "<a><a><a>",
    ': "${x:=§}"; printf %s "$x"': "§",
    "# it's §\nprintf %s §#§ # \"§": "§#§",
    'case § in §) printf yes;; *) printf no;; esac; printf %s "$(case a in (b) ;; sh|a) printf %s. §; esac)"': "yes§.",
    'x=§; export y=§; printf "<%s>" "$x" "$y"; z=§ printenv z': "<§><§>§\n",
    'f() { printf "<%s>" "$1" §; }; for x in §; do if [ "$x" = § ]; then f §; fi done': "<§><§>",
    "cat <<EOF\n§\nEOF\ncat <<EOF\n$(printf '<%s>' §)\nEOF\ncat <<EOF\n${x:-§}\nEOF": "§\n<§>\n§\n",
    "cat <<-EOF\n\t§\n\tEOF\nprintf %s §": "§\n§",
    "cat <<'A'; cat <<B\nit's\nA\n§\nB\nprintf %s §": "it's\n§\n§",
    'printf %s "$(cat <<EOF\n§\nEOF\necho .)"': "§\n.",
    'x="a (§)"; printf %s "$x"; env printf %s "$(printf "<%s> b" §)" --a=§ out/§.bam': "a (§)<§> b--a=§out/§.bam",
    "printf %s \\\n § $((1 << 2)) '§'": "§4§",
    'n=$(printf %s § | wc -c); printf %s $((n * 0)) "§"': "0§",
    "sh -c 'printf %s \"$2\"' sh -- §": "§",
    """x=§ awk 'BEGIN { printf "%s", ENVIRON["x"] }'""": "§",
    "x=§ sh -c 'printf %s \"$x\"'": "§",
}
UNRESTRICTED_BASH_SCRIPTS = {
    "printf '<%s>' $'\\t§\\'§' $\"§\" {a,§}": "<\t§'§><§><a><§>",
    "cat <<< §; cat <(printf %s §)": "§\n§",
    'a=(§ "§" x§); declare -a b=(§); printf "<%s>" "${a[@]}" "${b[@]}"': "<§><§><x§><§>",
    '[[ § == § && a§ =~ ^(a|b)§$ ]] && x=a && printf %s "${x/a/§}"': "§",
    'f() { local x=§; printf %s "$x"; }; f': "§",
}
# Scripts that reject some values but accept "7", mapped to their expected output for an accepted value.
GUARDED_SCRIPTS = {
    "cat <<EOF\n§\n'§' \"§\" \\§ $§ $(printf %s. §) ${x:-§}\nEOF": "§\n'§' \"§\" \\§ $§ §. §\n",
    """a=awk; $a 'BEGIN { printf "%s", "§" }'""": "§",
    """log() { "$@"; }; log awk 'BEGIN { printf "%s", "§" }'""": "§",
    'x=§; awk "BEGIN { printf \\"%s\\", \\"$x\\" }"': "§",
    """p='BEGIN { printf "%s", "§" }'; awk "$p\"""": "§",
    """a='BEGIN { printf "%s", "'; b='" }'; awk "$a"§"$b\"""": "§",
    'f() { shift; sh -c "printf %s. $1"; }; f a §': "§.",
    'set -- §; for x do sh -c "printf %s. $x"; done': "§.",
    "flock . -c 'printf %s. §'": "§.",
    "cat <<'EOF'\n§\nEOF": "§\n",
    'cat <<"EOF"\nE§\n§§\nEOF': "E§\n§§\n",
    "cat <<-\\EOF\n\t§\n\tEOF": "§\n",
    "x=$(cat <<'EOF'\n§.\nEOF\n); printf %s \"$x\"": "§.",
    "x=a§; cat <<EOF\n${x%§}\nEOF": "a\n",
    "s=sh; $s <<'EOF'\nprintf %s. §\nEOF": "§.",
    "printf '<§>'": "<§>",
    "printf '<%s>' ${x:=§}": "<§>",
    "eval printf %s. §": "§.",
    'eval x=§; printf %s "$x"': "§",
    "sh -c x=§; echo §": "§\n",
    """awk -v x=§ 'BEGIN { printf "%s", x }'""": "§",
    "eval \"printf %s '§'\"": "§",
    'c="printf %s. §"; eval "$c"': "§.",
    'eval "$(echo printf %s. §)"': "§.",
    "sh -c 'printf %s. §'": "§.",
    'sh -c "sh -c \'printf %s \\"§\\"\'"': "§",
    "trap 'printf %s. §' EXIT": "§.",
    "echo a | xargs sh -c 'printf %s. §'": "§.",
    "echo § | xargs -I@ sh -c 'printf %s. @'": "§.",
    "echo printf %s. § | sh": "§.",
    "for x in §; do echo printf %s. $x; done | cat | sh -s a": "§.",
    "sh <<EOF\nprintf %s. §\nEOF": "§.",
    "cat <<'EOF' | sh\nprintf %s '§'\nEOF": "§",
    "cat > job.sh <<EOF\nprintf %s. §\nEOF\n. ./job.sh": "§.",
    'awk \'BEGIN { printf "%s", "§" }\'': "§",
    "echo a | sed 's/a/§/'; echo a | sed -e 1s,a,§,g": "§\n§\n",
    "echo $((§)) $(( (§) * 1 ))": "§ §\n",
    "n=§; m=$n; echo $((m))": "§\n",
    "n=$(echo §); echo $((${n} + 0))": "§\n",
}
GUARDED_BASH_SCRIPTS = {
    "tar -cf /dev/null --checkpoint=1 --checkpoint-action='exec=printf %s. §; exit' /dev/null": "§.",
    "((x = §)); echo $x $[§]": "§ §\n",
    "for ((i = §; i == §; i++)); do echo $i; done": "§\n",
    "[[ § -eq 7 ]]; echo §": "§\n",
    "n=§; [[ 7 -lt n ]]; echo §": "§\n",
    "let x=§; echo $x": "§\n",
    "declare -i x; x=§; echo $x": "§\n",
    "read -r x <<< §; echo $((x))": "§\n",
    "a[§]=x; echo §": "§\n",
    "a=([§]=x); echo §": "§\n",
    "a=(1); : ${a[§]}; echo §": "§\n",
    "x=abc; : ${x:§} ${x:0:§}; echo §": "§\n",
    "x=§; : ${!x}; echo §": "§\n",
    "x=§; : ${x@P}; echo §": "§\n",
    "declare -a a=§; echo §": "§\n",
    "declare §=1; echo §": "§\n",
    "a=(1); unset §; echo §": "§\n",
    "test -v §; echo §": "§\n",
    "printf -v § x; echo §": "§\n",
    "RANDOM=§; echo §": "§\n",
    "echo {§..§} a:{§..§}": "§ a:§\n",
    "(echo >&x§); echo §": "§\n",
    "source <(echo printf %s. §)": "§.",
    "bash <<< 'printf %s. §'": "§.",
}


def parametrize_scripts(portable_scripts, bash_scripts):
    cases = [(shell, *case) for case in portable_scripts.items() for shell in SHELLS]
    cases += [("bash", *case) for case in bash_scripts.items()]
    return pytest.mark.parametrize(("shell", "text", "expected"), cases)


@parametrize_scripts(UNRESTRICTED_SCRIPTS, UNRESTRICTED_BASH_SCRIPTS)
def test_render_in_unrestricted_context_preserves_any_value(shell, text, expected, tmp_path):
    template = make_script_template(shell, text)
    for value in generate_values(shell + text):
        assert run_command(template.render({"v": value}), tmp_path) == expected.replace("§", value), value


@parametrize_scripts(GUARDED_SCRIPTS, GUARDED_BASH_SCRIPTS)
def test_render_in_guarded_context_preserves_or_rejects_value(shell, text, expected, tmp_path):
    template = make_script_template(shell, text)
    assert run_command(template.render({"v": "7"}), tmp_path) == expected.replace("§", "7")
    for value in [*PAYLOADS, *generate_texts(shell + text, 60)]:
        try:
            rendered = template.render({"v": value})
        except InputError:
            continue
        assert run_command(rendered, tmp_path) == expected.replace("§", value), value


def generate_word(rng, depth):
    """Return the source of a random word with nested quotes, and its expected expansion."""
    fragments = [("§", "§"), ("'a \"§'", 'a "§'), ("\\'", "'"), ("\\§", "§"), ('"\\§\'"', "\\§'"), ("a#", "a#")]
    if depth:
        inner, value = generate_word(rng, depth - 1)
        fragments += 2 * [
            (f'"$(printf %s. {inner})"', value + "."),
            (f"${{x:-{inner}}}", value),
            (f'"${{x:-$(printf %s. {inner})}}§"', value + ".§"),
            (f'"$(case a in a) printf %s. {inner} # )\'\n;; esac)"', value + "."),
            (f'"$(cat <<E{depth}\n$(printf %s. {inner})\nE{depth}\n)"', f"{value}."),
        ]
    return map("".join, zip(*rng.choices(fragments, k=rng.randint(1, 3)), strict=True))


@pytest.mark.parametrize("shell", SHELLS)
def test_render_in_nested_quotes_preserves_value(shell, tmp_path):
    rng = random.Random(shell)
    for value in generate_texts(shell, 150):
        text, expected = generate_word(rng, 3)
        command = make_script_template(shell, f"printf '<%s>' {text}").render({"v": value})
        assert run_command(command, tmp_path) == f"<{expected.replace('§', value)}>", (text, value)


SYNTAX_FRAGMENTS = [
    *"§§§§§§'\"`\\$#(){}[]; \n|",
    *["$(", "${x:-", "$((", "))", "$'", "x=", "$x", "echo ", "eval echo ", "\nEOF\n", "cat <<EOF\n", "cat <<'EOF'\n"],
    *["case a in a) ", ";; esac", "[[ ", " -eq ", " ]]", "a[", "echo a", " | sh"],
]


@pytest.mark.parametrize("shell", SHELLS)
def test_render_in_random_syntax_never_executes_value(shell, tmp_path):
    rng = random.Random(shell)
    run_count = 0
    for _ in range(1000):
        template = make_script_template(
            shell, ": ;" + "".join(rng.choices(SYNTAX_FRAGMENTS, k=rng.randint(2, 9))) + "§"
        )
        try:
            rendered = template.render({"v": "".join(rng.sample(PAYLOADS, 2))})
        except InputError:
            continue
        run_command(rendered, tmp_path)
        run_count += 1
    assert run_count > 50


@pytest.mark.parametrize(
    "shell_command",
    [
        "bash -euo pipefail -c",
        "bash -co pipefail",
        "bash --norc -O extglob +x -c -e --",
        "/bin/sh -ec",
        "sh -c -",
        "env -u X A=b sh -c",
        "timeout -s KILL 20 nice busybox sh -c",
    ],
)
def test_render_with_shell_options_or_wrappers_preserves_value(shell_command, tmp_path):
    value = "it's $(touch ran)"
    command = make_template([*shell_command.split(), 'printf "<%s>" § "$0" "$@"', "§", "-c", "a=§"]).render(
        {"v": value}
    )
    assert run_command(command, tmp_path) == f"<{value}><{value}><-c><a={value}>"


def test_render_with_cleared_environment_inlines_guarded_value(tmp_path):
    template = make_template(["env", "-i", "/bin/sh", "-c", "echo '§'"])
    assert run_command(template.render({"v": "a  b"}), tmp_path) == "a  b\n"
    with pytest.raises(InputError):
        template.render({"v": "it's"})


@pytest.mark.parametrize("shell", SHELLS)
def test_render_in_redirection_target_preserves_file_name(shell, tmp_path):
    run_command(make_script_template(shell, "echo a > §; echo §>number").render({"v": "2"}), tmp_path)
    run_command(make_script_template(shell, "echo b > §").render({"v": "$(touch ran) *"}), tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir() if file.is_file()} == {
        "2": "a\n",
        "number": "2\n",
        "$(touch ran) *": "b\n",
    }


def test_render_enforces_exact_argument_size_limit(tmp_path):
    value = "a" * (128 * 1024 - len("DUNNAGE_INPUT_v=\0"))
    template = make_script_template("dash", "printf %s §")
    assert run_command(template.render({"v": value}), tmp_path) == value
    with pytest.raises(InputError, match="too long"):
        template.render({"v": value + "a"})
