"""Map columns to inputs or fields, and reject an ambiguous mapping that could run the wrong call."""

from collections.abc import Collection
from difflib import SequenceMatcher
from typing import NamedTuple

from dunnage.errors import InputError, suggest_name
from dunnage.types import format_value
from dunnage_formats.sheets.frontend import Frontend
from dunnage_formats.sheets.parameters import Parameter, Parameters, normalize_name

_MIN_SIMILARITY_RATIO = 0.6


class ColumnMapping(NamedTuple):
    """The role of each column of a row.

    Attributes:
        inputs: The input of each mapped heading.
        passthrough_headings: The headings that map to no input. Their cells are copied to the results.
        inherited_headings: The mapped headings that were inputs or passthrough columns of a previous map, and that
            were not selected explicitly.
        candidate_headings: The passthrough headings that may be intended for one of `unmapped_file_inputs`.
        unmapped_file_inputs: The names of the file inputs that no column provides unambiguously.
    """

    inputs: dict[str, Parameter]
    passthrough_headings: list[str]
    inherited_headings: set[str]
    candidate_headings: list[str]
    unmapped_file_inputs: list[str]


class ColumnMapper:
    """Maps headings to a task's inputs.

    Args:
        parameters: The task's inputs.
        shared_names: The inputs that flags or `--inputs` set for all rows.
        explicit_headings: `(name, heading)` for each parameter whose column the user has selected.
        ignored_headings: The columns that the user has excluded.
        frontend: Formats the options that errors name.
    """

    def __init__(
        self,
        parameters: Parameters,
        shared_names: Collection[str],
        explicit_headings: Collection[tuple[str, str]],
        ignored_headings: Collection[str],
        frontend: Frontend,
    ) -> None:
        self.parameters = parameters
        self.frontend = frontend
        self._shared_names = shared_names
        self._ignored_headings = set(map(normalize_name, ignored_headings))
        self._explicit_headings: dict[Parameter, str] = {}
        for name, heading in explicit_headings:
            if (parameter := parameters.find_parameter(name)) is None:
                option = frontend.format_column_option(name, heading)
                raise InputError(f"{option}: unknown {frontend.noun} {name!r}. {suggest_name(name, parameters)}")
            self._explicit_headings[parameter] = heading
        self._explicit_parameters = {
            normalize_name(heading): parameter for parameter, heading in self._explicit_headings.items()
        }
        self._mapping_cache: dict[tuple[tuple[str, ...], tuple[str, ...] | None], ColumnMapping] = {}

    def find_parameter(self, heading: str) -> Parameter | None:
        """Return the input that `heading` refers to, explicitly or by name."""
        return self._explicit_parameters.get(normalize_name(heading)) or self.parameters.find_parameter(heading)

    def map_headings(self, headings: tuple[str, ...], output_headings: tuple[str, ...] | None) -> ColumnMapping:
        """Return the mapping of a row's `headings`.

        `output_headings` are the outputs of the map that produced the row, or None if no map produced it.
        """
        key = headings, output_headings
        if key not in self._mapping_cache:
            self._mapping_cache[key] = self._build_mapping(headings, output_headings)
        return self._mapping_cache[key]

    def _build_mapping(self, headings: tuple[str, ...], output_headings: tuple[str, ...] | None) -> ColumnMapping:
        usable_headings = [heading for heading in headings if normalize_name(heading) not in self._ignored_headings]
        new_headings = set(headings if output_headings is None else output_headings)
        inputs, inherited_headings = self._map_explicit_headings(headings), set()
        implicit_headings = [heading for heading in usable_headings if heading not in inputs]
        for heading, parameter in zip(implicit_headings, self.parameters.match_names(implicit_headings), strict=True):
            if parameter is None or parameter in self._explicit_headings:
                continue
            if heading in new_headings:
                inputs[heading] = parameter
            elif parameter.name not in self._shared_names:  # A flag overrides an input of the previous map.
                inputs[heading] = parameter
                inherited_headings.add(heading)
        mapped_names = {parameter.name for parameter in inputs.values()}
        if conflicting_names := mapped_names.intersection(self._shared_names):
            raise InputError(
                f"input {min(conflicting_names)} is set both by a column and for all rows. "
                "Remove one, or use --ignore-column."
            )

        unmapped_parameters = [
            parameter
            for name, parameter in self.parameters.items()
            if name not in mapped_names and name not in self._shared_names
        ]
        candidate_headings = [
            heading for heading in usable_headings if heading in new_headings and heading not in inputs
        ]
        self._validate_unmapped_inputs(unmapped_parameters, candidate_headings)
        # A chained task usually needs the previous map's output files, not its input files. So if no output is mapped,
        # the inherited inputs are ambiguous.
        ambiguous_parameters = []
        if new_headings.isdisjoint(inputs):
            ambiguous_parameters = [inputs[heading] for heading in inputs if heading in inherited_headings]
        return ColumnMapping(
            inputs,
            [heading for heading in headings if heading not in inputs],
            inherited_headings,
            candidate_headings,
            [parameter.name for parameter in ambiguous_parameters + unmapped_parameters if parameter.takes_files],
        )

    def _map_explicit_headings(self, headings: tuple[str, ...]) -> dict[str, Parameter]:
        inputs = {}
        for parameter, requested_heading in self._explicit_headings.items():
            if requested_heading in headings:
                matches = [requested_heading]
            else:
                normalized_heading = normalize_name(requested_heading)
                matches = [heading for heading in headings if normalize_name(heading) == normalized_heading]
            if len(matches) != 1:
                raise InputError(f"unknown column {requested_heading!r}. {suggest_name(requested_heading, headings)}")
            if matches[0] in inputs:
                raise InputError(
                    f"column {requested_heading!r} is mapped to two {self.frontend.noun}s. Duplicate it in the sheet."
                )
            inputs[matches[0]] = parameter
        return inputs

    def _validate_unmapped_inputs(self, unmapped_parameters: list[Parameter], candidate_headings: list[str]) -> None:
        """Raise InputError if an unmapped input is required, or if its name is similar to a candidate heading."""
        frontend, noun = self.frontend, self.frontend.noun
        if missing_names := [parameter.name for parameter in unmapped_parameters if parameter.is_required]:
            message = f"no {frontend.value_sources} provides the {noun} {', '.join(missing_names)}."
            if candidate_headings:
                message += (
                    f" To read it from one of {format_value(candidate_headings)}, "
                    f"add {frontend.format_column_option(missing_names[0])}."
                )
            raise InputError(message)
        for heading in candidate_headings:
            for parameter in unmapped_parameters:
                if not self.parameters.find_parameter(heading) and _is_similar(heading, parameter.name):
                    raise InputError(
                        f"column {heading!r} matches no {noun}, but is similar to {noun} {parameter.name}, which would "
                        f"keep its default. {frontend.format_column_hint(parameter.name, heading)}"
                    )


def _is_similar(heading: str, input_name: str) -> bool:
    shorter, longer = sorted(map(normalize_name, (heading, input_name)), key=len)
    if len(shorter) > 2 and shorter in longer:
        return True
    return SequenceMatcher(None, shorter, longer).ratio() >= _MIN_SIMILARITY_RATIO
