"""Turn a failure that the container reported into the caller's error, with the remedy for an unsuitable image."""

import sys
from collections.abc import Mapping
from functools import cache
lazy from importlib.metadata import packages_distributions

from dunnage.errors import ContainerFailed, DunnageError, OutputError
from dunnage_python.container.protocol import Failure

_CALLER_VERSION = "{}.{}".format(*sys.version_info)


def make_failure_error(task_name: str, failure: Failure, logs: str) -> DunnageError:
    if failure.kind == "result":
        error = OutputError(f"task {task_name!r}: {failure.summary}")
        error.logs = logs
        return error
    verb = "could not be loaded in its image:" if failure.kind == "loading" else "raised"
    lines = [f"task {task_name!r} {verb} {failure.summary}", failure.traceback, _find_remedy(failure)]
    return ContainerFailed("\n".join(filter(None, lines)), 1, logs)


def make_no_result_error(task_name: str, logs: str) -> ContainerFailed:
    return ContainerFailed(
        f"task {task_name!r} exited with status 0, but its function did not return. Either the function ended its "
        "process, or the image's ENTRYPOINT does not run its arguments, in which case set entrypoint=[].",
        0,
        logs,
    )


def _find_remedy(failure: Failure) -> str:
    version, package = failure.python_version, failure.missing_module.partition(".")[0]
    newer_image = f"Use an image with Python {_CALLER_VERSION}, such as Image.from_debian_base(),"
    if failure.is_syntax_error and version != _CALLER_VERSION:
        return f"The image has Python {version}. {newer_image} or use only the syntax of {version}."
    if package in sys.stdlib_module_names:
        return (
            f"The image's Python {version} has no module {failure.missing_module}. {newer_image} or do not import it."
        )
    if package and package == failure.missing_module:
        # A module's name is often not that of its distribution.
        arguments = ", ".join(f'"{name}"' for name in _list_distributions().get(package, ())) or "..."
        return f"The image has no module {package}. Add its package, as in image.with_pip_packages({arguments})."
    return ""


@cache
def _list_distributions() -> Mapping[str, list[str]]:
    return packages_distributions()
