"""A recursive-descent parser for POSIX shell and bash."""

import re
from typing import NamedTuple

from dunnage.command._builtins import ARRAY_MARKER, guard_arithmetic, record_assignment, record_command
from dunnage.command._dataflow import FlowGraph, Node, UnionNode, Word
from dunnage.command._guards import NAME, SINGLE_WORD
from dunnage.command._lexer import ARRAY_KEY_CONTEXT, UNQUOTED, Lexer
from dunnage.command._placeholders import MARKER
from dunnage.command._tree import Block, Command, Pipeline, Statement

_WORD_END = r"(?![^ \t\n;&|<>()])"
_BLOCK_TERMINATOR = rf"\)|;;|;&|(?:\}}|then|elif|else|fi|do|done|esac){_WORD_END}"
_FUNCTION_HEADER = r"function[ \t]+[\w:.-]+(?:[ \t]*\([ \t]*\))?|[\w:.-]+[ \t]*\([ \t]*\)"
_REDIRECTION = r"(?:[0-9]*|\{\w+\})(?:<<<|<<-?|[<>]&|<>|>[>|]|[<>](?!\())|&>>?"
_NUMERIC_COMPARISONS = frozenset(["-eq", "-ne", "-lt", "-le", "-gt", "-ge"])


class _PendingHeredoc(NamedTuple):
    """A here-document whose body starts on the next line."""

    command: Command
    stdin: UnionNode
    delimiter: str
    is_quoted: bool
    strips_tabs: bool


