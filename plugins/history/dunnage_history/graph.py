"""Lay out the graph of a run's tasks in columns. Its size is bounded for any number of calls."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from dunnage_history.producers import ProducerIndex
from dunnage_history.store import CallRow

_MAX_NODES = 100
_MAX_EDGES = 300
_NODE_WIDTH, _NODE_HEIGHT = 168, 48
_COLUMN_GAP, _ROW_GAP = 48, 16


class TaskGraph(NamedTuple):
    """The geometry of the graph, in pixels.

    Attributes:
        positions: The top left corner of each task's node, by the task's name.
        edge_paths: The SVG path of each edge, by the names of its parent task and its child task.
        omitted_count: The number of tasks and edges that exceed the limits.
    """

    positions: dict[str, tuple[int, int]]
    edge_paths: dict[tuple[str, str], str]
    omitted_count: int
    width: int
    height: int
    node_width: int = _NODE_WIDTH
    node_height: int = _NODE_HEIGHT


def lay_out_graph(calls: Sequence[CallRow], index: ProducerIndex) -> TaskGraph | None:
    """Return the graph of the tasks of `calls`, or None if no task took a result of another."""
    all_names = list(dict.fromkeys(call.task for call in calls))
    all_edges = _list_edges(calls, index) if len(all_names) > 1 else []
    names = all_names[:_MAX_NODES]
    edges = [edge for edge in all_edges if edge[0] in names and edge[1] in names][:_MAX_EDGES]
    if not edges:
        return None
    columns = _assign_columns(names, edges)
    # An edge that skips a column gets a row of its own there, so that it crosses no node.
    routes: dict[tuple[str, str], list[_SlotKey]] = {
        edge: [edge[0], *((edge[0], column) for column in range(columns[edge[0]] + 1, columns[edge[1]])), edge[1]]
        for edge in edges
    }
    slots = _assign_slots(columns, routes.values())
    positions = {
        key: (column * (_NODE_WIDTH + _COLUMN_GAP) + 1, row * (_NODE_HEIGHT + _ROW_GAP) + 1)
        for key, (column, row) in slots.items()
    }
    return TaskGraph(
        {name: positions[name] for name in names},
        {edge: _format_path([positions[key] for key in route]) for edge, route in routes.items()},
        len(all_names) - len(names) + len(all_edges) - len(edges),
        max(x for x, _ in positions.values()) + _NODE_WIDTH + _COLUMN_GAP // 2,
        max(y for _, y in positions.values()) + _NODE_HEIGHT + 1,
    )


def _list_edges(calls: Sequence[CallRow], index: ProducerIndex) -> list[tuple[str, str]]:
    task_names = {call.id: call.task for call in calls}
    edges: dict[tuple[str, str], None] = {}
    seen_futures = set()  # The calls of a scatter may all take one large gather.
    for call in calls:
        parent_ids = index.list_file_parent_ids(call)
        for group in index.list_group_keys(call):
            if (call.task, group) not in seen_futures:
                seen_futures.add((call.task, group))
                parent_ids += index.load_group(group)
        edges |= {(task_names[parent_id], call.task): None for parent_id in parent_ids if parent_id in task_names}
    return [(parent, child) for parent, child in edges if parent != child]


def _assign_columns(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Return the length of the longest path to each task. A cycle is cut at the task that was called first."""
    parents = {name: [parent for parent, child in edges if child == name] for name in names}
    columns: dict[str, int] = {}
    while remaining_names := [name for name in names if name not in columns]:
        ready_names = (name for name in remaining_names if all(parent in columns for parent in parents[name]))
        name = next(ready_names, remaining_names[0])
        columns[name] = max((columns[parent] + 1 for parent in parents[name] if parent in columns), default=0)
    return columns


type _SlotKey = str | tuple[str, int]
"""A task's name, or the name of an edge's parent and a column that the edge passes through."""


def _assign_slots(columns: Mapping[str, int], routes: Iterable[Sequence[_SlotKey]]) -> dict[_SlotKey, tuple[int, int]]:
    """Return the column and row of each node and waypoint. A column is sorted by the mean row of the predecessors."""
    predecessors: defaultdict[_SlotKey, list[_SlotKey]] = defaultdict(list, {name: [] for name in columns})
    for route in routes:
        for previous_key, key in pairwise(route):
            predecessors[key].append(previous_key)
    slots: dict[_SlotKey, tuple[int, int]] = {}

    def compute_mean_row(key: _SlotKey) -> float:
        return fmean([slots[previous][1] for previous in predecessors[key] if previous in slots] or [0])

    for column in range(max(columns.values()) + 1):
        keys = [key for key in predecessors if (columns[key] if isinstance(key, str) else key[1]) == column]
        slots |= {key: (column, row) for row, key in enumerate(sorted(keys, key=compute_mean_row))}
    return slots


def _format_path(corners: Sequence[tuple[int, int]]) -> str:
    """Return a curve from the right side of the first slot, through the others, to the left side of the last."""
    segments = []
    for (start_x, start_y), (end_x, end_y) in pairwise((x, y + _NODE_HEIGHT // 2) for x, y in corners):
        start_x, offset = start_x + _NODE_WIDTH, _COLUMN_GAP // 2
        segments.append(f"{start_x} {start_y}C{start_x + offset} {start_y} {end_x - offset} {end_y} {end_x} {end_y}")
    return f"M{'L'.join(segments)}"
