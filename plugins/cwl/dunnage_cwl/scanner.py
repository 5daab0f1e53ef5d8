"""Split the text of a field into literal parts and expressions."""

import re
from functools import lru_cache
from typing import NamedTuple

_ESCAPE_OR_OPENING = re.compile(r"\\(\\|\$[({])|\$[({]")
# Before v1.2 the standard defines no escapes. Descriptions rely on the reference runner, which drops each backslash.
_LEGACY_ESCAPE_OR_OPENING = re.compile(r"\\(.)|\$[({]", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|[\w$]+|\+\+|--|\S""",
    re.DOTALL,
)
_REGEX_BODY = re.compile(r"(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/")
_TOKENS_BEFORE_REGEX = frozenset([*"(,=:[!&|?{};+-*%<>~^", "return", "typeof", "case", "else", "in", "void"])


class Expression(NamedTuple):
    """The code between `$(` and `)`, or the function body between `${` and `}`."""

    code: str
    is_function_body: bool


def has_expression(value: object) -> bool:
    """Return whether `value` is text that must be evaluated."""
    return isinstance(value, str) and ("$(" in value or "${" in value)


@lru_cache(maxsize=1024)
def split_expressions(text: str, version: str) -> tuple[str | Expression, ...]:
    """Return the non-empty parts of `text`. Raise ValueError if an expression is not terminated."""
    if not has_expression(text):
        return (text,)
    pattern = _LEGACY_ESCAPE_OR_OPENING if version < "v1.2" else _ESCAPE_OR_OPENING
    parts: list[str | Expression] = []
    index = 0
    while match := pattern.search(text, index):
        parts.append(text[index : match.start()])
        if match[1]:
            parts.append(match[1])
            index = match.end()
        else:
            index = _find_end(text, match.end() - 1)
            parts.append(Expression(text[match.end() : index - 1], match[0] == "${"))
    return tuple(part for part in (*parts, text[index:]) if part)


def _find_end(text: str, start: int) -> int:
    """Return the index after the bracket that closes the one at `start`."""
    opening, closing = ("(", ")") if text[start] == "(" else ("{", "}")
    depth, index, previous_token = 0, start, ""
    while match := _TOKEN.search(text, index):
        token, index = match[0], match.end()
        depth += (token == opening) - (token == closing)
        if not depth:
            return index
        if token == "/" and previous_token in _TOKENS_BEFORE_REGEX and (regex := _REGEX_BODY.match(text, index)):
            index = regex.end()
        if not match["comment"]:
            previous_token = token
    raise ValueError(f"the expression that starts with {text[start - 1 : start + 40]!r} has no closing {closing!r}")
