"""Expand the quotes, escapes and variables in a word of a Dockerfile, as BuildKit does."""

import re
from collections.abc import Callable

type VariableLookup = Callable[[str], str | None]
"""Returns the value of a variable, or None if it is unset."""

_VARIABLE = re.compile(r"(?P<name>\d+|\w+)|\{(?P<braced_name>\w+)(?P<operator>\}|:?[-+?]|##?|%%?|//?)")


def expand_word(word: str, get_variable: VariableLookup, escape_character: str) -> str:
    """Return the value of `word`. Raise ValueError if its syntax is invalid or a required variable is unset."""
    try:
        return _WordReader(word, get_variable, escape_character).read_until("")
    except ValueError as error:
        raise ValueError(f"cannot expand {word}: {error}") from None


class _WordReader:
    def __init__(self, word: str, get_variable: VariableLookup, escape_character: str) -> None:
        self._word = word
        self._offset = 0
        self._get_variable = get_variable
        self._escape_character = escape_character

    def read_until(self, terminator: str, *, is_pattern: bool = False) -> str:
        """Return the expansion of the text before `terminator`, which is "" for the end of the word."""
        result = ""
        while (character := self._read_character()) != terminator:
            if not character:
                raise ValueError(f"a closing {terminator} is missing")
            if terminator == "'":
                result += character
            elif character == "$":
                result += self._read_variable()
            elif character == self._escape_character:
                escaped = self._read_character()
                is_literal = is_pattern or (terminator == '"' and escaped not in ('"', "$", character))
                result += character + escaped if is_literal else escaped
            elif character in "'\"" and terminator != '"':
                result += self.read_until(character)
            else:
                result += character
        return result

    def _read_character(self) -> str:
        self._offset += 1
        return self._word[self._offset - 1 : self._offset]

    def _read_variable(self) -> str:
        if not (match := _VARIABLE.match(self._word, self._offset)):
            if self._word.startswith("{", self._offset):
                raise ValueError("unsupported syntax after ${")
            return "$"
        self._offset = match.end()
        name, operator = match["name"] or match["braced_name"], match["operator"] or "}"
        value = self._get_variable(name)
        if operator == "}":
            return value or ""
        if operator[0] in "#%/":
            return self._apply_pattern(value or "", operator)
        operand = self.read_until("}")
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            return operand if is_set else ""
        if operator[-1] == "?" and not is_set:
            raise ValueError(f"{name} has no value")
        return (value or "") if is_set else operand

    def _apply_pattern(self, value: str, operator: str) -> str:
        """Read the operands of `operator`, and remove or replace the matching part of `value`."""
        pattern = self.read_until("/" if operator[0] == "/" else "}", is_pattern=True)
        tokens = re.findall(r"\\.|.", pattern)
        regex = re.compile("".join({"*": ".*", "?": "."}.get(token) or re.escape(token[-1]) for token in tokens))
        if operator[0] == "/":
            replacement = self.read_until("}", is_pattern=True)
            # Unlike Python, Go does not replace an empty match that directly follows another match.
            count = 1 if operator == "/" or set(tokens) == {"*"} else 0
            return regex.sub(lambda _: replacement, value, count=count)
        splits = [(value[:index], value[index:]) for index in range(len(value) + 1)]
        if operator[0] == "#":
            remainders = [suffix for prefix, suffix in splits if regex.fullmatch(prefix)]
        else:
            remainders = [prefix for prefix, suffix in splits if regex.fullmatch(suffix)]
        return (min if len(operator) == 2 else max)(remainders, key=len, default=value)
