"""Run maps, combine futures into graphs whose shape depends on results, and scope groups of calls."""

lazy from dunnage.graphs._gather import gather
lazy from dunnage.graphs._task_group import TaskGroup
lazy from dunnage.graphs._temporary import temporary_outputs

__all__ = ["TaskGroup", "gather", "temporary_outputs"]
