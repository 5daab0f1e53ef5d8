"""Finds the conditions of a strict script, and determines whether an error in one could be mistaken for "false"."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from dunnage.command._classification import (
    CommandClassifier,
    get_program_name,
    is_comparison,
    is_numeric_comparison,
    is_program_lookup,
)
from dunnage.command._tree import Block, Command, Pipeline, Statement

# The builtins that run no program, so that their status is never 126 or 127 for that reason.
_SIMPLE_BUILTIN = re.compile(
    r"[:\[]|test|true|false|read|cd|echo|printf|kill|getopts|let|type|hash|shift|break|continue|return|exit"
    r"|set|shopt|unset|export|local|declare|readonly|typeset|trap|umask|mapfile|readarray|pushd|popd|compgen"
)
_TEXT_FILTER = re.compile(r"z?cat|z?[ef]?grep|sed|[gm]?awk|head|tail|cut|sort|uniq|tr|wc|seq|yes|ls|sleep")


class Role(Enum):
    """What the status of a pipeline means."""

    COMMAND = auto()
    """Any nonzero status is a failure."""
    TEST = auto()
    """It is a test on the left of `&&`, so only status 1 means false."""
    CONDITION = auto()
    """A nonzero status means false, unless it reports an error."""
    IGNORED = auto()
    """It is on the left of `|| true`, so nothing in it is a failure."""


def assign_roles(statement: Statement, classifier: CommandClassifier, is_condition: bool) -> list[Role]:
    """Return the role of each pipeline. `is_condition` is true if the whole statement is part of a condition."""
    roles = []
    is_ignored, following = False, None
    for pipeline in reversed(statement.pipelines):
        if pipeline.next_operator == "||" and following:
            is_condition, is_ignored = True, is_ignored or _is_true(following)
        if is_ignored:
            roles.append(Role.IGNORED)
        elif is_condition or pipeline.is_negated or (pipeline.next_operator and is_program_lookup(pipeline)):
            roles.append(Role.CONDITION)
        else:
            is_test = pipeline.next_operator and classifier.is_test(pipeline.stages[-1])
            roles.append(Role.TEST if is_test else Role.COMMAND)
        following = pipeline
    return roles[::-1]


def has_fallible_condition(script: Block) -> bool:
    """Return whether `script` has a condition that needs error checks, as one that runs a program does."""
    classifier = CommandClassifier(script)
    functions = [command for command in script.walk_commands() if command.kind == "function"]
    fallible_names = {
        function.words[0].text
        for function in functions
        if any(_may_report_error(command) or command.substitutions for command in function.blocks[0].walk_commands())
    }
    function_names = {function.words[0].text for function in functions}

    def is_fallible(command: Command, role: Role) -> bool:
        if command.substitutions:
            return role is not Role.COMMAND or is_comparison(command)
        if command.kind == "simple" and command.words and command.words[0].text in function_names:
            return role is not Role.COMMAND and command.words[0].text in fallible_names
        return role is Role.CONDITION and _may_report_error(command)

    def search_block(block: Block, is_condition: bool) -> bool:
        return any(
            search_pipeline(pipeline, role)
            for statement in block.statements
            for pipeline, role in zip(
                statement.pipelines,
                assign_roles(statement, classifier, is_condition or block.is_condition),
                strict=True,
            )
            if role is not Role.IGNORED
        )

    def search_pipeline(pipeline: Pipeline, role: Role) -> bool:
        if role is Role.CONDITION and pipeline.pipe_end_offsets and classifier.is_test(pipeline.stages[-1]):
            return True
        return any(
            is_fallible(command, role)
            or any(search_block(block, role is not Role.COMMAND) for block in command.list_nested_blocks())
            for command in pipeline.stages
            if command.kind != "function"
        )

    return any(search_block(block, False) for block in [script, *(function.blocks[0] for function in functions)])


def has_side_effects(stage: Command, classifier: CommandClassifier) -> bool:
    """Return whether a SIGPIPE in `stage` could truncate a file, or skip a program that is not a text filter."""
    function_bodies = dict(classifier.function_bodies)

    def expand_functions(commands: Iterable[Command]) -> Iterator[Command]:
        for command in commands:
            body = function_bodies.pop(get_program_name(command), None)
            yield from expand_functions(body.walk_commands()) if body else [command]

    nested_commands = [command for block in stage.blocks for command in block.walk_commands()]
    commands = list(expand_functions([stage, *nested_commands]))
    if any(
        get_program_name(command) == "tee" or (command.writes_file and command is not stage) for command in commands
    ):
        return True
    # Outside a loop, the first program is the one that the script means to stop.
    programs = [get_program_name(command) for command in commands if not is_builtin(command)]
    return not all(map(_TEXT_FILTER.fullmatch, programs[not any(command.is_loop for command in commands) :]))


def _may_report_error(command: Command) -> bool:
    return not is_builtin(command) or is_numeric_comparison(command)


def is_builtin(command: Command) -> bool:
    """Return whether `command` itself starts no program. The commands nested in it may."""
    if command.kind != "simple" or not command.words:
        return True
    # The status of `wait` is that of a program, except that `wait -n` returns 127 when no job remains.
    is_wait_any = [word.text for word in command.words[:2]] == ["wait", "-n"]
    return bool(_SIMPLE_BUILTIN.fullmatch(command.words[0].text)) or is_wait_any or is_builtin_lookup(command)


def is_builtin_lookup(command: Command) -> bool:
    """Return whether `command` is `command -v` or `type`, for which dash reports "not found" with status 127."""
    return bool(re.match(r"type |command -p?[vV]", " ".join(word.text for word in command.words[:2])))


def find_tested_commands(script: Block) -> Iterator[Command]:
    """Yield each command whose own status decides a branch, or is the result of a function."""
    for pipeline in script.walk_pipelines():
        if pipeline.next_operator or pipeline.is_negated:
            yield from _find_final_commands(pipeline.stages[-1])
        for command in pipeline.stages:
            for block in command.blocks:
                if block.statements and (block.is_condition or command.kind == "function"):
                    yield from _find_final_commands(block.statements[-1].pipelines[-1].stages[-1])


def _find_final_commands(command: Command) -> Iterator[Command]:
    """Yield `command`, and each command nested in it whose status may become its status."""
    yield command
    for block in command.blocks:
        for statement in block.statements[-1:]:
            yield from _find_final_commands(statement.pipelines[-1].stages[-1])


def _is_true(pipeline: Pipeline) -> bool:
    return not pipeline.is_negated and [*map(get_program_name, pipeline.stages)] in (["true"], [":"])
