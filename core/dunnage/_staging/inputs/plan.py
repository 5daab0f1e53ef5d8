"""Validate one call's inputs, and plan the content of the input directory in memory."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from dunnage._definition.redactor import Redactor
from dunnage._staging.inputs.placement import (
    InputFile,
    Layout,
    Placement,
    make_distinct_names,
    make_numbered_names,
    validate_file_name,
)
from dunnage._staging.inputs.sources import Source, SourceTracker
from dunnage._system.scratch import Scratch
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage._types.literals import LiteralValue
from dunnage._types.relocation import Relocation
from dunnage._types.sidecars import Sidecars
from dunnage.errors import InputError, TypeTransformerFailedError
from dunnage.storage import File, Reference
from dunnage.storage._locations import path_allocator, redact_credentials
from dunnage.storage._reference import peek_location

_MAX_DESCRIPTION_LENGTH = 4096
_MAX_DESCRIBED_FILES = 100


class InputPlan(dict[str, "PlannedInput"]):
    """What the container sees of each input, by name. Relative paths are resolved against `cwd`.

    It lacks the inputs that are not in `values`. `previous` is an earlier plan of the same call, whose work it reuses.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        transformers: Mapping[str, TypeTransformer[Any]],
        layout: Layout,
        cwd: str,
        scratch: Scratch,
        previous: InputPlan | None = None,
    ) -> None:
        self.tracker: SourceTracker = SourceTracker() if previous is None else previous.tracker
        self.values_by_name = values
        self.layout = layout
        self.cwd = cwd
        self.scratch = scratch
        self._transformers = transformers
        for name, transformer in transformers.items():
            if previous and name in previous and previous.layout is layout:
                self[name] = previous[name]
            elif name in values:
                try:
                    self[name] = PlannedInput(name, values[name], transformer, self)
                except Exception:
                    with wrap_input_errors(name):  # Entering it costs as much as planning a scalar.
                        raise
        self.sources = [source for planned in self.values() for source in planned.sources]
        self._check_targets()

    def with_directory(self, directory: str) -> InputPlan:
        """Return a plan of the same inputs, for a backend whose input directory is not the declared one."""
        layout = self.layout._replace(directory=directory)
        return InputPlan(self.values_by_name, self._transformers, layout, self.cwd, self.scratch, self)

    def describe(self, redactor: Redactor) -> dict[str, Any]:
        """Return the inputs as JSON data of bounded size, with the caller's paths, for the call's record."""
        return {name: planned.describe(redactor) for name, planned in self.items()}

    def _check_targets(self) -> None:
        for name, planned in self.items():
            for source in planned.sources:
                if source.target != name and source.target in self:
                    raise InputError(f"a sidecar of input {name} would collide with input {source.target}")


@contextmanager
def wrap_input_errors(name: str) -> Iterator[None]:
    """Convert an error about a value into an InputError that names the input `name`."""
    try:
        yield
    except TypeTransformerFailedError as error:
        raise InputError(f"input {error.prepend_path(name)}") from None
    except InputError as error:
        raise InputError(f"input {name}: {error}") from None
    except UnicodeEncodeError as error:
        raise InputError(f"input {name}: its text is not valid Unicode: {error.reason}") from None


class ScratchRelocation(Relocation):
    """Puts each local file that a transformer creates during the block in `scratch`, and in `scratch_paths`."""

    def __init__(self, scratch: Scratch, scratch_paths: set[str]) -> None:
        self._scratch, self._scratch_paths = scratch, scratch_paths

    def __enter__(self) -> Self:
        self._allocator_token = path_allocator.set(self._allocate_path)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        path_allocator.reset(self._allocator_token)

    def _allocate_path(self, name: str) -> str:
        self._scratch_paths.add(path := f"{self._scratch.allocate_path()}/{name}")
        return path


