"""What the core's maps and futures call through the hook `dunnage_graphs`."""

lazy from dunnage.graphs._arguments import Arguments
lazy from dunnage.graphs._backlog import backlog
lazy from dunnage.graphs._exit import watch_operation
lazy from dunnage.graphs._indexing import select_item
lazy from dunnage.graphs._maps import Map
lazy from dunnage.graphs._then import chain_function

__all__ = ["Arguments", "Map", "backlog", "chain_function", "select_item", "watch_operation"]
