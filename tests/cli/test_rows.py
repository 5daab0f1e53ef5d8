import csv
import io
import sys

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from dunnage import File
from dunnage.errors import InputError
from dunnage_formats.sheets import InputValue
from tests.cli.conftest import parse_row_arguments, parse_rows
from tests.cli.tasks import count_lines, echo_all_types, echo_paired_reads, echo_scalars
from tests.support import write_file

HEADER = "code,min_length,ratio,title\n"
BODY = "007,3,1.5,é\nno,-4,,\n"
SHEET = HEADER + BODY
EXPECTED_ARGUMENTS = [
    {"code": "007", "min_length": 3, "ratio": 1.5, "title": "é"},
    {"code": "no", "min_length": -4, "title": None},
]


EQUIVALENT_SHEETS = {
    "canonical": SHEET,
    "semicolons": SHEET.replace(",", ";"),
    "tabs": SHEET.replace(",", "\t"),
    "byte-order mark": "\ufeff" + SHEET,
    "CRLF": SHEET.replace("\n", "\r\n"),
    "CR": SHEET.replace("\n", "\r"),
    "headings": "CODE, Min Length ,Ratio,Title\n" + BODY,
    "commented header": "#" + SHEET,
    "empty rows": f"\n,,,\n{HEADER}\n,,,\n{BODY} , ,,\n\n",
    "titles": 'Run 5, "final,,\nTitle\n\n' + SHEET,
    "separator line": "sep=;\n" + SHEET.replace(",", ";"),
    "padding": SHEET.replace(",", " , "),
    "trailing separators": SHEET.replace("\n", ",,\n"),
    "short row": HEADER + "007,3,1.5,é\nno,-4",
    "concatenated": f"{HEADER}007,3,1.5,é\n\ufeff{HEADER}no,-4,,\n",
    "index and extra column": ",code,min_length,ratio,title,owner\n0,007,3,1.5,é,x\n1,no,-4,,,y\n",
    "comments": f'# a, b, c, d, e\n{HEADER}# it is "new\n007,3,1.5,é\n  #old,1,1,\n"# a, b",,,\nno,-4,,\n#',
    "many comments": "## meta\n" * 300 + SHEET,
    "a comment that names the columns": "# code,min_length,ratio,title\n" + SHEET,
    "leading empty column": "".join(f",{line}\n" for line in (SHEET + "#old,1,1,").splitlines()),
    "code block": f"```csv\n{SHEET}```\n",
    "Illumina 1": f"[Header],,,\nTitle,x,,\n[Reads]\n151\n[Data],,,\n{SHEET}",
    "Illumina 2": f"[Header]\nCode,2\n\n[BCL_Data]\n{SHEET}\n[BCL_Settings]\nv,4\n[Cloud_Data]\ncode,kit\nno,x\n",
    "commented JSON": '# c\n{"code":"007","min_length":3,"ratio":1.5,"title":"é"}\n// {}\n'
    '{"code":"no","min_length":-4,"title":null}',
    "JSON Lines": '{"code":"007","min_length":3,"ratio":1.5,"title":"é"}\n\n{"Code":"no","min_length":-4,"title":null}',
}


