"""Find the header and the rows of a CSV or TSV file that may also contain titles, comments and sections."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from dunnage.errors import InputError, suggest_name
from dunnage.types import format_value
from dunnage_formats.sheets.frontend import Frontend, format_count
from dunnage_formats.sheets.parameters import Parameter, normalize_name

_SEPARATORS = ",\t;|"
_MAX_HEADER_SEARCH_LINES = 100
_COMMENT_PATTERN = re.compile(r' *"?#|```')
_SECTION_PATTERN = re.compile(r'\s*"?\[([A-Za-z][\w -]*)\]"?(?:[\s,;|]|"")*')
_QUOTED_TEXT_PATTERN = re.compile(r'"[^"]*"')
_OPTIONAL_NUMBER_PATTERN = re.compile(r"([+-]?[\d.]+([eE][+-]?\d+)?)?")
_TOTAL_ROW_NAMES = {"total", "totals", "subtotal", "grandtotal", "sum"}

type ParameterLookup = Callable[[str], Parameter | None]
"""Returns the input that a heading refers to."""


class Record(NamedTuple):
    """One CSV record, with the number of its first line and its source text."""

    line_number: int
    cells: list[str]
    text: str


class _HeaderScore(NamedTuple):
    """How well a line matches the task's inputs. Scores are compared as tuples."""

    required_input_count: int
    is_uncommented: bool
    input_count: int


class _Header(NamedTuple):
    score: _HeaderScore
    line_index: int
    separator: str
    cells: list[str]


class _HeaderCandidate(NamedTuple):
    """The record that starts on a line, if `separator` is the file's separator."""

    separator: str
    cells: list[str]
    line_count: int


class _Section(NamedTuple):
    name: str
    line_range: range


