"""Converts a task for the Flyte SDK. The SDK is optional and slow to import, so it is loaded on first use."""

import re
from importlib.util import find_spec
from typing import Any

from dunnage import ContainerTask, PodTemplate
from dunnage.errors import DefinitionError, PluginError
from dunnage_flyteidl.cluster import cluster_differences, warn_about_differences
from dunnage_flyteidl.portability import check_portability
lazy from dunnage_flyteidl.sdk_task import FlyteTask, build_flyte_task


def to_flyte_task(task: ContainerTask[..., Any], environment: str | None = None) -> FlyteTask:
    """Wrap `task` as a Flyte SDK task, for `flyte.run(result, ...)` and `flyte.deploy(result.environment)`.

    The result belongs to a new `TaskEnvironment` named `environment`, which defaults to a name derived from the task's.
    """
    if find_spec("flyte") is None:
        raise PluginError("to_flyte_task requires the Flyte SDK: pip install flyte")
    check_portability(task)
    if task.options.entrypoint is not None:
        raise DefinitionError(
            "the Flyte SDK cannot replace an image's ENTRYPOINT. Pass task.override(entrypoint=None) "
            "if the image has none, or register the result of get_task_spec."
        )
    if isinstance(task.options.pod_template, PodTemplate):
        raise DefinitionError(
            "to_flyte_task does not support a PodTemplate object. "
            "Set pod_template to the name of a template on the cluster, or register the result of get_task_spec."
        )
    environment_name = environment or "-".join(re.findall(r"[a-z0-9]+", task.name.lower())) or "dunnage"
    try:
        flyte_task = build_flyte_task(task, environment_name)
    except ValueError as error:
        raise DefinitionError(f"the Flyte SDK rejected task {task.name!r}: {error}") from error
    warn_about_differences(task, cluster_differences(task))
    return flyte_task
