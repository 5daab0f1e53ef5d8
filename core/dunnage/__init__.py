"""Run any container image as a typed Python function."""

import pkgutil
import sys

lazy from dunnage._definition.annotations import Flag, Glob
lazy from dunnage._definition.image_steps import ImageStep
lazy from dunnage._definition.images import Image
lazy from dunnage._definition.interface import REQUIRED, Docstring, NativeInterface
lazy from dunnage._definition.limits import limits
lazy from dunnage._definition.options import Options
lazy from dunnage._definition.policies import Backoff, Cache, Duration, RetryStrategy, Timeout, to_seconds
lazy from dunnage._definition.resources import GPU, Mount, PodTemplate, Resources
lazy from dunnage._definition.sandbox import Sandbox
lazy from dunnage._definition.secrets import Secret
lazy from dunnage._definition.streams import Stderr, Stdout, get_stream
lazy from dunnage._execution.futures import GraphFuture, TaskFuture
lazy from dunnage._execution.record import CallRecord, Result
lazy from dunnage._staging.inputs.plan import AllInputs
lazy from dunnage._system.progress import Progress
lazy from dunnage._types.engine import TypeEngine, TypeTransformer
lazy from dunnage._types.relocation import Temporary
lazy from dunnage._types.sidecars import Sidecars
lazy from dunnage.command._file_names import FileName
lazy from dunnage.graphs import TaskGroup, gather, temporary_outputs
lazy from dunnage.hookspecs import Encoding, TaskSerializer, hookimpl
lazy from dunnage.plugins import Offer, Plugins
lazy from dunnage.storage._dir import Dir
lazy from dunnage.storage._file import File
lazy from dunnage.task import ContainerTask, container_task
lazy from dunnage.types._output import Output
lazy from dunnage.types._table_reference import DataFrame

__all__ = [
    "GPU",
    "REQUIRED",
    "AllInputs",
    "Backoff",
    "Cache",
    "CallRecord",
    "ContainerTask",
    "DataFrame",
    "Dir",
    "Docstring",
    "Duration",
    "Encoding",
    "File",
    "FileName",
    "Flag",
    "Glob",
    "GraphFuture",
    "Image",
    "ImageStep",
    "Mount",
    "NativeInterface",
    "Offer",
    "Options",
    "Output",
    "Plugins",
    "PodTemplate",
    "Progress",
    "Resources",
    "Result",
    "RetryStrategy",
    "Sandbox",
    "Secret",
    "Sidecars",
    "Stderr",
    "Stdout",
    "TaskFuture",
    "TaskGroup",
    "TaskSerializer",
    "Temporary",
    "Timeout",
    "TypeEngine",
    "TypeTransformer",
    "container_task",
    "gather",
    "get_stream",
    "hookimpl",
    "limits",
    "temporary_outputs",
    "to_seconds",
]

__version__ = "0.2.0"

# Other distributions provide subpackages, and an editable install leaves each in its own directory.
__path__ = pkgutil.extend_path(__path__, __name__)


class _MissingSubpackageFinder:
    """The last import finder. It names the distribution of a subpackage that no other finder has located."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in {f"dunnage.{member}" for member in ("backends", "command", "graphs", "plan", "testing", "types")}:
            raise ModuleNotFoundError(f"{name} requires the package {name.replace('.', '-')}", name=name)


sys.meta_path.append(_MissingSubpackageFinder)
