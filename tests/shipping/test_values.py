"""Values pass through a real task on the host backend, and arrive as their declared types in both directions."""

import ast
import enum
import inspect
import json
import os
import textwrap
from collections import OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest
from numpy.typing import NDArray

from dunnage import DataFrame, Dir, File, FileName, Glob, NativeInterface, Sidecars, TypeEngine
from dunnage.errors import DefinitionError, InputError, OutputError, TypeTransformerFailedError
from dunnage_formats import Csv
from dunnage_python import python_task
from dunnage_python.shipping import Shipper
from tests.python.conftest import host_python  # noqa: F401
from tests.support import write_file


class Color(enum.Enum):
    RED = "BLUE"  # A name and a value must not be confused.
    BLUE = "RED"


class Mode(enum.Flag):
    READ = 1
    WRITE = 2

    def __repr__(self):  # The default depends on the version of Python.
        return f"Mode({self.value})"


class Pair(NamedTuple):
    left: date
    right: Color = Color.RED


class Row(TypedDict):
    day: date
    note: NotRequired[str]


@dataclass(frozen=True)
class Cat:
    kind: Literal["cat"] = "cat"


@dataclass(frozen=True)
class Dog:
    kind: Literal["dog"] = "dog"


@dataclass
class Tree:
    color: Color
    mode: Mode
    duration: timedelta
    content: bytes
    children: list[Tree] = field(default_factory=list)
    label: str = None
    depth: int = field(init=False, default=0)


@dataclass
class Scaled:
    value: int
    factor: InitVar[int]

    def __post_init__(self, factor):
        self.value *= factor


class Report(pydantic.BaseModel):
    color: Color = pydantic.Field(alias="Colour")
    count: Annotated[int, pydantic.Field(gt=0)] = 1
    when: datetime = datetime(2024, 1, 2, tzinfo=UTC)
    duration: timedelta = timedelta(400, 1, 5)
    content: list[bytes] = [b"a", b"\xff"]
    url: pydantic.HttpUrl = pydantic.HttpUrl("https://example.org/a")
    tree: Tree | None = None

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.count


class Custom(pydantic.BaseModel, use_enum_values=True, extra="allow"):
    tags: list[str]
    color: Color

    @pydantic.field_serializer("tags")
    def join_tags(self, tags):
        return ",".join(tags)

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split_tags(cls, tags):
        return tags.split(",") if isinstance(tags, str) else tags


TREE = Tree(
    Color.RED, Mode.READ | Mode.WRITE, timedelta(1, 2, 3), b"\xff", [Tree(Color.BLUE, Mode(0), timedelta(), b"")]
)
STANDARD_CASES = [
    *((str, text) for text in ("", " é\n", "a\r\n", "a\r", "\ufeffa")),
    (int, 2**70),
    *((float, number) for number in (0.1, float("nan"), float("-inf"))),
    (bool, False),
    (bytes, b"\xff\n"),
    (date, date(2024, 1, 2)),
    (datetime, datetime(2024, 1, 2, 3, 4, 5, 6, UTC)),
    (time, time(1, 2)),
    *((timedelta, timedelta(days, 61, 5)) for days in (-400, 0)),
    (Path, Path("/a b")),
    (UUID, UUID(int=1)),
    (Decimal, Decimal("1.10")),
    (Color, Color.RED),
    *((Mode, mode) for mode in (Mode(0), Mode.READ | Mode.WRITE)),
    *((Literal["1", 1], value) for value in ("1", 1)),
    *((int | str | None, value) for value in ("3", 3, None)),
    (float | int, 3),
    (str | None, "null"),
    (list[Cat | Dog], [Dog(), Cat()]),
    (list[date | int | None], [date(2024, 1, 2), 1, None]),
    (list[tuple[int, Color]], [(1, Color.BLUE)]),
    (list[Pair], [Pair(date(2024, 1, 2))]),
    (frozenset[int], frozenset([1, 2])),
    (tuple[str, ...], ("a",)),
    (deque[int], deque([1])),
    (Sequence[float], [1.5]),
    (dict[int, Color], {2: Color.RED, 1: Color.BLUE}),
    (Mapping[Color, bool], {Color.RED: True}),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (Any, {"a": [1, None]}),
    (Tree, TREE),
    (Scaled, Scaled(2, 3)),
]
CURRENT_PYTHON_CASES = [
    (Row, {"day": date(2024, 1, 2)}),
    (frozendict[str, int], frozendict(a=1)),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (Report, Report(Colour=Color.RED, tree=TREE)),
    (Custom, Custom(tags=["a", "b"], color=Color.RED, other=[1])),
    (pydantic.RootModel[list[Color]], pydantic.RootModel[list[Color]]([Color.RED])),
    (Fraction, Fraction(1, 3)),
]


