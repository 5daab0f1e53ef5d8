"""Turn a document into a `Description`."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from dunnage.errors import DefinitionError
from dunnage_cwl.description.documents import (
    DocumentReader,
    find_object,
    get_document_name,
    has_same_origin,
    join_url,
    make_field_error,
    to_plain_data,
)
from dunnage_cwl.description.model import Description, Json, UnsupportedFeatureError, to_list
from dunnage_cwl.description.parameters import ParameterNormalizer, get_short_name, iterate_objects
from dunnage_cwl.description.urls import format_url
from dunnage_cwl.description.validation import PARSERS, validate_object
from dunnage_cwl.scanner import split_expressions

_IMPLEMENTED_CLASSES = (
    *("DockerRequirement", "EnvVarRequirement", "InitialWorkDirRequirement", "InlineJavascriptRequirement"),
    *("LoadListingRequirement", "NetworkAccess", "ResourceRequirement", "SchemaDefRequirement"),
    *("ShellCommandRequirement", "ToolTimeLimit", "WorkReuse"),
)
# The image provides the software, an update in place is an optional optimization, and the others concern workflows.
_IGNORED_CLASSES = (
    *("SoftwareRequirement", "InplaceUpdateRequirement", "MultipleInputFeatureRequirement"),
    *("ScatterFeatureRequirement", "StepInputExpressionRequirement", "SubworkflowFeatureRequirement"),
)
_COPIED_FIELDS = (
    "label",
    "doc",
    "stdin",
    "stdout",
    "stderr",
    "successCodes",
    "permanentFailCodes",
    "temporaryFailCodes",
)
_EXPRESSION_FIELDS = ("arguments", "entry", "entryname", "glob", "outputEval", "stderr", "stdin", "stdout", "valueFrom")


def parse_description(
    reader: DocumentReader, url: str, fragment: str, extra_requirements: Iterable[Any]
) -> Description:
    """Return the tool `fragment` of the document at `url`. `extra_requirements` are trees that override its own."""
    root = reader.read_tree(url)
    if not isinstance(root, dict):
        raise DefinitionError(f"{format_url(url)}:1: expected an object with the fields cwlVersion and class")
    if not isinstance(version := root.get("cwlVersion"), str) or version not in PARSERS:
        raise make_field_error(root, "cwlVersion", f"expected one of {', '.join(PARSERS)}, got {version!r}")
    node = _select_tool(root, fragment)
    namespaces = _pop_namespaces(root) | _pop_namespaces(node)
    schemas = [
        join_url(url, str(schema)) for schema in to_list(root.pop("$schemas", None) or node.pop("$schemas", None))
    ]
    node.pop("$base", None)
    node.pop("cwlVersion", None)

    hints = [hint for hint in iterate_objects(node, "hints", "class") if hint["class"] in _IMPLEMENTED_CLASSES]
    required = [*iterate_objects(node, "requirements", "class"), *extra_requirements]
    for requirement in required:
        if requirement["class"] not in (*_IMPLEMENTED_CLASSES, *_IGNORED_CLASSES):
            reason = f"{requirement['class']} is not supported. If the tool can run without it, move it to hints."
            raise make_field_error(requirement, "class", reason, UnsupportedFeatureError)
    node.pop("hints", None)
    validate_object(node, "CommandLineTool", version, namespaces)
    requirements = {requirement["class"]: requirement for requirement in (*hints, *required)}
    for name, requirement in requirements.items():  # This covers the hints, which the tool's schema does not.
        validate_object(requirement, name, version, namespaces)
    _check_fields([node, *hints], url, version)

    name = get_short_name(str(node.get("id", "main"))) if "$graph" in root else "main"
    process = {"name": get_document_name(url) if name == "main" else name.removesuffix(".cwl")}
    return Description(
        url,
        str(version),
        process | _normalize_process(node, requirements.pop("SchemaDefRequirement", {})),
        {str(name): _normalize_requirement(requirement) for name, requirement in requirements.items()},
        [str(requirement["class"]) for requirement in required],
        namespaces,
        schemas,
    )


def _select_tool(root: Any, fragment: str) -> Any:
    node = root
    if "$graph" in root or fragment:
        node = find_object(root, fragment or "main")
        if node is None:
            processes = [process for process in to_list(root.get("$graph")) if isinstance(process, dict)]
            names = ", ".join(f"#{get_short_name(str(process.get('id')))}" for process in processes)
            hint = f"Append one of these to the path: {names}." if names else "Remove the fragment from the path."
            raise make_field_error(root, "$graph", f"there is no process {fragment or 'main'!r}. {hint}")
    if (process_class := node.get("class")) in ("Workflow", "ExpressionTool", "Operation"):
        reason = (
            f"only a CommandLineTool can be loaded, and this is a CWL {process_class}. Python is Dunnage's workflow "
            "language: load each tool with load_tool, and pass the future of one call to the next."
        )
        raise make_field_error(node, "class", reason, UnsupportedFeatureError)
    if process_class != "CommandLineTool":
        raise make_field_error(node, "class", f"expected CommandLineTool, got {process_class!r}")
    return node


def _pop_namespaces(node: Any) -> dict[str, str]:
    if not isinstance(namespaces := node.pop("$namespaces", None) or {}, dict):
        raise make_field_error(node, "$namespaces", "expected a map from prefixes to IRIs")
    return {str(prefix): str(iri) for prefix, iri in namespaces.items()}


def _check_fields(node: Any, url: str, version: str) -> None:
    """Raise for what the schema does not check: an unterminated expression, or a file at another origin."""
    for item in node if isinstance(node, list) else ():
        _check_fields(item, url, version)
    if not isinstance(node, dict):
        return
    location = node.get("location") if node.get("class") in ("File", "Directory") else None
    if isinstance(location, str) and "://" in location and not has_same_origin(location, url):
        reason = f"{format_url(location)} is not read, because it is not where the document is. Use a copy."
        raise make_field_error(node, "location", reason)
    for key, value in node.items():
        for text in to_list(value) if key in _EXPRESSION_FIELDS else ():
            try:
                split_expressions(text if isinstance(text, str) else "", version)
            except ValueError as error:
                raise make_field_error(node, key, str(error)) from None
        _check_fields(value, url, version)


def _normalize_process(node: Any, schema_definitions: Any) -> Json:
    normalizer = ParameterNormalizer()
    for schema in to_list(schema_definitions.get("types")):
        normalizer.normalize_type(schema, schema_definitions, "types")
    process: Json = {key: to_plain_data(node[key]) for key in _COPIED_FIELDS if node.get(key) is not None}
    process["baseCommand"] = to_list(to_plain_data(node.get("baseCommand")))
    process["arguments"] = [
        argument if isinstance(argument, dict) else {"valueFrom": argument}
        for argument in to_list(to_plain_data(node.get("arguments")))
    ]
    for field in ("inputs", "outputs"):
        process[field] = normalizer.normalize_parameters(node, field, "id")
        for parameter in process[field]:
            _expand_stream_type(parameter, process, node)
        _assign_python_names(process[field], field.removesuffix("s"))
    return process


def _assign_python_names(parameters: list[Json], role: str) -> None:
    """Set each `python_name`, so that `min-length` is `min_length`, `in` is `in_` and `5p` is `input_5p`."""
    used_names = {parameter["name"] for parameter in parameters}
    for parameter in parameters:
        name = re.sub(r"\W", "_", parameter["name"])
        name = name if name[:1].isalpha() else f"{role}_{name}"
        while keyword.iskeyword(name) or (name != parameter["name"] and name in used_names):
            name += "_"
        parameter["python_name"] = name
        used_names.add(name)


def _expand_stream_type(parameter: Json, process: Json, node: Any) -> None:
    """An unnamed stream gets a fixed file name, since a random one would change the call's result."""
    if (stream := parameter["type"]) == "stdin":
        if "stdin" in process:
            raise make_field_error(node, "stdin", f"input {parameter['name']} has the type stdin, so it is set twice")
        parameter["type"], process["stdin"] = "File", f"$(inputs[{parameter['name']!r}].path)"
    elif stream in ("stdout", "stderr"):
        parameter["type"], parameter["stream"] = "File", stream
        process.setdefault(stream, f"{parameter['name']}.{stream}")


def _normalize_requirement(node: Any) -> Json:
    requirement: Json = to_plain_data(node)
    if node["class"] == "EnvVarRequirement":
        definitions = iterate_objects(node, "envDef", "envName", "envValue")
        requirement["envDef"] = {str(item["envName"]): str(item["envValue"]) for item in definitions}
    return requirement
