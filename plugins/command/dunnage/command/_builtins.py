"""Models the data flow of shell builtins, which assign, print or evaluate their arguments."""

import re
from itertools import dropwhile

from dunnage.command._dataflow import CommandLine, FlowGraph, Node, UnionNode, Word
from dunnage.command._guards import NAME, NUMBER, PLAIN_TEXT, PRINTF_FORMAT, SINGLE_WORD
from dunnage.command._placeholders import MARKER

ARITHMETIC_CONTEXT = "shell arithmetic"
VARIABLE_NAME_CONTEXT = "a variable name"
ARRAY_MARKER = "\x01"
"""Prefixes the text of an array literal, to distinguish it from the quoted string "(...)"."""

SHELLS = frozenset(["sh", "ash", "bash", "rbash", "dash", "hush", "ksh", "mksh", "oksh", "posh", "yash", "zsh"])
PRINT_COMMANDS = frozenset(["echo", "printf"])
TEST_COMMANDS = frozenset(["test", "["])

_TEXT_COMMANDS = PRINT_COMMANDS | TEST_COMMANDS | {":", "eval", "let"}
_PRINTF_CONVERSION = re.compile(r"(%[-+ #0-9.]*[a-zA-Z%])")
_ASSIGNMENT = re.compile(r"(\w+)(?:\[[^]]*\])?\+?=")
_EVALUATED_VARIABLES = frozendict(RANDOM=NUMBER, SECONDS=NUMBER, OPTIND=NUMBER, PS4=PLAIN_TEXT, BASH_ENV=PLAIN_TEXT)


def record_assignment(graph: FlowGraph, name: str, value: Node) -> None:
    graph.assign_variable(name, value)
    if name in _EVALUATED_VARIABLES:
        graph.add_guard(value, _EVALUATED_VARIABLES[name], f"${name}, which bash evaluates")


def guard_arithmetic(graph: FlowGraph, expression: Word) -> None:
    """Require `expression`, and the variables that it names, to be numeric."""
    variables = [graph.get_variable(name) for name in re.findall(r"[A-Za-z_]\w*", expression.text)]
    graph.add_guard(UnionNode([expression, *variables]), NUMBER, ARITHMETIC_CONTEXT)


def record_command(graph: FlowGraph, words: list[Word], stdin: UnionNode, function_name: str) -> Node:
    """Record the data flow of a simple command inside `function_name`, and return the node of its standard output."""
    may_be_function = True
    while len(words) > 1 and words[0].text in ("command", "builtin", "time", "_dn_grep"):
        may_be_function &= words[0].text not in ("command", "builtin")
        words = words[1:]
    name = words[0].basename
    is_function = may_be_function and words[0].text in graph.function_outputs
    if name not in _TEXT_COMMANDS and not name.startswith("_dn_"):
        appended_words = [Word(MARKER, [stdin])] if any(word.basename == "xargs" for word in words) else []
        # The arguments of a function become options only where its body passes them to a program.
        graph.command_lines.append(CommandLine(words + appended_words, reads_options=not is_function))
    stdout = _record_data_flow(graph, words, stdin, function_name)
    if is_function:
        stdout = UnionNode([stdout, graph.function_outputs[name]])
    if function_name:
        graph.function_outputs.setdefault(function_name, UnionNode(is_output=True)).sources.append(stdout)
    return stdout


