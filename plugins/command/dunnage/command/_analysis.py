"""Determines the replacement and the guards of each placeholder in a command line."""

import re
from typing import NamedTuple

from dunnage.command._builtins import PRINT_COMMANDS, SHELLS, TEST_COMMANDS, record_command
from dunnage.command._dataflow import CommandLine, FlowGraph, UnionNode, Word, find_source_words
from dunnage.command._embedding import EMBEDDED_CONTEXT, guard_embedded_values
from dunnage.command._guards import DOTTED_NAME, Guard
from dunnage.command._lexer import ShellSyntaxError
from dunnage.command._parser import Parser
from dunnage.command._placeholders import MARKER
from dunnage.command._programs import (
    DROPS_ENVIRONMENT,
    WRAPPERS,
    find_inline_script,
    guard_command_lines,
    guard_possible_options,
)

ECHO_SAFE = Guard(re.compile(r"(?!-[neE]+\Z)[^\\]*+").fullmatch, "text that echo prints unchanged")
"""dash's `echo` interprets backslashes, and every `echo` interprets `-n`.

A value that fails this guard is not rejected: it selects `ShellScript.literal_echo_text`.
"""

# The first argument is the terminator, which is printed after the other arguments.
_ECHO_FUNCTION = """_dn_echo() ( IFS=' ' end=$1; shift; printf "%s$end" "$*" ); """


class ShellScript(NamedTuple):
    """The index of the shell script in a command line, and the text to run if its `echo` would alter a value."""

    argv_index: int
    literal_echo_text: str


def analyze_command(words: list[Word], entrypoint_length: int) -> ShellScript | None:
    """Set the reference and the guards of each placeholder in `words`, and return the shell script, if any."""
    for word in words:
        if word.text == MARKER:
            word.placeholders[0].is_standalone = True
    graph, script = FlowGraph(), None
    if words[0].basename in PRINT_COMMANDS | TEST_COMMANDS:
        record_command(graph, words, UnionNode(), "")
    else:
        script_index = _find_script_index(words, entrypoint_length)
        graph.program_inputs += [word for index, word in enumerate(words) if index != script_index]
        graph.command_lines.append(CommandLine(words[:script_index]))
        if script_index is not None:
            if _analyze_script(words[script_index], words[script_index + 1 :], graph):
                script = ShellScript(script_index, _replace_echo_commands(words[script_index], graph))
            else:
                graph.command_lines.append(CommandLine(words[script_index + 1 :]))
    guard_command_lines(graph)
    guard_embedded_values(graph)
    guard_possible_options(graph)
    graph.propagate_guards()
    for word in words:
        for placeholder in word.placeholders:
            placeholder.in_code |= EMBEDDED_CONTEXT in placeholder.guards.values()
    return script


def _analyze_script(script: Word, arguments: list[Word], graph: FlowGraph) -> bool:
    """Parse `script` into `graph`, and return whether its placeholders became variable references."""
    for placeholder in script.placeholders:
        placeholder.in_code = True
    if script.text.strip() == MARKER and script.placeholders[0].kind == "inputs":  # The input is meant to run as code.
        return False
    graph.get_variable("0").sources += arguments[:1]
    graph.bind_arguments("", arguments[1:])
    try:
        tree = Parser(script, graph).parse_script()
    except ShellSyntaxError:
        for placeholder in script.placeholders:
            placeholder.reference, placeholder.is_standalone, placeholder.in_comment = None, False, False
        graph.add_guard(script, DOTTED_NAME, "a script that could not be parsed")
        return False
    for name in re.findall(r"\b(\w+)\+=(?!\()", script.text):  # `name+=text` joins the variable's values.
        variable = graph.get_variable(name)
        variable.sources.append(Word(MARKER * 2, [variable, variable]))
    for command in tree.walk_commands():
        offsets = {substitution.start for substitution in command.substitutions if substitution.kind == "<("}
        for word in command.words:
            if word.start in offsets:  # A process substitution expands to the path of a pipe.
                word.text = "/dev/fd/" + word.text
                graph.piped_text += word.parts
    return True


def _find_script_index(words: list[Word], entrypoint_length: int) -> int | None:
    """Return the index of SCRIPT in `sh -c SCRIPT`, if that shell is known to run with the container's environment.

    An unrecognized shell is safe: `guard_embedded_values` guards its script like any other argument.
    """
    follows_wrapper = False
    for index, word in enumerate(words):
        if DROPS_ENVIRONMENT.fullmatch(word.basename or word.text):
            return None
        if word.basename in SHELLS and (
            follows_wrapper or index in (0, entrypoint_length) or not _is_option(words[index - 1].text)
        ):
            script_index = find_inline_script(words, index + 1)
            # The launcher of a serialized task runs the command line that follows it.
            if script_index is not None and not words[script_index].text.startswith("_dn_launch()"):
                return script_index
        follows_wrapper = follows_wrapper or bool(WRAPPERS.fullmatch(word.basename))
    return None


def _is_option(text: str) -> bool:
    return text.startswith("-") and text != "--"


def _replace_echo_commands(script: Word, graph: FlowGraph) -> str:
    """Return `script` with `_dn_echo` for each `echo` that has no escapes, and guard its values with `ECHO_SAFE`."""
    text = script.text
    for offset, [name, *arguments] in sorted(graph.echo_commands, key=lambda echo: -(echo[0] + echo[1][0].start)):
        last_replaced = arguments.pop(0) if arguments and arguments[0].text == "-n" else name
        output = Word.join(arguments)
        has_option = any(
            re.match(r"-[neE]+$", word.text)
            for argument in arguments[:1]
            for word in find_source_words(argument, include_output=False)
        )
        has_placeholder = any(word.placeholders for word in find_source_words(output, include_output=True))
        if has_placeholder and not has_option and not _has_backslash(output):
            graph.add_guard(output, ECHO_SAFE, "echo")
            terminator = r"\n" if last_replaced is name else ""
            text = f"{text[: offset + name.start]}_dn_echo '{terminator}'{text[offset + last_replaced.end :]}"
    return _ECHO_FUNCTION + text


def _has_backslash(word: Word) -> bool:
    return any("\\" in source.text for source in find_source_words(word, include_output=False))
