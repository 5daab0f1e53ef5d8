"""CSV, TSV, JSON Lines, YAML and TOML outputs."""

import csv
import io
import re
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from dataclasses import astuple, dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
import yaml
from hypothesis import given, settings, strategies as st

from dunnage import ContainerTask, File, Glob
from dunnage.errors import DefinitionError, OutputError, TypeTransformerFailedError
from dunnage.testing.converters import ConverterSuite
from dunnage.types._converters import make_converter
from dunnage.types._output import Output
from dunnage_formats import Csv, JsonLines, Toml, Tsv, Yaml
from tests.support.conversions import ENGINE, expect_rejection, read_output
from tests.support.type_cases import Level

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@dataclass
class Row:
    sample_id: str
    depth: float | None


ROWS = [Row("007", 1.5), Row("NA", None)]
CSV_TEXT = "sample_id,depth\n007,1.5\nNA,\n"
Table = Annotated[list[Row], Csv()]


class TextOutput(Output):
    def __init__(self, text):
        self.read_bytes = text.encode


def convert_text(text, hint, output_format):
    return make_converter(Annotated[hint, output_format], ENGINE)(TextOutput(text))


class TestCsv(ConverterSuite):
    python_type = Table
    readable = [(CSV_TEXT.encode(), ROWS), (b"sample_id,depth\n", []), (b"", [])]
    unreadable = [b"a,b\n1,2\n", b"sample_id,depth\nx\n", b"\xff"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace("\n", "\r"),
        '## tool "1.0, beta\n#sample_id,depth\n007,1.5\nNA,.\n# done\n',
        "Report of 2 samples\n\nSample ID,other,DEPTH\n007,x,1.5\n\n,,\nNA,y,NA\n",
        '"","sample_id","depth"\n"1","007",1.5\n"2","NA",NA',
        'sample_id, depth\n007 , 1.5\n"NA", \n',
        "# Sample ID, Depth\n" + CSV_TEXT,
        "sample_id,depth,\n007,1.5,\nsample_id,depth,\nNA,,\n",
    ],
)
def test_table_with_comments_padding_or_other_newlines_is_parsed(text):
    assert convert_text(text, list[Row], Csv()) == ROWS
    assert convert_text(text.replace("1.0,", "").replace(",", "\t").replace('\n"NA"', "\nNA"), list[Row], Tsv()) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('sample_id,depth\n"a\nb",1\nc,1;5\n', "line 4, column 'depth': expected float, got '1;5'"),
        ("sample_id,depth\na,1,5\n", "line 2: the table has 2 columns, and this row has 3"),
        ('sample_id,depth\n"a,1\nb,2\n', "line 2: the row has invalid quoting"),
        ("sample_id;depth\na;1\n", "the file's delimiter is ';'. Declare Csv(delimiter=';')."),
        ("#sample,depth\na,1\n", "no header line has the columns sample_id. The closest line has: sample, depth."),
        ("a,1\nsample_id,depth\n", "line 1: the line has the cell count of a row, but precedes the header"),
        ("sample_id,depth\n#a,1\n", "line 2: the line may be a comment or a row. Declare Csv(comment='#')"),
        ("sample_id,depth,depth\na,1,2\n", "line 1: columns 2 and 3 both match the field depth"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(text, message):
    with expect_rejection(message):
        convert_text(text, list[Row], Csv())


@pytest.mark.parametrize("heading", ["length\n(mm, raw)", "length\r\n(mm)", "a\nsample_id,depth\nb"])
def test_table_with_line_break_in_heading_aligns_columns(heading):
    header = f'"{heading}",sample_id,depth\n'
    text = f"{header}12,007,1.5,\n{header}13,NA,,\n"
    assert convert_text(text, list[Row], Csv()) == ROWS
    assert convert_text(f'"Run\nsample_id,depth\n5"\n{text}', list[Row], Csv()) == ROWS
    assert convert_text(text, list[dict[str, str]], Csv())[0] == {heading: "12", "sample_id": "007", "depth": "1.5"}


@pytest.mark.parametrize(("hint", "line_number"), [(list[Row], 2), (list[dict[str, str]], 1)])
def test_table_with_malformed_multiline_heading_is_rejected(hint, line_number):
    with expect_rejection(f"line {line_number}: the header has an unbalanced quote"):
        convert_text('"length\n(mm, raw)" ,sample_id,depth\n12,007,1.5,\n', hint, Csv())


@pytest.mark.parametrize("header", ['"sample_id"\t"depth"\t"note"', '"sample_id"\tdepth\tnote'])
def test_tsv_with_quoted_header_and_ditto_marks_is_rejected(header):
    text = f'{header}\n007\t1.5\t"\nNA\t\t"\n'
    with expect_rejection("line 2: a quote may be text, such as a ditto mark"):
        convert_text(text, list[Row], Tsv())
    assert convert_text(text, list[Row], Tsv(quoted=True)) == ROWS[:1]
    assert len(convert_text(text, list[dict[str, str]], Tsv(quoted=False))) == 2


@pytest.mark.parametrize("rows", ['a,"\nb,"\n', '",a\r\nx,y\r\n",b\r\n'])
def test_csv_with_ditto_marks_is_rejected(rows):
    with expect_rejection("line 2: two lone quotes may be ditto marks"):
        convert_text(f"id,note\n{rows}", list[dict[str, str]], Csv())
    assert len(convert_text(f"id,note\n{rows}", list[dict[str, str]], Csv(quoted=False))) == rows.count("\n")


def test_csv_cell_that_starts_and_ends_with_line_break_is_one_cell():
    assert convert_text('id,note\na,"\nx,y\n"\n', list[dict[str, str]], Csv()) == [{"id": "a", "note": "\nx,y\n"}]


@pytest.mark.parametrize("heading", ["note", 'width (")'])
def test_tsv_with_unquoted_header_and_ditto_marks_keeps_every_row(heading):
    text = f'sample_id\tdepth\t{heading}\n007\t1.5\t"\nNA\t\t"\n'
    assert convert_text(text, list[Row], Tsv()) == ROWS
    assert [row[heading] for row in convert_text(text, list[dict[str, str]], Tsv(quoted=False))] == ['"', '"']


@dataclass
class Sample:
    sample_id: str


@pytest.mark.parametrize(
    ("text", "hint", "output_format", "delimiter"),
    [
        ("a\tb\n1\t2\n", dict[str, str], Csv(), "\t"),
        ("a,b\n1,2\n", dict[str, str], Tsv(), ","),
        ('"a";"b"\n"1";"2"\n', dict[str, str], Csv(), ";"),
        ("a|b\n", dict[str, str], Csv(), "|"),
        ("a b\n1 2\n", dict[str, str], Csv(), " "),
        ("Report\na;b\n1;2\n", dict[str, str], Csv(), ";"),
        ("a\tlat,lon\nx\t1,2\n", dict[str, str], Csv(), "\t"),
        ("sample\tid\ns1\t2\n", Sample, Csv(), "\t"),
        ("\tsample_id\n0\ts1\n", Sample, Csv(), "\t"),
        ("sample_id\n0\ts1\n", Sample, Csv(), "\t"),
        ("s1\t2\n", Sample, Csv(header=False), "\t"),
        ("s1,2\n", Sample, Tsv(header=False), ","),
    ],
)
def test_table_with_other_delimiter_is_rejected(text, hint, output_format, delimiter):
    message = re.escape(f"the file's delimiter may be {delimiter!r}. Declare ")
    with pytest.raises(TypeTransformerFailedError, match=rf"^line \d: {message}"):
        convert_text(text, list[hint], output_format)


@pytest.mark.parametrize(
    ("text", "hint", "output_format", "expected"),
    [
        ("sample_id\na, b|c\n", Sample, Tsv(), Sample("a, b|c")),
        ("Sample ID\ns1\n", dict[str, str], Csv(), {"Sample ID": "s1"}),
        ('"a;b"\n"1\t2"\n', dict[str, str], Csv(), {"a;b": "1\t2"}),
        ("a;b\n1;2\n", dict[str, str], Csv(header=["a;b"]), {"a;b": "1;2"}),
        ("gi|1\n", Sample, Tsv(header=["sample_id"]), Sample("gi|1")),
    ],
)
def test_unambiguous_single_column_table_is_parsed(text, hint, output_format, expected):
    assert convert_text(text, hint, output_format) == expected


METRICS = "## tool\n# run 1\n\n## METRICS CLASS\tDepth\nSAMPLE_ID\tREADS\tDEPTH\n007\t9\t1.5\nNA\t0\t\n"
HISTOGRAM = "\n## HISTOGRAM\tjava.lang.Double\nBIN\tVALUE\n1.0\t1.01\n2.0\t1.5\n\n"


def test_table_followed_by_other_table_is_parsed():
    class Bin(NamedTuple):
        bin: float
        value: float

    text = METRICS + HISTOGRAM
    assert convert_text(text, list[Row], Tsv()) == ROWS
    assert convert_text(text * 2, list[Row], Tsv()) == ROWS * 2
    assert convert_text(text, list[Bin], Tsv()) == [(1.0, 1.01), (2.0, 1.5)]
    assert [row["READS"] for row in convert_text(text, list[dict[str, str]], Tsv(comment="#"))] == ["9", "0"]


def test_second_table_with_same_column_count_is_rejected_despite_comment_option():
    text = "sample_id\tdepth\ns1\t1.5\n"
    with expect_rejection("line 5: the line has headings below numbers"):
        convert_text(text + HISTOGRAM, list[dict[str, str]], Tsv(comment="#"))
    assert convert_text(f"{text}\n# batch 2\ns2\tNA\n", list[Row], Tsv()) == [Row("s1", 1.5), Row("s2", None)]


def test_text_row_after_blank_line_and_comment_requires_comment_option():
    text = "a,b\nw,x\n\n# batch 2\ny,z\n"
    with expect_rejection("line 5: the line may be a row, or the header of a second table"):
        convert_text(text, list[dict[str, str]], Csv())
    assert convert_text(text, list[dict[str, str]], Csv(comment="#")) == [{"a": "w", "b": "x"}, {"a": "y", "b": "z"}]


def test_row_after_blank_line_and_comment_is_parsed():
    assert convert_text(f"{METRICS}\n# batch 2\ns3\t1\t2\n", list[Row], Tsv()) == [*ROWS, Row("s3", 2)]


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("\n# batch 2\ns3\t1\ns4\t1\n", "line 10: the table has 3 columns, and this row has 2"),
        ("\n# batch 2\ns3\tfailed\n", "line 10: the table has 3 columns, and this row has 2"),
        ("\nBIN\tVALUE\n1\t2\n", "line 9: the table has 3 columns, and this row has 2. A second table is skipped"),
        (HISTOGRAM + "s3\t1\t2\n", "line 14: another table above has 2 columns, and this row has 3"),
        ("\n# other\nBIN\tLOW\tHIGH\n1\t2\t3\n", "line 10: the line has headings below numbers"),
        ("\n# batch 2\nsample_id\tdepth\ns3\t1\n", "line 10: a second table has the row's fields"),
    ],
)
def test_table_followed_by_ambiguous_lines_is_rejected(suffix, message):
    with expect_rejection(message):
        convert_text(METRICS + suffix, list[Row], Tsv())


