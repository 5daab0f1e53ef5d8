"""Convert the output object of a run, or of a cache entry, to Python values."""

import json
import posixpath
from collections.abc import MutableMapping
from contextlib import ExitStack
from typing import Any

from dunnage import Dir, File
from dunnage.errors import OutputError, StorageError
from dunnage.hookspecs import ContainerFileSystem, Stream, TaskDefinition
from dunnage_cwl.description.model import Description, Json
from dunnage_cwl.files import FileGroup, iterate_file_objects, rename_secondary_file
from dunnage_cwl.invocation import Invocation
from dunnage_cwl.references import Reference
from dunnage_cwl.schema import is_file_object, select_fields, select_item_type, select_type
lazy from dunnage_cwl.outputs.collection import OutputCollector
lazy from dunnage_cwl.outputs.layout import OutputLayout


class ToolOutputReader:
    """Replaces the `output_reader` of `task` for one call.

    Attributes:
        invocation: The call's latest attempt, if it has made one.
    """

    def __init__(self, description: Description, task: TaskDefinition) -> None:
        standard = task.output_reader
        self.streams, self.declared = standard.streams, standard.declared
        self.directories, self.are_scalars = standard.directories, standard.are_scalars
        self.invocation: Invocation | None = None
        self._description = description
        self._storage = task.engine.storage

    def read(self, writer: Any, captured: MutableMapping[Stream, bytes], redactor: object) -> dict[str, Any]:
        """Return the outputs by name. `writer` is the core's `OutputWriter`."""
        # A tool captures no stream, so this slot is free. The cache stores it, and a hit evaluates no expression.
        if Stream.STDOUT not in captured:
            captured[Stream.STDOUT] = json.dumps(self._collect_outputs(writer.materializer.file_system)).encode()
        outputs = json.loads(captured[Stream.STDOUT])
        values = {}
        for parameter in self._description.process["outputs"]:
            name = parameter["python_name"]
            try:
                values[name] = self._convert_output(parameter, outputs.get(parameter["name"]), writer)
            except OutputError as error:
                raise OutputError(f"output {name}: {error}") from None
        return values

    def _collect_outputs(self, file_system: ContainerFileSystem) -> Json:
        if self.invocation is None:
            raise OutputError("the cache entry has no output object")
        try:
            with self.invocation.open_evaluator(OutputError) as evaluator:
                outputs = OutputCollector(file_system, evaluator, self.invocation.streams).collect_outputs()
            layout = OutputLayout(file_system, evaluator.runtime["outdir"])
            for name, value in outputs.items():
                try:
                    outputs[name] = layout.place_files(value)
                except OutputError as error:
                    raise OutputError(f"output {name}: {error}") from None
        except StorageError:
            raise
        except (OSError, RecursionError, UnicodeError) as error:
            raise OutputError(f"cannot collect the outputs: {error}") from None
        return outputs

    def _convert_output(self, parameter: Json, value: Any, writer: Any) -> Any:
        name, file_system = parameter["python_name"], writer.materializer.file_system
        paths = list(dict.fromkeys(_to_container_path(file, file_system) for file in iterate_file_objects(value)))
        paths_by_name = {posixpath.basename(path): path for path in paths}
        if len(paths_by_name) < len(paths):
            paths_by_name = {file_system.to_workspace_path(path).partition("/")[2]: path for path in paths}
        locations: list[str] = []
        writer.locations[name] = locations
        with ExitStack() as stack:
            for transaction in writer.transactions if value is not None else ():
                target = paths[0] if is_file_object(value) else paths_by_name
                stack.enter_context(transaction.stage_output(name, target, writer.materializer))
            return self._convert_value(parameter["type"], value, writer, locations)

    def _convert_value(self, cwl_type: Any, value: Any, writer: Any, locations: list[str]) -> Any:
        if is_file_object(value):
            return self._write_file(value, None, writer, locations)
        if isinstance(value, list):
            item_type = select_item_type(cwl_type, value)
            return [self._convert_value(item_type, item, writer, locations) for item in value]
        if isinstance(value, dict):
            return {
                field["name"]: self._convert_value(field["type"], value.get(field["name"]), writer, locations)
                for field in select_fields(cwl_type, value)
            }
        return float(value) if select_type(cwl_type, value) in ("float", "double") else value

    def _write_file(self, file: Json, primary: tuple[str, str] | None, writer: Any, locations: list[str]) -> Reference:
        """Persist `file`, and return its reference. For a secondary file, `primary` has a path and its location."""
        file_system = writer.materializer.file_system
        name = posixpath.basename(path := _to_container_path(file, file_system))
        sidecar = primary and (name, rename_secondary_file(name, *map(posixpath.basename, primary)))
        entry = file_system.find(path)
        location = writer.write(primary[0] if primary else path, entry, sidecar, may_defer=True, is_temporary=False)
        locations.append(location if isinstance(location, str) else location.location)
        primary = path, locations[-1]
        secondary_files = [
            self._write_file(item, primary, writer, locations) for item in file.get("secondaryFiles", ())
        ]
        file_format = self._description.expand_prefix(file["format"])
        reference: Reference
        if file["class"] == "Directory":
            reference = Dir(path)
        elif secondary_files:
            reference = FileGroup(path, format=file_format, secondary_files=secondary_files)
        else:
            reference = File(path, format=file_format)
        return reference.at(location).bind(self._storage)


def _to_container_path(file: Json, file_system: ContainerFileSystem) -> str:
    role, _, relative_path = file["path"].partition("/")
    directory = next(directory for directory, its_role in file_system.directories.items() if its_role == role)
    return f"{directory}/{relative_path}"