def make_task(function, **options):
    return python_task(image="unused", backend="host", **options)(function)


def assert_round_trip(cases, **options):
    """Pass all `cases` through one call, each as a top-level input and output."""
    hints, values = zip(*cases, strict=True)

    def echo(**inputs):
        return *inputs.values(), [repr(value) for value in inputs.values()]

    parameters = [inspect.Parameter(f"v{index}", inspect.Parameter.KEYWORD_ONLY) for index in range(len(cases))]
    echo.__signature__ = inspect.Signature(parameters)
    echo.__annotations__ = {f"v{index}": hint for index, hint in enumerate(hints)} | {
        "return": tuple[*hints, list[str]]
    }
    *results, received = make_task(echo, **options)(**{f"v{index}": value for index, value in enumerate(values)})
    assert received == list(map(repr, values))
    assert list(map(repr, results)) == list(map(repr, values))


def test_standard_types_round_trip_on_oldest_python(host_python):  # noqa: F811
    host_python("3.10")
    assert_round_trip(STANDARD_CASES)


def test_models_and_registered_types_round_trip():
    engine = TypeEngine()
    engine.register(Fraction, to_json=str, from_json=lambda text: Fraction(text), schema={"type": "string"})
    assert_round_trip(CURRENT_PYTHON_CASES, engine=engine)


@dataclass(frozen=True)
class Doubled:
    value: int
    steps: list[str]

    def __post_init__(self):
        object.__setattr__(self, "value", 2 * self.value)
        self.steps.append("doubled")


class Percentage(pydantic.BaseModel):
    fraction: Annotated[float, pydantic.AfterValidator(lambda value: value / 100)]
    parts: list[Doubled]


class Prefixed(pydantic.BaseModel):
    name: str

    @pydantic.field_validator("name", mode="before")
    @classmethod
    def add_prefix(cls, name):
        return f"chr{name}"


@pytest.mark.parametrize("cache", ["disable", "auto"])
def test_record_that_changes_its_fields_keeps_their_values(cache):
    doubled = Doubled(1, [])
    cases = [
        (Doubled, doubled),
        (Doubled | None, doubled),
        (Doubled | None, None),
        (dict[str, Doubled], {"a": doubled}),
    ]
    for _ in range(2):
        assert_round_trip([*cases, (Percentage, Percentage(fraction=50, parts=[doubled]))], cache=cache)


@dataclass
class Attachment:
    file: File
    name: str

    def __post_init__(self):
        self.name += ".txt"


@pytest.mark.parametrize("cache", ["disable", "auto"])
def test_record_that_changes_its_fields_keeps_its_file(cache):
    def attach(text: str) -> Attachment:
        Path("file").write_text(text)
        return Attachment(File("file"), "name")

    task = make_task(attach, cache=cache, engine=TypeEngine())
    for attachment in (task("text"), task("text")):
        assert (bool(attachment.file.lazy_content), attachment.name) == (cache == "auto", "name.txt")
        assert attachment.file.read_text() == "text"


class PrefixedWithFile(Prefixed):
    file: File


class EnumValues(pydantic.BaseModel, use_enum_values=True):
    name: Annotated[str, pydantic.AfterValidator(lambda name: f"chr{name}")]
    file: File


class Halved(pydantic.BaseModel, arbitrary_types_allowed=True):
    name: Annotated[numpy.ndarray, pydantic.BeforeValidator(lambda array: array / 2)]


@pytest.mark.parametrize("cache", ["disable", "auto"])
@pytest.mark.parametrize("model", [Prefixed, PrefixedWithFile, EnumValues, Halved])
def test_result_that_raw_input_validator_changes_again_raises_output_error(model, cache):
    def make_model():
        Path("file").touch()
        return model(name=numpy.ones(2) if model is Halved else "1", file=File("file"))

    make_model.__annotations__ = {"return": model}
    with pytest.raises(OutputError, match=rf"name: .* each time that {model.__name__} is built"):
        make_task(make_model, cache=cache)()


