"""Build the input object of one call, and stage the files that the description adds to its arguments."""

import posixpath
from typing import Any

from dunnage import Dir, File
from dunnage.errors import InputError
from dunnage.hookspecs import InputPlan, PlannedInput, TaskDefinition
from dunnage_cwl.coercion import UnstagedFile, to_cwl_value
from dunnage_cwl.description.model import Description, Json, to_list
from dunnage_cwl.expressions import Evaluator
from dunnage_cwl.files import (
    ListedDir,
    get_location_path,
    is_valid_name,
    iterate_file_objects,
    iterate_secondary_files,
    make_file_object,
)
from dunnage_cwl.formats import check_format
from dunnage_cwl.references import Reference, find_secondary_file, load_contents, load_listing
from dunnage_cwl.schema import format_type, select_fields, select_item_type, select_type
from dunnage_cwl.values import make_reference

_LISTING_INPUT = "cwl.listing"


class InputObject:
    """The CWL view of `plan`, to which it adds secondary files, and the files that the description itself names.

    Attributes:
        values: The value of each input. Until `load_values` is called, files have only their names and paths.
        listing_files: The staged object for each location in the InitialWorkDirRequirement.
    """

    def __init__(self, description: Description, task: TaskDefinition, plan: InputPlan) -> None:
        self.description = description
        self.plan = plan
        self.values: Json = {}
        self.listing_files: dict[str, Json] = {}
        self._task = task
        self._references: dict[str, Reference] = {}  # by container path
        self._declarations: list[tuple[PlannedInput, Json, Json]] = []  # a file, after its input and its parameter
        self._unloaded: list[tuple[Json, Json]] = []  # a parameter and one of its files
        self._loaded_values: Json | None = None
        for parameter in description.process["inputs"]:
            planned = plan[name := parameter["python_name"]]
            value = (
                task.interface.inputs[name][1] if planned.value is None and "default" in parameter else planned.value
            )
            self.values[parameter["name"]] = self._convert_input(parameter, planned, value)
        self._stage_listing_files()

    def add_secondary_files(self, evaluator: Evaluator) -> None:
        """Stage the secondary files that the parameters declare, and check the formats."""
        for planned, parameter, file in self._declarations:
            try:
                if file["class"] == "File":
                    self._check_format(parameter, file, evaluator)
                    for secondary, is_required in iterate_secondary_files(parameter, file, evaluator, is_required=True):
                        self._add_declared_secondary(planned, file, secondary, is_required=is_required)
            except InputError as error:
                raise InputError(f"input {parameter['name']}: {error}") from None
        self.mark_changed()
        self.plan.sources = [source for planned in self.plan.values() for source in planned.sources]

    def load_values(self) -> Json:
        """Return `values` with sizes, contents and listings. It is a new dict after each `mark_changed`."""
        while self._unloaded:
            self._load_file(*self._unloaded.pop())
        self._loaded_values = self._loaded_values or dict(self.values)
        return self._loaded_values

    def mark_changed(self) -> None:
        """Record that a file in `values` was modified."""
        self._loaded_values = None

    def list_key_data(self) -> list[Any]:
        """Return what expressions can read of each file and the core's cache key omits, such as its format."""
        parameters, ignored_inputs = self.description.process["inputs"], self._task.options.cache.ignored_inputs
        values = [self.values[item["name"]] for item in parameters if item["python_name"] not in ignored_inputs]
        key_data = []
        for file in iterate_file_objects(values, nested=True):
            secondary_names = [secondary["basename"] for secondary in file.get("secondaryFiles", ())]
            listed_names = getattr(self._references.get(file["path"]), "names", None)
            if "format" in file or secondary_names or listed_names is not None:
                key_data.append([file["path"], file.get("format"), secondary_names, listed_names])
        return key_data

    def _convert_input(self, parameter: Json, planned: PlannedInput, value: Any) -> Any:
        try:
            if select_type(parameter["type"], data := to_cwl_value(value, parameter["type"])) is None:
                raise InputError(f"expected {format_type(parameter['type'])}, got {value!r:.200}")
            return self._stage_value(planned, parameter, parameter["type"], data)
        except InputError as error:
            raise InputError(f"input {parameter['name']}: {error}") from None

    def _stage_value(self, planned: PlannedInput, parameter: Json, cwl_type: Any, value: Any) -> Any:
        if isinstance(value, UnstagedFile):
            file = self._stage_file(planned, parameter, value["reference"])
            self._declarations.append((planned, parameter, file))
            return file
        if isinstance(value, list):
            item_type = select_item_type(cwl_type, value)
            return [self._stage_value(planned, parameter, item_type, item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            field["name"]: self._stage_value(planned, field, field["type"], value.get(field["name"]))
            for field in select_fields(cwl_type, value)
        }

    def _stage_file(
        self, planned: PlannedInput, parameter: Json, reference: Reference, directory: str | None = None
    ) -> Json:
        file = make_file_object(planned.add_file(reference, directory), is_dir=isinstance(reference, Dir))
        self._references[file["path"]] = reference
        self._unloaded.append((parameter, file))
        if reference.format and isinstance(reference, File):
            file["format"] = self.description.expand_prefix(reference.format)
        for secondary in getattr(reference, "secondary_files", ()):
            self._add_secondary(planned, file, secondary)
        return file

    def _add_secondary(self, planned: PlannedInput, primary: Json, reference: Reference) -> None:
        secondary = self._stage_file(planned, {}, reference, primary["dirname"])
        others = [other for other in primary.get("secondaryFiles", ()) if other["basename"] != secondary["basename"]]
        primary["secondaryFiles"] = [*others, secondary]

    def _add_declared_secondary(
        self, planned: PlannedInput, primary: Json, secondary: str | Json, *, is_required: bool
    ) -> None:
        path = secondary if isinstance(secondary, str) else get_location_path(secondary) or ""
        path = posixpath.normpath(posixpath.join(primary["dirname"], path))
        name = posixpath.basename(path) if isinstance(secondary, str) else secondary.get("basename")
        if not is_valid_name(name := name or posixpath.basename(path)):
            raise InputError(f"{name!r} cannot be the name of a secondary file")
        existing_paths = [file["path"] for file in (primary, *primary.get("secondaryFiles", ()))]
        if path in existing_paths and name == posixpath.basename(path):
            return
        primary_reference = self._references[primary["path"]]
        reference = self._references.get(path)
        if reference is None and path.startswith(f"{primary['dirname']}/"):
            relative_path = path.removeprefix(f"{primary['dirname']}/")
            reference = find_secondary_file(primary_reference, relative_path, self.plan.cwd, self._task.engine.storage)
        if reference is not None:
            renamed = reference.at(reference.lazy_content or reference.location)
            renamed.name = name
            self._add_secondary(planned, primary, renamed)
        elif is_required:
            raise InputError(f"{primary_reference.name} has no {name} beside it, which the tool requires")

    def _check_format(self, parameter: Json, file: Json, evaluator: Evaluator) -> None:
        """A file with no format is accepted, and has the declared one if that is unique."""
        field = f"format of {parameter['name']}"
        names = [name for text in to_list(parameter.get("format")) for name in to_list(evaluator.evaluate(text, field))]
        accepted = [self.description.expand_prefix(str(name)) for name in names]
        if accepted and "format" in file:
            check_format(self.description, file["format"], accepted)
        elif len(accepted) == 1:
            file["format"] = accepted[0]

    def _stage_listing_files(self) -> None:
        listing = self.description.get_setting("InitialWorkDirRequirement", "listing")
        files = [file for file in iterate_file_objects(listing, nested=True) if "://" in file.get("location", "")]
        if files:
            planned = PlannedInput(_LISTING_INPUT, None, self._task.engine.transformer(type(None)), self.plan)
            self.plan[_LISTING_INPUT] = planned
            for file in files:
                reference = make_reference({"class": file["class"], "location": file["location"]}, self.description)
                self.listing_files[file["location"]] = self._stage_file(planned, {}, reference)

    def _load_file(self, parameter: Json, file: Json) -> None:
        description, storage = self.description, self._task.engine.storage
        reference = self._references[file["path"]]
        if isinstance(reference, ListedDir):
            listing = load_listing(reference, file["path"], self.plan.cwd, storage, is_deep=True)
            file["listing"] = _select_entries(listing, reference.names)
            return
        if isinstance(reference, Dir):
            mode = parameter.get("loadListing") or get_default_listing_mode(description)
            if mode != "no_listing":
                file["listing"] = load_listing(
                    reference, file["path"], self.plan.cwd, storage, is_deep=mode == "deep_listing"
                )
            return
        needs_contents = parameter.get("loadContents") or parameter.get("inputBinding", {}).get("loadContents")
        file.update(load_contents(reference, self.plan.cwd, storage, description.version if needs_contents else None))


def _select_entries(listing: list[Json], names: Json) -> list[Json]:
    entries = {entry["basename"]: entry for entry in listing}
    for name, entry in entries.items():
        if names.get(name) is not None and "listing" in entry:
            entry["listing"] = _select_entries(entry["listing"], names[name])
    return [entries[name] for name in names if name in entries]


def get_default_listing_mode(description: Description) -> str:
    """In v1.0 every listing is loaded. That is skipped if no expression names one."""
    if mode := description.get_setting("LoadListingRequirement", "loadListing"):
        return str(mode)
    return "deep_listing" if description.version == "v1.0" and "listing" in description.source_code else "no_listing"
