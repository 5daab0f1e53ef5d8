"""Guards a value that is embedded in a longer word passed to a program.

Any program may evaluate an argument as code, so only one that is plainly `name=VALUE` or a path accepts any value, and
not even that if it is in `graph.evaluated_code`. Any other text accepts only values that cannot terminate the enclosing
string literal or token.
"""

import re
from collections.abc import Iterator

from dunnage.command._builtins import ARRAY_MARKER
from dunnage.command._dataflow import FlowGraph, Node, UnionNode, Word, find_source_words
from dunnage.command._guards import (
    CONSTANT,
    MEMBER_NAME,
    NAME,
    NO_LEADING_HYPHEN,
    PLAIN_TEXT,
    SINGLE_WORD,
    WORD_PART,
    Guard,
    make_delimiter_guard,
)
from dunnage.command._placeholders import MARKER, PATH_KINDS

EMBEDDED_CONTEXT = "a longer argument that a program may evaluate"
PIPED_CONTEXT = "other text that is piped into a program"

_PATH_CHARACTERS = re.compile(r"[\w./=:,@%+~*?\0-]*")
_OPTION_NAME = re.compile(r"(?:[\w.:\0-]+=)?")
_SEPARATORS = re.compile(r"""[\s;|&(){}!`'"]""")
_SHELL_WORD_START = re.compile(r"""(?<=\s)['"]?\0""")
_STRING_TOKENS = re.compile(
    r"""
      \\. | \#.*
    | (?P<string> (?P<triple> "{3} | '{3} ) (?s: \\. | [^\\] )*? (?P=triple)
                | " (?: \\. | [^"\\\n] )* " | ' (?: \\. | [^'\\\n] )* ' )
    | (?P<unclosed> ['"`] )
    """,
    re.VERBOSE,
)
_INTERPOLATION = re.compile(r"[{`]|\$\(")
# `s/a/b/` and `/a/` consist of path characters, but their delimiters act as quotes.
_DELIMITED_EXPRESSION = re.compile(
    r"""
      (?: ^-[a-z]+ | (?<![^\s;{(~!$\d\0]) | ^/[^/]*/ ) [sy] (?P<delimiter>[^\w\s\\\0.'"()-])
          (?: (?: \\. | (?!(?P=delimiter))[^\\\n] )* (?P=delimiter) ){2} (?= [a-zA-Z\d\0]{0,3} (?: [\s;})] | $ ) )
    | (?<![^\s;{(~!,]) / (?: \\. | [^/\\\n] )* / (?= [a-zA-Z]? (?: [\s;{}),!] | $ ) )
    """,
    re.VERBOSE,
)


def guard_embedded_values(graph: FlowGraph) -> None:
    """Guard each value that is embedded in other text, directly or through a variable."""
    for word in _find_joined_words(_list_stream_texts(graph.piped_text), include_output=False):
        if _get_literal_text(word).strip():  # Values that only whitespace separates are data.
            _guard_parts(graph, word, _select_code_guards(word), PIPED_CONTEXT)
    for word in _find_joined_words(graph.program_inputs, include_output=False):
        _guard_parts(graph, word, _select_argument_guards(word), EMBEDDED_CONTEXT)
    for word in _find_joined_words(graph.evaluated_code, include_output=True):
        _guard_parts(graph, word, _select_code_guards(word), EMBEDDED_CONTEXT)


def guard_operands(graph: FlowGraph, code: Word, before_operand: str) -> None:
    """Guard each value outside the strings of an interpreter's `code`, where even one word is an expression.

    Only a value that follows a match of `before_operand` counts. One that continues a name, as in `.X`, may be a name.
    """
    text = code.text
    spans = [match.span() for match in _DELIMITED_EXPRESSION.finditer(text)]
    spans += [
        (token.start(), len(text) if token["unclosed"] else token.end()) for token in _STRING_TOKENS.finditer(text)
    ]
    for part, offset in zip(code.parts, _find_markers(text, 0, len(text)), strict=True):
        is_code_fragment = text.strip() == MARKER or _get_literal_text(Word(MARKER, [part]))
        if is_code_fragment or any(start <= offset < end for start, end in spans):
            continue
        if re.search(rf"(?:{before_operand})\Z", text[:offset]):
            continues_name = re.match(r"[\w.$]", text[offset - 1 : offset]) and not before_operand
            guard = MEMBER_NAME if continues_name else CONSTANT
            graph.add_guard(part, guard._replace(exempt_kinds=PATH_KINDS), EMBEDDED_CONTEXT)


