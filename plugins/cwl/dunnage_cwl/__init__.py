"""Command-line tools that are described in the Common Workflow Language, as tasks."""

lazy from dunnage_cwl.files import FileGroup
lazy from dunnage_cwl.task import load_tool

__all__ = ["FileGroup", "load_tool"]
