"""The environment variables that disable or limit the history."""

import logging
import math
import os
from functools import cache
from typing import NamedTuple

_TRUE_VALUES = ("", "on", "1", "true", "yes")
_FALSE_VALUES = ("off", "0", "false", "no")


class RetentionLimits(NamedTuple):
    """The maximum age of a record, and the maximum total size of the records and their logs."""

    max_age_seconds: float
    max_bytes: float


def is_enabled() -> bool:
    """Return whether calls are recorded. An invalid `DUNNAGE_HISTORY` disables the history."""
    value = os.environ.get("DUNNAGE_HISTORY", "").strip().lower()
    if value not in _TRUE_VALUES + _FALSE_VALUES:
        warn_once(f"DUNNAGE_HISTORY must be on or off, got {value!r}. No calls are recorded.")
    return value in _TRUE_VALUES


def read_limits() -> RetentionLimits:
    """Return the limits that the environment sets."""
    return RetentionLimits(
        max_age_seconds=_read_limit("DUNNAGE_HISTORY_DAYS", 30) * 86400,
        max_bytes=_read_limit("DUNNAGE_HISTORY_MB", 500) * 1e6,
    )


@cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, unless this process has already logged it."""
    logging.getLogger("dunnage").warning("%s", message)


def _read_limit(variable_name: str, default: float) -> float:
    text = os.environ.get(variable_name) or str(default)
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    # The user may have intended a higher limit, so falling back to the default could delete records that they need.
    warn_once(f"{variable_name} must be a positive number, got {text!r}. That limit is not applied.")
    return math.inf