class PlannedInput(ScratchRelocation):
    """What the container sees of one input.

    Attributes:
        value: The caller's value.
        form: How the container sees it.
        data: Its entry in `inputs.json`.
        text: Its text, unless it is bytes or files.
        files: The content to write in the input directory, by relative path. None is a directory.
        sources: The caller's files and directories.
        named_paths: The path of each file in its value, in order, if they are staged under their original names.
        fields: The fields that the command uses, by dotted name. Each has its own `data` and `text`.
    """

    is_call_input = True

    def __init__(self, name: str, value: Any, declared: TypeTransformer[Any], plan: InputPlan) -> None:
        super().__init__(plan.scratch, plan.tracker.scratch_paths)
        self.data: Any = None
        self.text: str | None = None
        self.files: dict[str, bytes | None] = {}
        self.named_paths: list[str] = []
        self._name, self.value, self._declared = name, value, declared
        self._layout, self._cwd, self._tracker = plan.layout, plan.cwd, plan.tracker
        self._input_files: list[InputFile] = []
        self._paths = self.named_paths  # as they appear in `data`

        transformer = declared.variant_for(value)
        self.form = transformer.form
        self._is_files = self.form in (ContainerForm.FILE, ContainerForm.FILES)
        with self:
            data = encode(declared, value) if (encode := plan.layout.encode_input) else transformer.to_json(value)
        if value is None:  # It is absent: a file that contained "null" would pass a tool's test for a file.
            self.text = ""
        elif self._is_files:
            self._plan_files(data)
        elif self.form is ContainerForm.BYTES:
            self.data, self.files[name] = data, bytes(value)
        else:
            is_text = self.form is ContainerForm.TEXT
            self.text = transformer.to_text(value) if is_text else json.dumps(data, ensure_ascii=False)
            self.data, self.files[name] = data, self.text.encode()
        self.sources: list[Source] = list(self._placement.sources.values()) if self._input_files else []
        for source in {source.target.rpartition("/")[0]: source for source in self.sources}.values():
            self.files |= dict.fromkeys(source.parents)
        self.fields = plan_fields(name, self) if (plan_fields := plan.layout.field_planners.get(name)) else {}

    def add_file(self, reference: Reference, directory: str | None = None) -> str:
        """Stage `reference` under its name, in the container's `directory` if it is given. Return its path there."""
        file, placement = InputFile.create(reference, None, self._cwd), self._placement
        target = directory and f"{directory.removeprefix(f'{self._layout.directory}/')}/{file.name}"
        path = placement.add_at(target, file) if target else placement.add_by_name(file)
        if len(placement.sources) > len(self.sources):
            self.sources.append(source := next(reversed(placement.sources.values())))
            self.files |= dict.fromkeys(source.parents)
        return path

    def get_key_data(self) -> list[Any]:
        """Return JSON data that identifies the value. It includes the text, which may differ for equal JSON."""
        field_texts = (field.text for field in self.fields.values())  # A serializer may omit them from `data`.
        return [self.data, self.form is ContainerForm.TEXT and self.text, *field_texts]

    def get_template_text(self) -> str:
        """Return the text of `{{.inputs.NAME}}`."""
        if self.text is None:  # Only an untyped input gets here. Others are rejected at definition.
            raise InputError(
                f"input {self._name}: this value is staged as a file, so it has no text. "
                f"Write {{{{.paths.{self._name}}}}}, or read {self._layout.directory}/{self._name}."
            )
        return self.text

    def to_literal(self) -> LiteralValue:
        """Return the value as a Flyte literal, with its files at their paths in the container."""
        paths: dict[str, deque[str]] = defaultdict(deque)
        for file, path in zip(self._input_files, self._paths, strict=True):
            paths["" if file.location in self._scratch_paths else peek_location(file.reference)].append(path)
        with wrap_input_errors(self._name), _PlannedPaths(paths, self._scratch):
            return self._declared.to_literal(self.value)

    def describe(self, redactor: Redactor) -> Any:
        """Return the value as JSON data with the caller's paths, or as text if it is long or contains a secret."""
        locations = [redact_credentials(file.location) for file in self._input_files[:_MAX_DESCRIBED_FILES]]
        if self.form is ContainerForm.FILE:
            return locations[0]
        if isinstance(self.data, dict) and self.form is ContainerForm.FILES:
            return dict(zip(self.data, locations, strict=False))
        if self.form is ContainerForm.FILES:
            return locations + [f"… {len(self._input_files):,} in all"] * (len(self._input_files) > len(locations))
        if self.text is None:
            return f"{len(self.value):,} bytes"
        text = redactor.redact_text(self.text[: _MAX_DESCRIPTION_LENGTH + redactor.max_match_length])
        if text != self.text or len(text) > _MAX_DESCRIPTION_LENGTH:
            return text[:_MAX_DESCRIPTION_LENGTH] + "…" * (len(self.text) > _MAX_DESCRIPTION_LENGTH)
        for path, location in zip(self._paths, locations, strict=False):
            text = text.replace(json.dumps(path, ensure_ascii=False), json.dumps(location))
        return json.loads(text) if locations else self.data

    def move(self, reference: Reference) -> str:
        return self.move_with_sidecars(reference, None)

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars | None) -> str:
        self._input_files.append(file := InputFile.create(reference, sidecars, self._cwd))
        if self._is_files:  # They are added later, once their keys are known
            return peek_location(reference)
        self.named_paths.append(self._placement.add_by_name(file))
        return self.named_paths[-1]

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._name, self._layout, self._declared.engine.storage, self._tracker)

    def _plan_files(self, data: Any) -> None:
        is_dict = self.form is ContainerForm.FILES and isinstance(data, dict)
        if self._name in self._layout.by_name:
            self.named_paths += map(self._placement.add_by_name, self._input_files)
        if self._name not in self._layout.by_name or self._layout.is_mentioned:
            self._paths = list(
                map(
                    self._placement.add_at,
                    self._get_default_targets(data if is_dict else None),
                    self._input_files,
                    strict=False,
                )
            )
        if self.form is ContainerForm.FILE:
            [self.data] = self._paths
        else:
            self.data = dict(zip(data, self._paths, strict=True)) if is_dict else self._paths

    def _get_default_targets(self, keys: Mapping[str, Any] | None) -> list[str]:
        if self.form is ContainerForm.FILE:
            [file] = self._input_files
            # As on a Flyte cluster, an optional File stays at the input's own path.
            is_plain_file = isinstance(file.reference, File) and len(self._declared.variants) == 1
            return [f"{self._name}/{file.name}" if is_plain_file and self._layout.keeps_names else self._name]
        self.files[self._name] = None
        if keys is not None:
            names = list(map(validate_file_name, keys))
        else:
            names = (
                make_distinct_names(self._input_files)
                if self._layout.keeps_names
                else make_numbered_names(len(self._input_files))
            )
        return [f"{self._name}/{name}" for name in names]


class _PlannedPaths(ScratchRelocation):
    """Relocates each file to its planned path. In-memory tables are written again, and are listed under ""."""

    def __init__(self, paths: Mapping[str, deque[str]], scratch: Scratch) -> None:
        super().__init__(scratch, set())
        self._paths = paths

    def move(self, reference: Reference) -> str:
        paths = self._paths.get(peek_location(reference)) or self._paths[""]
        paths.rotate(-1)
        return paths[-1]


@dataclass(frozen=True)
class AllInputs:
    """A call's inputs by name, with every file at its path in the container.

    Attributes:
        data: The inputs as JSON data. An input that is a file is its path.
        literals: A function that returns them as literals.
    """

    data: dict[str, Any]
    literals: Callable[[], dict[str, LiteralValue]]


def write_json(inputs: AllInputs) -> tuple[str, bytes]:
    return "inputs.json", json.dumps(inputs.data, ensure_ascii=False).encode()
