"""The variable `DUNNAGE_PROGRESS`."""

import logging
from functools import cache

lazy from dunnage.storage import get_variable


def get_progress_mode() -> str:
    """Return `auto`, `on` or `off`."""
    return _parse_mode(get_variable("DUNNAGE_PROGRESS") or "auto")


@cache
def _parse_mode(value: str) -> str:
    if value.lower() in ("auto", "on", "off"):
        return value.lower()
    logging.getLogger("dunnage").warning("DUNNAGE_PROGRESS=%r is ignored: it must be auto, on or off.", value)
    return "auto"
