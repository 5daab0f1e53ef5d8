"""Read the `--inputs` file."""

from pathlib import Path
from typing import Any

lazy from yaml import MappingNode

from dunnage.errors import InputError, TypeTransformerFailedError, suggest_name
from dunnage_formats.sheets import (
    JSON_SUFFIXES,
    InputValue,
    Parameters,
    RelativePathResolver,
    get_base_directory,
    parse_json_values,
    read_text,
    starts_with_json_object,
)
lazy from dunnage_formats import YamlReader, list_yaml_entries, parse_yaml_documents


def read_inputs(path: str, parameters: Parameters) -> dict[str, InputValue]:
    """Read the inputs of one call from the JSON or YAML file at `path`."""
    text = read_text(path)
    try:
        documents = _parse_documents(path, text, parameters)
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise InputError("expected one object, with the inputs by name. For multiple calls, use `dunnage map`.")
        [document] = documents
        inputs = {}
        with RelativePathResolver(get_base_directory(path)):
            for parameter, (key, data) in zip(parameters.match_names(document), document.items(), strict=True):
                if parameter is None:
                    raise InputError(f"unknown input {key!r}. {suggest_name(key, parameters)}")
                inputs[parameter.name] = parameter.parse_data(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return inputs


def _parse_documents(path: str, text: str, parameters: Parameters) -> list[Any]:
    suffix = Path(path).suffix.lower()
    if suffix in JSON_SUFFIXES or (suffix not in (".yaml", ".yml") and starts_with_json_object(text)):
        return [value for _, value in parse_json_values(text)]
    return _parse_yaml_inputs(text, parameters)


def _parse_yaml_inputs(text: str, parameters: Parameters) -> list[Any]:
    """Parse each value by its input's type. YAML's implicit typing would turn `007` into 7 and `no` into False."""

    def read_mapping(root: MappingNode) -> dict[str, Any]:
        return {
            key: YamlReader(parameter.transformer).read(node) if (parameter := parameters.find_parameter(key)) else None
            for key, node in list_yaml_entries(root).items()
        }

    try:
        return [read_mapping(root) if isinstance(root, MappingNode) else None for root in parse_yaml_documents(text)]
    except TypeTransformerFailedError as error:
        raise InputError(str(error)) from None
