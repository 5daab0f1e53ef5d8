"""Reads the words of a shell script: quotes, expansions and here-documents."""

import re
from abc import ABC, abstractmethod
from itertools import islice
from typing import NamedTuple

from dunnage.command._builtins import ARITHMETIC_CONTEXT, VARIABLE_NAME_CONTEXT, guard_arithmetic
from dunnage.command._dataflow import FlowGraph, UnionNode, Word
from dunnage.command._guards import NAME, NUMBER, PLAIN_TEXT, SINGLE_WORD, Guard, make_heredoc_guard
from dunnage.command._placeholders import MARKER
from dunnage.command._tree import Block, Substitution

ARRAY_KEY_CONTEXT = "an array key"


class ShellSyntaxError(Exception):
    """The script is invalid, or uses syntax that the parser does not support."""

    def __init__(self, line_number: int) -> None:
        super().__init__(line_number)
        self.line_number = line_number


class Quoting(NamedTuple):
    """The lexical rules of one quoting context.

    Attributes:
        literal_pattern: Matches a run of characters that have no special meaning.
        terminators: The characters that end the context.
        escapable: The characters that a backslash escapes, or None for all characters.
        reference: The shell text that expands to the exact value of VAR. Its `?` makes the shell exit if VAR is unset.
    """

    literal_pattern: str
    terminators: str
    escapable: str | None
    reference: str


UNQUOTED = Quoting(r"""[^ \t\n;&|<>(){'"\\$`\0]*""", " \t\n;&|<>()", None, '"${VAR?}"')
SINGLE_QUOTED = Quoting(r"[^'\0]*", "'", "", "'\"${VAR?}\"'")
ANSI_C_QUOTED = Quoting(r"[^'\\\0]*", "'", "'\\", "'\"${VAR?}\"$'")
DOUBLE_QUOTED = Quoting(r'[^"\\$`\0]*', '"', '"\\$`\n', "${VAR?}")
HEREDOC = Quoting(r"[^\\$`\0]*", "", "\\$`\n", "${VAR?}")
# The operand of a parameter expansion such as ${name:-...}.
OPERAND = UNQUOTED._replace(literal_pattern=r"""[^}'"\\$`\0]*""", terminators="}")
QUOTED_OPERAND = Quoting(r'[^}"\\$`\0]*', "}", '"\\$`\n}', '"${VAR?}"')


