"""The inputs or fields that a sheet provides, and the parsing of their values from text or JSON data."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, lru_cache
from types import NoneType
from typing import Any, NamedTuple

from dunnage import REQUIRED, Dir, TypeTransformer
from dunnage.errors import InputError, TypeTransformerFailedError
from dunnage.types import ContainerForm, SequenceTransformer, convert_items, parse_json

AMBIGUOUS_NUMBER_PATTERN = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
"""Matches a number such as 1.234, whose point may be a decimal point or a thousands separator."""
_SPREADSHEET_SCIENTIFIC_PATTERN = re.compile(r"\s*[+-]?\d\.\d+E\+\d\d+\s*")
_LOCALIZED_NUMBER_PATTERN = re.compile(r"[+-]?\d+([,.' \xa0\u202f]\d+)+")


class InputValue(NamedTuple):
    """A value that the user provided for an input.

    Attributes:
        value: The Python value that is passed to the task.
        json_value: The value as JSON data for the results, with file paths as the user wrote them.
    """

    value: Any
    json_value: Any


class Parameter:
    """An input of a task, or a field of a record. Parses its value from text or from JSON data.

    `default` is `REQUIRED` if it has none. `noun` precedes its name in errors, and `aliases` are its other headings.
    """

    def __init__(
        self, name: str, transformer: TypeTransformer[Any], default: Any, noun: str, aliases: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.transformer = transformer
        self.default = default
        self.noun = noun
        self.aliases = aliases
        self.is_required = self.default is REQUIRED
        all_variants = getattr(transformer, "inner", transformer).variants  # A validator may wrap a union.
        variants = [variant for variant in all_variants if variant.python_type is not NoneType]
        self.is_optional = len(variants) < len(all_variants)
        self.types = [variant.python_type for variant in variants]
        self.is_list = len(variants) == 1 and isinstance(variants[0], SequenceTransformer)
        self.takes_files = bool(variants) and all(
            variant.form in (ContainerForm.FILE, ContainerForm.FILES) for variant in variants
        )
        self.takes_directory = any(Dir in variant.classes for variant in variants)
        self._variants = variants

    def can_parse(self, text: str) -> bool:
        """Return whether `text` is a valid value of this input's type."""
        try:
            self.transformer.from_text(text)
        except TypeTransformerFailedError:
            return False
        return True

    def parse_text(self, text: str) -> InputValue:
        """Parse the value of a flag or a sheet's cell."""
        if self.types == [int] and AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
            raise make_ambiguous_number_error(self, text)
        if self.types == [int] and _SPREADSHEET_SCIENTIFIC_PATTERN.fullmatch(text):
            raise InputError(f"{self.noun} {self.name}: a spreadsheet may have rounded {text}. Write all its digits.")
        value = self._convert_value(self.transformer.from_text, text)
        return self._make_input_value(value, self._parse_raw_json(text))

    def parse_items(self, texts: Sequence[str]) -> InputValue:
        """Parse a sequence from one string for each item."""
        [sequence_transformer] = self._variants
        assert isinstance(sequence_transformer, SequenceTransformer)
        items = self._convert_value(lambda texts: convert_items(sequence_transformer.item.from_text, texts), texts)
        sequence_class = next(iter(sequence_transformer.classes))
        return self._make_input_value(sequence_class(items), list(texts))

    def parse_data(self, data: Any) -> InputValue:
        """Parse a value from a JSON or YAML file."""
        try:
            return self._make_input_value(self._convert_value(self.transformer.from_json, data), data)
        except InputError:
            if isinstance(data, str) and self.transformer.form is ContainerForm.TEXT:  # Such as "3" or "NaN".
                return self.parse_text(data)
            raise

    def _make_input_value(self, value: Any, raw_value: Any) -> InputValue:
        # Skip `to_json` for files: it would write a copy of a table that was loaded into memory.
        return InputValue(value, raw_value if self.transformer.may_contain_files else self.transformer.to_json(value))

    def _parse_raw_json(self, text: str) -> Any:
        """Return `text` parsed as JSON if it may be a structure that contains files, otherwise unchanged."""
        if self._may_be_json_with_files:
            with suppress(TypeTransformerFailedError):
                return parse_json(text)
        return text

    @cached_property
    def _may_be_json_with_files(self) -> bool:
        forms = {variant.form for variant in self._variants}
        return self.transformer.may_contain_files and not forms.isdisjoint({ContainerForm.JSON, ContainerForm.FILES})

    def _convert_value(self, convert: Callable[[Any], Any], raw_value: Any) -> Any:
        try:
            return convert(raw_value)
        except TypeTransformerFailedError as error:
            raise InputError(f"{self.noun} {error.prepend_path(self.name)}{self._format_hint(raw_value)}") from None

    def _format_hint(self, raw_value: Any) -> str:
        if not isinstance(raw_value, str):
            return ""
        if (int in self.types or float in self.types) and _LOCALIZED_NUMBER_PATTERN.fullmatch(raw_value.strip()):
            return ". Write numbers with a decimal point and no thousands separator."
        if date in self.types or datetime in self.types:
            return ". Write dates as YYYY-MM-DD."
        return '. Write a list as ["a", "b"].' if self.is_list and not raw_value.startswith("[") else ""


class Parameters(dict[str, Parameter]):
    """The parameters that a row provides, by name."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        super().__init__((parameter.name, parameter) for parameter in parameters)
        self._by_normalized_name: dict[str, list[Parameter]] = {}
        for name, parameter in self.items():
            for normalized_name in set(map(normalize_name, (name, *parameter.aliases))):
                self._by_normalized_name.setdefault(normalized_name, []).append(parameter)

    def find_parameter(self, name: str) -> Parameter | None:
        """Return the input that the heading or key `name` refers to. `Min Length` matches `min_length`."""
        if name.strip() in self:
            return self[name.strip()]
        matches = self._by_normalized_name.get(normalize_name(name), [])
        return matches[0] if len(matches) == 1 else None

    def match_names(self, names: Iterable[str]) -> list[Parameter | None]:
        """Return the input, or None, for each of `names`. Raise InputError if two names match the same input."""
        matches = [(name, self.find_parameter(name)) for name in names]
        first_names: dict[Parameter, str] = {}
        for name, parameter in matches:
            if parameter in first_names:
                raise InputError(
                    f"{parameter.noun} {parameter.name} is set twice, as {first_names[parameter]!r} and {name!r}"
                )
            if parameter:
                first_names[parameter] = name
        return [parameter for _, parameter in matches]


@lru_cache(4096)  # Every row of a previous map's results has the same headings.
def normalize_name(name: str) -> str:
    """Return the letters and digits of `name`, case-folded."""
    return re.sub(r"[\W_]+", "", name).casefold()


def make_ambiguous_number_error(parameter: Parameter, text: str) -> InputError:
    """Return the error for a `text` that matches `AMBIGUOUS_NUMBER_PATTERN`."""
    integer_text = text.replace(".", "")
    return InputError(
        f"{parameter.noun} {parameter.name}: the point in {text} may be a thousands separator. "
        f"Write {integer_text} or {text}0."
    )
