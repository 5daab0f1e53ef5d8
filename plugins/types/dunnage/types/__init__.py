"""Base classes and helpers for transformers, which convert values to and from JSON, text and Flyte's literals."""

lazy from dunnage._types.checks import (
    Convert,
    call_user_code,
    format_path_segment,
    format_value,
    make_mismatch_error,
    wrap_user_error,
)
lazy from dunnage._types.engine import ContainerForm, Dialect
lazy from dunnage._types.json_parsing import parse_json
lazy from dunnage._types.packing import make_packed_type
lazy from dunnage._types.relocation import Relocation, UploadRelocation, get_location, get_relocation
lazy from dunnage._types.schemas import Definitions, Schema
lazy from dunnage._types.sidecars import Sidecars
lazy from dunnage.types._context import convert_at, is_reading_output, is_restoring, set_restoring
lazy from dunnage.types._dataframes import DataFrameTransformer
lazy from dunnage.types._dialect_transformer import DialectTransformer
lazy from dunnage.types._references import ReferenceTransformer, decode_readable_file, relocate
lazy from dunnage.types._sequences import SequenceTransformer, convert_items
lazy from dunnage.types._textual import TextTransformer
lazy from dunnage.types._untyped import AnyTransformer
lazy from dunnage.types._value_limit import check_json_value_count, check_value_count
lazy from dunnage.types._wrappers import make_unwrapped_transformer

__all__ = [
    "AnyTransformer",
    "ContainerForm",
    "Convert",
    "DataFrameTransformer",
    "Definitions",
    "Dialect",
    "DialectTransformer",
    "ReferenceTransformer",
    "Relocation",
    "Schema",
    "SequenceTransformer",
    "Sidecars",
    "TextTransformer",
    "UploadRelocation",
    "call_user_code",
    "check_json_value_count",
    "check_value_count",
    "convert_at",
    "convert_items",
    "decode_readable_file",
    "format_path_segment",
    "format_value",
    "get_location",
    "get_relocation",
    "is_reading_output",
    "is_restoring",
    "make_mismatch_error",
    "make_packed_type",
    "make_unwrapped_transformer",
    "parse_json",
    "relocate",
    "set_restoring",
    "wrap_user_error",
]
