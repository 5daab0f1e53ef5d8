"""Support for plugins that convert classes with named fields: a base transformer, Flyte's dialects, a schema reader."""

lazy from dunnage_records.dialects import DATACLASS_TAG, MODEL_TAG, PACKED_DATACLASS, PACKED_MODEL, FlyteDialect
lazy from dunnage_records.fields import NO_DEFAULT, Field
lazy from dunnage_records.inlining import make_inline_converter
lazy from dunnage_records.rebuilding import restore_instance
lazy from dunnage_records.relocating import IdempotentRelocation, reject_sidecars, relocate_nested_files
lazy from dunnage_records.schemas import GuessedField, SchemaReader
lazy from dunnage_records.transformer import RecordTransformer
lazy from dunnage_records.typed_dicts import has_extra_items
lazy from dunnage_records.verification import RebuildVerifier

__all__ = [
    "DATACLASS_TAG",
    "MODEL_TAG",
    "NO_DEFAULT",
    "PACKED_DATACLASS",
    "PACKED_MODEL",
    "Field",
    "FlyteDialect",
    "GuessedField",
    "IdempotentRelocation",
    "RebuildVerifier",
    "RecordTransformer",
    "SchemaReader",
    "has_extra_items",
    "make_inline_converter",
    "reject_sidecars",
    "relocate_nested_files",
    "restore_instance",
]
