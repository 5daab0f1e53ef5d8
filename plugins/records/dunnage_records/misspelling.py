"""Distinguish a misspelled field name from an unrelated key."""

import re
from difflib import SequenceMatcher
from functools import lru_cache


@lru_cache(maxsize=10_000)
def is_misspelling(key: str, field_name: str) -> bool:
    """Return whether `key` differs from `field_name` only by case, separators or a typo.

    Different numbers are never a typo: `q20_rate` is not a misspelling of `q30_rate`.
    """
    if len(key) > 2 * len(field_name) + 10:
        return False
    actual, expected = (re.sub(r"[\W_]", "", text.casefold()) for text in (key, field_name))
    if re.findall(r"\d+", actual) != re.findall(r"\d+", expected):
        return False
    if len(actual) == len(expected):
        mismatches = [index for index, character in enumerate(actual) if character != expected[index]]
        is_transposition = (
            len(mismatches) == 2 and mismatches[1] == mismatches[0] + 1 and sorted(actual) == sorted(expected)
        )
        if not mismatches or (len(actual) > 3 and (len(mismatches) == 1 or is_transposition)):
            return True
    return SequenceMatcher(None, actual, expected).ratio() >= 0.85
