"""Build the output object of a tool that has exited, from its bindings or from `cwl.output.json`."""

import copy
import json
import os
import posixpath
from typing import Any

from dunnage.errors import OutputError
from dunnage.hookspecs import ContainerFileSystem
from dunnage.types import check_json_value_count
from dunnage_cwl.description.model import Json, to_list
from dunnage_cwl.expressions import Evaluator
from dunnage_cwl.files import (
    MAX_CONTENTS_BYTES,
    decode_contents,
    get_location_path,
    iterate_file_objects,
    iterate_secondary_files,
    make_file_object,
)
from dunnage_cwl.inputs import get_default_listing_mode
from dunnage_cwl.launcher import EXIT_CODE_PREFIX
from dunnage_cwl.outputs.globbing import match_glob
from dunnage_cwl.schema import format_type, get_kind, is_file_object, matches_type, select_type

_OUTPUT_OBJECT_FILE = "cwl.output.json"
_MAX_OUTPUT_OBJECT_BYTES = 256 * 2**20
_MAX_DISPLAYED_NAMES = 10


class OutputCollector:
    """Reads only through `file_system`, so no path leaves the container's directories.

    Args:
        streams: The path of each redirected stream, by its name.
    """

    def __init__(self, file_system: ContainerFileSystem, evaluator: Evaluator, streams: dict[str, str]) -> None:
        self._file_system = file_system
        self._evaluator = evaluator
        self._streams = streams
        self._description = evaluator.description
        self._directory: str = evaluator.runtime["outdir"]

    def collect_outputs(self) -> Json:
        """Return the value of each output. Each matches its type."""
        self._evaluator.runtime["exitCode"] = self._pop_exit_code()
        reported = self._read_output_object() if _OUTPUT_OBJECT_FILE in self._list_names() else None
        outputs = {}
        for parameter in self._description.process["outputs"]:
            name = parameter["name"]
            try:
                outputs[name] = self._collect_parameter(parameter) if reported is None else reported.get(name)
                self._check_type(parameter, outputs[name])
            except OutputError as error:
                raise OutputError(f"output {name}: {error}") from None
        return outputs

    def _list_names(self) -> list[str]:
        return self._file_system.list_names(self._file_system.resolve(self._directory))

    def _pop_exit_code(self) -> int:
        process = self._description.process
        for code in filter(None, process.get("successCodes", ())):
            if (name := f"{EXIT_CODE_PREFIX}{code}") in self._list_names():
                os.unlink(f"{self._file_system.resolve(self._directory).local_path}/{name}")
                return int(code)
        return 0

    def _read_output_object(self) -> Json:
        try:
            content = self._read_head(f"{self._directory}/{_OUTPUT_OBJECT_FILE}", _MAX_OUTPUT_OBJECT_BYTES + 1)
            if len(content) > _MAX_OUTPUT_OBJECT_BYTES:
                raise ValueError(f"it is larger than {_MAX_OUTPUT_OBJECT_BYTES >> 20} MiB")
            check_json_value_count(content)
            if not isinstance(outputs := json.loads(content), dict):
                raise ValueError("it is not a JSON object")
        except (ValueError, RecursionError, OutputError) as error:
            raise OutputError(f"cannot read {_OUTPUT_OBJECT_FILE}: {error}") from None
        return outputs

    def _read_head(self, path: str, size: int) -> bytes:
        if (entry := self._file_system.resolve(path)).is_dir:
            raise ValueError("it is a directory")
        with open(self._file_system.fetch_file(entry), "rb") as file:
            return file.read(min(size, entry.status.st_size))

    def _collect_parameter(self, parameter: Json) -> Any:
        cwl_type, binding = parameter["type"], parameter.get("outputBinding")
        schemas = [member for member in to_list(cwl_type) if isinstance(member, dict)]
        if binding is None:  # v1.0 also allows it in the schema of an array or an enum.
            binding = next((schema["outputBinding"] for schema in schemas if "outputBinding" in schema), None)
        if "stream" in parameter:
            path = self._streams.get(parameter["stream"])
            value: Any = path and self._describe_path(path, "no_listing")
        elif binding is not None:
            value = self._apply_binding(binding, parameter["name"])
        elif record := next((schema for schema in schemas if schema["type"] == "record"), None):
            value = {field["name"]: self._collect_parameter(field) for field in record["fields"]}
            is_absent = not any(item is not None for item in value.values()) and not matches_type(record, value)
            return None if is_absent and matches_type(cwl_type, None) else value
        else:
            return None
        if isinstance(value, list) and len(value) < 2 and not matches_type(cwl_type, value):
            value = next(iter(value), None)
        for file in iterate_file_objects(value):
            self._complete_file(parameter, file)
        return value

    def _apply_binding(self, binding: Json, name: str) -> Any:
        patterns = [
            pattern
            for text in to_list(binding.get("glob"))
            for pattern in to_list(self._evaluator.evaluate(text, f"glob of {name}"))
        ]
        if not all(isinstance(pattern, str | None) for pattern in patterns):
            raise self._evaluator.make_error(f"glob of {name}", f"expected strings, got {patterns!r:.200}")
        paths = [
            path
            for pattern in filter(None, patterns)
            for path in match_glob(self._file_system, self._directory, pattern)
        ]
        has_eval = binding.get("outputEval") is not None
        listing_mode = binding.get("loadListing") or get_default_listing_mode(self._description)
        files = [self._describe_path(path, listing_mode if has_eval else "no_listing") for path in dict.fromkeys(paths)]
        for file in files if binding.get("loadContents") else ():
            try:
                head = self._read_head(file["path"], MAX_CONTENTS_BYTES + 1)
                file["contents"] = decode_contents(head, self._description.version)
            except ValueError as error:
                raise OutputError(f"cannot load the contents of {file['path']}: {error}") from None
        if not has_eval:
            return files if "glob" in binding else None
        # A parameter reference returns the input itself, which another output may return too.
        return copy.deepcopy(self._evaluator.evaluate(binding["outputEval"], f"outputEval of {name}", files))

    def _describe_path(self, path: str, listing_mode: str) -> Json:
        entry = self._file_system.resolve(path)
        file = make_file_object(path, is_dir=entry.is_dir)
        if not entry.is_dir:
            file["size"] = entry.status.st_size
        elif listing_mode == "shallow_listing":
            names = self._file_system.list_names(entry)
            file["listing"] = [self._describe_path(f"{path}/{name}", "no_listing") for name in names]
        elif listing_mode == "deep_listing":
            file["listing"] = []
            directories = {"": file}
            for relative_path, child in self._file_system.walk(entry, keep_links=False):
                fields: Json = {"listing": []} if child.is_dir else {"size": child.status.st_size}
                directories[relative_path] = make_file_object(f"{path}/{relative_path}", is_dir=child.is_dir) | fields
                directories[posixpath.dirname(relative_path)]["listing"].append(directories[relative_path])
        return file

    def _complete_file(self, parameter: Json, file: Json) -> None:
        """Add the `format` and the `secondaryFiles` that `parameter` declares."""
        if file["class"] != "File":
            return
        if path := get_output_path(file, self._directory):
            file.update(make_file_object(path, is_dir=False) | file | {"path": path})
        if "format" in parameter:
            field = f"format of {parameter['name']}"
            file["format"] = self._evaluator.evaluate_as(parameter["format"], field, (str, type(None)), file)
        declared = iterate_secondary_files(parameter, file, self._evaluator, is_required=False) if path else ()
        for secondary, is_required in declared:
            directory = posixpath.dirname(file["path"])
            name = secondary if isinstance(secondary, str) else get_output_path(secondary, directory)
            if name is None or self._exists(secondary_path := posixpath.join(directory, name)):
                fields = {} if name is None else self._describe_path(secondary_path, "no_listing")
                fields |= secondary | {"path": fields.get("path")} if isinstance(secondary, dict) else {}
                file["secondaryFiles"] = [*to_list(file.get("secondaryFiles")), fields]
            elif is_required:
                raise OutputError(
                    f"{file['path']} has no {posixpath.basename(name)} beside it, which the tool requires"
                )

    def _exists(self, path: str) -> bool:
        try:
            return self._file_system.lexists(path)
        except OutputError:
            return False

    def _check_type(self, parameter: Json, value: Any) -> None:
        if select_type(parameter["type"], value) is not None or (
            value is None and get_kind(parameter["type"]) == "Any"
        ):
            return
        message = f"expected {format_type(parameter['type'])}, got {json.dumps(_summarize_value(value)):.300}"
        if value is None and (pattern := parameter.get("outputBinding", {}).get("glob")):
            names = self._list_names()
            listing = ", ".join(map(repr, names[:_MAX_DISPLAYED_NAMES])) + ", …" * (len(names) > _MAX_DISPLAYED_NAMES)
            message += f". Its glob is {pattern!r}, and the output directory contains {listing or 'nothing'}."
        raise OutputError(message)


def get_output_path(file: Json, directory: str) -> str | None:
    """Return the absolute container path of an output File or Directory, or None for a literal."""
    path = file["path"] if isinstance(file.get("path"), str) else get_location_path(file)
    if path is not None and "://" in path.removeprefix("file://"):
        raise OutputError(f"it names {path}, where a path in the container belongs")
    return path and posixpath.normpath(posixpath.join(directory, path.removeprefix("file://")))


def _summarize_value(value: Any) -> Any:
    if is_file_object(value):
        return f"{value['class']} {value.get('basename', '')}"
    if isinstance(value, dict):
        return {key: _summarize_value(item) for key, item in value.items()}
    return list(map(_summarize_value, value)) if isinstance(value, list) else value
