"""Plan the InitialWorkDirRequirement, as a script that fills the output directory from the input directory."""

import posixpath
import shlex
from typing import Any

from dunnage_cwl.description.model import Json, to_list
from dunnage_cwl.expressions import Evaluator, format_value
from dunnage_cwl.files import get_location_path, is_valid_name, iterate_file_objects, set_path
from dunnage_cwl.inputs import InputObject
from dunnage_cwl.schema import is_file_object

_FIELD = "InitialWorkDirRequirement"
_LITERAL_DIRECTORY = "cwl.literals"


class WorkDirectory:
    """Evaluates the listing, and sets the `path` of each input that it stages.

    Args:
        is_isolated: Whether the command has a root directory of its own, so that an entry may be anywhere.

    Attributes:
        files: The content to add to the input directory, as in `Request.files`.
    """

    def __init__(self, inputs: InputObject, evaluator: Evaluator, *, is_isolated: bool) -> None:
        self.files: dict[str, bytes | None] = {}
        self._inputs = inputs
        self._evaluator = evaluator
        self._input_directory = inputs.plan.layout.directory
        self._allows_absolute_paths = is_isolated and "DockerRequirement" in inputs.description.required_classes
        self._entries: dict[str, tuple[str | None, bool]] = {}  # the source, if any, and `is_copied`, by target
        self._targets: dict[str, str] = {}  # by source
        listing = inputs.description.get_setting(_FIELD, "listing")
        for item in to_list(listing):
            if isinstance(item, dict) and not is_file_object(item):
                entry = evaluator.evaluate(item.get("entry"), f"{_FIELD} entry", keep_whitespace=True)
                name = evaluator.evaluate(item.get("entryname"), f"{_FIELD} entryname") if entry is not None else None
                self._add_dirent(item | {"entry": entry, "entryname": name})
            else:
                self._add_item(evaluator.evaluate(item, f"{_FIELD} listing"))
        self._update_inputs()

    def format_script(self) -> str:
        """Return the commands that create the entries. An entry that is not writable is a symlink if possible."""
        parents: set[str] = set()
        for path in self._entries:
            while (path := posixpath.dirname(path)) not in parents:
                parents.add(path)
        directories, commands = {self._evaluator.runtime["outdir"]}, []
        for target, (source, is_copied) in sorted(self._entries.items()):
            if (directory := posixpath.dirname(target) if source else target) not in directories:
                directories.add(directory)
                commands.append(["mkdir", "-p", directory])
            if source and (is_copied or target in parents):
                commands += [["cp", "-RL", source, target], ["chmod", "-R", "u+w", target]]
            elif source:
                commands.append(["ln", "-sf", source, target])
        return "".join(f"{shlex.join(command)}\n" for command in commands)

    def _add_item(self, item: Any) -> None:
        if isinstance(item, list):
            for element in item:
                self._add_item(element)
        elif is_file_object(item):
            self._add_dirent({"entry": item})
        elif isinstance(item, dict) and "entry" in item:
            self._add_dirent(item)
        elif item is not None:
            raise self._evaluator.make_error(_FIELD, f"expected a File, a Directory or a Dirent, got {item!r:.200}")

    def _add_dirent(self, dirent: Json) -> None:
        entry, name, is_writable = dirent["entry"], dirent.get("entryname"), bool(dirent.get("writable"))
        if entry is None or (entry == [] and name is None):
            return
        if isinstance(entry, list) and entry and all(map(is_file_object, entry)):
            if name is not None:
                raise self._evaluator.make_error(_FIELD, f"entryname {name!r} cannot name an array of files")
            for file in entry:
                self._add_file(file, self._resolve_name(self._get_basename(file)), is_writable=is_writable)
        elif is_file_object(entry):
            self._add_file(entry, self._resolve_name(name or self._get_basename(entry)), is_writable=is_writable)
        else:
            self._add_file(
                {"class": "File", "contents": format_value(entry)}, self._resolve_name(name), is_writable=True
            )

    def _add_file(self, file: Json, target: str, *, is_writable: bool) -> None:
        source, directory = self._find_source(file), posixpath.dirname(target)
        children = [(directory, secondary) for secondary in to_list(file.get("secondaryFiles"))]
        if source:
            self._targets.setdefault(source, target)
        elif file["class"] == "Directory":
            children += [(target, child) for child in to_list(file.get("listing"))]
        elif isinstance(file.get("contents"), str):
            name = f"{_LITERAL_DIRECTORY}/{len(self.files)}"
            self.files |= {_LITERAL_DIRECTORY: None, name: file["contents"].encode()}
            source, is_writable = f"{self._input_directory}/{name}", True
        else:
            raise self._evaluator.make_error(_FIELD, f"the File for {target} has no location and no contents")
        previous_source, was_writable = self._entries.get(target, (source, False))
        if previous_source != source or (source and target == self._evaluator.runtime["outdir"]):
            raise self._evaluator.make_error(_FIELD, f"two different entries would both be {target}")
        self._entries[target] = source, is_writable or was_writable
        for parent, child in children:
            self._add_file(child, f"{parent}/{self._get_basename(child)}", is_writable=is_writable)

    def _find_source(self, file: Json) -> str | None:
        """Return the container path of `file`, or None for a literal. An expression can name no file of the host."""
        if staged := self._inputs.listing_files.get(str(file.get("location"))):
            return str(staged["path"])
        if (path := get_location_path(file)) is None:
            return None
        if not (path := posixpath.normpath(path)).startswith(f"{self._input_directory}/"):
            raise self._evaluator.make_error(_FIELD, f"{path} is not one of the tool's inputs")
        return path

    def _get_basename(self, file: Any) -> str:
        if not is_file_object(file):
            raise self._evaluator.make_error(_FIELD, f"expected a File or a Directory, got {file!r:.200}")
        name = file.get("basename") or posixpath.basename(self._find_source(file) or f"literal{len(self._entries)}")
        if not is_valid_name(name):
            raise self._evaluator.make_error(_FIELD, f"{name!r} cannot be a basename")
        return str(name)

    def _resolve_name(self, name: Any) -> str:
        if not isinstance(name, str) or not name or "\0" in name:
            raise self._evaluator.make_error(_FIELD, f"expected a path as the entryname, got {name!r}")
        output_directory = self._evaluator.runtime["outdir"]
        target = posixpath.normpath(posixpath.join(output_directory, name))
        if f"{target}/".startswith(f"{output_directory}/") or (name.startswith("/") and self._allows_absolute_paths):
            return target
        reason = "Only an absolute path can be, in a container that DockerRequirement requires."
        raise self._evaluator.make_error(_FIELD, f"entryname {name!r} is outside the output directory. {reason}")

    def _update_inputs(self) -> None:
        if not self._targets:
            return
        for file in iterate_file_objects(self._inputs.load_values(), nested=True):
            source = file["path"]
            while source not in self._targets and source != "/":
                source = posixpath.dirname(source)
            if source in self._targets:
                set_path(file, self._targets[source] + file["path"].removeprefix(source))
        self._inputs.mark_changed()