@dataclass
class ReadCounts:
    reads: int
    percent_reads: float
    quality_pf: float


@pytest.mark.parametrize(
    "text",
    [
        "Lane,# Reads,% Reads,Quality (PF)\n1,1200,0.5,35.5\n",
        "# Reads,% Reads,Quality [PF]\n1200,0.5,35.5\n",
        "Reads*,Reads,Percent Reads,Quality/PF\n1,1200,0.5,35.5\n",
    ],
)
def test_heading_with_punctuation_matches_field(text):
    assert convert_text(text, ReadCounts, Csv()) == ReadCounts(1200, 0.5, 35.5)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("Lane,% Reads,Quality (PF)", "rename its field or give it an alias"),
        ("Reads*,# Reads,% Reads,Quality (PF)", "columns 1 and 2 both match the field reads. If their headings differ"),
    ],
)
def test_missing_or_ambiguous_heading_error_suggests_alias(header, message):
    with pytest.raises(TypeTransformerFailedError, match=message):
        convert_text(f"{header}\n", list[ReadCounts], Csv())


@dataclass
class Remark:
    n: int = 0
    text: str | None = None


def test_option_resolves_ambiguous_cell_or_line():
    with expect_rejection(
        "line 2, column 'text': 'NA' may be a string or a missing value. Declare Csv(missing=('', 'NA'))"
    ):
        convert_text("n,text\n1,NA\n", Remark, Csv())
    assert convert_text("n,text\n1,NA\n", Remark, Csv(missing=["NA"])).text is None
    assert convert_text("n,text\n1,NA\n", Remark, Csv(missing=[""])).text == "NA"
    with expect_rejection("line 2, column 'text': the quote may be part of the text"):
        convert_text('n\ttext\n1\t"II"\n', Remark, Tsv())
    assert [convert_text('n\ttext\n1\t"II"\n', Remark, Tsv(quoted=quoted)).text for quoted in (True, False)] == [
        "II",
        '"II"',
    ]
    assert convert_text("text,n\n#a,1\n", list[Remark], Csv(comment="#")) == []
    assert convert_text("text,n\n#a,1\n", list[Remark], Csv(comment="")) == [Remark(1, "#a")]
    assert convert_text("1\ta\n", Remark, Tsv(header=False)) == convert_text(
        "a,x,1", Remark, Csv(header=["text", "", "n"])
    )


