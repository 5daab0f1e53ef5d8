"""Reports the differences between a task's behavior on a Flyte cluster and in a local run."""

import re
import warnings
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from dunnage import ContainerTask, PodTemplate, TypeTransformer, get_stream
from dunnage.command import find_placeholders
from dunnage.types import ContainerForm
from dunnage.types.hints import expand, walk
from dunnage.types.literals import (
    BlobType,
    CollectionType,
    DatasetType,
    EnumType,
    LiteralType,
    MapType,
    Simple,
    UnionType,
)
from dunnage_flyteidl.pods import copy_spec_and_primary_container
from dunnage_flyteidl.portability import find_dunnage_placeholders, find_portability_errors, render_command_line


class _Category(StrEnum):
    """A group of types that a cluster treats alike. The value is its description in a message."""

    SCALAR = "a scalar"
    FILE = "a file"
    ENUM = "an enum"
    LIST = "a list"
    DICT = "a dict"
    UNION = "a union or an optional"
    STRUCT = "a structured value"
    TABLE = "a table"
    TIMEDELTA = "a timedelta"
    DATE = "a date"
    BYTES = "bytes"
    NONE = "None"
    PICKLE = "a pickle"


# Any other option is reported as dropped, so that a new option is never omitted silently.
_UNREPORTED_OPTIONS = frozenset(
    # These are serialized.
    {"input_data_dir", "output_data_dir", "metadata_format", "file_input_layout", "resources", "retries", "timeout"}
    | {"cache", "env_vars", "secrets", "service_account", "interruptible", "pod_template", "entrypoint"}
    # Inputs are always writable on a cluster, and the other two do not affect the container.
    | {"writable_inputs", "local_logs", "engine"}
    # `find_portability_errors` reports these.
    | {"publish", "sandbox"}
    # These apply only to `publish`.
    | {"publish_root", "publish_overwrite"}
)
_STAGED_FORMATS = {
    _Category.LIST: "a directory of files named 0, 1 and so on, not as JSON",
    _Category.DICT: "a directory with a file for each key, not as JSON",
    _Category.STRUCT: "MessagePack, not as JSON, and files inside it are not staged",
    _Category.TIMEDELTA: "1m30s, not as 0:01:30",
    _Category.DATE: "a timestamp such as 2024-02-29T00:00:00Z",
}
_TEMPLATE_FORMATS = {
    _Category.LIST: "[a,b], not to JSON",
    _Category.STRUCT: "Go's map[a:1], not to JSON",
    _Category.TIMEDELTA: "seconds:90, not to 0:01:30",
    _Category.DATE: _STAGED_FORMATS[_Category.DATE],
}
_OUTPUT_FORMATS = {
    _Category.STRUCT: "only as a JSON object of at most 1,024 bytes",
    _Category.TIMEDELTA: "only in Go's format, such as 1h30m",
    _Category.DATE: "only as an RFC 3339 timestamp with a time zone",
}
_PORTABLE_CATEGORIES = (_Category.SCALAR, _Category.FILE)


class ClusterWarning(UserWarning):
    """A task behaves differently on a Flyte cluster and locally. `differences` has one message for each cause."""

    differences: tuple[str, ...] = ()


def cluster_differences(task: ContainerTask[..., Any]) -> list[str]:
    """Return a message for each part of `task` that a Flyte cluster would reject, drop or handle differently."""
    return [
        *find_portability_errors(task),
        *_find_input_differences(task),
        *_find_path_differences(task),
        *_find_injection_risks(task),
        *_find_output_differences(task),
        *_find_command_differences(task),
        *_find_pod_differences(task),
        *_find_option_differences(task),
    ]


def find_local_differences(task: ContainerTask[..., Any]) -> list[str]:
    """Return the differences that affect a local run of a task that was written for a cluster."""
    return [*_find_input_differences(task), *_find_command_differences(task), *_find_pod_differences(task)]


def warn_about_differences(task: ContainerTask[..., Any], differences: list[str]) -> None:
    """Issue one `ClusterWarning` for all `differences`, attributed to the caller of the calling function."""
    if differences:
        heading = f"Task {task.name!r} behaves differently on a Flyte cluster and locally:"
        warning = ClusterWarning("\n- ".join([heading, *differences]))
        warning.differences = tuple(differences)
        warnings.warn(warning, stacklevel=3)


