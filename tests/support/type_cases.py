"""Typed values whose literals Flyte SDK recorded: CASES[name] = (python_type, value).

Class names, field order and docstrings appear in the recorded schemas, so do not edit them.
"""

import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, Optional, TypedDict, TypeVar, Union
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from dunnage import DataFrame, Dir, File

T = TypeVar("T")
MOMENT = datetime(2024, 3, 9, 17, 5, 42, 123456, tzinfo=UTC)
INDIA_TIME_ZONE = timezone(timedelta(hours=5, minutes=30))
SAMPLE_UUID = UUID("12345678-1234-5678-1234-567812345678")


def make_file(key, **options):
    return File(path=f"s3://bucket/{key}", **options)


def make_dir(key, **options):
    return Dir(path=f"s3://bucket/{key}", **options)


def make_frame(key, **options):
    return DataFrame(uri=f"s3://bucket/{key}", **options)


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Mode(str, enum.Enum):
    FAST = "f"
    SLOW = "s"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Rank(enum.Enum):
    FIRST = 1
    SECOND = 2


class Span(NamedTuple):
    start: int
    label: str


class Movie(TypedDict):
    title: str
    year: int


class Draft(TypedDict):
    movie: Movie
    note: NotRequired[str]


@dataclass
class Point:
    x: int
    y: float


@dataclass
class Label:
    text: str


@dataclass
class Segment:
    start: Point
    end: Point
    via: list[Point]
    named: dict[str, Point]


@dataclass
class Defaults:
    """Settings with defaults."""

    name: str
    size: int = 3
    ratio: float = 0.5
    on: bool = True
    note: Optional[str] = None


@dataclass
class Factories:
    tags: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=lambda: {"a": 1})
    origin: Point = field(default_factory=lambda: Point(0, 0.0))


@dataclass(frozen=True)
class Frozen:
    key: str
    pair: tuple[int, str]
    rest: tuple[int, ...]


@dataclass
class Point3(Point):
    z: int = 0


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class EnumFields:
    color: Color
    level: Level
    rank: Rank
    modes: list[Mode]
    fallback: Color = Color.GREEN


@dataclass
class TimeFields:
    aware: datetime
    naive: datetime
    day: date
    clock: time
    wait: timedelta


@dataclass
class StdlibFields:
    raw: bytes
    ident: UUID
    price: Decimal
    where: Path
    numbers: set[int]


@dataclass
class UnionFields:
    either: Union[int, str]
    maybe: Point | None
    choice: Literal["a", "b"]


@dataclass
class LooseFields:
    anything: Any
    extra: dict
    by_id: dict[int, str]


@dataclass
class Assets:
    file: File
    folder: Dir


@dataclass
class ManyFiles:
    files: list[File]
    by_name: dict[str, File]
    maybe: Optional[File] = None


@dataclass
class TableHolder:
    table: DataFrame


@dataclass
class Node:
    value: int
    next: Optional["Node"] = None


class User(BaseModel):
    name: str
    age: int = 30


class Team(BaseModel):
    """A group of users."""

    lead: User
    members: list[User] = Field(default_factory=list)
    by_role: dict[str, User] = {}


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    user_id: int = Field(alias="userId")


class EnumModel(BaseModel):
    color: Color
    level: Level
    mode: Mode = Mode.FAST


class EnumContainers(BaseModel):
    many: list[Color]
    by_key: dict[str, Color]
    as_key: dict[Color, int]
    maybe: Optional[Color]


class EnumPipeOptional(BaseModel):
    maybe: Color | None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    bark: str


class Owner(BaseModel):
    pet: Union[Cat, Dog] = Field(discriminator="kind")


class Constrained(BaseModel):
    count: int = Field(gt=0, le=100, description="How many")
    code: str = Field(pattern=r"^[A-Z]{3}$")
    scores: list[float] = Field(min_length=1)


class TimeModel(BaseModel):
    aware: datetime
    naive: datetime
    day: date
    wait: timedelta


class StdlibModel(BaseModel):
    raw: bytes
    ident: UUID
    price: Decimal
    where: Path
    numbers: set[int]
    by_id: dict[int, str]


class AssetModel(BaseModel):
    file: File
    folder: Dir
    more: list[File]


