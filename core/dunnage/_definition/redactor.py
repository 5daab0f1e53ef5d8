"""Redact the values of secrets from logs and errors."""

import re
from collections.abc import Iterable, Iterator
lazy import base64
lazy from urllib.parse import unquote_to_bytes

_PIECE = re.compile(rb"""(?P<plain>[A-Za-z0-9]+)|(?P<quotes>['"\\]+)|(?P<mark>[ -~])|(?P<unprintable>[^ -~]+)""")
# A run continues after a line break if it has filled a line, so that wrapped base64 is matched as one text.
_BASE64_RUN = re.compile(rb"(?:[\w+/-]|%2[BFbf]|(?<=[\w+/-]{40})\r?\n *(?=[\w+/-])){6,}+(?:=|%3[Dd])*")
_WRAPPED_LINE_END = re.compile(rb"[\w+/-]{40}\r?\n\Z")
_BASE64_WINDOW = 6  # Shorter texts occur by chance.
_MAX_ESCAPED_LENGTH = 12  # the length of one byte of a secret after it has been escaped twice


class Redactor:
    """Redacts secrets, also where a shell's trace, JSON, Python's repr, a URL or base64 has encoded them.

    Logs are processed line by line, so each line of a secret is redacted separately.

    Attributes:
        max_match_length: The maximum length of one redacted match in bytes, or 0 if there are no secrets.
    """

    max_match_length = 0
    # Each call has an instance, and most calls have no secrets.
    _lines: frozenset[bytes] = frozenset()
    _base64_windows: frozenset[bytes] = frozenset()
    _pattern: re.Pattern[bytes] | None = None

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self.add(secrets)

    def add(self, secrets: Iterable[bytes]) -> None:
        """Add `secrets` to those that are redacted."""
        for secret in secrets:
            lines = [line.strip() for line in secret.splitlines()]
            # A lone brace of a JSON key file reveals nothing, and redacting it would garble the logs.
            self._lines |= {line for line in lines if len(line) > (3 if len(lines) > 1 else 0)}
            if 0 < len(secret := secret.strip()) < _BASE64_WINDOW:  # Its encoding may be shorter than a window.
                self._lines |= {base64.b64encode(secret), base64.b64encode(secret + b"\n")}
            for encoded in _list_base64_encodings(secret):
                self._base64_windows |= set(_iter_windows(encoded))
        if lines_by_length := sorted(self._lines, key=len, reverse=True):
            self.max_match_length = len(lines_by_length[0]) * _MAX_ESCAPED_LENGTH
            self._pattern = re.compile(b"|".join(_PIECE.sub(_make_piece_pattern, line) for line in lines_by_length))

    def redact(self, data: bytes) -> bytes:
        """Return `data` with each secret replaced by `***`."""
        return _BASE64_RUN.sub(self._redact_base64, self._pattern.sub(b"***", data)) if self._pattern else data

    def redact_text(self, text: str) -> str:
        """Return `text` with each secret replaced by `***`."""
        return self.redact(text.encode(errors="replace")).decode(errors="replace") if self._pattern else text

    def find_safe_end(self, data: bytes, end: int) -> int:
        """Return the last line end up to `end` that does not divide wrapped base64."""
        while self._pattern and _WRAPPED_LINE_END.search(data, max(end - 42, 0), end):
            end = data.rfind(b"\n", 0, end - 1) + 1
        return end

    def _redact_base64(self, match: re.Match[bytes]) -> bytes:
        run = unquote_to_bytes(match[0]).translate(bytes.maketrans(b"-_", b"+/"), b" \r\n")
        return match[0] if self._base64_windows.isdisjoint(_iter_windows(run)) else b"***"


def _iter_windows(text: bytes) -> Iterator[bytes]:
    return (text[start : start + _BASE64_WINDOW] for start in range(len(text) - _BASE64_WINDOW + 1))


def _list_base64_encodings(secret: bytes) -> Iterator[bytes]:
    """Yield the characters that `secret` determines inside a longer base64 text."""
    for offset in range(3):  # Three bytes are encoded at a time, so the characters depend on the alignment.
        yield base64.b64encode(bytes(offset) + secret)[(0, 2, 3)[offset] : (offset + len(secret)) * 4 // 3]


def _make_piece_pattern(piece: re.Match[bytes]) -> bytes:
    """Return a pattern that matches one piece of a secret under any escaping."""
    text = piece[0]
    match piece.lastgroup:
        case "quotes":
            return rb"""(?:['"\\]|%%2[27]|%%5[Cc]){1,%d}""" % (len(text) * _MAX_ESCAPED_LENGTH)
        case "mark":
            alternatives = rb"\\{0,4}%s|(?i:%%%02x)" % (re.escape(text), text[0])
            return rb"(?:%s%s)" % (alternatives, rb"|\+" if text == b" " else b"")
        case "unprintable":
            escape = rb"\\{1,4}(?:[0-7]{3}|x\w\w|u\w{4}|[abefnrtvE])|%\w\w"
            return rb"(?:%s|(?:%s){1,%d})" % (re.escape(text), escape, len(text))
    return text
