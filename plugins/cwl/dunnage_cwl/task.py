"""A CWL tool as a task."""

import os
from functools import cached_property
from typing import Any, Unpack

from dunnage import ContainerTask, Image
from dunnage.hookspecs import OptionArguments, TaskDefinition
from dunnage_cwl.definition import ToolDefinition
from dunnage_cwl.description.loading import load_description
from dunnage_cwl.description.model import Description
from dunnage_cwl.interface import ToolInterface
from dunnage_cwl.requirements import get_declared_options, select_image


class ToolTask(ContainerTask[..., Any]):
    """A task whose `interface` has a description. Its `command` is only the program, for display."""

    task_type = "cwl"
    interface: ToolInterface

    def get_definition(self) -> TaskDefinition:
        return self._tool_definition

    @cached_property
    def _tool_definition(self) -> ToolDefinition:
        return ToolDefinition(self.interface.description, super().get_definition())


def load_tool(
    source: str | os.PathLike[str],
    *,
    name: str | None = None,
    image: str | Image | None = None,
    **options: Unpack[OptionArguments],
) -> ContainerTask[..., Any]:
    """Return the task of a CommandLineTool of CWL v1.0, v1.1 or v1.2. Raises DefinitionError if it is invalid.

    Args:
        source: Its path or URL. For a packed document, `#ID` may follow, and the default is `#main`.
        name: The name of the task, by default that of the file.
        image: Replaces the image of its DockerRequirement.
        options: Any options of a task. They replace those that the description sets.
    """
    return create_task(load_description(os.fspath(source)), name, image, options)


def create_task(
    description: Description, name: str | None, image: str | Image | None, options: OptionArguments
) -> ToolTask:
    command = [word for word in description.process["baseCommand"] if "{{" not in word]
    task = ToolTask.from_interface(
        name or description.process["name"],
        image or select_image(description),
        command,
        ToolInterface.from_description(description),
        **{**get_declared_options(description), **options},
    )
    task.get_definition()  # Report an invalid option now, not at the first call.
    return task
