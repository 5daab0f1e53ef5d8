"""Python functions as Dunnage tasks."""

from typing import Any

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority
lazy from dunnage_python.task import BatchedTask, PythonTask, python_task

__all__ = ["BatchedTask", "PythonTask", "python_task"]


@hookimpl
def dunnage_options() -> list[Offer]:
    return [Offer("batch_size", "dunnage_python.batch_interface:BATCH_SIZE_OPTION", Priority.BUILT_IN)]


@hookimpl
def dunnage_converters() -> list[Offer]:
    return [Offer(_is_json_output, "dunnage_python.shipping.json_outputs:make_converter", Priority.BUILT_IN)]


def _is_json_output(hint: Any) -> bool:
    return any(type(item).__name__ == "JsonOutput" for item in getattr(hint, "__metadata__", ()))