def _record_data_flow(graph: FlowGraph, words: list[Word], stdin: UnionNode, function_name: str) -> Node:
    name, arguments = words[0].basename, words[1:]
    variable_names: list[Word] = []
    match name:
        case "echo":
            return Word.join(list(dropwhile(lambda word: re.fullmatch("-[neE]+", word.text), arguments)))
        case "printf":
            return _record_printf(graph, arguments)
        case "basename" | "dirname":
            return UnionNode(arguments, is_substring=True, is_basename=name == "basename")
        case "let":
            guard_arithmetic(graph, Word.join(arguments))
        case "declare" | "typeset" | "local" | "readonly" | "export":
            _record_declaration(graph, name, arguments)
        case "eval" | "trap" | "alias":
            graph.evaluated_code += [Word.join(arguments)] if name == "eval" else arguments
        case "set":
            operands = [word for word in arguments if not re.fullmatch(r"[-+][-a-z]*", word.text)]
            graph.bind_arguments(function_name, operands)
        case "shift":
            for position in "123456789":
                graph.get_variable(position, function_name).sources.append(graph.get_variable("@", function_name))
        case "unset":
            variable_names = arguments
        case "test" | "[" | ":":
            variable_names = [word for index, word in enumerate(arguments) if _follows_option(arguments, index, "-v")]
        case "read" | "mapfile" | "readarray":
            variable_names = [
                word for index, word in enumerate(arguments) if not _follows_option(arguments, index, "-p", "-d")
            ]
            fields = [word.text for word in variable_names if word.text.isidentifier()]
            for field in fields:
                record_assignment(graph, field, UnionNode([stdin], is_substring=len(fields) > 1))
        case _ if name.startswith("_dn_") and name != "_dn_relay":
            pass  # These prelude functions neither print nor evaluate a value.
        case _:
            graph.bind_arguments(name, arguments)
            graph.program_inputs += words
            graph.piped_text.append(stdin)
            if name in SHELLS or name in (".", "source"):
                graph.evaluated_code.append(stdin)
            elif any(word.basename in SHELLS for word in arguments):  # As in `xargs -I{} sh -c 'tool {}'`.
                graph.add_guard(stdin, SINGLE_WORD, "the standard input of a command that starts a shell")
            if name != "wc":  # Any other program may copy its input to its output.
                return UnionNode([stdin], is_substring=True)
    # Bash evaluates an array subscript wherever it accepts a variable name.
    graph.add_guard(UnionNode(variable_names), NAME, VARIABLE_NAME_CONTEXT)
    return UnionNode()


def _record_printf(graph: FlowGraph, arguments: list[Word]) -> Node:
    targets = arguments[1:2] if _follows_option(arguments, 1, "-v") else []
    operands = arguments[2:] if targets else arguments[_follows_option(arguments, 1, "--") :]
    graph.add_guard(UnionNode(operands[:1]), PRINTF_FORMAT, "the format string of printf")
    graph.add_guard(UnionNode(targets), NAME, VARIABLE_NAME_CONTEXT)
    output = _format_printf_output(operands[0], operands[1:]) if operands else Word("")
    for target in targets:
        record_assignment(graph, target.text, UnionNode([output], is_output=True))
    return output


def _format_printf_output(format_string: Word, arguments: list[Word]) -> Word:
    """Return the text that printf prints: `format_string` with an argument for each conversion, repeated as needed."""
    tokens = _PRINTF_CONVERSION.split(format_string.text.replace("\\n", "\n").replace("\\t", "\t"))
    if format_string.parts or set(tokens[1::2]) <= {"%%"} or any("%" in literal for literal in tokens[::2]):
        return Word.join([format_string, *arguments])
    segments: list[Word] = []
    pending = arguments[::-1]
    while pending or not segments:
        for index, token in enumerate(tokens):
            if index % 2 == 0 or token == "%%":
                segments.append(Word(token))
            elif pending:
                segments.append(pending.pop())
    return Word.join(segments, "")


def _record_declaration(graph: FlowGraph, builtin: str, arguments: list[Word]) -> None:
    flags = {flag for word in arguments if word.text.startswith("-") for flag in word.text}
    for word in arguments:
        assignment = _ASSIGNMENT.match(word.text)
        name = assignment[1] if assignment else word.text
        target, value = word.split_at(word.text.find("=") + 1 or len(word.text))
        record_assignment(graph, name, value)
        if builtin != "export":
            graph.add_guard(target, NAME, VARIABLE_NAME_CONTEXT)
        if "A" in flags:
            graph.associative_arrays.add(name)
        if "i" in flags:
            graph.add_guard(graph.get_variable(name), NUMBER, ARITHMETIC_CONTEXT)
            guard_arithmetic(graph, value)
        elif "n" in flags or (flags & {"a", "A"} and not value.text.startswith(ARRAY_MARKER)):
            graph.add_guard(value, NAME, f"a value that {builtin} evaluates")


def _follows_option(words: list[Word], index: int, *options: str) -> bool:
    return 0 < index <= len(words) and words[index - 1].text in options