def _guard_parts(graph: FlowGraph, word: Word, guards: Iterator[tuple[int, Guard]], context: str) -> None:
    """Add `guards` to the parts of `word`. It may be a command line, so a value after a space may be an option."""
    for index, guard in guards:
        graph.add_guard(word.parts[index], guard, context)
    for match in _SHELL_WORD_START.finditer(word.text):
        if not re.search(r" -- [^\n;&|]*\Z", word.text[: match.start()]):
            graph.possible_options.append(word.parts[word.text.count(MARKER, 0, match.start())])


def _list_stream_texts(streams: list[Node]) -> list[Node]:
    """Return the texts that are written to `streams`. The output of consecutive commands is one text."""
    texts: list[Node] = []
    pending, visited = list(streams), set()
    while pending:
        if (stream := pending.pop()) in visited or not isinstance(stream, UnionNode):
            continue
        visited.add(stream)
        words = [source for source in stream.sources if isinstance(source, Word)]
        texts += [Word.join(words, "\n")] if stream.is_output else words
        pending += stream.sources
    return texts


def _find_joined_words(nodes: list[Node], *, include_output: bool) -> list[Word]:
    """Return the words that flow into `nodes` and join a run-time value to other text."""
    words = find_source_words(UnionNode(nodes), include_output=include_output)
    return [word for word in words if word.parts and word.text.strip() != MARKER]


def _get_literal_text(word: Word) -> str:
    """Return the text of `word` and of the variables in it, without the run-time values."""
    return "".join(source.text for source in find_source_words(word, include_output=False)).replace(MARKER, "")


def _select_argument_guards(word: Word) -> Iterator[tuple[int, Guard]]:
    """Yield pairs of an index into `word.parts` and a guard for that part, where `word` is an argument."""
    literal_text = _get_literal_text(word)
    has_expression = any(MARKER in match[0] for match in _DELIMITED_EXPRESSION.finditer(word.text))
    if has_expression or not _PATH_CHARACTERS.fullmatch(literal_text):
        yield from _select_code_guards(word)
        return
    name, value = word.split_at(len(_OPTION_NAME.findall(word.text)[0]))
    is_path = "/" in value.text or any(part.kind in PATH_KINDS for part in value.placeholders)
    is_plain = "==" not in literal_text if is_path else value.text == MARKER and literal_text.count("=") == 1
    guarded_word = name if is_plain and not _DELIMITED_EXPRESSION.search(value.text) else word
    yield from ((index, WORD_PART) for index in range(len(guarded_word.parts)))


def _select_code_guards(word: Word) -> Iterator[tuple[int, Guard]]:
    """Yield pairs of an index into `word.parts` and a guard for that part, where `word` may be code."""
    text = word.text
    delimiters = {
        offset: match["delimiter"] or "/"
        for match in _DELIMITED_EXPRESSION.finditer(text)
        for offset in _find_markers(text, *match.span())
    }
    quoted_offsets = set(_find_quoted_markers(text))
    has_separators = _SEPARATORS.search(_get_literal_text(word))
    for index, offset in enumerate(_find_markers(text, 0, len(text))):
        previous_character = text[offset - 1 : offset]
        if previous_character in ("\\", "$"):
            yield index, NAME
        elif offset in delimiters:
            yield from ((index, PLAIN_TEXT), (index, make_delimiter_guard(delimiters[offset])))
        elif offset in quoted_offsets:
            yield index, PLAIN_TEXT
        elif not has_separators:
            yield index, PLAIN_TEXT
            if not text.startswith(ARRAY_MARKER):  # The elements of an array are checked as separate words.
                yield index, WORD_PART
        else:
            yield index, SINGLE_WORD
            if previous_character == "-":  # `--` starts a comment in SQL.
                yield index, NO_LEADING_HYPHEN


def _find_quoted_markers(text: str) -> Iterator[int]:
    """Yield the offsets of the markers inside string literals. Stop at a quote that is not closed on its line."""
    for token in _STRING_TOKENS.finditer(text):
        if token["unclosed"]:
            return
        if token["string"]:
            interpolation = _INTERPOLATION.search(text, *token.span())
            yield from _find_markers(text, token.start(), interpolation.start() if interpolation else token.end())


def _find_markers(text: str, start: int, end: int) -> Iterator[int]:
    return (match.start() for match in re.compile(MARKER).finditer(text, start, end))
