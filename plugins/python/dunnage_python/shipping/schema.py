"""Describe a task's types for the codecs in the container.

The description is read from the type engine's own transformers, so that both sides agree on keys and encodings.
"""

import dataclasses
import enum
import inspect
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin, is_typeddict

from dunnage import DataFrame, Glob, NativeInterface, TypeEngine, TypeTransformer, get_stream
from dunnage.errors import DefinitionError, TypeTransformerFailedError
from dunnage.types import (
    AnyTransformer,
    ContainerForm,
    Dialect,
    ReferenceTransformer,
    SequenceTransformer,
    TextTransformer,
)
from dunnage.types.hints import get_base_type, get_type_name
from dunnage_python.shipping.ambiguity import AmbiguityChecker, Entry
from dunnage_python.shipping.json_outputs import JsonOutput
lazy from dunnage_records import RecordTransformer

_JSON_TYPES = ["NoneType", "bool", "int", "float", "str", "list", "dict"]
_SERIALIZATION_HOOKS = ("__pre_serialize__", "__post_serialize__", "__pre_deserialize__", "__post_deserialize__")


class Schema:
    """The types of a task's inputs and outputs.

    Attributes:
        data: Their description, as JSON data.
        objects: The classes, functions and values that `data` refers to by index.
        codec_packages: The packages of the transformers whose functions are among `objects`.
        interface: The task's interface, with the annotations by which the caller reads the outputs.
    """

    def __init__(self, interface: NativeInterface, engine: TypeEngine) -> None:
        self.objects: list[Any] = []
        self.codec_packages: set[str] = set()
        self._engine = engine
        self._entries: list[Entry] = []
        self._indexes: dict[tuple[TypeTransformer[Any], Dialect], int] = {}
        inputs = {name: self._add_variable(f"input {name}", hint) for name, hint in interface.get_input_types().items()}
        outputs, hints = {}, {}
        for name, hint in interface.outputs.items():
            outputs[name], hints[name] = self._describe_output(name, hint)
        returns_tuple = interface.output_tuple is not None or len(outputs) > 1
        self.data = {"types": self._entries, "inputs": inputs, "outputs": outputs, "returns_tuple": returns_tuple}
        self.interface = dataclasses.replace(interface, outputs=hints)

    def _add_variable(self, subject: str, hint: Any) -> int:
        first_index = len(self._entries)
        try:
            index = self._add_type(self._engine.transformer(hint), Dialect())
            for entry in self._entries[first_index:]:
                AmbiguityChecker(self._entries, self.objects).check(entry)
        except (TypeTransformerFailedError, DefinitionError) as error:
            raise DefinitionError(f"{subject}: {error}") from error
        return index

    def _describe_output(self, name: str, hint: Any) -> tuple[Entry, Any]:
        """Return the entry of an output, and the type by which it is read."""
        index = self._add_variable(f"output {name}", hint)
        for metadata in getattr(hint, "__metadata__", ()):
            offer = self._engine.plugins.find_offer(
                "dunnage_converters", Annotated[NoneType, metadata], ignore_errors=True
            )
            if offer or isinstance(metadata, Glob) or get_stream(hint):
                raise DefinitionError(
                    f"output {name}: {metadata!r} says how a command's output is read, and a Python task returns "
                    "its result. Remove that annotation."
                )
        variants = self._engine.transformer(hint).variants
        members = [variant for variant in variants if variant.python_type is not NoneType] or list(variants)
        output = {"type": index, "form": "JSON", "is_optional": len(members) < len(variants)}
        member_index = self._add_type(members[0], Dialect())
        entry = self._entries[member_index]
        is_union = len(members) > 1 or (entry["codec"] == "choice" and len(entry["json_types"]) > 1)
        if is_union or any(map(_needs_restoring, members[0].reachable)):
            return output, Annotated[hint, JsonOutput(hint)]
        output |= {"type": member_index, "form": members[0].form.name}
        if entry["codec"] == "file" and entry["name"] == "File":
            return output | {"form": "NAMED_FILE"}, Annotated[hint, Glob(f"{name}/*")]
        return output, hint

    def _add_object(self, value: Any) -> int:
        self.objects.append(value)
        return len(self.objects) - 1

    def _add_type(self, transformer: Any, dialect: Dialect) -> int:
        """Return the index of the entry of `transformer`, for values that are encoded in `dialect`."""
        while inner := _find_inner_transformer(transformer):
            transformer = inner
        if (transformer, dialect) not in self._indexes:
            self._indexes[transformer, dialect] = len(self._entries)
            self._entries.append(entry := {"name": _get_display_name(transformer)})
            entry |= self._describe_type(transformer, dialect)
        return self._indexes[transformer, dialect]

    def _make_entry(self, codec: str, cls: Any, json_types: Sequence[str], **details: Any) -> Entry:
        return {"codec": codec, "class": self._add_object(cls), "json_types": json_types, **details}

    def _describe_type(self, transformer: Any, dialect: Dialect) -> Entry:
        hint = transformer.python_type
        cls = get_base_type(hint)
        if isinstance(cls, type) and (registration := self._engine.registrations.get(cls)):
            to_json, from_json = map(self._add_object, (registration.to_json, registration.from_json))
            return self._make_entry(
                "registered", cls, _get_json_types(transformer), to_json=to_json, from_json=from_json
            )
        if transformer.form is ContainerForm.FILE and (entry := self._describe_file(transformer)):
            return entry
        for describe in (self._describe_scalar, self._describe_collection) if _is_built_in(transformer) else ():
            if entry := describe(transformer, dialect):
                return entry
        if isinstance(transformer, RecordTransformer):
            return self._describe_record(transformer, dialect)
        raise _make_unsupported_error(transformer, f"its {type(transformer).__name__} runs only in this process")

    def _describe_file(self, transformer: Any) -> Entry | None:
        [cls, *_], json_types = transformer.classes, ["str", "dict"]
        if isinstance(transformer, ReferenceTransformer):
            if issubclass(cls, DataFrame):
                return self._make_entry("table_reference", cls, json_types, file_name="data.parquet")
            patterns = transformer.sidecars.patterns if transformer.sidecars else ()
            sidecars = [[pattern.count("^"), pattern.strip("^?")] for pattern in patterns]
            return self._make_entry("file", cls, json_types, sidecars=sidecars)
        if hasattr(transformer, "to_arrow") and _is_built_in(transformer):
            codec, file_name = "table", "data.parquet"
            names = ["read_table", "to_arrow", "from_arrow", "find_difference"]
        elif hasattr(transformer, "read_file"):
            codec, file_name, names = (
                "file_backed",
                getattr(transformer, "file_name", "data"),
                ["read_file", "write_file"],
            )
        else:
            return None
        functions = {name: getattr(type(transformer), name) for name in names}
        self.codec_packages.update(function.__module__.partition(".")[0] for function in functions.values())
        indexes = {name: self._add_object(function) for name, function in functions.items()}
        return self._make_entry(codec, cls, json_types, file_name=file_name, **indexes)

    def _describe_scalar(self, transformer: Any, dialect: Dialect) -> Entry | None:
        hint = transformer.python_type
        if isinstance(transformer, AnyTransformer):
            return {"codec": "any", "json_types": _JSON_TYPES}
        if any(hint is cls for cls in (NoneType, bool, int, float, str)):
            return self._make_entry("primitive", hint, [hint.__name__])
        if hint is bytes:
            return self._make_entry(
                "bytes", hint, ["str", "dict"][: 1 + dialect.prefers_text], prefers_text=dialect.prefers_text
            )
        if hint is timedelta:
            return self._make_entry("timedelta", hint, [type(transformer.encoder(dialect)(timedelta())).__name__])
        if isinstance(transformer, TextTransformer):
            return self._make_entry({datetime: "datetime", date: "iso", time: "iso"}.get(hint, "text"), hint, ["str"])
        if isinstance(hint, type) and issubclass(hint, enum.Flag):
            return self._make_entry("flag", hint, [type(transformer.encoder(dialect)(hint(0))).__name__])
        if isinstance(hint, enum.EnumType) or get_origin(hint) is Literal:
            values = list(get_args(hint) or hint)
            if _stores_enum_values(transformer):
                values = [value.value if isinstance(value, enum.Enum) else value for value in values] + values
            choices = [[self._add_object(value), transformer.encoder(dialect)(value)] for value in values]
            json_types = sorted({type(data).__name__ for _, data in choices})
            is_plain = all(type(value) is type(data) for value, (_, data) in zip(values, choices, strict=True))
            return {"codec": "choice", "json_types": json_types, "choices": choices, "is_plain": is_plain}
        if _has_ancestor(transformer, "TypeAdapterTransformer"):
            return self._make_entry("adapter", hint, _get_json_types(transformer))
        return None

    def _describe_collection(self, transformer: Any, dialect: Dialect) -> Entry | None:
        def add_part(part: Any) -> int:
            return self._add_type(part, dialect.get_item_dialect(transformer))

        if isinstance(transformer, SequenceTransformer):
            cls, *_ = classes = list(transformer.classes)
            accepted_classes = list(map(self._add_object, classes))
            return self._make_entry(
                "sequence", cls, ["list"], item=add_part(transformer.item), accepted_classes=accepted_classes
            )
        if _has_ancestor(transformer, "MappingTransformer"):
            [cls], (key, item) = transformer.classes, map(add_part, transformer.parts)
            return self._make_entry("mapping", None if cls is frozendict else cls, ["dict"], key=key, item=item)
        if _has_ancestor(transformer, "UnionTransformer"):
            members = list(map(add_part, transformer.variants))
            json_types = {
                name for index in members for name in self._entries[index].get("json_types", ["dict", "list"])
            }
            return {"codec": "union", "json_types": sorted(json_types), "members": members}
        return None

    def _describe_record(self, transformer: Any, dialect: Dialect) -> Entry:
        cls, field_dialect = transformer.cls, transformer.get_field_dialect(dialect)
        if reason := _find_lossy_setting(transformer):
            raise _make_unsupported_error(transformer, reason)
        if getattr(cls, "__pydantic_decorators__", None) and cls.__pydantic_decorators__.model_serializers:
            return self._make_entry("adapter", cls, _JSON_TYPES)
        keys = dict(zip((field.name for field in transformer.fields), transformer.get_keys(dialect), strict=True))
        dumped = {field.name: keys[field.name] for field in transformer.fields if _is_dumped_by_pydantic(field)}
        fields = [
            {
                "name": field.name,
                "key": keys[field.name],
                "type": self._add_type(field.transformer, field_dialect),
                "is_required": field.required,
                "defaults_to_none": field.default is None,
            }
            for field in transformer.fields
            if field.name not in dumped
        ]
        if issubclass(cls, tuple):
            return self._make_entry("tuple", cls, ["list"], fields=fields)
        details: Entry = {
            "fields": fields,
            "tags": {keys.get(name, name): tags for name, tags in transformer.discriminators().items()},
        }
        extra_transformer = transformer.extra_item_transformer or self._engine.transformer(Any)
        details["extra"] = self._add_type(extra_transformer, field_dialect)
        if is_typeddict(cls) or tuple(transformer.classes) == (dict,):
            allows_extra = transformer.extra_item_transformer is not None
            return self._make_entry("typed_dict", dict, ["dict"], allows_extra=allows_extra, **details)
        if hasattr(cls, "model_construct"):
            if (is_root := cls.__pydantic_root_model__) and dumped:
                return self._make_entry("adapter", cls, _JSON_TYPES)
            computed_keys = [field.alias or name for name, field in cls.model_computed_fields.items()]
            details |= {"is_root": is_root, "dumped": dumped, "computed_keys": computed_keys}
            details["optional_names"] = transformer.optional_names
            return self._make_entry("model", cls, _JSON_TYPES if is_root else ["dict"], **details)
        if dataclasses.is_dataclass(cls):
            parameters = inspect.signature(transformer.cls).parameters
            requires_init_var = any(
                name not in keys and item.default is item.empty for name, item in parameters.items()
            )
            details["parameters"] = None if requires_init_var else list(parameters)
            details["may_change_values"] = transformer.may_change_values
            return self._make_entry("dataclass", cls, ["dict"], **details)
        return self._make_entry("record", cls, ["dict"], **details)


