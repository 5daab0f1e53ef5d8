"""Click parameter types for a number with a unit."""

import re
from collections.abc import Mapping
from typing import Any

import click


class Quantity(click.ParamType[int]):
    """Parses a number with a unit into an integer count of the base unit. Only 0 may omit the unit."""

    def __init__(self, name: str, unit_factors: Mapping[str, int], examples: str) -> None:
        self.name = name
        self._unit_factors = unit_factors
        self._examples = examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        """Parse the option's text."""
        match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", value.strip().lower())
        if not match or (match[2] not in self._unit_factors and match[0] != "0"):
            self.fail(f"invalid {self.name} {value!r}. Write it with a unit, such as {self._examples}.", param, ctx)
        return round(float(match[1]) * self._unit_factors.get(match[2], 0))


_BYTES_PER_UNIT = {"b": 1} | {
    prefix + suffix: (1024 if "i" in suffix else 1000) ** exponent
    for exponent, prefix in enumerate("kmgtp", 1)
    for suffix in ("", "b", "i", "ib")
}
SIZE = Quantity("size", _BYTES_PER_UNIT, "500MB or 16Gi")
AGE = Quantity("age", {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}, "90min, 12h, 30d or 2w")