def test_default_applies_to_missing_column_but_not_missing_cell():
    assert convert_text("n\n1\n", Remark, Csv()) == Remark(1)
    with expect_rejection("line 2, column 'n': 'NA' denotes a missing value"):
        convert_text("n,text\nNA,a\n", Remark, Csv())
    with expect_rejection("line 1: Remark has no field 'txet'"):
        convert_text("n,txet\n1,a\n", Remark, Csv())


@dataclass
class AllFieldTypes:
    flag: bool
    price: Decimal
    day: date
    duration: timedelta
    level: Level
    strand: Literal["+", "-"] | None
    int_or_str: int | str
    sizes: list[int]


class ConstrainedRow(pydantic.BaseModel):
    level: Level
    share: Annotated[float, pydantic.BeforeValidator(lambda text: text.rstrip("%"))] = pydantic.Field(alias="% GC")
    n: int = pydantic.Field(gt=0)


def test_cells_are_parsed_by_field_type():
    level = next(iter(Level))
    header = "flag,price,day,duration,level,strand,int_or_str,sizes\n"
    row = convert_text(f'{header}TRUE,0.10,2024-01-02,1:30:00,{level.name},-,007,"[1,2]"', AllFieldTypes, Csv())
    assert repr(row) == repr(
        AllFieldTypes(True, Decimal("0.10"), date(2024, 1, 2), timedelta(hours=1.5), level, "-", "007", [1, 2])
    )
    model = convert_text(f"level,% GC,n\n{level.value},41%,3\n", ConstrainedRow, Csv())
    assert (model.level, model.share, model.n) == (level, 41.0, 3)
    with expect_rejection("line 2, column 'n': Input should be greater than 0"):
        convert_text(f"level,% GC,n\n{level.value},41%,0\n", ConstrainedRow, Csv())


