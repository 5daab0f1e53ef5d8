"""Dates, times and durations as Dunnage inputs and outputs."""

from datetime import date, datetime, time, timedelta

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [_make_offer(cls) for cls in (datetime, date, time, timedelta)]


def _make_offer(cls: type) -> Offer:
    """Return an offer for exactly `cls`. The values of a subclass would be decoded as the base class."""
    target = f"dunnage_datetime.transformers:{cls.__name__.title()}Transformer"
    return Offer(lambda hint: hint is cls, target, Priority.BUILT_IN)