class Normalized(pydantic.BaseModel, arbitrary_types_allowed=True):
    name: Annotated[str, pydantic.BeforeValidator(str.upper)]
    table: Annotated[pandas.DataFrame, pydantic.BeforeValidator(lambda table: table.sort_index(axis=1))]
    file: File


@pytest.mark.parametrize("cache", ["disable", "auto"])
def test_result_with_files_and_idempotent_validators_is_accepted(cache):
    def make_model() -> Normalized:
        Path("file").write_text("text")
        return Normalized(name="a", table=pandas.DataFrame({"b": [1], "a": [2]}), file=File("file"))

    result = make_task(make_model, cache=cache)()
    assert bool(result.file.lazy_content) == (cache == "auto")
    assert (result.name, list(result.table), result.file.read_text()) == ("A", ["a", "b"], "text")


class Serialized(pydantic.BaseModel):
    name: Annotated[str, pydantic.AfterValidator(lambda name: f"chr{name}"), pydantic.PlainSerializer(str)]


class SerializedParent(pydantic.BaseModel, ser_json_inf_nan="constants"):
    name: Prefixed


@pytest.mark.parametrize("value", [Serialized(name="1"), SerializedParent(name=Prefixed(name="1"))])
def test_input_that_container_would_validate_again_raises_input_error(value):
    def show(value) -> str:
        return repr(value)

    show.__annotations__ = {"value": type(value), "return": str}
    with pytest.raises(InputError, match=r"value.name: .* would be read back as .*chrchr1"):
        make_task(show)(value)


def test_dict_input_is_validated_once():
    def get_fraction(value: Percentage) -> float:
        return value.fraction

    assert make_task(get_fraction)({"fraction": 50, "parts": []}) == 0.5


class Logged(pydantic.BaseModel):
    steps: list[str]

    def model_post_init(self, context):
        self.steps.append("built")


class Settings(pydantic.BaseModel, extra="forbid"):
    threads: int = 1
    tags: list[str] = pydantic.Field(default_factory=list)


class Step(pydantic.BaseModel):
    settings: Settings
    name: Annotated[str, pydantic.BeforeValidator(str.upper)] = "A"


@pytest.mark.parametrize("cache", ["disable", "auto"])
def test_model_keeps_its_unset_fields(cache):
    def echo(settings: list[Settings | Cat]) -> tuple[list[Settings | Cat], list[str]]:
        return settings, sorted(settings[0].model_fields_set)

    task = make_task(echo, cache=cache)
    for value in (Settings(), Settings(threads=1), Settings(tags=[])):
        [result], names = task([value])
        assert set(names) == result.model_fields_set == value.model_fields_set
    assert task([{"threads": 2}])[1] == ["threads"]
    assert_round_trip([(Step, Step(settings=Settings()))], cache=cache)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        *((Any, value) for value in (Decimal(1), (1, 2), {1}, b"a", Color.RED, Cat(), File("a"), numpy.ones(1))),
        (Any | None, date(2024, 1, 2)),
        (Any, {"a": [{1: 2}]}),
        (dict, {1: 2}),
        (dict[str, Any], {"a": Path("a")}),
        (list, [(1, 2)]),
        (deque[int], deque([1], maxlen=2)),
    ],
    ids=repr,
)
def test_input_that_would_arrive_changed_raises_input_error(hint, value):
    with pytest.raises(InputError, match="would arrive"):
        assert_round_trip([(hint, value)])


def test_model_post_init_changes_fields_once():
    assert_round_trip([(Logged, Logged(steps=[]))])


def test_model_with_private_attribute_raises_definition_error():
    class Counter(pydantic.BaseModel):
        _count: int = 0

    def get_count(counter: Counter) -> int:
        return counter._count

    with pytest.raises(DefinitionError, match="its private attribute _count is not in its JSON"):
        make_task(get_count)


def test_datetime_keeps_its_zone(host_python):  # noqa: F811
    host_python("3.10")
    zone = ZoneInfo("America/New_York")
    before_change, repeated = datetime(2024, 3, 9, 12, tzinfo=zone), datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=zone)
    skipped = datetime(2024, 3, 10, 2, 30, tzinfo=zone)
    assert_round_trip([(datetime, before_change), (list[datetime], [repeated, skipped]), (datetime | int, repeated)])

    def add_day(start: datetime) -> datetime:
        return start + timedelta(days=1)

    assert make_task(add_day)(before_change).isoformat() == "2024-03-10T12:00:00-04:00"