@pytest.mark.parametrize(("output_format", "text"), [(Csv(), "n\n1"), (JsonLines(), '{"n": 1}'), (Yaml(), "- n: 1")])
def test_constraint_next_to_format_is_enforced(output_format, text):
    assert convert_text(text, Annotated[list[Remark], pydantic.Field(min_length=1)], output_format) == [Remark(1)]
    with pytest.raises(TypeTransformerFailedError, match="at least 2 items"):
        convert_text(text, Annotated[list[Remark], pydantic.Field(min_length=2)], output_format)


def test_dict_model_and_tuple_rows_are_decoded():
    class AllowsExtra(pydantic.BaseModel, extra="allow"):
        a: int

    class Pair(NamedTuple):
        a: int
        b: str

    assert convert_text("a,b\n1,2\n", list[dict[str, int]], Csv()) == [{"a": 1, "b": 2}]
    assert convert_text("a,b\n1,2\n", AllowsExtra, Csv()) == AllowsExtra(a=1, b="2")
    assert (
        convert_text("a,b\n1,2\n", Pair, Csv()) == convert_text("1,2", tuple[int, str], Csv(header=False)) == (1, "2")
    )


def test_file_named_in_cell_is_collected():
    @dataclass
    class Part:
        file: File

    command = ["sh", "-c", "cd /var/outputs; echo hi > a.txt; printf 'file\\na.txt\\n' > o.csv"]
    task = ContainerTask("t", "i", command, outputs={"o": Annotated[Part, Csv()]}, backend="host")
    assert Path(task().file).read_text() == "hi\n"


