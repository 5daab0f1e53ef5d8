"""Guards the arguments that common interpreters run. These are code even if they look like `name=X` or a path."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dunnage.command._dataflow import FlowGraph, Word
from dunnage.command._embedding import guard_operands


class _Interpreter(NamedTuple):
    """The command line of one family of programs. Each field is a regular expression.

    Attributes:
        code_option: An option whose value is code.
        data_option: The start of an option that has a value which is not code, as text with spaces between its words.
        file_option: An option that names a file of code. Without it or `code_option`, the first operand is the code.
            It is empty if that operand is always a file.
        before_operand: The end of the code before an unquoted value that the program evaluates.
    """

    name: str
    code_option: str
    data_option: str
    file_option: str = ""
    before_operand: str = ""


# What precedes an address, a command's letter or the flags of `s`. Any other value is text or a file's name.
_SED_ADDRESS = r"(?:^|[;{\n])(?:[\d\0,~+ !$]|(?:s/[^/]*)?/[^/]*/)*"
_INTERPRETERS = (
    _Interpreter(r"\w*awk", "-e|--source", "-[Fvil]|--assign|--field-separator", "-[fE]|--file"),
    _Interpreter(r"g?sed", "-[a-zA-Z]*e|--expression", "-l", "-[a-zA-Z]*f|--file", _SED_ADDRESS),
    _Interpreter(r"(?:go)?[jy]q", "--expression", r"-L|--indent|--(?:arg|argjson|\w+file)(?: \S+)?", "-f|--from-file"),
    _Interpreter(r"(?:python|pypy)[\d.]*t?", "-[a-zA-Z]*c", "-[WX]"),
    _Interpreter(r"perl[\d.]*|ruby|node|julia|R|Rscript", r"-\w*[eE]|--eval|--print", "-[Ir]"),
    _Interpreter(r"bcftools", "-[ie]|--include|--exclude", ".*", before_operand="(?!)"),
)


def guard_code_arguments(graph: FlowGraph, program_name: str, arguments: list[Word]) -> None:
    """Guard the words of `arguments`, or the values of their options, that the program is known to run as code."""
    for interpreter in _INTERPRETERS:
        for code in _parse_arguments(interpreter, arguments) if re.fullmatch(interpreter.name, program_name) else ():
            graph.evaluated_code.append(code)
            guard_operands(graph, code, interpreter.before_operand)


def _parse_arguments(interpreter: _Interpreter, arguments: list[Word]) -> Iterator[Word]:
    has_code, previous_words = not interpreter.file_option, ["", ""]
    for word in arguments:
        option, separator, _ = word.text.partition("=")
        if re.fullmatch(interpreter.code_option, previous_words[-1]):
            yield word
        elif re.fullmatch(interpreter.code_option, option):
            has_code = True
            if separator:
                yield word.split_at(len(option) + 1)[1]
        elif word.text.startswith("-"):
            has_code = has_code or bool(re.fullmatch(interpreter.file_option, option))
        elif not re.fullmatch(rf"(?:\S* )?(?:{interpreter.data_option})", " ".join(previous_words[-2:])):
            if not has_code:
                yield word
            return  # The other operands are files, or the arguments of a script.
        previous_words.append(word.text)
