"""Classifies the commands of a strict script by program name."""

import re

from dunnage.command._tree import Block, Command, Pipeline, Substitution

_GREP = re.compile(r"(?:z|bz|xz|lz|zstd)?[ef]?grep|rg")
_TEST_BUILTINS = frozenset(["[", "test"])
_INTEGER_OPERATOR = re.compile(r"-(?:eq|ne|[gl][te])")
_LOOKUP_COMMANDS = frozenset(["type", "which", "hash"])
_COMMAND_PREFIX = re.compile(r"command|env|busybox|\w+=.*", re.DOTALL)


def get_program_name(command: Command) -> str:
    """Return the name of the program that a simple command runs, or "" for any other kind of command."""
    names = (word.basename for word in command.words if not _COMMAND_PREFIX.fullmatch(word.text))
    return next(names, command.words[0].text if command.words else "") if command.kind == "simple" else ""


def describe_command(command: Command) -> str:
    """Return a name for `command` in failure messages. It never contains an argument or a run-time value."""
    name = get_program_name(command)
    return name if re.fullmatch(r"[\w.+\[-]{1,40}", name) else "subshell" if command.kind == "subshell" else "command"


def describe_substitution(substitution: Substitution) -> str:
    names = [describe_command(command) for command in substitution.body.walk_commands() if get_program_name(command)]
    return " or ".join(list(dict.fromkeys(names))[:5] or ["command"]) + ", in a substitution"


class CommandClassifier:
    """Distinguishes tests from other commands, taking into account the functions that `script` defines."""

    def __init__(self, script: Block) -> None:
        self.function_bodies = {
            command.words[0].text: command.blocks[0] for command in script.walk_commands() if command.kind == "function"
        }

    def may_call_function(self, command: Command) -> bool:
        """Return whether `command` may call a function that the script defines."""
        if command.kind != "simple" or not command.words or not self.function_bodies:
            return False
        return command.words[0].text in self.function_bodies or bool(command.words[0].parts)

    def is_grep(self, command: Command) -> bool:
        """Return whether exit status 1 means "no match": `command` is grep, or a function that only runs grep."""
        if body := self.function_bodies.get(get_program_name(command)):
            statements = list(body.walk_statements())
            if len(statements) != 2 or len(statements[1].pipelines) != 1:
                return False
            return _is_grep_program(statements[1].pipelines[0].stages[-1])
        return _is_grep_program(command)

    def is_test(self, command: Command) -> bool:
        """Return whether exit status 1 means "false" and is not a failure."""
        if body := self.function_bodies.get(get_program_name(command)):
            return all(map(_is_test_or_compound, body.walk_commands())) or self.is_grep(command)
        nested_commands = (nested for block in command.blocks for nested in block.walk_commands())
        return _is_test_or_compound(command) and all(map(_is_test_or_compound, nested_commands))


def is_comparison(command: Command) -> bool:
    return command.kind == "test" or get_program_name(command) in _TEST_BUILTINS


def is_numeric_comparison(command: Command) -> bool:
    """Return whether `command` is a `[` or `test` that returns status 2 for an operand that is not an integer.

    One with a redirection is excluded: `[ "$n" -eq "$n" ] 2>/dev/null` is the usual test for an integer.
    """
    has_operator = any(_INTEGER_OPERATOR.fullmatch(word.text) for word in command.words)
    return has_operator and get_program_name(command) in _TEST_BUILTINS and not command.has_redirection


def is_program_lookup(pipeline: Pipeline) -> bool:
    """Return whether `pipeline` checks that a program exists. The exit status for "not found" varies by shell."""
    [command, *other_stages] = pipeline.stages
    name = get_program_name(command)
    return not other_stages and (name in _LOOKUP_COMMANDS or name == "-v")


def _is_grep_program(command: Command) -> bool:
    return bool(_GREP.fullmatch(get_program_name(command)))


def _is_test_or_compound(command: Command) -> bool:
    return is_comparison(command) or bool(command.blocks) or _is_grep_program(command)