@SEEDED
@given(st.lists(st.builds(Row, st.text('ab ,"\n\r\t\u2028é', min_size=1), st.none() | st.floats(allow_nan=False))))
def test_csv_writer_output_round_trips(rows):
    csv.writer(text := io.StringIO()).writerows([("sample_id", "depth"), *map(astuple, rows)])
    assert convert_text(text.getvalue(), list[Row], Csv()) == rows


def test_format_nested_in_list_dict_or_optional_is_decoded():
    files = {"s10.csv": "sample_id,depth\n", "s2.csv": CSV_TEXT}
    assert read_output(files, list[Table]) == [ROWS, []]
    assert read_output(files, dict[str, Table] | None) == {"s2.csv": ROWS, "s10.csv": []}
    assert read_output({"a/x": CSV_TEXT}, dict[str, list[Table]]) == {"a": [ROWS]}
    for optional in (Table | None, Annotated[list[Row] | None, Csv()]):
        assert [read_output(CSV_TEXT, optional), read_output(None, optional)] == [ROWS, None]
    with pytest.raises(OutputError, match=re.escape("['b.csv']: line 2, column 'depth'")):
        read_output({"b.csv": "sample_id,depth\na,x\n"}, list[Table])
    with pytest.raises(OutputError, match="is a file, where a directory was declared"):
        read_output(CSV_TEXT, list[Table])


def test_glob_selects_files_for_format():
    files = {"s10.csv": "sample_id,depth\n", "s2.csv": CSV_TEXT, "log.txt": "-"}
    assert read_output(files, Annotated[list[Table], Glob("*.csv")]) == [ROWS, []]
    assert read_output(files, Annotated[list[Row], Csv(), Glob("s2.*")]) == ROWS


@pytest.mark.parametrize(
    "make_hint",
    [
        lambda: Annotated[list[int], Csv()],
        lambda: Annotated[Row, JsonLines()],
        lambda: Annotated[list[Row], Csv(header=["depth"])],
        lambda: Annotated[list[Row], Csv(), Tsv()],
        lambda: tuple[Table, Table],
        lambda: Csv(delimiter="\\t"),
        lambda: Csv(missing="NA"),
    ],
)
def test_invalid_format_declaration_raises_definition_error(make_hint):
    with pytest.raises(DefinitionError):
        read_output("", make_hint())


@pytest.mark.parametrize("output_format", [JsonLines(), Csv()])
@pytest.mark.parametrize(
    "hint", [Iterator[Row], Iterable[Row], Generator[Row], AsyncIterator[Row], set[Row], tuple[Row, ...]]
)
def test_collection_other_than_list_error_recommends_list_of_items(hint, output_format):
    with pytest.raises(DefinitionError, match=r"declare list\[Row\]"):
        read_output("", Annotated[hint, output_format])


def test_format_on_input_is_rejected():
    with pytest.raises(DefinitionError, match=r"input rows: Csv\(\) says how an output is read"):
        ContainerTask("t", "i", ["true"], inputs={"rows": list[Table] | None})