@pytest.mark.parametrize("variant", EQUIVALENT_SHEETS)
def test_read_rows_with_equivalent_formatting_returns_same_arguments(variant):
    assert parse_row_arguments(echo_scalars, EQUIVALENT_SHEETS[variant]) == EXPECTED_ARGUMENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (BODY, "no header"),
        (SHEET.encode("utf-16"), "invalid UTF-8"),
        (SHEET.encode("cp1252"), "line 2: invalid UTF-8"),
        ("007,3,1.5,é\n" + SHEET, "line 1 looks like a data row"),
        ("code,Code,min_length,title\n", "input code is set twice"),
        ("code,min_len,title\n", "input min_length.*'min_len'"),
        ("code,min_length,title,ration\n", "--ignore-column ration"),
        (HEADER + "a,3,1,5,\n", "line 2: the row has more cells"),
        ("code,min_length,title,ratio,\na,3,,1,5\n", "line 2: the row has more cells"),
        (HEADER + 'a,3,"1,5",\n', "line 2: .*decimal point"),
        (HEADER + "a,1.000,1,\n", "thousands"),
        (HEADER + "a,1.23457E+11,1,\n", "rounded"),
        ("code;min_length;ratio;title\na;3;1.234;\n", "thousands"),
        (HEADER + ",3,1,\n", "code has no default, and its cell is empty"),
        (HEADER + '"a\nb",3,1,\n"c,3,1,\n', "line 4: a quote is not closed"),
        (SHEET + "Exported today\n", "line 4: 'Exported today' looks like a comment"),
        (SHEET + "[Settings],,,\n", "line 4: .* looks like a comment"),
        (SHEET + "Total,-1,1.5,\n", "line 4: 'Total' looks like a total"),
        (HEADER + "#1,3,1,\n#2,3,1,\n", "every row starts with #"),
        (f"[A_Data]\n{SHEET}[B_Data]\n{HEADER}x,1,1,\n", "A_Data and B_Data contain different rows"),
        (f"[Batch 1]\n{SHEET}[Batch 2]\nx,1,1,\n", "Select one with --section"),
        (SHEET + "a\0,1,1,\n", "line 4: .*NUL"),
        ("code,code,min_length,title\n", "duplicate column 'code'"),
        (HEADER + "a,x,1,\n" * 12, r"12 invalid rows(.*\n){11}  and 2 more"),
        ('{"code":"a","min_length":1,"title":"","ratio":1}\n{"code":"a","min_length":1,"title":"","rate":1}', "line 2"),
        ('{"code":"a","min_length":1,"title":""}\n\n3', "line 3: expected an object"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_read_rows_with_invalid_sheet_raises_input_error(content, message):
    with pytest.raises(InputError, match=message):
        parse_row_arguments(echo_scalars, content)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("heading", ["length\n(mm, raw)", "#length\r\n(mm, raw)", "word\nx", "a\ntext,word\nb"])
@pytest.mark.parametrize("title", ["", '"Run\ntext\n5"\n'])
def test_read_rows_with_line_break_in_heading_aligns_columns(title, heading, separator):
    content = f'{title}"{heading}",text,owner\n12,a.txt,ann\n'.replace(",", separator)
    heading = heading.replace(",", separator)
    [row] = parse_rows(count_lines, content, ignored_columns=[heading])
    assert (row.arguments, row.passthrough_cells) == ({"text": File("a.txt")}, {heading: "12", "owner": "ann"})


def test_read_rows_with_malformed_multiline_heading_raises():
    with pytest.raises(InputError, match="line 2 may be the header, or continue a quoted cell"):
        parse_rows(count_lines, '"length\n(mm, raw)" ,text,owner\n12,a.txt,a.txt\n')


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", ["text,note,owner\n", '"text","note","owner"\n'])
@pytest.mark.parametrize(
    "body",
    [
        'a.txt,x,"\na.txt,y,"\n',
        'a.txt,",x\r\na.txt\r\na.txt,",y\r\n',
        '",x,y\n",x,y\n',
        'a.txt,","\n',
        'a.txt,x, " \na.txt,y,5"\n',
    ],
)
def test_read_rows_with_ditto_marks_raises(header, body, separator):
    with pytest.raises(InputError, match="line 2: a quote may be text, such as a ditto mark"):
        parse_rows(count_lines, (header + body).replace(",", separator))


def test_read_rows_with_quotes_around_tab_separated_rows_raises():
    with pytest.raises(InputError, match="line 2: a quote may be text"):
        parse_rows(count_lines, 'text\tnote\na.txt\t"wide\na.txt\t5"\n')


@pytest.mark.parametrize("separator", ",;\t")
def test_read_rows_with_unambiguous_quotes_preserves_cells(separator):
    notes = ['"', separator, "first\nsecond\n", '5" wide']
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("text", "note"), *(("a.txt", note) for note in notes)])
    assert [row.passthrough_cells["note"] for row in parse_rows(count_lines, text.getvalue())] == notes


def test_read_rows_with_unnamed_index_column_detects_tab_separator():
    assert parse_row_arguments(count_lines, "\ttext\n0\ta.txt\n") == [{"text": File("a.txt")}]


def test_read_rows_with_section_option_reads_that_section():
    assert (
        parse_row_arguments(echo_scalars, f"[A_Data]\n{HEADER}x,1,1,\n[B_Data]\n{SHEET}", section="b_data")
        == EXPECTED_ARGUMENTS
    )


def test_read_rows_with_redundant_section_reads_first_section():
    text = "[BCL_Data]\nLane,text\n1,a.txt\n2,a.txt\n[Cloud_Data]\ntext,kit\na.txt,x\n"
    assert [row.passthrough_cells for row in parse_rows(count_lines, text)] == [{"Lane": "1"}, {"Lane": "2"}]


