"""The transformer of `DataFrame`."""

from contextlib import suppress
from typing import Any, NoReturn, Protocol, runtime_checkable

from dunnage._types.checks import make_mismatch_error
from dunnage._types.engine import TypeEngine, format_install_hint
from dunnage._types.relocation import get_location
from dunnage.errors import NoTransformerError
from dunnage.storage._reference import Reference
from dunnage.types._references import ReferenceKind, ReferenceTransformer, relocate
from dunnage.types._table_reference import DataFrame
from dunnage.types.literals import Dataset, DatasetType, LiteralType, LiteralValue


@runtime_checkable
class TableWriter(Protocol):
    """A transformer of in-memory tables. Its values are accepted where a DataFrame is declared."""

    def to_reference(self, value: Any) -> DataFrame: ...


class DataFrameTransformer(ReferenceTransformer):
    """Converts a DataFrame. `Annotated[DataFrame, {"id": int}]` declares columns.

    Attributes:
        columns: The declared columns, with their literal types.
    """

    _kinds = (
        ReferenceKind(
            DataFrame, "dataframe", "DataFrame Transformer", "A tabular data reference backed by a remote file."
        ),
    )
    _non_nullable_fields = ()

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self.columns = tuple(
            (name, engine.to_literal_type(column_type))
            for metadata in getattr(python_type, "__metadata__", ())
            if isinstance(metadata, dict)
            for name, column_type in metadata.items()
        )

    def to_json(self, value: Any) -> dict[str, Any]:
        data = super().to_json(value)
        if data["hash"] is None:
            del data["hash"]  # Flyte omits this key, and equal values must give equal bytes.
        return data

    def json_schema(self) -> dict[str, Any]:
        return {key: part for key, part in super().json_schema().items() if key != "required"}

    def get_literal_type(self) -> LiteralType:
        return LiteralType(DatasetType(self.columns))

    def to_literal(self, value: Any) -> Dataset:
        reference = relocate(self._coerce_reference(value), self.sidecars)
        return Dataset(get_location(reference), DatasetType(self.columns, reference.format or ""), reference.hash or "")

    def to_python_value(self, literal: LiteralValue) -> Any:
        if not isinstance(literal, Dataset):
            raise make_mismatch_error("a dataset literal", literal)
        return self._read_literal(literal)

    def _make_reference(self, value: Any) -> Reference:
        with suppress(NoTransformerError):
            if isinstance(writer := self.engine.transformer(type(value)), TableWriter):
                return writer.to_reference(value)
        return super()._make_reference(value)


def reject_table_class(python_type: type, engine: TypeEngine) -> NoReturn:
    """Raise the error for a pandas, Polars or Arrow table class that no plugin handles."""
    hint = format_install_hint(engine.plugins, "dataframe")
    raise NoTransformerError(
        f"no transformer handles {python_type.__name__}.{hint}{engine.plugins.format_load_errors()}"
    )