def _needs_restoring(transformer: Any) -> bool:
    return bool(getattr(transformer, "may_change_values", False) or getattr(transformer, "optional_names", ()))


def _is_built_in(transformer: Any) -> bool:
    packages = (
        "dunnage.",
        "dunnage_dataframe.",
        "dunnage_datetime.",
        "dunnage_enum.",
        "dunnage_pickle.",
        "dunnage_pydantic.",
    )
    return type(transformer).__module__.startswith(packages)


def _has_ancestor(transformer: Any, name: str) -> bool:
    return any(cls.__name__ == name for cls in type(transformer).__mro__)


def _stores_enum_values(transformer: Any) -> bool:
    return _has_ancestor(transformer, "MemberOrValueTransformer")


def _find_inner_transformer(transformer: Any) -> Any:
    """Return the transformer that writes the JSON of a forward reference or of a constrained type."""
    if _has_ancestor(transformer, "_ForwardTransformer"):
        return transformer.target
    is_wrapper = _has_ancestor(transformer, "WrappingTransformer") and not _stores_enum_values(transformer)
    return transformer.inner if is_wrapper else None


def _get_display_name(transformer: Any) -> str:
    """Return a name without modules, so that the digest is the same whether or not a script is `__main__`."""
    if _has_ancestor(transformer, "UnionTransformer"):
        return " | ".join(map(_get_display_name, transformer.variants))
    if get_origin(hint := transformer.python_type) is Literal:
        return f"one of {', '.join(map(repr, get_args(hint)))}"
    if isinstance(transformer, ReferenceTransformer):
        return "DataFrame" if transformer.name.startswith("DataFrame") else transformer.name
    return "None" if hint is NoneType else getattr(get_base_type(hint), "__name__", "its declared type")