def test_read_rows_with_hash_in_quoted_cell_keeps_cell():
    assert parse_row_arguments(echo_scalars, HEADER + '"#1",1,,"a\n# b"\n') == [
        {"code": "#1", "min_length": 1, "title": "a\n# b"}
    ]


@pytest.mark.parametrize("marker", ["NA", "n/a", "None", "NULL", "-", ".", "NO_FILE", "#N/A"])
def test_read_rows_with_null_marker_returns_none_except_for_str(marker):
    assert parse_row_arguments(echo_paired_reads, f"r1,r2,depth,title\na.txt,{marker},{marker},{marker}\n") == [
        {"r1": File("a.txt"), "r2": None, "depth": None, "title": marker}
    ]


def test_read_rows_with_null_marker_that_may_be_file_raises():
    with pytest.raises(InputError, match="NA does not exist"):
        parse_row_arguments(echo_paired_reads, "r1\nNA\n")
    write_file("NA", "")
    with pytest.raises(InputError, match=r"Write \./NA"):
        parse_row_arguments(echo_paired_reads, "r1,r2\na.txt,NA\n")


def test_read_rows_with_unmapped_file_column_requires_option():
    text = "sample,r1,fastq_2\ns1,a.txt,\ns2,a.txt,a.txt\n"
    with pytest.raises(InputError, match="--column r2=fastq_2"):
        parse_row_arguments(echo_paired_reads, text)
    assert [row.get("r2") for row in parse_row_arguments(echo_paired_reads, text, columns=["r2=fastq_2"])] == [
        None,
        File("a.txt"),
    ]
    assert parse_rows(echo_paired_reads, text, ignored_columns=["fastq_2"])[1].passthrough_cells == {
        "sample": "s2",
        "fastq_2": "a.txt",
    }


def test_read_rows_with_url_leaves_it_unchanged():
    url = "s3://bucket/a b.fq?x=1#2"
    assert parse_row_arguments(count_lines, f"text\n{url}\n", "sub/rows.csv") == [{"text": File(url)}]


def test_read_rows_with_unambiguous_decimal_in_column_accepts_ambiguous_one():
    rows = parse_row_arguments(echo_scalars, "code;min_length;ratio;title\na;3;1.234;\nb;3;0.125;\n")
    assert [row["ratio"] for row in rows] == [1.234, 0.125]


def test_read_rows_with_shared_input_applies_it_unless_column_conflicts():
    shared_inputs = {"word": InputValue("x", "x")}
    assert parse_row_arguments(count_lines, "text,id\na.txt,1\n", shared_inputs=shared_inputs) == [
        {"text": File("a.txt"), "word": "x"}
    ]
    assert parse_row_arguments(count_lines, "text,id\na.txt,1\n", ignored_columns=["ID"]) == [{"text": File("a.txt")}]
    with pytest.raises(InputError, match="both by a column and"):
        parse_row_arguments(count_lines, "text,word\na.txt,y\n", shared_inputs=shared_inputs)


def test_read_rows_with_relative_path_resolves_against_sheet_directory():
    write_file("sub/b.txt", "")
    [row] = parse_rows(echo_all_types, 'files\tcode\n["b.txt"]\tx\n', "sub/rows.tsv")
    assert (row.arguments["files"], row.json_inputs["files"], row.json_inputs["limit"]) == (
        [File("sub/b.txt")],
        ["b.txt"],
        5,
    )
    with pytest.raises(InputError, match=r"line 3: input text: .*sub/c\.txt does not exist"):
        parse_row_arguments(count_lines, "text\nb.txt\nc.txt\n", "sub/rows.csv")


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(' ,;\t"\n\r#aé0', min_size=1), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_read_rows_with_quoted_text_preserves_it(codes, separator):
    text = io.StringIO()
    rows = [["code", "min_length", "title"], *([code, 1, ""] for code in codes)]
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    assert [row["code"] for row in parse_row_arguments(echo_scalars, text.getvalue())] == codes


@pytest.mark.parametrize(("header", "row"), [(HEADER, "a,1,1,\n"), ("", '{"code":"a","min_length":1,"title":null}\n')])
def test_read_rows_with_more_rows_scales_linearly(header, row):
    def count_profile_events(row_count):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert len(parse_row_arguments(echo_scalars, header + row * row_count)) == row_count
        finally:
            sys.setprofile(None)
        return len(events)

    assert count_profile_events(1000) < 5.1 * count_profile_events(200)
