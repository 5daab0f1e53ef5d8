"""Dunnage beside the Flyte SDK, in one run. See docs/performance.md."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: float
    theirs: float
    target: float