class TableModel(BaseModel):
    table: DataFrame


class HoldsDataclass(BaseModel):
    point: Point


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


CASES = {
    # scalars
    "int_zero": (int, 0),
    "int_max": (int, 2**63 - 1),
    "int_min": (int, -(2**63)),
    "float_plain": (float, 0.1),
    "float_inf": (float, float("inf")),
    "float_nan": (float, float("nan")),
    "float_negative_zero": (float, -0.0),
    "str_empty": (str, ""),
    "str_unicode": (str, "naïve ☃ 🚀\n"),
    "bool_true": (bool, True),
    "bool_false": (bool, False),
    "bytes": (bytes, b"\x00\xffabc"),
    "none": (type(None), None),
    "datetime_utc": (datetime, MOMENT),
    "datetime_offset": (datetime, datetime(2024, 3, 9, 1, 0, tzinfo=INDIA_TIME_ZONE)),
    "datetime_naive": (datetime, datetime(2024, 3, 9, 17, 5, 42)),
    "datetime_before_epoch": (datetime, datetime(1969, 12, 31, 23, 59, 59, 500000, tzinfo=UTC)),
    "date": (date, date(2024, 2, 29)),
    "timedelta_days": (timedelta, timedelta(days=2, hours=3)),
    "timedelta_micros": (timedelta, timedelta(microseconds=7)),
    "timedelta_negative": (timedelta, timedelta(seconds=-1.5)),
    # enums and Literal
    "enum_str_values": (Color, Color.GREEN),
    "enum_str_mixin": (Mode, Mode.SLOW),
    "enum_int": (Level, Level.HIGH),
    "literal_str": (Literal["low", "high"], "high"),
    "literal_int": (Literal[1, 2], 2),
    # collections
    "list_int": (list[int], [1, -2, 3]),
    "list_empty": (list[str], []),
    "list_nested": (list[list[float]], [[1.5], [], [2.0, 3.0]]),
    "list_optional": (list[Optional[int]], [1, None]),
    "list_dataclass": (list[Point], [Point(1, 2.0), Point(3, 4.0)]),
    "list_file": (list[File], [make_file("a.txt"), make_file("b.txt")]),
    "list_literal": (list[Literal["a", "b"]], ["a"]),
    "dict_str_int": (dict[str, int], {"b": 2, "a": 1}),
    "dict_empty": (dict[str, int], {}),
    "dict_nested": (dict[str, list[dict[str, bool]]], {"k": [{"t": True}, {}]}),
    "dict_int_keys": (dict[int, str], {2: "two", 1: "one"}),
    "dict_untyped": (dict, {"s": "x", "n": 1, "f": 2.5, "none": None, "list": [1, "a"], "map": {"k": True}}),
    "dict_str_any": (dict[str, Any], {"a": 1}),
    "tuple_typed": (tuple[int, str], (1, "a")),
    "tuple_variadic": (tuple[int, ...], (1, 2, 3)),
    "named_tuple": (Span, Span(4, "x")),
    "typed_dict": (Movie, {"title": "Up", "year": 2009}),
    "typed_dict_nested": (Draft, {"movie": {"title": "Up", "year": 2009}}),
    # unions
    "optional_some": (Optional[int], 5),
    "optional_none": (Optional[int], None),
    "union_int_str_int": (int | str, 5),
    "union_int_str_str": (int | str, "5"),
    "union_int_bool": (Union[int, bool], True),
    "union_date_datetime": (Union[date, datetime], date(2024, 1, 2)),
    "union_list_none": (list[int] | None, [1, 2]),
    "union_dict_none": (dict[str, float] | None, {"a": 1.0}),
    "union_enum_none": (Optional[Color], Color.RED),
    "union_dataclasses": (Point | Label, Label("hi")),
    "union_model_none": (User | None, User(name="ann")),
    "union_file_dir": (Union[File, Dir], make_dir("d")),
    # Annotated
    "annotated_plain": (Annotated[int, "a note"], 7),
    "annotated_field": (Annotated[int, Field(ge=0, description="A count")], 7),
    # dataclasses
    "dc_flat": (Point, Point(1, 2.5)),
    "dc_nested": (Segment, Segment(Point(0, 0.0), Point(1, 1.0), [Point(2, 2.0)], {"m": Point(3, 3.0)})),
    "dc_defaults": (Defaults, Defaults("n")),
    "dc_default_factory": (Factories, Factories()),
    "dc_frozen_tuples": (Frozen, Frozen("k", (1, "a"), (1, 2, 3))),
    "dc_inherited": (Point3, Point3(1, 2.0, 3)),
    "dc_generic": (Box[int], Box(5)),
    "dc_enums": (EnumFields, EnumFields(Color.RED, Level.HIGH, Rank.SECOND, [Mode.FAST])),
    "dc_times": (
        TimeFields,
        TimeFields(
            MOMENT, datetime(2024, 1, 2, 3, 4, 5), date(2024, 2, 29), time(6, 7, 8), timedelta(days=1, seconds=1.5)
        ),
    ),
    "dc_stdlib": (StdlibFields, StdlibFields(b"\x00\xff", SAMPLE_UUID, Decimal("1.10"), Path("data/x.txt"), {1, 2, 3})),
    "dc_unions": (UnionFields, UnionFields("7", Point(1, 2.0), "b")),
    "dc_loose": (LooseFields, LooseFields([1, "a"], {"k": None}, {1: "one"})),
    "dc_file_dir": (Assets, Assets(make_file("in/a.csv", format="csv", hash="abc"), make_dir("in/d"))),
    "dc_many_files": (ManyFiles, ManyFiles([make_file("a"), make_file("b")], {"c": make_file("c.txt")})),
    "dc_dataframe": (TableHolder, TableHolder(make_frame("t", format="parquet"))),
    "dc_recursive": (Node, Node(1, Node(2))),
    # pydantic
    "pd_flat": (User, User(name="ann")),
    "pd_nested": (Team, Team(lead=User(name="a"), members=[User(name="b", age=1)], by_role={"qa": User(name="c")})),
    "pd_alias": (Aliased, Aliased(userId=9)),
    "pd_enums": (EnumModel, EnumModel(color=Color.RED, level=Level.HIGH)),
    "pd_enum_containers": (
        EnumContainers,
        EnumContainers(many=[Color.RED], by_key={"k": Color.GREEN}, as_key={Color.RED: 1}, maybe=Color.GREEN),
    ),
    "pd_enum_pipe_optional": (EnumPipeOptional, EnumPipeOptional(maybe=Color.GREEN)),
    "pd_discriminated": (Owner, Owner(pet=Dog(bark="woof"))),
    "pd_constraints": (Constrained, Constrained(count=5, code="ABC", scores=[0.5])),
    "pd_times": (
        TimeModel,
        TimeModel(
            aware=MOMENT,
            naive=datetime(2024, 1, 2, 3, 4, 5),
            day=date(2024, 2, 29),
            wait=timedelta(days=1, seconds=1.5),
        ),
    ),
    "pd_stdlib": (
        StdlibModel,
        StdlibModel(
            raw=b"abc",
            ident=SAMPLE_UUID,
            price=Decimal("1.10"),
            where=Path("data/x.txt"),
            numbers={1, 2, 3},
            by_id={1: "one"},
        ),
    ),
    "pd_file_dir": (
        AssetModel,
        AssetModel(file=make_file("a.csv", format="csv"), folder=make_dir("d"), more=[make_file("b")]),
    ),
    "pd_dataframe": (TableModel, TableModel(table=make_frame("t", format="parquet"))),
    "pd_holds_dataclass": (HoldsDataclass, HoldsDataclass(point=Point(1, 2.0))),
    "pd_recursive": (Tree, Tree(value=1, children=[Tree(value=2)])),
    # references
    "file": (File, make_file("key.txt")),
    "file_format_hash": (File, make_file("key.csv", format="csv", hash="abc123")),
    "file_type_parameter": (File[Literal["csv"]], File[Literal["csv"]](path="s3://bucket/key.csv")),
    "file_custom_name": (File, make_file("0a1b", name="report.pdf")),
    "dir": (Dir, make_dir("prefix")),
    "dataframe": (DataFrame, make_frame("table")),
    "dataframe_parquet": (DataFrame, make_frame("table", format="parquet")),
    "dataframe_columns": (Annotated[DataFrame, {"id": int, "name": str}], make_frame("table", format="parquet")),
}
