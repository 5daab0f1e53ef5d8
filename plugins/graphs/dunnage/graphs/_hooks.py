"""The entry point. Every program imports this module, so it refers to the implementation by name."""

from dunnage.hookspecs import hookimpl
from dunnage.plugins import Offer, Priority


@hookimpl
def dunnage_graphs() -> list[Offer]:
    return [Offer("default", "dunnage.graphs._provider", Priority.BUILT_IN)]
