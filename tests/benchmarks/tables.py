"""The row types for results, and their Markdown tables."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple


class Speedup(NamedTuple):
    """The times of Dunnage and of a baseline, where Dunnage is expected to be faster."""

    title: str
    dunnage_seconds: float
    baseline_title: str
    baseline_seconds: float

    HEADER = "| Work | Dunnage | Beside | Its time | Times as fast |\n|---|--:|---|--:|--:|"

    def format_cells(self):
        return [*_format_comparison(self), _format_ratio(self.baseline_seconds / self.dunnage_seconds)]


class Overhead(Speedup):
    """The times of Dunnage and of a baseline that does only part of its work."""

    HEADER = "| Work | Dunnage | Beside | Its time | Times as long |\n|---|--:|---|--:|--:|"

    def format_cells(self):
        return [*_format_comparison(self), _format_ratio(self.dunnage_seconds / self.baseline_seconds)]


class Growth(NamedTuple):
    """The cost of an operation at one size and at ten times that size."""

    title: str
    small_cost: float
    large_cost: float
    format_cost: Callable[[float], str]

    HEADER = "| Work | Cost | At ten times the size | Growth |\n|---|--:|--:|--:|"

    def format_cells(self):
        costs = map(self.format_cost, (self.small_cost, self.large_cost))
        return [self.title, *costs, _format_ratio(self.large_cost / self.small_cost)]


class Figure(NamedTuple):
    """A result that has no baseline."""

    title: str
    result: str

    HEADER = "| Work | Dunnage |\n|---|---|"

    def format_cells(self):
        return list(self)


def print_tables(rows):
    """Print each row as soon as it is measured. A row of a different type starts a new table."""
    for row_type, table in groupby(rows, type):
        print(f"\n{row_type.HEADER}")
        for row in table:
            print(f"| {' | '.join(row.format_cells())} |", flush=True)


def format_duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def format_mebibytes(byte_count):
    return f"{byte_count / 2**20:.0f} MiB"


def _format_comparison(row):
    return row.title, format_duration(row.dunnage_seconds), row.baseline_title, format_duration(row.baseline_seconds)


def _format_ratio(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 2}f}x"
