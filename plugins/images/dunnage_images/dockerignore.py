"""Parse a `.dockerignore` file with the semantics of Docker's matcher, moby/patternmatcher, which differ from git's."""

import posixpath
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dunnage.errors import ImageError

DOCKERIGNORE_NAME = ".dockerignore"

_SPECIAL_CHARACTERS = frozenset("*?[]\\")
_WILDCARD_REGEXES = frozendict({"**/": "(?:.*/)?", "**": "(?:.*/)?", "*": "[^/]*", "?": "[^/]", "^": "^"})
# Docker passes escapes and character classes on to Go's regex engine, where `\d`, `[[:alpha:]]` and `[*]` do not mean
# what they mean in a glob. These tokens match only the forms that do.
_ESCAPED_CHARACTER = r"\\[ -/:-@\[-`{-~]"
_CLASS_CHARACTER = rf"(?:{_ESCAPED_CHARACTER}|(?!\[:)[^\]\\*?])"
_CLASS_RANGE = re.compile(rf"({_CLASS_CHARACTER})(?:-({_CLASS_CHARACTER}))?")
_TOKEN = re.compile(rf"\*\*/?|\[(?P<negation>\^?+)(?P<ranges>{_CLASS_CHARACTER}+)\]|{_ESCAPED_CHARACTER}|.")


class _Rule(NamedTuple):
    pattern: str
    regex: re.Pattern[str]
    is_negated: bool


class _MatchResult(NamedTuple):
    is_excluded: bool
    rule_mask: int  # Bit N is set if rule N applied to the path or to one of its ancestors.


class IgnoreRules:
    """The patterns of one file. Each is anchored at the file's directory, and the last match wins."""

    def __init__(self, text: str) -> None:
        self._rules = [_parse_rule(line.strip()) for line in text.split("\n") if line.strip() and line[0] != "#"]
        self._results_by_path = {"": _MatchResult(is_excluded=False, rule_mask=0)}

    def is_excluded(self, path: str) -> bool:
        """Return whether `path`, relative to the file's directory, is excluded."""
        return (self._results_by_path.get(path) or self._match_path(path)).is_excluded

    def may_include_descendants(self, directory: str) -> bool:
        """Return whether a negated pattern could include a path inside the excluded `directory`."""
        first_segment = directory.partition("/")[0]
        pattern_segments = (rule.pattern.partition("/")[0] for rule in self._rules if rule.is_negated)
        return any(segment == first_segment or set(segment) & _SPECIAL_CHARACTERS for segment in pattern_segments)

    def _match_path(self, path: str) -> _MatchResult:
        parent = path.rpartition("/")[0]
        rule_mask = (self._results_by_path.get(parent) or self._match_path(parent)).rule_mask
        is_excluded = False
        for index, rule in enumerate(self._rules):
            # As in Docker, a rule that would not change a directory's result is not inherited by its contents.
            if rule_mask >> index & 1 or (rule.is_negated == is_excluded and rule.regex.fullmatch(path)):
                rule_mask |= 1 << index
                is_excluded = not rule.is_negated
        result = self._results_by_path[path] = _MatchResult(is_excluded, rule_mask)
        return result


def read_ignore_rules(path: Path) -> IgnoreRules:
    """Read the file at `path` and return its rules. Parsing is cached by content."""
    try:
        return _parse_rules(path.read_text("utf-8-sig", "surrogateescape", newline=""))
    except ValueError as error:
        raise ImageError(f"{path} has {error}") from None


_parse_rules = lru_cache(maxsize=16)(IgnoreRules)


def _parse_rule(line: str) -> _Rule:
    if line == "!":
        raise ValueError("the invalid pattern `!`: a path must follow it")
    pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
    try:
        return _Rule(pattern, re.compile(_translate_pattern(pattern), re.DOTALL), line.startswith("!"))
    except (ValueError, re.PatternError) as error:
        raise ValueError(f"the invalid pattern `{line}`: {error}") from None


def _translate_pattern(pattern: str) -> str:
    """Return the regex for the paths that `pattern` matches."""
    literal_text = pattern.removeprefix("**")
    if _SPECIAL_CHARACTERS.isdisjoint(literal_text) and not literal_text.startswith("/"):
        # Only before literal text does a leading `**` also match part of a name, as in `**.pem`.
        return (".*" if pattern.startswith("**") else "") + re.escape(literal_text)
    regex = ""
    for token in _TOKEN.finditer(pattern):
        if token["ranges"]:
            ranges = _CLASS_RANGE.findall(token["ranges"])
            members = ("-".join(re.escape(bound[-1]) for bound in bounds if bound) for bounds in ranges)
            regex += f"[{token['negation']}{''.join(members)}]"
        elif token[0] == "[":
            raise ValueError("`[` must start a closed class of characters and ranges, without `*`, `?` or `[:name:]`")
        elif token[0] == "\\":
            raise ValueError("a backslash must precede a punctuation character or a space; separate paths with `/`")
        elif token[0] == "**" and token.end() == len(pattern):
            regex += ".*"
        elif token[0] == "^" and _SPECIAL_CHARACTERS.isdisjoint(literal_text.removesuffix("**")):
            regex += r"\^"  # Docker compares such a pattern as a string. In any other, `^` is a regex anchor.
        else:
            regex += _WILDCARD_REGEXES.get(token[0]) or re.escape(token[0][-1])
    return regex