class Lexer(ABC):
    """Reads words from a script, and determines the replacement of each placeholder in them.

    Attributes:
        base_offset: The offset of `source` in the complete script. It is None inside backticks that contain escapes.
        function_name: The name of the enclosing function, if any.
        in_substitution: Whether `offset` is inside a command substitution.
        substitutions: The list to which parsed substitutions are appended.
        enclosing_expansions: The prefixes, such as `${name:-`, of the expansions whose operand is being read.
    """

    def __init__(self, script: Word, graph: FlowGraph) -> None:
        self.source = script.text
        self.offset = 0
        self.graph = graph
        self.base_offset: int | None = 0
        self.function_name = ""
        self.in_substitution = False
        self.substitutions: list[Substitution] = []
        self.enclosing_expansions: tuple[str, ...] = ()
        self._end_offset = len(self.source)
        self._placeholders = iter(script.placeholders)

    @abstractmethod
    def parse_substitution_body(self) -> tuple[Block, UnionNode]:
        """Parse the commands of a substitution, and return them with the node of their standard output."""

    def make_syntax_error(self) -> ShellSyntaxError:
        return ShellSyntaxError(self.source.count("\n", 0, self.offset) + 1)

    def peek(self) -> str:
        """Return the next character without consuming it, or "" at the end of the input."""
        return self.source[self.offset] if self.offset < self._end_offset else ""

    def look_ahead(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.source, self.offset, self._end_offset)

    def consume(self, pattern: str) -> str:
        """Advance past `pattern` and return the matched text, or return "" if it does not match."""
        match = self.look_ahead(pattern)
        if match is None:
            return ""
        self.offset = match.end()
        return match[0]

    def expect(self, text: str) -> None:
        if not self.consume(re.escape(text)):
            raise self.make_syntax_error()

    def inline_placeholders(self, text: str, guard: Guard, context: str) -> Word:
        """Guard the placeholders in the consumed `text`, where a variable reference would not be expanded."""
        word = Word(text, islice(self._placeholders, text.count(MARKER)))
        self.graph.add_guard(word, guard, context)
        return word

    def skip_comment(self) -> None:
        comment = self.consume(r"#[^\n]*")
        for placeholder in islice(self._placeholders, comment.count(MARKER)):
            placeholder.reference, placeholder.in_comment = HEREDOC.reference, True

    def read_text(self, quoting: Quoting) -> Word:
        """Read up to a terminator of `quoting`, and return the text after quote removal."""
        segments = []
        while True:
            segments.append(Word(self.consume(quoting.literal_pattern)))
            character = self.peek()
            if character in quoting.terminators:
                return Word.join(segments, "")
            self.offset += 1
            segments.append(self._read_special_character(character, quoting))

    def read_substitution(self, opener: str) -> Word:
        """Read the text after `opener`, which is `$(`, `<(` or `>(`."""
        start = self.offset - len(opener)
        body, stdout = self.parse_substitution_body()
        self.expect(")")
        self.substitutions.append(
            Substitution(start, self.offset, opener, self.source, body, self.enclosing_expansions)
        )
        return Word(MARKER, [stdout])

    def _read_special_character(self, character: str, quoting: Quoting) -> Word:
        if character == MARKER:
            return self._read_placeholder(quoting)
        if character == "\\":
            return self._read_escape(quoting)
        if character == "$":
            return self._read_dollar_expression(quoting)
        if character == "{":  # Bash expands {1..5} before it expands variables.
            brace_range = "{" + self.consume(r"[-\w\0]+(?:\.\.[-\w\0]+){1,2}\}")
            return self.inline_placeholders(brace_range, NAME, "a brace range")
        if character == "`":
            return self._read_backticks(quoting)
        return self._read_terminated_text(SINGLE_QUOTED if character == "'" else DOUBLE_QUOTED)

    def _read_terminated_text(self, quoting: Quoting) -> Word:
        word = self.read_text(quoting)
        self.expect(quoting.terminators)
        return word

    def _read_placeholder(self, quoting: Quoting, prefix: str = "") -> Word:
        """Set the reference of the next placeholder. `prefix` neutralizes a preceding `$` or backslash."""
        placeholder = next(self._placeholders)
        placeholder.reference = prefix + quoting.reference
        return Word(MARKER, [placeholder])

    def _read_escape(self, quoting: Quoting) -> Word:
        if self.consume(MARKER):
            if quoting.escapable is None:
                return self._read_placeholder(quoting, "\n")
            return Word.join([Word("\\"), self._read_placeholder(quoting, "\\")], "")
        character = self.consume(r"(?s).")
        if quoting.escapable is None or character in quoting.escapable:
            return Word(character.strip("\n"))
        return Word("\\" + character)

    def _read_dollar_expression(self, quoting: Quoting) -> Word:
        part = UnionNode()
        if self.consume(MARKER):
            return Word.join([Word("$"), self._read_placeholder(quoting, "{VAR+$}")], "")
        if quoting.escapable is None and self.consume("'"):
            return self._read_terminated_text(ANSI_C_QUOTED)
        if opener := self.consume(r"\(\(|\["):
            self.read_arithmetic("]" if opener == "[" else "))")
        elif self.consume(r"\("):
            return self.read_substitution("$(")
        elif self.consume(r"\{"):
            part = self._read_parameter_expansion(quoting)
        elif name := self.consume(r"[A-Za-z_][A-Za-z_0-9]*|[0-9@*#?$!-]"):
            part = self.graph.get_variable(name, self.function_name)
        else:
            return Word("$")
        return Word(MARKER, [part])

    def _read_parameter_expansion(self, quoting: Quoting) -> UnionNode:
        """Read the text after `${`."""
        is_quoted, start = quoting.escapable is not None, self.offset - 2
        prefix = self.consume(r"[#!](?!\})")
        name = self.inline_placeholders(self.consume(r"[\w\0]+|[@*#?$!-]"), NAME, VARIABLE_NAME_CONTEXT).text
        variable = self.graph.get_variable(name, self.function_name)
        expands_all_elements = self.consume(r"\[[@*]\]")
        if self.consume(r"\["):
            self.read_subscript(name)
        if (prefix == "!" and not expands_all_elements) or self.consume("@P"):
            self.graph.add_guard(variable, NAME, "a variable that is expanded twice")
        if self.consume(r":(?![-=+?])"):
            self.read_arithmetic("}")
            return UnionNode([variable], is_substring=True)
        operator = self.consume(r":?[-=+?]")
        outer_expansions = self.enclosing_expansions
        if operator:
            self.enclosing_expansions += (self.source[start : self.offset],)
        operand = self._read_terminated_text(QUOTED_OPERAND if is_quoted and operator else OPERAND)
        self.enclosing_expansions = outer_expansions
        if quoting is HEREDOC and not operator:  # dash and BusyBox ignore the quotes of a pattern in a here-document.
            self.graph.add_guard(operand, SINGLE_WORD, "a pattern in a here-document")
        if operator.endswith("="):
            variable.sources.append(operand)
            if not is_quoted:
                self.graph.add_guard(operand, SINGLE_WORD, "an unquoted ${name:=...}")
        if prefix == "#":
            return UnionNode()
        if operator or not operand.text:
            return UnionNode([variable, operand])
        # A pattern does not flow into the result, but the replacement in ${name/pattern/replacement} does.
        sources = [variable, *(operand.parts if operand.text.startswith("/") else ())]
        return UnionNode(sources, is_substring=True, is_basename=operand.text == "##*/")

    def read_subscript(self, array_name: str) -> None:
        if array_name in self.graph.associative_arrays:
            self.read_arithmetic("]", NAME, ARRAY_KEY_CONTEXT)
        else:
            self.read_arithmetic("]")

    def read_arithmetic(self, terminator: str, guard: Guard = NUMBER, context: str = ARITHMETIC_CONTEXT) -> None:
        """Read an expression up to `terminator`, and guard its operands.

        Bash evaluates the value of each variable in it, and runs any command substitution in a subscript of that value.
        """
        bracket_depth = 0
        while bracket_depth or self.peek() != terminator[0]:
            token = self.consume(r"(?s)[^][()}$`]+|.")
            if token in ("$", "`"):
                self.graph.add_guard(self._read_special_character(token, DOUBLE_QUOTED), guard, context)
                continue
            bracket_depth += (token in ("(", "[")) - (token in (")", "]"))
            if not token or bracket_depth < 0:
                raise self.make_syntax_error()
            self.inline_placeholders(token, guard, context)
            if guard is NUMBER:
                guard_arithmetic(self.graph, Word(token))
        self.expect(terminator)

    def _read_backticks(self, quoting: Quoting) -> Word:
        start = self.offset - 1
        escaped_text = self.consume(r"(?s)(?:[^`\\]|\\.)*+")
        self.expect("`")
        text = re.sub(r'\\([\\$`"])' if quoting is DOUBLE_QUOTED else r"\\([\\$`])", r"\1", escaped_text)
        parser = type(self)(Word(text, islice(self._placeholders, text.count(MARKER))), self.graph)
        parser.function_name = self.function_name
        parser.base_offset = (
            self.base_offset + start + 1 if self.base_offset is not None and text == escaped_text else None
        )
        try:
            body, stdout = parser.parse_substitution_body()
        except ShellSyntaxError:
            raise self.make_syntax_error() from None
        if parser.peek() or "\\" + MARKER in text:
            raise self.make_syntax_error()
        self.substitutions.append(Substitution(start, self.offset, "`", text, body, self.enclosing_expansions))
        return Word(MARKER, [stdout])

    def read_heredoc(self, delimiter: str, is_quoted: bool, strips_tabs: bool) -> Word:
        """Read the body of a here-document, up to `delimiter` or the end of the script."""
        start = end = self.offset
        is_continuation = False
        while line := self.consume(r"[^\n]*\n?"):
            content = line.removesuffix("\n")
            if not is_continuation and (content.lstrip("\t") if strips_tabs else content) == delimiter:
                break
            is_continuation = not is_quoted and (len(content) - len(content.rstrip("\\"))) % 2 == 1
            end = self.offset
        if not is_quoted:
            saved_offsets = self.offset, self._end_offset
            self.offset, self._end_offset = start, end
            word = self.read_text(HEREDOC)
            self.offset, self._end_offset = saved_offsets
            return word
        body = self.source[start:end]
        context = "a quoted here-document"
        has_adjacent_text = any(
            f"{MARKER}{character}" in body or f"{character}{MARKER}" in body for character in {MARKER, *delimiter}
        )
        word = self.inline_placeholders(body, make_heredoc_guard(delimiter, strips_tabs, has_adjacent_text), context)
        if self.in_substitution:  # Shells also scan the body for the end of the substitution.
            self.graph.add_guard(word, PLAIN_TEXT, context)
        return word
