"""Guards the arguments of a program, so that a value does not become an option, code or an awk escape sequence."""

import re

from dunnage.command._builtins import ARRAY_MARKER, SHELLS
from dunnage.command._dataflow import FlowGraph, Node, PlaceholderNode, Word, find_source_words
from dunnage.command._guards import AWK_ARGUMENT, AWK_VALUE, make_basename_guard, make_option_guard
from dunnage.command._interpreters import guard_code_arguments
from dunnage.command._placeholders import MARKER, PATH_KINDS

OPTION_CONTEXT = "an argument of a program"
AWK_CONTEXT = "the assignment of an awk variable"

WRAPPERS = re.compile(r"env|timeout|nice|stdbuf|tini|dumb-init|conda|mamba|micromamba|pixi|uv|xvfb-run|.*entrypoint.*")
DROPS_ENVIRONMENT = re.compile(r"-i?|--ignore-environment|sudo|doas|ssh|docker|podman|kubectl|singularity|apptainer")

_OPTION_WITH_ARGUMENT = re.compile(r"[-+][a-zA-Z]*[oO][a-zA-Z]*|--rcfile|--init-file")
_AWK_ASSIGNMENT = re.compile(r"(?:-v|--assign=)?[\w\0]+=")


def find_inline_script(words: list[Word], index: int) -> int | None:
    """Skip the shell options that start at `index`. If they include `-c`, return the index of the first operand."""
    has_c_option = False
    while index < len(words) and words[index].text.startswith(("-", "+")):
        option = words[index].text
        index += 2 if _OPTION_WITH_ARGUMENT.fullmatch(option) else 1
        if option in ("-", "--"):
            break
        has_c_option = has_c_option or bool(re.fullmatch("-[a-zA-Z]+", option) and "c" in option)
    return index if has_c_option and index < len(words) else None


def guard_command_lines(graph: FlowGraph) -> None:
    """Guard `graph.command_lines`. Any of their words may name a program, as in `env awk` and `xargs sh -c`."""
    for words, reads_options in graph.command_lines:
        if reads_options:
            graph.possible_options += _list_possible_options(words)
        for index, word in enumerate(words):
            if word.basename in SHELLS and (script_index := find_inline_script(words, index + 1)):
                graph.evaluated_code.append(words[script_index])
            elif word.basename == "ssh":  # It joins its operands with spaces, and the remote shell evaluates them.
                graph.evaluated_code.append(Word.join(words[index:]))
            else:
                for name in {source.basename for source in find_source_words(word, include_output=False)}:
                    guard_code_arguments(graph, name, words[index + 1 :])
                    if name.endswith("awk"):
                        _guard_awk_assignments(graph, words[index + 1 :])


def _guard_awk_assignments(graph: FlowGraph, arguments: list[Word]) -> None:
    """awk interprets escape sequences in `name=value`, both after `-v` and as an operand."""
    for word in arguments:
        if word.text == MARKER:
            graph.add_guard(word, AWK_ARGUMENT, AWK_CONTEXT)
        for source in find_source_words(word, include_output=False):
            if _AWK_ASSIGNMENT.match(source.text):
                graph.add_guard(source, AWK_VALUE, AWK_CONTEXT)


def _list_possible_options(words: list[Word]) -> list[Word]:
    """Return the words of a command line that precede `--`. In `env -- tool X`, the `--` does not apply to `tool`."""
    follows_wrapper = False
    for index, word in enumerate(words[:-1]):
        if word.text == "--":
            if not follows_wrapper or words[index + 1].parts:
                return words[:index]
            follows_wrapper = False
        elif not word.text.startswith("-"):
            name = word.basename
            follows_wrapper |= name == "xargs" or bool(WRAPPERS.fullmatch(name) or DROPS_ENVIRONMENT.fullmatch(name))
    return words


def guard_possible_options(graph: FlowGraph) -> None:
    """Guard each value that may start one of `graph.possible_options`, directly or through a variable."""
    # Each node is paired with the two characters that follow it: a value of "" or "-" forms an option with those.
    pending: list[tuple[Node, str]] = [(node, "") for node in graph.possible_options]
    visited = set()
    while pending:
        node, suffix = item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        if isinstance(node, PlaceholderNode):
            graph.add_guard(node, make_option_guard(suffix), OPTION_CONTEXT)
        elif isinstance(node, Word):
            text = node.text.removeprefix(ARRAY_MARKER) + suffix
            for index, part in enumerate(node.parts):
                if text[index] != MARKER or (isinstance(part, PlaceholderNode) and part.kind in PATH_KINDS):
                    break
                pending.append((part, text[index + 1 : index + 3]))
        elif node.is_basename:
            graph.add_guard(node, make_basename_guard(make_option_guard(suffix)), OPTION_CONTEXT)
        else:
            pending += [(source, suffix) for source in node.sources]