def _get_json_types(transformer: Any) -> list[str]:
    return ["str"] if transformer.form is ContainerForm.TEXT else _JSON_TYPES[1:]


def _is_dumped_by_pydantic(field: Any) -> bool:
    if not getattr(field, "is_dumped_by_pydantic", False):
        return False
    if any(part.form is ContainerForm.FILE for part in field.transformer.reachable):
        raise DefinitionError(f"a Python task cannot convert the field {field.name}, which has files and a serializer")
    return True


def _find_lossy_setting(transformer: Any) -> str | None:
    """Describe a setting of a class by which its JSON lacks part of a value."""
    cls, written_names = transformer.cls, {field.name for field in transformer.fields}
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = [field.name for field in fields] or list(getattr(cls, "__pydantic_fields__", ()))
    excluded_names = [field.name for field in fields if field.metadata.get("dataclasses_json", {}).get("exclude")]
    for name in excluded_names + [name for name in names if name not in written_names]:
        return f"its field {name} is excluded from its JSON"
    for name in getattr(cls, "__private_attributes__", ()):
        return f"its private attribute {name} is not in its JSON"
    for name in _SERIALIZATION_HOOKS:
        if hasattr(cls, name) and not getattr(cls, name).__module__.startswith("mashumaro."):
            return f"it defines {name}"
    return "it sets omit_none" if getattr(getattr(cls, "Config", None), "omit_none", None) is True else None


def _make_unsupported_error(transformer: Any, reason: str) -> DefinitionError:
    return DefinitionError(
        f"a Python task cannot convert {get_type_name(transformer.python_type)}, because {reason}. "
        "Declare another type, or pass functions to TypeEngine.register, which are shipped with the task."
    )
