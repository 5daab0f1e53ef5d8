"""Encode outputs and defaults as the JSON data that the command prints."""

import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from dunnage.errors import NoTransformerError, OutputError, TypeTransformerFailedError
from dunnage.storage import Reference, is_remote, remove_path, to_local_path
from dunnage.types import ContainerForm, Relocation, get_location
from dunnage_cli.loader import Target
from dunnage_formats.sheets import Parameter


def encode_default(task: Target, parameter: Parameter) -> Any:
    """Return the default of `parameter` as JSON data."""
    try:
        return _make_encoder(task, task.interface.get_input_types()[parameter.name])(parameter.default)
    except TypeTransformerFailedError:  # `n: int = None` is an error only in a call that uses the default.
        return _encode_untyped_value(task, parameter.default)


class OutputEncoder(Relocation):
    """Encodes a task's outputs as JSON data. An in-memory table is written to a file in the output directory."""

    def __init__(self, task: Target) -> None:
        self._task = task
        self._encoders = {
            name: _make_encoder(task, output_type) for name, output_type in task.interface.outputs.items()
        }
        self._temporary_paths: set[str] = set()

    def encode_outputs(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `outputs` of one call as JSON data."""
        data = {}
        with self:
            for name, value in outputs.items():
                try:
                    data[name] = self._encoders.get(name, self._encode_undeclared)(value)
                except TypeTransformerFailedError as error:
                    raise OutputError(f"output {error.prepend_path(name)}") from error
        return data

    def _encode_undeclared(self, value: Any) -> Any:
        """Encode the result of a function that has no return annotation."""
        if isinstance(value, Reference):
            return self.move(value)
        if isinstance(value, list | tuple):
            return [*map(self._encode_undeclared, value)]
        if isinstance(value, dict):
            return {str(key): self._encode_undeclared(item) for key, item in value.items()}
        return _encode_untyped_value(self._task, value)

    def scratch_path(self) -> str:
        """Return an unused local path for a value that must be written to a file."""
        output_directory = self._task.options.output_dir
        if output_directory and not is_remote(output_directory):
            os.makedirs(to_local_path(output_directory), exist_ok=True)
            return f"{tempfile.mkdtemp(prefix='value-', dir=to_local_path(output_directory))}/data"
        self._temporary_paths.add(path := super().scratch_path())
        return path

    def move(self, reference: Reference) -> str:
        """Return the final location of `reference`. Upload a file from `scratch_path` to a remote output directory."""
        location, output_directory = get_location(reference), self._task.options.output_dir
        if not output_directory or location not in self._temporary_paths:
            return location
        uri = f"{output_directory}/value-{os.urandom(12).hex()}/data"
        self._task.engine.storage.upload([(location, uri)])
        remove_path(os.path.dirname(location))
        return uri


def _make_encoder(task: Target, python_type: Any) -> Callable[[Any], Any]:
    """Return a function that encodes a value of `python_type`.

    A file is encoded as its path if it is the value itself, or an item of a list or dict of files.
    """
    try:
        declared_transformer = task.engine.transformer(python_type)
    except NoTransformerError:
        return partial(_encode_untyped_value, task)

    def encode_value(value: Any) -> Any:
        transformer = declared_transformer.variant_for(value)
        data = transformer.to_json(value)
        if transformer.form is not ContainerForm.FILES:
            return _extract_path(data) if transformer.form is ContainerForm.FILE else data
        if isinstance(data, dict):
            return {key: _extract_path(item) for key, item in data.items()}
        return [*map(_extract_path, data)]

    return encode_value


def _extract_path(data: Any) -> Any:
    return data.get("path") or data.get("uri") or data if isinstance(data, dict) else data


def _encode_untyped_value(task: Target, value: Any) -> Any:
    """Encode `value` as `Any`. Fall back to `str(value)`, or to its public attributes if it has the default repr."""
    try:
        return task.engine.transformer(Any).to_json(value)
    except TypeTransformerFailedError:
        has_default_repr = str(value) == object.__repr__(value)
        if not has_default_repr or not hasattr(value, "__dict__"):
            return str(value)
        return {
            name: _encode_untyped_value(task, item) for name, item in vars(value).items() if not name.startswith("_")
        }