class Parser(Lexer):
    """Builds the syntax tree of a script, and records the data flow of each command in `graph`."""

    def __init__(self, script: Word, graph: FlowGraph) -> None:
        super().__init__(script, graph)
        self._heredocs: list[_PendingHeredoc] = []
        self._stdin = UnionNode()
        self._stdout: list[Node] = []

    def parse_script(self) -> Block:
        """Parse the complete script, or raise `ShellSyntaxError`."""
        try:
            block = self._parse_block()
        except RecursionError:
            raise self.make_syntax_error() from None
        if self.peek():
            raise self.make_syntax_error()
        return block

    def parse_substitution_body(self) -> tuple[Block, UnionNode]:
        outer_state = self._heredocs, self._stdout, self.in_substitution, self.enclosing_expansions
        self._heredocs, self._stdout, self.in_substitution, self.enclosing_expansions = [], [], True, ()
        block, stdout = self._parse_block(), UnionNode(self._stdout, is_output=True)
        if self._heredocs:
            raise self.make_syntax_error()
        self._heredocs, self._stdout, self.in_substitution, self.enclosing_expansions = outer_state
        return block, stdout

    def _parse_block(self, *, is_condition: bool = False) -> Block:
        """Parse statements up to the keyword or bracket that terminates them."""
        block = Block(self.offset, is_condition=is_condition)
        while self._skip_whitespace(newlines=True) and not self.look_ahead(_BLOCK_TERMINATOR):
            statement = self._parse_statement()
            block.statements.append(statement)
            if self.consume("&"):
                statement.ampersand_offset = self.offset - 1
            elif not (self.consume(";(?![;&])") or self.peek() in ("", "\n") or self.look_ahead(_BLOCK_TERMINATOR)):
                raise self.make_syntax_error()
        block.end = self.offset
        return block

    def _parse_statement(self) -> Statement:
        start, pipelines = self.offset, [self._parse_pipeline()]
        while operator := self.consume(r"&&|\|\|"):
            pipelines[-1].next_operator, pipelines[-1].next_operator_offset = operator, self.offset - 2
            self._skip_whitespace(newlines=True)
            pipelines.append(self._parse_pipeline())
        return Statement(start, pipelines[-1].stages[-1].end, pipelines)

    def _parse_pipeline(self) -> Pipeline:
        pipeline = Pipeline([], is_negated=bool(self.consume("!" + _WORD_END)))
        outer_stdin, stdout_start = self._stdin, len(self._stdout)
        while True:
            self._skip_whitespace(newlines=bool(pipeline.stages))
            pipeline.stages.append(self._parse_command())
            if not self.consume(r"\|(?!\|)&?"):
                self._stdin = outer_stdin
                return pipeline
            pipeline.pipe_end_offsets.append(self.offset)
            self._stdin = UnionNode(self._stdout[stdout_start:], is_output=True)
            del self._stdout[stdout_start:]

    def _skip_whitespace(self, newlines: bool = False) -> str:
        """Skip whitespace and comments, and return the next character. Read pending here-documents after a newline."""
        while True:
            self.consume(r"(?:[ \t]|\\\n)*+")
            self.skip_comment()
            if not (newlines and self.consume("\n")):
                return self.peek()
            heredocs, self._heredocs = self._heredocs, []
            outer_substitutions = self.substitutions
            for command, stdin, delimiter, is_quoted, strips_tabs in heredocs:
                self.substitutions = command.substitutions
                self._add_stdin_text(stdin, self.read_heredoc(delimiter, is_quoted, strips_tabs))
            self.substitutions = outer_substitutions

    def _consume_keyword(self, pattern: str) -> str:
        self._skip_whitespace(newlines=True)
        return self.consume(f"(?:{pattern}){_WORD_END}")

    def _parse_block_until(self, keyword: str, *, is_condition: bool = False) -> Block:
        block = self._parse_block(is_condition=is_condition)
        if not self._consume_keyword(keyword):
            raise self.make_syntax_error()
        return block

    def _parse_command(self) -> Command:
        command = Command(self.offset, self.offset)
        outer_state = self._stdin, self.substitutions
        self._stdin, self.substitutions = UnionNode([self._stdin]), command.substitutions
        self._parse_compound_command(command)
        while self._skip_whitespace() not in ("", "\n", ";", "|", ")"):
            if operator := self.consume(_REDIRECTION):
                command.has_redirection = True
                self._parse_redirection(command, re.sub(r"^[\w{}]*", "", operator))
            elif command.kind != "simple" or self.peek() == "&":
                break
            elif command.words or not self._parse_assignment(command):
                command.words.append(self._parse_argument())
            command.end = self.offset
        if command.end == command.start:
            raise self.make_syntax_error()
        if command.kind == "simple" and command.words:
            for placeholder in command.words[0].placeholders:
                placeholder.empty_replacement = "${0+}"  # A command requires a word, even one that expands to nothing.
            if command.words[0].text == "echo" and self.base_offset is not None:
                self.graph.echo_commands.append((self.base_offset, command.words))
            self._stdout.append(record_command(self.graph, command.words, self._stdin, self.function_name))
        self._stdin, self.substitutions = outer_state
        return command

    def _parse_compound_command(self, command: Command) -> None:
        """Parse a compound command into `command`, if one starts at the current offset."""
        self.consume(rf"time(?:[ \t]+-p)?[ \t]+(?=\(|(?:\{{|for|while|until|if){_WORD_END})")
        command.kind = "compound"
        if self.consume(r"\(\("):
            command.kind = "test"
            self.read_arithmetic("))")
        elif self.consume(r"\[\[" + _WORD_END):
            command.kind = "test"
            self._parse_conditional_expression()
        elif self.consume(r"\("):
            command.kind = "subshell"
            command.blocks.append(self._parse_block())
            self.expect(")")
        elif header := self.consume(_FUNCTION_HEADER):
            self._parse_function(command, re.findall(r"[\w:.-]+", header)[-1])
            return
        elif keyword := self.consume(rf"(?:\{{|if|while|until|for|select|case|coproc){_WORD_END}"):
            self._parse_keyword_command(command, keyword)
        else:
            command.kind = "simple"
            return
        command.end = self.offset

    def _parse_keyword_command(self, command: Command, keyword: str) -> None:
        blocks, command.is_loop = command.blocks, keyword in ("while", "until", "for", "select")
        match keyword:
            case "{":
                blocks.append(self._parse_block_until(r"\}"))
            case "if":
                blocks += [self._parse_block_until("then", is_condition=True), self._parse_block()]
                while self._consume_keyword("elif"):
                    blocks += [self._parse_block_until("then", is_condition=True), self._parse_block()]
                self._consume_keyword("else")
                blocks.append(self._parse_block_until("fi"))
            case "while" | "until":
                blocks += [self._parse_block_until("do", is_condition=True), self._parse_block_until("done")]
            case "for" | "select":
                self._parse_loop_header()
                blocks.append(self._parse_block_until("done"))
            case "case":
                self._parse_case(command)
            case _:
                raise self.make_syntax_error()

    def _parse_function(self, command: Command, name: str) -> None:
        outer_function_name = self.function_name
        if name != "_dn_pipe":  # A strict script wraps each pipeline in this function, and forwards its arguments.
            self.function_name = name
        self._skip_whitespace(newlines=True)
        body = self._parse_command()
        self.function_name = outer_function_name
        command.kind, command.words, command.end = "function", [Word(name)], body.end
        command.blocks.append(Block(body.start, body.end, [Statement(body.start, body.end, [Pipeline([body])])]))

    def _parse_loop_header(self) -> None:
        self._skip_whitespace()
        if self.consume(r"\(\("):
            self.read_arithmetic("))")
        else:
            name, items = self._parse_word().text, UnionNode()
            if self._consume_keyword("in"):
                while self._skip_whitespace() not in ("", "\n", ";"):
                    items.sources.append(self._parse_argument())
            else:
                items = self.graph.get_variable("@", self.function_name)
            record_assignment(self.graph, name, items)
        self._skip_whitespace()
        self.consume(";")
        if not self._consume_keyword("do"):
            raise self.make_syntax_error()

    def _parse_case(self, command: Command) -> None:
        self._skip_whitespace()
        self._parse_word()
        if not self._consume_keyword("in"):
            raise self.make_syntax_error()
        while not self._consume_keyword("esac"):
            self.consume(r"\(")
            while self._skip_whitespace() and not self.consume(r"\)"):
                if not self.consume(r"\|"):
                    self._parse_word()
            command.blocks.append(self._parse_block())
            if not self.consume(";;&?|;&") and not self.look_ahead("esac"):
                raise self.make_syntax_error()

    def _parse_conditional_expression(self) -> None:
        words = []
        while not self._consume_keyword(r"\]\]"):
            if not self.consume(r"[&|<>()]+"):
                words.append(self._parse_word())
        for index, word in enumerate(words):
            if word.text in _NUMERIC_COMPARISONS:
                for operand in words[max(index - 1, 0) : index + 2]:
                    guard_arithmetic(self.graph, operand)
        record_command(self.graph, [Word("test"), *words], UnionNode(), self.function_name)

    def _parse_argument(self) -> Word:
        """Parse a word in a context that accepts any number of words."""
        word = self._parse_word()
        if self.source[word.start : word.end] == MARKER:
            word.placeholders[0].is_standalone = True
        return word

    def _parse_word(self) -> Word:
        start = self.offset
        segments = [self.read_substitution(opener) if (opener := self.consume(r"[<>]\(")) else self.read_text(UNQUOTED)]
        if self.offset == start:
            raise self.make_syntax_error()
        while True:
            if self.source[self.offset - 1] in "=@!+*?" and self.consume(r"\("):  # An array, or an extended glob.
                segments.append(Word(ARRAY_MARKER + MARKER, [UnionNode(self._parse_array_elements())]))
            elif opener := self.consume(r"[<>]\("):
                segments.append(self.read_substitution(opener))
            elif self.look_ahead(r"[^ \t\n;&|<>()]"):
                segments.append(self.read_text(UNQUOTED))
            else:
                break
        word = Word.join(segments, "")
        word.start, word.end = start, self.offset
        return word

    def _parse_array_elements(self) -> list[Word]:
        words = []
        while self._skip_whitespace(newlines=True) and not self.consume(r"\)"):
            if self.consume(r"\[(?=[^]\n]{0,200}\]\+?=)"):
                self.read_arithmetic("]", NAME, ARRAY_KEY_CONTEXT)
            elif not self.consume(r"\|"):
                words.append(self._parse_argument())
        return words

    def _parse_assignment(self, command: Command) -> bool:
        """Parse an assignment if one starts at the current offset, and return whether one did."""
        name = self.consume(r"[A-Za-z_]\w*(?=\+?=|\[)")
        if not name:
            return False
        if self.consume(r"\["):
            self.read_subscript(name)
        if self.look_ahead(r"\+?="):
            value = self._parse_word()
            record_assignment(self.graph, name, value.split_at(value.text.index("=") + 1)[1])
        command.assigned_variables.append(name)
        return True

    def _parse_redirection(self, command: Command, operator: str) -> None:
        self._skip_whitespace()
        target = self._parse_word()
        command.writes_file |= ">" in operator and operator != ">&" and not target.text.startswith("/dev/")
        if operator in ("<<", "<<-"):
            if target.parts:
                raise self.make_syntax_error()
            is_quoted = re.search(r"""['"\\]""", self.source[target.start : target.end]) is not None
            self._heredocs.append(_PendingHeredoc(command, self._stdin, target.text, is_quoted, operator == "<<-"))
        elif operator == "<<<":
            self._add_stdin_text(self._stdin, target)
        elif operator == "<":  # The content is known only if the target is a process substitution.
            self._stdin.sources += [part for part in target.parts if self.source.startswith("<(", target.start)]
        elif operator == ">&":
            self.graph.add_guard(target, SINGLE_WORD, "the target of >&, which bash expands twice")

    def _add_stdin_text(self, stdin: UnionNode, text: Word) -> None:
        stdin.sources.append(text)
        self.graph.program_inputs.append(text)
