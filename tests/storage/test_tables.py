import asyncio
import datetime as dt
import os
import uuid
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
lazy from flyte._context import RawDataPath, internal_ctx
lazy from flyte.types import TypeEngine as FlyteEngine

from dunnage import DataFrame, Dir, TypeEngine
from dunnage.errors import InputError, OutputError, TypeTransformerFailedError
from dunnage.storage import get_home
from dunnage_flyteidl import literal_from_proto, literal_to_proto, type_to_proto
from tests.support import make_host_task

TIMESTAMP = dt.datetime(2024, 1, 2, 3, 4, 5)


def make_column_frame(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


SUPPORTED_TABLES = {
    "basic": pd.DataFrame({"n": [1, 2], "x": [np.nan, np.inf], "s": ["é", None], "b": [True, False]}),
    "empty": pd.DataFrame(),
    "no rows": make_column_frame([], "int8"),
    "filtered": make_column_frame([1, 2, 3, 4]).iloc[[0, 1, 3]],
    "named index": pd.DataFrame({"k": ["a", "b"], "v": [1, 2]}).set_index("k"),
    "index that is also a column": pd.DataFrame({"k": [3, 1]}).set_index("k", drop=False),
    "two levels": pd.DataFrame({"a": [1, 1], "b": ["x", "y"], "v": [0.5, 1.5]}).set_index(["a", "b"]),
    "two levels of columns": pd.DataFrame({("a", "x"): [1], ("a", "y"): [2]}),
    "numbered columns": pd.DataFrame([[1, 2], [3, 4]]),
    "daily index": pd.DataFrame({"v": [1, 2]}, pd.date_range("2024-01-01", periods=2, tz="Europe/Paris")),
    "monthly periods": pd.DataFrame({"v": [1, 2]}, pd.period_range("2024-01", periods=2, freq="M")),
    "nullable": make_column_frame([2**62 + 1, None], "Int64"),
    "categories": make_column_frame(["b", "a"], pd.CategoricalDtype(["z", "b", "a"], ordered=True)),
    "numbered categories": make_column_frame([2, None], pd.CategoricalDtype([3, 2])),
    "categories with no rows": make_column_frame(["a"], "category").iloc[:0],
    "object labels": pd.DataFrame([[1]], pd.Index(["r"], object), pd.Index(["c"], object)),
    "repeated labels": make_column_frame([None, "a"], object).set_axis([7, 7]),
    "seconds": make_column_frame([TIMESTAMP, None], "datetime64[s]"),
    "nanoseconds": make_column_frame([pd.Timestamp(TIMESTAMP) + pd.Timedelta(1)]),
    "durations": make_column_frame([dt.timedelta(-1, 5)]),
    "object text": make_column_frame(["a", None], object),
    "object text with nan": make_column_frame(["a", np.nan], object),
    "object integers": make_column_frame([2**62 + 1, None], object),
    "dates": make_column_frame([TIMESTAMP.date(), None]),
    "decimals": make_column_frame([Decimal("1.10")]),
    "lists": make_column_frame([[1, 2], [], None]),
    "arrays": make_column_frame([np.array([1.5, np.nan]), np.array([2.0])]),
    "records": make_column_frame([{"a": 1, "b": "x"}]),
    "polars": pl.DataFrame({"n": [1, None], "x": [float("nan"), None], "s": ["a", None], "l": [[1], []]}),
    "polars empty": pl.DataFrame(),
    "polars enum": pl.DataFrame({"c": pl.Series(["b"], dtype=pl.Enum(["z", "b"]))}),
    "polars categories": pl.DataFrame({"c": pl.Series(["b", "a"], dtype=pl.Categorical)}),
    "polars times": pl.DataFrame(
        {"t": [TIMESTAMP.replace(tzinfo=dt.UTC)], "d": [TIMESTAMP.date()], "r": [{"a": TIMESTAMP.time()}]}
    ),
    "arrow": pa.table({"n": pa.array([1], pa.uint8()), "l": [[1]], "t": pa.array([TIMESTAMP], pa.timestamp("s"))}),
    "arrow uuid": pa.table({"u": pa.array([uuid.UUID(int=1).bytes], pa.uuid())}, metadata={"note": "kept"}),
}
UNSUPPORTED_TABLES = {
    "mixed objects": make_column_frame([1, "a"]),
    "an int among floats": make_column_frame([1, 2.5], object),
    "tuples": make_column_frame([(1, 2)]),
    "sets": make_column_frame([{1}]),
    "uneven records": make_column_frame([{"a": 1}, {"b": 2}]),
    "interval categories": make_column_frame(pd.cut([1, 5], 2)),
    "complex": make_column_frame([1j]),
    "repeated names": pd.DataFrame([[1, 2]], columns=["a", "a"]),
    "rows with no columns": pd.DataFrame(index=range(3)),
    "polars objects": pl.DataFrame({"c": pl.Series([object()], dtype=pl.Object)}),
}


class Report(pydantic.BaseModel, arbitrary_types_allowed=True):
    table: pl.DataFrame


@dataclass
class Tables:
    frames: list[pd.DataFrame]
    optional_table: pa.Table | None
    report: Report


def round_trip(value, python_type):
    engine = TypeEngine.default()
    return engine.to_python_value(engine.to_literal(value, python_type), python_type)


def assert_tables_equal(table, restored):
    assert type(restored) is type(table)
    if isinstance(table, pd.DataFrame):
        pd.testing.assert_frame_equal(table, restored, check_exact=True, check_column_type=table.size > 0 and "equiv")
        assert repr(table.to_dict()) == repr(restored.to_dict())
    elif isinstance(table, pl.DataFrame):
        polars.testing.assert_frame_equal(table, restored, check_exact=True)
    else:
        assert table.equals(restored)
        assert table.schema.metadata == restored.schema.metadata


def load_table(path, table_type=pa.Table):
    return DataFrame(path).open(table_type).all_sync()


@pytest.mark.parametrize("table", SUPPORTED_TABLES.values(), ids=SUPPORTED_TABLES)
def test_supported_table_round_trips_exactly(table):
    assert_tables_equal(table, round_trip(table, type(table)))


@pytest.mark.parametrize("table", UNSUPPORTED_TABLES.values(), ids=UNSUPPORTED_TABLES)
def test_unsupported_table_is_rejected(table):
    with pytest.raises(TypeTransformerFailedError, match=r"\[0\]: this table cannot be stored exactly"):
        round_trip([table], list[type(table)])


def test_nested_tables_upload_without_leaving_scratch_files(store):
    tables = Tables(
        [SUPPORTED_TABLES["basic"], SUPPORTED_TABLES["lists"], SUPPORTED_TABLES["basic"]],
        SUPPORTED_TABLES["arrow"],
        Report(table=SUPPORTED_TABLES["polars"]),
    )
    restored = round_trip(tables, Tables)
    for table, restored_table in zip(tables.frames, restored.frames, strict=True):
        assert_tables_equal(table, restored_table)
    assert_tables_equal(tables.optional_table, restored.optional_table)
    assert_tables_equal(tables.report.table, restored.report.table)
    assert len(list(Dir(store).walk_sync())) == 4
    assert not [path for path in get_home().rglob("*") if path.is_file()]


def test_dataframe_reference_opens_in_any_library(store):
    frame = asyncio.run(DataFrame.from_local(pd.DataFrame({"n": [1, 2]})))
    assert frame.uri.startswith(store)
    assert frame.format == "parquet"
    assert asyncio.run(frame.open(pl.DataFrame).all()).to_dict(as_series=False) == {"n": [1, 2]}
    assert pq.read_table(frame.download_sync()).to_pydict() == {"n": [1, 2]}


def test_table_is_interchangeable_with_reference():
    frame = round_trip(SUPPORTED_TABLES["basic"], DataFrame)
    assert_tables_equal(SUPPORTED_TABLES["basic"], round_trip(frame, pd.DataFrame))


def test_table_of_other_library_is_rejected():
    with pytest.raises(TypeTransformerFailedError, match=r"expected pandas\.DataFrame, got polars\.DataFrame"):
        round_trip(SUPPORTED_TABLES["polars"], pd.DataFrame)


def test_table_without_declared_column_is_rejected():
    assert_tables_equal(
        SUPPORTED_TABLES["basic"], round_trip(SUPPORTED_TABLES["basic"], Annotated[pd.DataFrame, {"n": int}])
    )
    with pytest.raises(TypeTransformerFailedError, match="the declared column 'id' is missing"):
        round_trip(SUPPORTED_TABLES["basic"], Annotated[pd.DataFrame, {"id": int}])


@pytest.mark.parametrize(
    ("column_type", "accepted", "rejected"),
    [
        (int, [1, None], ["1"]),
        (int | None, [None], [1.5]),
        (float, [1], [True]),
        (str, pa.array(["a"]).dictionary_encode(), [Decimal(1)]),
        (Decimal, [Decimal(1)], [1.0]),
        (list[int], [[1]], [["1"]]),
        (dt.datetime, [TIMESTAMP], [1]),
    ],
)
def test_table_with_other_column_type_than_declared_is_rejected(column_type, accepted, rejected):
    python_type = Annotated[pa.Table, {"id": column_type}]
    assert round_trip(pa.table({"id": accepted}), python_type).num_rows
    with pytest.raises(TypeTransformerFailedError, match=r"column 'id' has type .* Cast the column"):
        round_trip(pa.table({"id": rejected}), python_type)


@pytest.mark.parametrize("table_class", [DataFrame, pa.Table])
def test_call_checks_declared_columns_of_input_and_output_references(table_class, tmp_path):
    pq.write_table(pa.table({"id": ["007"]}), tmp_path / "table.parquet")

    def copy_table(input_type, output_type):
        inputs = {"table": Annotated[table_class, {"id": input_type}]}
        outputs = {"o": Annotated[table_class, {"id": output_type}]}
        task = make_host_task("cp /var/inputs/table /var/outputs/o", inputs=inputs, outputs=outputs)
        return task(DataFrame(tmp_path / "table.parquet"))

    assert isinstance(copy_table(str, str), table_class)
    with pytest.raises(InputError, match="column 'id' has type string, and is declared as int"):
        copy_table(int, str)
    with pytest.raises(OutputError, match="column 'id' has type string, and is declared as int"):
        copy_table(str, int)


@pytest.mark.parametrize("table_class", [DataFrame, pa.Table])
@pytest.mark.parametrize("column_count", [1, 1000])
def test_call_checks_declared_columns_of_remote_table_from_its_footer(
    table_class, column_count, remote, tmp_path, monkeypatch
):
    table = pa.table({"id": ["007"]} | {f"column_{index}": [index] for index in range(column_count)})
    pq.write_to_dataset(table.append_column("year", [[2024]]), tmp_path / "parts", partition_cols=["year"])
    pq.write_table(table, tmp_path / "parts/_file.parquet")
    uri = Dir.from_local_sync(tmp_path / "parts", f"{remote}/parts").path

    def check_table(uri, columns):
        make_host_task("true", inputs={"table": Annotated[table_class, columns]})(DataFrame(uri))

    check_table(uri, {"id": str, "year": int})
    monkeypatch.delattr("dunnage_objectstore.store.ObjectStore.download")
    for table_uri in (uri, f"{uri}/_file.parquet"):
        with pytest.raises(InputError, match="column 'id' has type string, and is declared as int"):
            check_table(table_uri, {"id": int})


def test_call_checks_declared_columns_of_table_at_url(site, tmp_path):
    pq.write_table(pa.table({"id": ["007"]}), tmp_path / "table.parquet")
    site.files["/table.parquet"] = (tmp_path / "table.parquet").read_bytes()
    task = make_host_task("true", inputs={"table": Annotated[DataFrame, {"id": int}]})
    with pytest.raises(InputError, match="column 'id' has type string, and is declared as int"):
        task(DataFrame(f"{site.url}/table.parquet"))


def test_parts_are_read_in_numeric_order(store, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for index in range(12):
        pq.write_table(pa.table({"n": [index]}), parts / f"part.{index}.parquet")
    (parts / "_SUCCESS").touch()
    (parts / ".part.0.crc").touch()
    assert load_table(Dir.from_local_sync(parts, f"{store}/parts").path, pd.DataFrame).equals(
        pd.DataFrame({"n": range(12)})
    )


def test_partitioned_dataset_keeps_partition_columns(tmp_path):
    table = pa.table({"v": [1, 2, 3], "year": [2023, 2024, 2025], "code": ["007", "a/b", None]})
    pq.write_to_dataset(table, tmp_path / "parts", partition_cols=["year", "code"])
    assert load_table(tmp_path / "parts") == table


def test_integer_column_with_nulls_loads_as_nullable_integer(tmp_path):
    pq.write_table(pa.table({"c": pa.array([2**63 + 1, None], pa.uint64())}), tmp_path / "t")
    assert_tables_equal(make_column_frame([2**63 + 1, None], "UInt64"), load_table(tmp_path / "t", pd.DataFrame))


def test_loading_invalid_parts_raises(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    with pytest.raises(TypeTransformerFailedError, match="no Parquet part"):
        load_table(parts)
    pq.write_table(pa.table({"a": [1]}), parts / "0")
    pq.write_table(pa.table({"a": [1], "b": [2]}), parts / "1")
    with pytest.raises(TypeTransformerFailedError, match="different columns"):
        load_table(parts)
    os.truncate(parts / "1", 100)
    with pytest.raises(TypeTransformerFailedError, match="part 1: it is not a Parquet file, or it is truncated"):
        load_table(parts)


@pytest.mark.parametrize("is_nested", [False, True])
def test_unknown_extension_type_is_rejected_before_deserialization(tmp_path, is_nested):
    deserialized_payloads = []

    class PickledType(pa.ExtensionType):
        def __init__(self):
            super().__init__(pa.int64(), "tests.pickled")

        def __arrow_ext_serialize__(self):
            return b"a pickle"

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            deserialized_payloads.append(serialized)
            return cls()

    values = pa.ExtensionArray.from_storage(PickledType(), pa.array([1]))
    pq.write_table(pa.table({"c": pa.ListArray.from_arrays([0, 1], values) if is_nested else values}), tmp_path / "t")
    pa.register_extension_type(PickledType())
    try:
        deserialized_payloads.clear()
        with pytest.raises(TypeTransformerFailedError, match=r"extension type 'tests\.pickled'"):
            load_table(tmp_path / "t", pd.DataFrame)
        assert not deserialized_payloads
        pq.read_metadata(tmp_path / "t")
        assert deserialized_payloads, "Arrow must call the class when it opens the file directly"
    finally:
        pa.unregister_extension_type("tests.pickled")


@pytest.mark.parametrize("name", ["basic", "arrow uuid"])
def test_table_literal_is_interoperable_with_flyte_sdk(name, tmp_path):
    engine, table = TypeEngine.default(), SUPPORTED_TABLES[name]
    literal_type = FlyteEngine.to_literal_type(type(table))
    assert type_to_proto(engine.to_literal_type(type(table))) == literal_type
    with internal_ctx().new_raw_data_path(RawDataPath(path=str(tmp_path))):
        dunnage_literal = literal_to_proto(engine.to_literal(table, type(table)))
        assert_tables_equal(table, asyncio.run(FlyteEngine.to_python_value(dunnage_literal, type(table))))
        sdk_literal = asyncio.run(FlyteEngine.to_literal(table, type(table), literal_type))
    assert_tables_equal(table, engine.to_python_value(literal_from_proto(sdk_literal), type(table)))