class Sheet:
    """A table in a text file.

    Attributes:
        separator: The character between cells.
        header: The headings.
        header_text: The source text of the header.
        records: The rows, excluding comments, empty rows and repeated headers.
        comment_line_numbers: The numbers of the comment lines below the header.
    """

    def __init__(self, lines: list[str], header: _Header, end_index: int) -> None:
        self.separator = header.separator
        self.comment_line_numbers: list[int] = []
        self._lines = lines
        heading_indexes = [index for index, heading in enumerate(header.cells) if heading]
        self._column_count = heading_indexes[-1] + 1
        # If the table has leading empty columns, a comment may have as many.
        self._comment_pattern = re.compile(
            rf" *(?:{re.escape(self.separator)} *){{0,{heading_indexes[0]}}}#|```\w*\s*$"
        )
        header_record, *records = self._parse_records(header.line_index, end_index)
        self.header = header_record.cells
        self.header_text = header_record.text
        self.records = [record for record in records if not self._is_repeated_header(record.cells)]

    def iterate_column(self, index: int) -> Iterator[str]:
        """Yield the cells of the column at `index`."""
        return (record.cells[index] for record in self.records if index < len(record.cells))

    def find_record_error(self, record: Record) -> str | None:
        """Return why `record` may not be a data row, or None.

        Missing trailing cells are allowed, because some spreadsheets omit them.
        """
        cells, first_cell = record.cells, record.cells[0]
        if len(cells) > len(self.header) or any(cells[self._column_count :]):
            return (
                f"the row has more cells than the {self._column_count} of the header. Quote a value "
                f"that contains {self.separator!r}, and write numbers with a decimal point."
            )
        if self._column_count == 1 or record.text.startswith('"'):
            return None
        is_total = record is self.records[-1] and normalize_name(first_cell) in _TOTAL_ROW_NAMES
        if is_total or len(cells) == 1 or _SECTION_PATTERN.fullmatch(record.text):
            return (
                f"{format_value(first_cell)} looks like {'a total' if is_total else 'a comment'}, not a data row. "
                "Prefix it with # to skip it, or quote it to run it."
            )
        return None

    def _parse_records(self, start_index: int, end_index: int) -> Iterator[Record]:
        """Yield the header and the rows. Comments are removed before parsing, as they may contain unbalanced quotes."""
        record_lines: list[str] = []
        line_number = start_index
        is_header_quoted = False

        def iterate_uncommented_lines() -> Iterator[str]:
            nonlocal line_number
            for index in range(start_index, end_index):
                if not record_lines:  # Otherwise this line continues a quoted cell.
                    line_number = index + 1
                    if index > start_index and self._comment_pattern.match(self._lines[index]):
                        self.comment_line_numbers.append(line_number)
                        continue
                record_lines.append(self._lines[index])
                yield self._lines[index]

        reader = csv.reader(iterate_uncommented_lines(), delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                text = "".join(record_lines)
                record_lines.clear()
                if line_number == start_index + 1:
                    is_header_quoted = self._is_all_text_quoted(text)
                # A program that quotes all text, as `dunnage map` does, also escapes a ditto mark.
                if '"' in text and not (is_header_quoted and self._is_all_text_quoted(text)):
                    self._reject_ambiguous_quotes(cells, line_number, is_header=line_number == start_index + 1)
                cells = _strip_unquoted_cells(cells, text)
                # A spreadsheet quotes a comment that contains the separator.
                is_quoted_comment = self._column_count > 1 and text.startswith('"# ') and not any(cells[1:])
                if is_quoted_comment and line_number > start_index + 1:
                    self.comment_line_numbers.append(line_number)
                elif any(cells):
                    yield Record(line_number, cells, text)
        except csv.Error as error:
            raise InputError(f"line {line_number}: a quote is not closed, or text follows it ({error})") from None

    def _is_all_text_quoted(self, record_text: str) -> bool:
        """Return whether every cell of `record_text` is quoted, numeric or empty."""
        unquoted_cells = _QUOTED_TEXT_PATTERN.sub("", record_text).split(self.separator)
        return all(_OPTIONAL_NUMBER_PATTERN.fullmatch(cell.strip()) for cell in unquoted_cells)

    def _reject_ambiguous_quotes(self, cells: list[str], line_number: int, *, is_header: bool) -> None:
        """Raise InputError if two quotes that may be text, such as ditto marks, have merged rows or cells.

        A quote may be text if it is alone between separators, or if it encloses a tab in a tab-separated file.
        """
        for cell in cells:
            starts_with_lone_quote = cell.lstrip(" ").startswith((self.separator, "\r", "\n"))
            encloses_tab = self.separator == "\t" and "\t" in cell and not is_header
            may_be_merged = "\n" in cell or "\r" in cell or len(cells) < self._column_count
            if (starts_with_lone_quote or encloses_tab) and may_be_merged:
                raise InputError(
                    f"line {line_number}: a quote may be text, such as a ditto mark, or start the cell "
                    f'{format_value(cell)}. Replace a ditto mark with its value, or write """" for a literal quote. '
                    "If it is one cell, quote every heading and every cell of this row."
                )

    def _is_repeated_header(self, cells: list[str]) -> bool:
        """Return whether `cells` repeat the header, as they do in concatenated files."""
        return (
            len(cells) > 1
            and cells[1:] == self.header[1:]
            and normalize_name(cells[0]) == normalize_name(self.header[0])
        )


def parse_sheet(
    text: str, find_parameter: ParameterLookup, default_separator: str, section_name: str | None, frontend: Frontend
) -> Sheet | None:
    """Return the table in `text`, or None if no line names an input."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    separators = "".join(dict.fromkeys(default_separator + _SEPARATORS))
    header = _find_header(lines, range(len(lines)), find_parameter, separators)
    sections = _find_sections(lines)
    sheet: Sheet | None = None
    if section_name or (sections and (not header or sections[0].line_range.start <= header.line_index)):
        sheet = _parse_sections(
            lines, _select_sections(sections, section_name, frontend), find_parameter, separators, frontend
        )
    elif header:
        sheet = Sheet(lines, header, len(lines))
        _validate_title_lines(lines[: header.line_index], sheet, frontend)
    if sheet and (line_numbers := sheet.comment_line_numbers):
        if not sheet.records:
            raise InputError("every row starts with #, which marks a comment. Quote a value that starts with #.")
        frontend.notify(
            f"Skipping {format_count(len(line_numbers), 'comment line')}: {format_value(line_numbers)[1:-1]}."
        )
    return sheet


def _find_sections(lines: list[str]) -> list[_Section]:
    """Return the name of each `[Name]` section, and the range of the lines below its marker."""
    markers = [(index, match[1]) for index, line in enumerate(lines) if (match := _SECTION_PATTERN.fullmatch(line))]
    end_indexes = [index for index, _ in markers[1:]] + [len(lines)]
    return [_Section(name, range(index + 1, end)) for (index, name), end in zip(markers, end_indexes, strict=False)]


def _select_sections(sections: list[_Section], section_name: str | None, frontend: Frontend) -> list[_Section]:
    """Return the sections named `section_name`, by default those whose name ends in `Data` (Illumina's format)."""
    names = [section.name for section in sections]
    if section_name:
        sections = [section for section in sections if normalize_name(section.name) == normalize_name(section_name)]
        if not sections:
            raise InputError(f"unknown section {section_name!r}. {suggest_name(section_name, names)}")
    elif len(sections) > 1:
        sections = [section for section in sections if section.name.casefold().endswith("data")]
        if not sections:
            raise InputError(
                f"the file has the sections {', '.join(names)}. Select one with {frontend.section_option}."
            )
    return sections


def _parse_sections(
    lines: list[str], sections: list[_Section], find_parameter: ParameterLookup, separators: str, frontend: Frontend
) -> Sheet | None:
    """Return the table of the section with the best header. Raise InputError if another section conflicts with it."""
    candidates = [
        (section, header)
        for section in sections
        if (header := _find_header(lines, section.line_range, find_parameter, separators))
    ]
    if not candidates:
        return None
    best_score = max(header.score for _, header in candidates)
    candidates = [
        (section, header)
        for section, header in candidates
        if header.score.required_input_count == best_score.required_input_count
    ]
    candidates.sort(key=lambda candidate: candidate[1].score != best_score)
    sheet, *other_sheets = [Sheet(lines, header, section.line_range.stop) for section, header in candidates]
    if not all(_is_redundant(other_sheet, sheet, find_parameter) for other_sheet in other_sheets):
        names = " and ".join(section.name for section, _ in candidates)
        raise InputError(f"the sections {names} contain different rows. Select one with {frontend.section_option}.")
    section, header = candidates[0]
    _validate_title_lines(
        lines[section.line_range.start : header.line_index], sheet, frontend, section.line_range.start
    )
    frontend.notify(f"Reading the section [{section.name}].")
    return sheet


def _is_redundant(other_sheet: Sheet, sheet: Sheet, find_parameter: ParameterLookup) -> bool:
    """Return whether each input column of `other_sheet` has the same set of values in `sheet`."""

    def collect_values(table: Sheet) -> dict[Parameter, set[str]]:
        return {
            parameter: set(table.iterate_column(index))
            for index, heading in enumerate(table.header)
            if (parameter := find_parameter(heading))
        }

    return collect_values(other_sheet).items() <= collect_values(sheet).items()


def _find_header(
    lines: list[str], line_range: range, find_parameter: ParameterLookup, separators: str
) -> _Header | None:
    """Return the record that names the most inputs. A line that continues a quoted cell does not start a record.

    A comment line is the header only if it names more required inputs than any uncommented line that names an input.
    """
    best_header = None
    uncommented_indexes = (index for index in line_range if not _COMMENT_PATTERN.match(lines[index]))
    end_index = next(islice(uncommented_indexes, _MAX_HEADER_SEARCH_LINES, None), line_range.stop)
    index = line_range.start
    while index < end_index:
        is_comment = bool(_COMMENT_PATTERN.match(lines[index]))
        following_lines = lines[index : min(index + _MAX_HEADER_SEARCH_LINES, line_range.stop)]
        candidates = _parse_header_candidates(following_lines, separators)
        scores = [_score_header(candidate.cells, find_parameter, is_comment=is_comment) for candidate in candidates]
        # A leading or trailing tab is either padding or a separator. Prefer the separator that splits the record.
        score, candidate = max(
            zip(scores, candidates, strict=True), key=lambda pair: (pair[0], pair[1].line_count, len(pair[1].cells) > 1)
        )
        if score.input_count and (best_header is None or score > best_header.score):
            best_header = _Header(score, index, candidate.separator, candidate.cells)
        # An unbalanced quote in a comment does not open a cell.
        is_plain_comment = lines[index].lstrip(" ").startswith("#") and not score.input_count
        index += 1 if is_plain_comment else candidate.line_count
    return best_header


def _parse_header_candidates(lines: list[str], separators: str) -> list[_HeaderCandidate]:
    """Return the first record of `lines` for each of `separators` that it may use."""
    valid_candidates, invalid_candidates = [], []
    for separator in separators:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            invalid_candidates.append(_HeaderCandidate(separator, _split_line(lines[0], separator), 1))
        else:
            valid_candidates.append(_HeaderCandidate(separator, cells, reader.line_num))
    if any(candidate.line_count > 1 for candidate in valid_candidates):
        return valid_candidates
    return sorted(valid_candidates + invalid_candidates, key=lambda candidate: separators.index(candidate.separator))


def _score_header(cells: list[str], find_parameter: ParameterLookup, *, is_comment: bool) -> _HeaderScore:
    headings = [cell for cell in cells if not any(character in cell for character in _SEPARATORS)]
    parameters = set(filter(None, map(find_parameter, headings)))
    return _HeaderScore(
        required_input_count=sum(parameter.is_required for parameter in parameters),
        is_uncommented=not is_comment,
        input_count=len(parameters),
    )


def _validate_title_lines(title_lines: list[str], sheet: Sheet, frontend: Frontend, start_index: int = 0) -> None:
    """Reject a data row or a part of the header above the header, where it would be skipped as a title."""
    header_line_number, title_count = start_index + len(title_lines) + 1, 0
    if sheet.header_text.count('"') % 2 and "".join(title_lines).count('"') % 2:
        raise InputError(
            f"line {header_line_number} may be the header, or continue a quoted cell that starts above it. "
            "Remove the unbalanced quotes, or the text after the closing quote."
        )
    for line_number, line in enumerate(title_lines, start_index + 1):
        if not _COMMENT_PATTERN.match(line) and (value_count := sum(map(bool, _split_line(line, sheet.separator)))):
            if 1 < sum(map(bool, sheet.header)) <= value_count:
                raise InputError(
                    f"line {line_number} looks like a data row, but the header is on line {header_line_number}. "
                    "Move it below the header, or prefix it with #."
                )
            title_count += 1
    if title_count:
        frontend.notify(
            f"Skipping {format_count(title_count, 'line')} above the header, which is on line {header_line_number}."
        )


def _split_line(line: str, separator: str) -> list[str]:
    """Parse `line` in isolation, so that an unbalanced quote in a title cannot extend over the header."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _strip_unquoted_cells(cells: list[str], record_text: str) -> list[str]:
    """Strip the whitespace around each cell, unless it is inside the cell's quotes in `record_text`."""
    if (stripped_cells := [cell.strip() for cell in cells]) == cells:
        return stripped_cells
    unescaped_text = record_text.replace('""', '"')
    return [cell if f'"{cell}"' in unescaped_text else cell.strip() for cell in cells]
