"""Placeholders that select a field of a record, such as `{{.inputs.sample.id}}`."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

from dunnage._staging.inputs.plan import PlannedInput
from dunnage._types.engine import JSON, ContainerForm, TypeTransformer
from dunnage.errors import DefinitionError, InputError, TypeTransformerFailedError, suggest_name

FILE_FORMS = (ContainerForm.FILE, ContainerForm.FILES)


class PlannedField(NamedTuple):
    """What the container sees of one field. Its attributes have the meaning of those of `PlannedInput`."""

    value: Any
    form: ContainerForm
    data: Any
    text: str | None
    named_paths: Sequence[str] = ()

    def get_template_text(self) -> str:
        if self.text is None:  # Only an untyped field gets here. Others are rejected at definition.
            raise InputError("a placeholder selects a field that is a file or bytes, which has no text")
        return self.text


class _Step(NamedTuple):
    """The field at `field_index` of `record`, which is a `RecordTransformer`."""

    record: Any
    field_index: int

    def get_value(self, value: Any) -> Any:
        name = self.record.fields[self.field_index].name
        if isinstance(value, tuple):
            return value[self.field_index]
        if dict in self.record.classes:
            return value.get(name)
        return getattr(self.record.coerce_to_instance(value) if type(value) is dict else value, name)

    def get_data(self, data: Any) -> Any:
        if isinstance(data, list):
            return data[self.field_index]
        field = self.record.fields[self.field_index]
        for key in (self.record.get_keys(JSON)[self.field_index], field.name, *field.aliases):
            if isinstance(data, dict) and key in data:
                return data[key]
        raise InputError(f"the serializer of {self.record.name} omits the field {field.name}, so it is not staged")


class Selector:
    """An input, or a field of it at any depth.

    Attributes:
        name: The dotted name in the placeholder.
        input_name: The input.
        transformer: The transformer of the selected value.
        python_type: The annotation of the field, or None for a complete input.
        may_be_absent: The value may be None although its type excludes that, as in a record that is optional.
    """

    def __init__(self, name: str, input_name: str, declared: TypeTransformer[Any]) -> None:
        self.name = name
        self.input_name = input_name
        self.python_type: Any = None
        self.may_be_absent = False
        self._steps: list[_Step] = []
        owner_name = input_name
        for field_name in name.removeprefix(input_name).split(".")[1:]:
            variants = list_variants(declared)
            record: Any = next((variant for variant in variants if variant.python_type is not NoneType), declared)
            if sum(variant.python_type is not NoneType for variant in variants) > 1:
                raise DefinitionError(f"{owner_name} is a union, so a placeholder cannot select a field of it.")
            if not hasattr(record, "get_keys"):
                raise DefinitionError(
                    f"{owner_name} is declared as {record.name}, which has no fields. A placeholder selects a field "
                    "of a NamedTuple, a TypedDict, a dataclass or a Pydantic model."
                )
            field_names = [field.name for field in record.fields]
            if field_name not in field_names:
                hint = suggest_name(field_name, field_names)
                raise DefinitionError(f"{record.name} has no field {field_name!r}. {hint}")
            self._steps.append(step := _Step(record, field_names.index(field_name)))
            field = record.fields[step.field_index]
            is_optional_key = dict in record.classes and not field.required
            self.may_be_absent |= len(variants) > 1 or is_optional_key or field.default is None
            declared, owner_name = unwrap_transformer(field.transformer), f"{owner_name}.{field_name}"
            self.python_type = record.hints.get(field_name)
        self.transformer = declared

    @property
    def is_field(self) -> bool:
        return bool(self._steps)

    def get_value(self, input_value: Any) -> Any:
        """Return the selected part of `input_value`, or None if a record that encloses it is None."""
        for step in self._steps:
            input_value = None if input_value is None else step.get_value(input_value)
        return input_value

    def plan_field(self, planned: PlannedInput) -> PlannedField:
        """Return the field as an input of its type would be planned, with its files where `planned` stages them."""
        if (value := self.get_value(planned.value)) is None:
            return PlannedField(None, ContainerForm.TEXT, None, "")
        try:
            transformer = self.transformer.variant_for(value)
            form = transformer.form
            if transformer.may_contain_files and form is not ContainerForm.TEXT:
                return self._plan_files(value, form, planned)
            data = transformer.to_json(value)
            text = transformer.to_text(value) if form is ContainerForm.TEXT else json.dumps(data, ensure_ascii=False)
        except TypeTransformerFailedError as error:
            raise error.prepend_path(self.name.removeprefix(self.input_name)) from None
        return PlannedField(value, form, data, None if form is ContainerForm.BYTES else text)

    def _plan_files(self, value: Any, form: ContainerForm, planned: PlannedInput) -> PlannedField:
        data = planned.data
        for step in self._steps:
            data = step.get_data(data)
        paths = list(_iterate_paths(data, set(planned.named_paths)))
        if form is ContainerForm.FILE and len(paths) != 1:
            raise InputError(f"a serializer omits the path of {self.name}, so it is not staged")
        return PlannedField(
            value, form, data, None if form in FILE_FORMS else json.dumps(data, ensure_ascii=False), paths
        )


def find_selector(name: str, transformers: Mapping[str, TypeTransformer[Any]]) -> Selector | None:
    """Return what the dotted `name` selects, or None if it starts with no input. An input's name may contain dots."""
    input_name = name
    while input_name and input_name not in transformers:
        input_name = input_name.rpartition(".")[0]
    return Selector(name, input_name, transformers[input_name]) if input_name else None


def list_variants(declared: TypeTransformer[Any]) -> list[TypeTransformer[Any]]:
    """Return the members of a union, or else the type, without their constraints and forward references."""
    return [unwrap_transformer(variant) for variant in unwrap_transformer(declared).variants]


def unwrap_transformer(transformer: TypeTransformer[Any]) -> TypeTransformer[Any]:
    """Return the transformer that a constraint or a forward reference delegates to."""
    while isinstance(
        inner := getattr(transformer, "inner", None) or getattr(transformer, "target", None), TypeTransformer
    ):
        transformer = inner
    return transformer


def _iterate_paths(data: Any, staged_paths: Collection[str]) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iterate_paths(item, staged_paths)
    elif data in staged_paths:
        yield data
