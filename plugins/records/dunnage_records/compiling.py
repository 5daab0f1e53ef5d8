"""Generate a record's encoder and decoder. Straight-line code is three times as fast as a loop over the fields.

Only identifiers and quoted keys are interpolated into the source.
"""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Convert, wrap_user_error
from dunnage_records.fields import Field
from dunnage_records.inlining import Snippet

_ENCODER_TEMPLATE = """
def convert(value):
    if type(value) is not cls:
        value = coerce_to_instance(value)
    try:
        {assignments}pass
    except AttributeError as error:
        raise wrap_user_error(error, type_name)
    try:
{conversions}
    except TypeTransformerFailedError as error:
        raise error.prepend_path(path_segments[field_index])
    return {dict_display}
"""

_DECODER_TEMPLATE = """
def convert(value):
    if type(value) is not dict or len(value) != {key_count}:
        return fallback_decoder(value)
    try:
        {assignments}value = None
    except KeyError:
        pass
    if value is not None:
        return fallback_decoder(value)
    try:
{conversions}
    except TypeTransformerFailedError as error:
        raise error.prepend_path(path_segments[field_index])
    try:
{construction}
    except Exception as error:
        raise wrap_user_error(error, type_name)
"""


@dataclass(frozen=True)
class RecordLayout:
    """The description of a record class from which code is generated.

    Attributes:
        cls: The class, without type arguments.
        type_name: Its name in error messages.
        fields: Its fields, in order.
        keys: The key of each field in the data.
        path_segments: The segment that each field adds to the path of an error.
    """

    cls: type
    type_name: str
    fields: Sequence[Field]
    keys: Sequence[str]
    path_segments: Sequence[str]


def compile_encoder(layout: RecordLayout, field_encoders: list[Convert], coerce_to_instance: Convert) -> Convert:
    """Return a function from an instance to a dict. It passes a value of another class to `coerce_to_instance`."""
    assignments = "".join(
        f"v{index} = value.{field.name}; "
        if is_safe_identifier(field.name)
        else f"v{index} = getattr(value, {field.name!r}); "
        for index, field in enumerate(layout.fields)
    )
    namespace: dict[str, Any] = {"coerce_to_instance": coerce_to_instance}
    source = _ENCODER_TEMPLATE.format(
        assignments=assignments,
        conversions=_render_conversions(layout, field_encoders, namespace),
        dict_display=_render_dict_display(layout.keys),
    )
    return _compile_function(source, layout, namespace)


def compile_decoder(
    layout: RecordLayout, field_decoders: list[Convert], build: Convert | None, fallback_decoder: Convert
) -> Convert:
    """Return a function from a dict with exactly `layout.keys` to an instance. Other data goes to `fallback_decoder`.

    `build` takes the field values by name. If it is None, the class is called with them as positional arguments.
    """
    assignments = "".join(f"v{index} = value[{key!r}]; " for index, key in enumerate(layout.keys))
    namespace: dict[str, Any] = {"fallback_decoder": fallback_decoder}
    if build is None:
        construction = f"return cls({', '.join(f'v{index}' for index in range(len(layout.keys)))})"
    else:
        dict_display = _render_dict_display([field.name for field in layout.fields])
        build_source = Snippet.from_converter(build).render("value", namespace)
        construction = f"value = {dict_display}\n{build_source}\nreturn value"
    source = _DECODER_TEMPLATE.format(
        key_count=len(layout.keys),
        assignments=assignments,
        conversions=_render_conversions(layout, field_decoders, namespace),
        construction=indent(construction, " " * 8),
    )
    return _compile_function(source, layout, namespace)


def is_safe_identifier(text: str) -> bool:
    """Return whether `text` is unchanged as a name in source code. Python normalizes non-ASCII identifiers."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _render_conversions(layout: RecordLayout, converters: list[Convert], namespace: dict[str, Any]) -> str:
    """Return source that converts each field value not of a passthrough class. Add its globals to `namespace`."""
    blocks = []
    for index, (field, convert) in enumerate(zip(layout.fields, converters, strict=True)):
        block = f"field_index = {index}\n{Snippet.from_converter(convert).render(f'v{index}', namespace)}"
        if classes := field.transformer.passthrough_classes:
            operator, namespace[f"passthrough{index}"] = (
                ("is not", *classes) if len(classes) == 1 else ("not in", classes)
            )
            block = f"if type(v{index}) {operator} passthrough{index}:\n{indent(block, '    ')}"
        blocks.append(block)
    return indent("\n".join(blocks) or "pass", " " * 8)


def _render_dict_display(keys: Sequence[str]) -> str:
    return "{" + ", ".join(f"{key!r}: v{index}" for index, key in enumerate(keys)) + "}"


def _compile_function(source: str, layout: RecordLayout, namespace: dict[str, Any]) -> Convert:
    namespace |= {
        "cls": layout.cls,
        "type_name": layout.type_name,
        "path_segments": layout.path_segments,
        "TypeTransformerFailedError": TypeTransformerFailedError,
        "wrap_user_error": wrap_user_error,
    }
    exec(source, namespace)
    function: Convert = namespace["convert"]
    return function
