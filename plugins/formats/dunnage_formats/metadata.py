"""Apply the `Annotated` metadata other than the format to a value that is decoded row by row."""

from typing import Any

from dunnage import TypeEngine
from dunnage.types import Convert, Relocation
lazy from dunnage_records import reject_sidecars


def make_metadata_applier(annotated_type: Any, unwrapped_type: Any, engine: TypeEngine) -> Convert:
    """Return a function that applies the metadata of `annotated_type`, such as a row count constraint, to a value."""
    annotated_transformer, unwrapped_transformer = (
        engine.transformer(annotated_type),
        engine.transformer(unwrapped_type),
    )
    if annotated_transformer is unwrapped_transformer:
        return lambda value: value
    reject_sidecars(annotated_type)

    def apply_metadata(value: Any) -> Any:
        with Relocation():  # The files in `value` are already relocated.
            return annotated_transformer.from_json(unwrapped_transformer.to_json(value))

    return apply_metadata