class SeasonalZone(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=3 < moment.month < 11)


def test_zone_without_name_or_fixed_offset_is_rejected():
    def make_datetime(start: datetime | None = None, clock: time | None = None) -> datetime:
        return datetime(2024, 1, 2, tzinfo=SeasonalZone())

    task = make_task(make_datetime)
    with pytest.raises(InputError, match="start: expected a datetime with a ZoneInfo or a fixed UTC offset"):
        task(datetime(2024, 1, 2, tzinfo=SeasonalZone()))
    with pytest.raises(InputError, match="clock: expected a time that has a fixed UTC offset or no zone"):
        task(clock=time(1, tzinfo=ZoneInfo("Europe/Paris")))
    with pytest.raises(OutputError, match="expected a datetime with a ZoneInfo or a fixed UTC offset"):
        task()


@dataclass
class Indexed:
    name: File

    def __post_init__(self):
        self.name = File(f"{self.name.path}.bai")


@dataclass
class Shifted:
    name: pyarrow.Table

    def __post_init__(self):
        self.name = self.name.slice(1)


@dataclass
class NonEmpty:
    table: pyarrow.Table

    def __post_init__(self):
        assert self.table.num_rows


def test_to_literal_accepts_record_whose_table_is_only_stored_differently():
    table = pyarrow.concat_tables([pyarrow.table({"a": pyarrow.array([name]).dictionary_encode()}) for name in "ba"])
    engine = TypeEngine()
    rebuilt = engine.to_python_value(engine.to_literal(NonEmpty(table), NonEmpty), NonEmpty)
    assert rebuilt.table.to_pydict() == {"a": ["b", "a"]}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Doubled, Doubled(1, [])),
        (dict[int, Doubled], {1: Doubled(1, [])}),
        (Percentage, Percentage(fraction=50, parts=[])),
        (Prefixed, Prefixed(name="1")),
        (Serialized, Serialized(name="1")),
        (SerializedParent, SerializedParent(name=Prefixed(name="1"))),
        (Prefixed, {"name": "1"}),
    ],
)
def test_to_literal_rejects_record_that_would_be_read_back_changed(hint, value):
    with pytest.raises(TypeTransformerFailedError, match=r"(value|fraction|name): .* would be read back as"):
        TypeEngine().to_literal(value, hint)


@pytest.mark.parametrize("value", [Indexed(File("a.bam")), Shifted(pyarrow.table({"a": [1, 2, 3]}))])
def test_to_literal_rejects_record_whose_file_would_be_read_back_changed(value):
    with pytest.raises(TypeTransformerFailedError, match="name: it would be read back changed"):
        TypeEngine().to_literal(value, type(value))


@dataclass
class Model:
    weights: NDArray[numpy.float32]
    history: pandas.DataFrame


def test_arrays_and_tables_round_trip():
    frame = pandas.DataFrame({"id": pandas.Categorical([2, 1]), "cell": pandas.Series([1, None], dtype=object)})
    assert_round_trip(
        [
            (numpy.ndarray, numpy.arange(4, dtype="int8").reshape(2, 2)),
            (list[numpy.ndarray], [numpy.full(1, index) for index in range(11)]),
            (pandas.DataFrame, frame),
            (polars.DataFrame, polars.DataFrame({"a": [1, None]})),
            (pyarrow.Table | None, pyarrow.table({"a": ["x"]})),
            (Model, Model(numpy.ones(2, "float32"), frame)),
        ]
    )