def test_format_repr_omits_default_options():
    assert repr([Csv(), Tsv(missing=["NA"]), Yaml()]) == "[Csv(), Tsv(missing=('NA',)), Yaml()]"


def test_json_lines_are_decoded_with_line_numbers_in_errors():
    text = '\ufeff{"sample_id": "007", "depth": 1.5, "x": "\u2028"}\r\n\n{"sample_id": "NA", "depth": null}'
    assert convert_text(text, list[Row], JsonLines()) == ROWS
    assert convert_text("1.000000000000000001\n", list[Decimal], JsonLines) == [Decimal("1.000000000000000001")]
    with expect_rejection("line 3: depth: expected float"):
        convert_text(text.replace("null", '"x"'), list[Row], JsonLines())
    with pytest.raises(TypeTransformerFailedError, match=r"line 2: expected JSON.* at column 2"):
        convert_text("1\n{", list[int], JsonLines())


@dataclass
class Report:
    country: str
    code: str
    version: Decimal
    ok: bool
    at: datetime
    rows: list[Row]


REPORT = Report("no", "007", Decimal("1.10"), False, datetime(2024, 1, 2, tzinfo=UTC), ROWS)
YAML = """\
country: no
code: 007
version: 1.10
ok: no
at: 2024-01-02T00:00:00Z
shared: &row {sample_id: 007, depth: 1.5}
rows:
  - *row
  - <<: *row
    sample_id: NA
    depth:
"""
TOML = """\
country = "no"
code = "007"
version = 1.10
ok = false
at = 2024-01-02T00:00:00Z
rows = [{sample_id = "007", depth = +1.5}]
"""


def test_yaml_is_decoded_by_declared_types():
    assert repr(convert_text(YAML, Report, Yaml())) == repr(REPORT)
    assert convert_text("[0x1F, 007, 1e3]", list[int], Yaml()) == [31, 7, 1000]
    assert convert_text("a: |\n  text\n", dict, Yaml()) == {"a": "text\n"}


@pytest.mark.parametrize(
    ("text", "hint", "message"),
    [
        (YAML.replace("depth:\n", "depth: x\n"), Report, "line 11, column 12: rows[1].depth: expected float"),
        ("a: 1\na: 2", dict, "line 2, column 1: duplicate key 'a'"),
        ("a: [", dict, "line 2, column 1: invalid YAML"),
        ("a: 1\n---\na: 2", dict, "line 3, column 1: a second document"),
        ("mode: 0644", dict[str, int], "line 1, column 7: 0644 is octal in YAML 1.1"),
        ("a: '1'", dict[str, int], "line 1, column 4: ['a']: expected int"),
        ("a: &a [*a]", dict, "the document exceeds the recursion limit or contains a reference cycle"),
        ("[" * 900 + "]" * 900, list, "the document exceeds the recursion limit"),
        (
            "- &a0 1\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            list,
            "YAML aliases expand to more than",
        ),
    ],
    ids=range(9),
)
def test_invalid_yaml_is_rejected(text, hint, message):
    with expect_rejection(message):
        convert_text(text, hint, Yaml())


AMBIGUOUS_STRINGS = st.sampled_from(["no", "007", "1e5", "null", "1.0", "~", "", "0o7", "a: b"])


@SEEDED
@given(
    st.dictionaries(
        AMBIGUOUS_STRINGS, st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | AMBIGUOUS_STRINGS
    )
)
def test_pyyaml_output_round_trips(data):
    assert repr(convert_text(yaml.safe_dump(data, sort_keys=False), dict[str, Any], Yaml())) == repr(data)


def test_toml_is_decoded_and_invalid_toml_is_rejected():
    assert repr(convert_text(TOML, Report, Toml())) == repr(Report(**vars(REPORT) | {"rows": ROWS[:1]}))
    with expect_rejection("rows[0].depth: expected float"):
        convert_text(TOML.replace("+1.5", "1e400"), Report, Toml())
    with pytest.raises(TypeTransformerFailedError, match=r"invalid TOML.*line 1, column 5"):
        convert_text("a = ?\n", Report, Toml())
