"""Predicates that restrict the values allowed in a context where a program would interpret them."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dunnage.command._placeholders import PATH_KINDS


class Guard(NamedTuple):
    """A predicate on a value.

    Attributes:
        description: The accepted values, for error messages.
        interpretation: What a rejected value could be interpreted as.
        exempt_kinds: The kinds of placeholder that the guard does not apply to.
    """

    accepts: Callable[[str], object]
    description: str
    is_numeric: bool = False
    interpretation: str = "code"
    exempt_kinds: frozenset[str] = frozenset()


def _make_regex_guard(pattern: str, description: str) -> Guard:
    return Guard(re.compile(pattern).fullmatch, description)


_NUMBER = r"[-+]?[0-9]++(?:\.[0-9]++)?(?:e[-+]?[0-9]++)?"

NUMBER = _make_regex_guard(_NUMBER, "a number")._replace(is_numeric=True)
NAME = _make_regex_guard(rf"\w++|{_NUMBER}", "a number, or one word of letters, digits and _")
DOTTED_NAME = _make_regex_guard(rf"\w++(?:[.-]\w++)*+|{_NUMBER}", "a number, or one word of letters, digits and _.-")
CONSTANT = _make_regex_guard(
    rf"(?:{_NUMBER}(?:[,:]{_NUMBER})*+|\[[-+0-9.e, \[\]]*\]|(?i:true|false|null|none|na|nan|-?inf))?",
    "a number or a bool, unless it is in quotes",
)
MEMBER_NAME = _make_regex_guard(rf"[\w.]*+|{_NUMBER}", "letters, digits and _., unless it is in quotes")
SINGLE_WORD = _make_regex_guard(r"[\w.,:/@+=-]*+|\[[-+0-9.e, \[\]]*\]", "one word of letters, digits and _.,:/@+=-")
WORD_PART = _make_regex_guard(r"[\w.,:@+-]*+", "one word of letters, digits and _.,:@+-")._replace(
    exempt_kinds=PATH_KINDS
)
# Shell arithmetic dereferences variable names, so a value must not name the DUNNAGE_ variable of another value.
PLAIN_TEXT = _make_regex_guard(r"(?!.*DUNNAGE_)[\w .,:/@+=!?-]*+", "letters, digits, spaces and _.,:/@+=!?-")
PRINTF_FORMAT = _make_regex_guard(r"(?!-v)[^%\\]*+", "text with no % or \\ and no leading -v")
NO_LEADING_HYPHEN = _make_regex_guard(r"(?s)(?!-).*", "text with no leading - after a -")
# gawk reads a value of the form `@/.../` as a regular expression.
AWK_VALUE = _make_regex_guard(r"(?!@/)[^\\]*+", "text with no backslash and no leading @/")._replace(
    interpretation="an escape sequence"
)
AWK_ARGUMENT = AWK_VALUE._replace(accepts=re.compile(r"(?s)(?!(?:-v|--assign=)?\w+=(?:@/|.*\\))").match)


@cache
def make_option_guard(suffix: str) -> Guard:
    """Return a guard for a value at the start of an argument, in which `suffix` follows it."""
    description = "a number, or text with no leading -" + " that is not empty" * suffix.startswith("-")
    return Guard(
        lambda text: not re.match("(?s)-.", text[:2] + suffix) or NUMBER.accepts(text),
        description,
        interpretation="an option",
        exempt_kinds=PATH_KINDS | {"args", "flags", "resources"},
    )


@cache
def make_basename_guard(guard: Guard) -> Guard:
    """Return a guard that applies `guard` to the last component of a path."""
    return guard._replace(
        accepts=lambda text: guard.accepts(text.rstrip("/").rpartition("/")[2]),
        exempt_kinds=guard.exempt_kinds - {"paths"},
    )


@cache
def make_delimiter_guard(delimiter: str) -> Guard:
    """Return a guard that rejects text containing `delimiter`."""
    return Guard(lambda text: delimiter not in text, f"text with no {delimiter}")


@cache
def make_heredoc_guard(delimiter: str, strips_tabs: bool, has_adjacent_text: bool) -> Guard:
    """Return a guard for text in a quoted here-document.

    `has_adjacent_text` is true if the text next to the placeholder could combine with the value to form `delimiter`.
    """

    def is_line_preserved(line: str) -> bool:
        suffix = line.lstrip(delimiter)
        if (has_adjacent_text or suffix != line) and not suffix[:1].isascii():
            return False  # dash drops a non-ASCII byte that follows a prefix of the delimiter.
        return line != delimiter and not (strips_tabs and line.startswith("\t"))

    def is_text_preserved(text: str) -> bool:
        lines = text.split("\n")
        if has_adjacent_text and (lines[0] in delimiter or lines[-1] in delimiter):
            return False
        return all(map(is_line_preserved, lines))

    tab_clause = " and starts no line with a tab" if strips_tabs else ""
    return Guard(is_text_preserved, f"text that cannot form the delimiter line {delimiter!r}{tab_clause}")