@pytest.mark.parametrize("hint", [numpy.ndarray, pandas.DataFrame, polars.DataFrame, pyarrow.Table])
def test_shipped_code_of_transformer_is_valid_in_oldest_python(hint):
    interface = NativeInterface({}, {"o0": hint})
    sources = json.loads(Shipper(lambda: None, interface, TypeEngine.default()).ship().payload)["sources"]
    assert len(sources) > 2
    for text, *_ in sources:
        for node in ast.walk(ast.parse(textwrap.dedent(text), feature_version=(3, 10))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "map":
                assert not node.keywords  # The linter asks for `strict=`, which requires Python 3.14.


Bam = Annotated[File, Sidecars(".bai", "^.dict?")]


@dataclass
class Sample:
    reads: File


class Files(NamedTuple):
    report: File
    bam: Bam
    renamed: Annotated[File, FileName("final.txt")]
    directory: Dir
    ordered: list[File]
    by_key: dict[str, File]
    sample: Sample
    table: DataFrame
    absent: File | None


def test_files_keep_names_order_and_sidecars(host_python, tmp_path):  # noqa: F811
    def write_files(bam: Bam, directory: Dir, sample: Sample, table: DataFrame) -> Files:
        names = [file.name for file in directory.walk_sync()]
        Path("report.html").write_text(f"{bam.name} {Path(f'{bam.path}.bai').read_text()} {names}")
        ordered = [File.from_bytes(name.encode(), name) for name in ("b.txt", "a.txt", "a.txt")]
        report = File("report.html")
        return Files(report, bam, report, directory, ordered, {"k": "report.html"}, sample, table, None)

    host_python("3.10")
    paths = [write_file(tmp_path / name, name) for name in ("s.bam", "s.bam.bai", "d/a", "d/sub/b", "r.fq", "t.pq")]
    task = make_task(write_files, cache="auto", publish={"report": f"{tmp_path}/results/"})
    for is_cached in (False, True):
        result = task.run(
            {"bam": File(paths[0]), "directory": Dir(tmp_path / "d"), "sample": Sample(File(paths[4]))}
            | {"table": DataFrame(paths[5])}
        )
        files = Files(**result.outputs)
        assert result.cached == is_cached
        assert Path(files.report) == tmp_path / "results/report.html"
        assert {files.report.read_text(), files.by_key["k"].read_text()} == {"s.bam s.bam.bai ['a', 'b']"}
        assert (files.bam.name, Path(f"{files.bam.path}.bai").read_text()) == ("s.bam", "s.bam.bai")
        assert files.renamed.name == "final.txt"
        assert Path(files.directory, "sub/b").read_text() == "d/sub/b"
        assert [file.read_text() for file in files.ordered] == ["b.txt", "a.txt", "a.txt"]
        assert (files.sample.reads.name, files.sample.reads.read_text()) == ("r.fq", "r.fq")
        assert (Path(files.table).read_text(), files.absent) == ("t.pq", None)
        assert not os.path.samefile(files.bam, paths[0])


def test_default_that_is_file_is_staged(tmp_path):
    default = File(write_file(tmp_path / "a.txt", "content"))

    def read_file(file: File = default) -> str:
        return file.read_text()

    assert make_task(read_file)() == "content"


INVALID_RESULTS = [
    (int, "3", "output o0: expected int, got '3' of type str"),
    (int, True, "expected int"),
    (str, None, "expected str, got None"),
    (float, 2**53 + 1, "expected float"),
    (date, datetime(2024, 1, 2), "expected date"),
    (Color, "RED", "expected Color"),
    (list[Tree], [Tree(Color.RED, Mode.READ, 5, b"")], r"o0\[0\]\.duration: expected timedelta"),
    (dict, {1: 2}, "expected a str key"),
    (tuple[int, int], (1,), "expected a tuple of the outputs o0, o1"),
    (None, 1, "expected the result None"),
    (File, "absent.txt", "absent.txt does not exist"),
    (Annotated[int, pydantic.Field(gt=0)], 0, "greater than 0"),
]


@pytest.mark.parametrize(("hint", "value", "message"), INVALID_RESULTS)
def test_result_of_another_type_raises_output_error(hint, value, message):
    def get_value() -> hint:
        return value

    with pytest.raises(OutputError, match=message):
        make_task(get_value)()


class Hidden(pydantic.BaseModel):
    token: str = pydantic.Field("", exclude=True)


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (date | str, "cannot distinguish date from str"),
        (list[list[int] | set[int]], "cannot distinguish list from set"),
        (File | Dir, "cannot distinguish File from Dir"),
        (dict[int | str, int], r"int \| str is ambiguous"),
        (Hidden, "its field token is excluded"),
        (Annotated[list[Row], Csv()], "says how a command's output is read"),
        (Annotated[File, Glob("*.txt")], "says how a command's output is read"),
    ],
)
def test_type_that_cannot_round_trip_raises_definition_error(hint, message):
    def get_value() -> hint: ...

    with pytest.raises(DefinitionError, match=f"get_value: output o0: .*{message}"):
        make_task(get_value)
