"""Converts the text of `script=` into a command line that fails if any of its commands fails."""

import re
import textwrap
from functools import lru_cache
lazy import shlex

from dunnage.command._builtins import SHELLS
from dunnage.command._classification import get_program_name, is_comparison
from dunnage.command._conditions import has_fallible_condition, is_builtin
from dunnage.command._dataflow import FlowGraph, Word
from dunnage.command._lexer import ShellSyntaxError
from dunnage.command._parser import Parser
from dunnage.command._placeholders import PLACEHOLDER
from dunnage.command._template import validate_token
from dunnage.command._tree import Block, Command
from dunnage.errors import DefinitionError
lazy from dunnage.command._rewrite import rewrite_script

_REWRITABLE_SHELLS = frozenset(["sh", "ash", "dash", "bash", "rbash"])
_EVALUATING_BUILTINS = frozenset(["eval", ".", "source"])
# These interpreters accept a script as an argument, so they need no shell in the image.
_INLINE_SCRIPT_OPTIONS = frozendict(python="-c", pypy="-c", node="-e", nodejs="-e")
_FIRST_SURROGATE = 0xD800


def build_script_command(script: str) -> list[str]:
    """Return the command line that runs `script`. Its last token is the script, with placeholders unchanged.

    A `#!` line selects the interpreter, which defaults to `sh`. A shell script is made strict, and further arguments
    become its `$0`, `$1` and so on. A script in another language runs unchanged, and receives them as its arguments.

    Raises:
        DefinitionError: If a shell script cannot be made strict.
    """
    dedented = textwrap.dedent(script)
    text = dedented.lstrip("\n")
    interpreter_argv, name = parse_shebang(text)
    if name in _REWRITABLE_SHELLS:
        return [*interpreter_argv, "-c", _make_strict(text) or (text if text.startswith("#!") else dedented)]
    if name in SHELLS:  # The prelude does not support these shells, but they have pipefail.
        tree = _parse_script(_encode_placeholders(text)[0])
        # ksh93 continues after a loop or a group whose redirection has failed.
        has_redirected_block = any(command.blocks and command.has_redirection for command in tree.walk_commands())
        if not _is_errexit_sufficient(tree) or (has_redirected_block and name == "ksh"):
            raise DefinitionError(
                f"{name} would ignore a failure in this script's substitution, condition, `&&` list, redirected loop "
                f"or job. Start the script with #!/bin/bash. To run it unchanged, use command=['{name}', '-c', script]."
            )
        return [*interpreter_argv, "-e", "-o", "pipefail", "-c", text]
    if option := get_inline_option(name):
        return [*interpreter_argv, option, text]
    # Any interpreter can read a script from a file, and a pipe needs no writable file system.
    wrapper = f'text=$1; shift; printf %s "$text" | {shlex.join(interpreter_argv)} /dev/fd/3 "$@" 3<&0 </dev/null'
    return ["sh", "-c", wrapper, "sh", text]


def is_unaffected_by_strict_mode(script: str) -> bool:
    """Return whether `sh -c script` is guaranteed to succeed and fail exactly as `build_script_command(script)`."""
    text = textwrap.dedent(script).lstrip("\n")
    if text.startswith("#!"):
        return False
    tree = _parse_script(_encode_placeholders(text)[0])
    if _is_single_command(tree):
        return True
    first_command = " ".join(word.text for word in tree.statements[0].pipelines[0].stages[0].words)
    return (
        bool(re.fullmatch(r"set (-[a-z]*e[a-z]*|-o errexit)( .*)?", first_command))
        and "pipefail" not in text
        and _is_errexit_sufficient(tree)
        and not any(pipeline.pipe_end_offsets or pipeline.next_operator == "&&" for pipeline in tree.walk_pipelines())
        and not any(map(_runs_nested_code, tree.walk_commands()))
    )


def parse_shebang(text: str) -> tuple[list[str], str]:
    """Return the words of the `#!` line, and the name of the interpreter that they start. The default is `sh`."""
    if not text.startswith("#!"):
        return ["sh"], "sh"
    line = text.partition("\n")[0]
    if "\r" in line:
        raise DefinitionError("the script has Windows (CRLF) line endings. Save it with Unix (LF) line endings.")
    words = [word for word in line[2:].split() if word not in ("-", "--", "-S")]
    if not words:
        raise DefinitionError("the script's #! line names no interpreter")
    names = [word.rpartition("/")[2] for word in words if "=" not in word and not word.startswith("-")]
    return words, next((name for name in names if name not in ("env", "busybox")), "")


def get_inline_option(interpreter_name: str) -> str | None:
    """Return the option that precedes the script: `-c` for Python, `-e` for Node.js, and otherwise None."""
    return _INLINE_SCRIPT_OPTIONS.get(interpreter_name.rstrip("0123456789."))


def _make_strict(text: str) -> str | None:
    """Return the strict form of a shell script, or None if it needs no rewriting."""
    source, decoding_table = _encode_placeholders(text)
    tree = _parse_script(source)
    return None if _is_single_command(tree) else rewrite_script(source, tree).translate(decoding_table)


def _encode_placeholders(text: str) -> tuple[str, dict[int, str]]:
    """Replace each placeholder with a lone surrogate, which valid text cannot contain.

    Return the result, and the `str.translate` table that restores the placeholders.
    """
    validate_token(text)
    code_points: dict[str, int] = {}
    source = PLACEHOLDER.sub(
        lambda match: chr(code_points.setdefault(match[0], _FIRST_SURROGATE + len(code_points))), text
    )
    return source, {code_point: placeholder for placeholder, code_point in code_points.items()}


def _parse_script(source: str) -> Block:
    try:
        return Parser(Word(source), FlowGraph()).parse_script()
    except ShellSyntaxError as error:
        raise DefinitionError(
            f"cannot parse the script at line {error.line_number}, so its failures cannot be detected. "
            "Check for an unclosed quote, bracket or keyword. To run it unchanged, use command=['sh', '-c', script]."
        ) from None


def _is_single_command(tree: Block) -> bool:
    commands = list(tree.walk_commands())
    return len(commands) <= 1 and _is_errexit_sufficient(tree) and not any(map(_runs_nested_code, commands))


def _is_errexit_sufficient(tree: Block) -> bool:
    """Return whether `set -e -o pipefail` detects every failure in `tree`."""
    return not (
        tree.has_background_job()
        or has_fallible_condition(tree)
        or any(item.next_operator == "&&" and not is_comparison(item.stages[-1]) for item in tree.walk_pipelines())
        or any(command.substitutions and not command.is_substitution_assignment() for command in tree.walk_commands())
    )


@lru_cache(maxsize=256)
def may_start_process(script: str) -> bool:
    """Return whether the shell script `script` has a command that is not a simple builtin."""
    return not all(map(is_builtin, _parse_script(_encode_placeholders(textwrap.dedent(script))[0]).walk_commands()))


def _runs_nested_code(command: Command) -> bool:
    return bool(command.substitutions) or get_program_name(command) in _EVALUATING_BUILTINS