def _get_category(transformer: TypeTransformer[Any]) -> _Category:
    match transformer.get_literal_type().kind:
        case UnionType(variants) if any(variant.kind == BlobType(format="PythonPickle") for variant in variants):
            return _Category.PICKLE
        case UnionType():
            return _Category.UNION
        case CollectionType():
            return _Category.LIST
        case MapType():
            return _Category.DICT
        case EnumType():
            return _Category.ENUM
        case BlobType():
            return _Category.FILE
        case DatasetType():
            return _Category.TABLE
        case Simple.STRUCT:
            return _Category.STRUCT
        case Simple.DURATION:
            return _Category.TIMEDELTA
        case Simple.DATETIME if transformer.json_schema().get("format") == "date":
            return _Category.DATE
        case Simple.BINARY:
            return _Category.BYTES
        case Simple.NONE:
            return _Category.NONE
    return _Category.SCALAR


def _contains_table(literal_type: LiteralType) -> bool:
    match literal_type.kind:
        case CollectionType(item_type) | MapType(item_type):
            return _contains_table(item_type)
        case UnionType(variants):
            return any(map(_contains_table, variants))
    return isinstance(literal_type.kind, DatasetType)


def _is_list_of_files(transformer: TypeTransformer[Any]) -> bool:
    return transformer.form is ContainerForm.FILES and _get_category(transformer) is _Category.LIST


def _render_tokens(task: ContainerTask[..., Any]) -> list[str]:
    return [token for tokens in render_command_line(task) for token in tokens]


def _find_placeholder_names(task: ContainerTask[..., Any], kind: str) -> set[str]:
    """Return the names in the placeholders of `kind` that remain in the rendered command line."""
    return {placeholder.name for placeholder in find_placeholders(_render_tokens(task)) if placeholder.kind == kind}


def _command_contains_path(task: ContainerTask[..., Any], path: str) -> bool:
    return any(re.search(rf"{re.escape(path)}(?![\w-])", token) for token in _render_tokens(task))


def _find_input_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    templated_names = _find_placeholder_names(task, "inputs")
    for name, python_type in task.interface.get_input_types().items():
        transformer = task.engine.transformer(python_type)
        category = _get_category(transformer)
        if _contains_table(transformer.get_literal_type()):
            yield f"input {name!r} contains a table, which a cluster cannot stage"
            continue
        if category is _Category.PICKLE:
            yield f"input {name!r} has no Flyte type, so a cluster stages it as a Python pickle"
            continue
        is_templated = name in templated_names
        if is_templated and category in _TEMPLATE_FORMATS:
            yield f"input {name!r} is {category}, whose template a cluster expands to {_TEMPLATE_FORMATS[category]}"
        elif is_templated and category not in (*_PORTABLE_CATEGORIES, _Category.ENUM):
            yield f"input {name!r} is {category}, which a cluster cannot expand in a template"
        if not is_templated or _command_contains_path(task, f"{task.options.input_data_dir}/{name}"):
            yield from _find_staging_differences(name, transformer, task.options.file_input_layout)


def _find_staging_differences(name: str, transformer: TypeTransformer[Any], file_input_layout: str) -> Iterator[str]:
    variants = transformer.variants
    categories = dict.fromkeys(_get_category(variant) for variant in variants if variant.form != ContainerForm.FILES)
    for category in categories:
        if category in _STAGED_FORMATS:
            yield f"input {name!r} is {category}, which a cluster stages as {_STAGED_FORMATS[category]}"
    if any(_get_category(variant) is _Category.NONE for variant in variants):
        yield f"input {name!r} may be None, which a cluster stages as a file that contains null, not as a missing file"
    if file_input_layout == "DIRECT" and any(map(_is_list_of_files, variants)):
        yield f"input {name!r} is a list of files, whose names a cluster does not zero-pad, so a glob sorts 10 before 2"


def _find_path_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    unresolved_names = _find_placeholder_names(task, "paths")
    for kind, name in find_dunnage_placeholders(task):
        if kind == "paths" and name not in unresolved_names:
            yield (
                f"input {name!r} is at {task.options.input_data_dir}/{name} on a cluster, without its original name, "
                "so a tool cannot detect its format from its extension"
            )


def _find_injection_risks(task: ContainerTask[..., Any]) -> Iterator[str]:
    input_types = task.interface.get_input_types()
    names_in_code = dict.fromkeys(
        placeholder.name
        for placeholder in find_placeholders(_render_tokens(task))
        if placeholder.in_code and placeholder.kind == "inputs"
    )
    for name in names_in_code:
        kind = task.engine.to_literal_type(input_types[name]).kind
        if kind in (Simple.STRING, Simple.STRUCT) or isinstance(kind, CollectionType):
            yield (
                f"input {name!r} is interpolated into the script unquoted on a cluster, so its value can run as code; "
                f"read {task.options.input_data_dir}/{name} or pass it as a separate argument"
            )


def _find_output_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    plugins = task.engine.plugins
    for name, python_type in task.interface.outputs.items():
        hints = walk(expand(python_type))
        if any(plugins.find_offer("dunnage_converters", hint, ignore_errors=True) for hint in hints):
            yield f"output {name!r} is read by a plugin's converter, which a cluster does not run"
            continue
        category = _get_category(task.engine.transformer(python_type))
        if stream := get_stream(python_type):
            yield (
                f"output {name!r} is the container's {stream.name.lower()}, which a cluster does not collect; "
                f"write {task.options.output_data_dir}/{name}"
            )
        elif category in _OUTPUT_FORMATS:
            yield f"output {name!r} is {category}, which a cluster reads {_OUTPUT_FORMATS[category]}"
        elif category not in _PORTABLE_CATEGORIES:
            yield f"output {name!r} is {category}, which a cluster cannot collect"


def _find_command_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    options = task.options
    text = "\0".join([*_render_tokens(task), *options.env_vars.values()])
    variable_names = {*options.env_vars, *(secret.variable for secret in options.secrets)}
    for reference in dict.fromkeys(re.findall(r"\$\$|\$\([\w.-]+\)", text)):
        if reference == "$$" or reference[2:-1] in variable_names:
            yield f"Kubernetes rewrites {reference} in a command or an environment variable before the container starts"
    for direction, directory in (("inputs", options.input_data_dir), ("outputs", options.output_data_dir)):
        if not getattr(task.interface, direction) and _command_contains_path(task, directory):
            yield f"a cluster does not mount {directory}, since the task declares no {direction}"


def _find_pod_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    pod_template = task.options.pod_template
    if not isinstance(pod_template, PodTemplate):
        return
    spec, primary = copy_spec_and_primary_container(pod_template)
    if primary.get("image") not in (None, str(task.image)):
        yield f"a cluster runs the pod template's image {primary['image']}, not {task.image}"
    settings = [f"variable {variable.get('name')}" for variable in primary.get("env", ())]
    settings += [key for key in ("envFrom", "volumeMounts", "workingDir", "securityContext") if primary.get(key)]
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    settings += [f"container {container.get('name')}" for container in containers if container is not primary]
    if settings:
        yield f"only a cluster applies the pod template's {', '.join(settings)}"


def _find_option_differences(task: ContainerTask[..., Any]) -> Iterator[str]:
    options = task.options
    for name in options.get_non_defaults():
        if name not in _UNREPORTED_OPTIONS:
            yield f"option {name!r} is dropped, since FlyteIDL has no place for it"
    if options.retries.on is not None:
        yield "a cluster retries after any exit status, since FlyteIDL has no field for RetryStrategy.on"
    if options.retries.memory_factor != 1:
        yield "a cluster retries with the same memory, since FlyteIDL has no field for RetryStrategy.memory_factor"
    if options.retries.timeout_factor != 1:
        yield "a cluster retries with the same timeout, since FlyteIDL has no field for RetryStrategy.timeout_factor"
    for secret in options.secrets:
        if secret.variable and secret.path:
            yield f"secret {secret.key!r} is only the variable {secret.variable} on a cluster, and not also a file"
    if options.cache.behavior == "auto" and options.env_vars:
        yield "a cluster's cache key excludes env_vars; change the cache's salt when they change"
