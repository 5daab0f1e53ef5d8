"""Split the text of a table into its header and rows, and skip the comments and titles that tools add."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from dunnage.errors import TypeTransformerFailedError
from dunnage_formats.errors import make_line_error
from dunnage_formats.formats import Csv, Table

_NON_SPACE_DELIMITERS = "\t,;|"
_COMMON_DELIMITERS = ",\t;| "
_QUOTED_TEXT_PATTERN = re.compile(r'"[^"]*"')
_MAX_HEADER_CANDIDATES = 100
_MAX_HEADER_LINES = 100

# In a string column, these may be data or a missing value.
AMBIGUOUS_MISSING_MARKERS = frozenset(["NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N"])

type FindMissingColumns = Callable[[list[str]], list[str]]


class _SkippedLine(NamedTuple):
    number: int
    text: str
    cells: list[str]


class TableParser:
    """Parses one file in a single pass. Call `find_header` or `set_header`, and then `iter_rows`.

    Attributes:
        line_number: The line on which the most recent header or row starts.
        quoted: Whether cells may be quoted, or None if neither the options nor the header determine it.
        is_padded: Whether the header has spaces around its cells, in which case spaces in the rows are padding too.
    """

    def __init__(self, text: str, options: Table) -> None:
        self.line_number = 0
        self.quoted = options.quoted
        self.is_padded = False
        self._options = options
        self._comment_prefix = "#" if options.comment is None else options.comment
        self._file = io.StringIO(text, newline="")
        self._numbered_lines = enumerate(self._file, 1)
        self._header_line = ""
        self._multiline_header: list[str] | None = None
        self._find_missing_columns: FindMissingColumns | None = None
        # In a row of a single-column table, these show that the file has another delimiter.
        self._suspect_delimiters = _NON_SPACE_DELIMITERS if isinstance(options.header, bool) else ""

    def find_header(self, find_missing_columns: FindMissingColumns, *, has_expected_names: bool) -> list[str] | None:
        """Return the names in the first record that has no missing column, even if it is a comment.

        Return None if the file has only comments. `has_expected_names` is false if every line qualifies as a header.
        """
        first_line = next((line for line in self._file if line.strip() and not self._is_comment(line)), "")
        has_uncommented_header = has_expected_names and not find_missing_columns(
            _strip_cells(self._split_text(first_line + self._peek_continuation(first_line)))
        )
        self._file.seek(0)
        skipped_lines: list[_SkippedLine] = []
        delimiter, quote_count = self._options.delimiter, 0
        for line_number, line in self._numbered_lines:
            self.line_number = line_number
            if (is_comment := self._is_comment(line)) and has_uncommented_header:
                continue
            text = line.lstrip(self._comment_prefix).lstrip(" ") if is_comment else line
            continuation = self._peek_continuation(text)
            cells = self._split_text(text + continuation)
            if is_comment and (not has_expected_names or find_missing_columns(_strip_cells(cells))):
                continuation, cells = "", self._split_text(text)  # A quote in a comment does not open a cell.
            for _ in io.StringIO(continuation, newline=""):
                line += next(self._numbered_lines)[1]
            names = _strip_cells(cells)
            if is_comment and not has_expected_names:  # Only the `comment` option can tell whether this is the header.
                if len(names) > 1 and self._options.comment is None:
                    raise self._make_ambiguous_comment_error("the header")
            elif any(names) and not find_missing_columns(names):
                self._reject_rows_above_header(skipped_lines, len(names))
                self._reject_partial_header(line, quote_count)
                self._validate_header_delimiter(text + continuation, names, has_expected_names=has_expected_names)
                self._multiline_header = cells if continuation else None
                self._find_missing_columns = find_missing_columns if has_expected_names else None
                self._header_line, self.is_padded = line.strip(), names != cells
                if self.quoted is None and any(cell.lstrip().startswith('"') for cell in text.split(delimiter)):
                    self._reject_ambiguous_quotes(cells)
                    self.quoted = True
                return names
            quote_count += line.count('"')
            if any(names) and not is_comment:
                skipped_lines.append(_SkippedLine(line_number, line, names))
            elif len(names) > 1 and not skipped_lines:
                self._header_line = line
        if skipped_lines:
            raise self._make_missing_header_error(skipped_lines[:_MAX_HEADER_CANDIDATES], find_missing_columns)
        return None

    def set_header(self, names: list[str]) -> None:
        """Set the column names of a file that needs no header. A line that consists of `names` is then skipped."""
        self._header_line = self._options.delimiter.join(names)

    def iter_rows(self, column_count: int) -> Iterator[list[str]]:
        """Yield the cells of each row. Skip other tables, each of which follows a blank line and a comment."""
        delimiter, blank_line_count = self._options.delimiter, 0
        follows_section_comment, other_column_count = False, None
        previous_row: list[str] = []
        for line_number, line in self._numbered_lines:
            self.line_number = line_number
            if line.strip() == self._header_line != "":  # Concatenated tables repeat their header.
                follows_section_comment, other_column_count = False, None
                continue
            if self._is_comment(line):
                if other_column_count is None:
                    self._reject_ambiguous_comment(line, column_count)
                follows_section_comment = blank_line_count > 0 and self._options.header is True
                continue
            cells = (
                self._split_quoted_row(line) if self.quoted and '"' in line else line.rstrip("\r\n").split(delimiter)
            )
            if cells == self._multiline_header:
                follows_section_comment, other_column_count = False, None
                continue
            if len(cells) == 1 and not line.strip():
                blank_line_count += 1
                continue
            if follows_section_comment and self._is_other_header(cells, column_count, previous_row):
                other_column_count = len(cells)
            follows_section_comment = False
            if other_column_count is not None:
                if len(cells) != other_column_count:
                    reason = f"another table above has {other_column_count} columns, and this row has {len(cells)}"
                    raise make_line_error(line_number, reason)
                blank_line_count = 0
                continue
            if blank_line_count and column_count == 1:  # With one column, a blank line between rows is an empty cell.
                yield from [[""]] * blank_line_count
            follows_blank_line, blank_line_count = blank_line_count > 0, 0
            if column_count == 1 and not (self.quoted and line.lstrip(" ").startswith('"')):
                self._reject_other_delimiter(line, self._suspect_delimiters)
            if len(cells) != column_count:
                self._validate_cell_count(cells, column_count, follows_blank_line=follows_blank_line)
            previous_row = cells
            yield cells

    def _is_other_header(self, cells: list[str], column_count: int, previous_row: list[str]) -> bool:
        """Return whether `cells`, which follow a blank line and a comment, start another table. Raise if ambiguous."""
        names = _strip_cells(cells)
        if not all(map(_is_heading, names)):
            return False
        if self._find_missing_columns and not self._find_missing_columns(names):
            raise make_line_error(self.line_number, "a second table has the row's fields, but a different header")
        if len(names) == column_count:
            if any(map(_is_number, previous_row)):
                raise make_line_error(
                    self.line_number,
                    "the line has headings below numbers, so it may start a second table with as many columns. "
                    "Write each table to its own output.",
                )
            if self._options.comment is None:
                raise make_line_error(
                    self.line_number,
                    "the line may be a row, or the header of a second table with as many columns. Declare "
                    f"{self._format_options(comment='#')} if it is a row, or write each table to its own output.",
                )
            return False
        offset = self._file.tell()
        next_line = self._file.readline()
        self._file.seek(offset)
        # Without a row of its own, the line is more probably a malformed row.
        return bool(next_line.strip()) and len(self._split_text(next_line)) == len(names)

    def _is_comment(self, line: str) -> bool:
        return self._comment_prefix != "" and line.startswith(self._comment_prefix)

    def _split_quoted_row(self, first_line: str) -> list[str]:
        """Return the cells of a row with quotes, which may continue on the following lines."""

        lines = [first_line]

        def iter_lines() -> Iterator[str]:
            yield first_line
            for _, line in self._numbered_lines:
                lines.append(line)
                yield line

        try:
            delimiter = self._options.delimiter
            cells = next(csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=self.is_padded, strict=True))
        except csv.Error as error:
            reason = f"the row has invalid quoting, or a cell above the size limit: {error}"
            raise make_line_error(self.line_number, reason) from None
        self._reject_ambiguous_quotes(cells)
        if len(lines) > 1 and isinstance(self._options, Csv):  # A `Tsv` gets here only with an explicit `quoted=True`.
            self._reject_ditto_marks(lines, len(cells))
        return cells

    def _reject_ditto_marks(self, lines: list[str], cell_count: int) -> None:
        """Raise if the `lines` of one row are also complete rows, of which the first and the last have a ditto mark."""
        rows = [_strip_cells(line.split(self._options.delimiter)) for line in lines]
        are_complete = all(len(row) == cell_count and set(row) - {"", '"'} for row in rows)
        if are_complete and '"' in rows[0] and '"' in rows[-1]:
            raise make_line_error(
                self.line_number,
                f"two lone quotes may be ditto marks, or enclose a cell of {len(lines)} lines. Declare "
                f"{self._format_options(quoted=False)} if they are text, or else write the output as JsonLines().",
            )

    def _reject_ambiguous_quotes(self, cells: list[str]) -> None:
        """Raise if quotes enclose a delimiter or a line break, unless the `quoted` option allows it.

        Two quotes that are text, such as ditto marks, would merge the cells and rows between them.
        """
        if self._options.quoted:
            return
        if any(self._options.delimiter in cell or "\n" in cell or "\r" in cell for cell in cells):
            raise make_line_error(
                self.line_number,
                "a quote may be text, such as a ditto mark, or start a cell that contains a delimiter or a line break. "
                f"Declare {self._format_options(quoted=False)} if it is text, or {self._format_options(quoted=True)}.",
            )

    def _peek_continuation(self, line: str) -> str:
        """Return the following lines over which a quoted cell of `line` extends, without consuming them.

        Return "" if the quoting is invalid, as it is for an unmatched quote in a title.
        """
        if self.quoted is False or '"' not in line:
            return ""
        offset = self._file.tell()
        lines = chain([line], islice(self._file, _MAX_HEADER_LINES))
        reader = csv.reader(lines, delimiter=self._options.delimiter, skipinitialspace=True, strict=True)
        try:
            next(reader)
            line_count = reader.line_num - 1
        except csv.Error:
            line_count = 0
        self._file.seek(offset)
        continuation = "".join(islice(self._file, line_count))
        self._file.seek(offset)
        return continuation

    def _split_text(self, text: str, delimiter: str | None = None) -> list[str]:
        """Return the cells of `text`, which may not be a row. An unmatched quote does not consume the next line."""
        delimiter = delimiter or self._options.delimiter
        if self.quoted is False or '"' not in text:
            return text.rstrip("\r\n").split(delimiter)
        is_padded = f'{delimiter} "' in text
        lines = io.StringIO(text[: csv.field_size_limit()], newline="")
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded))
        return [f" {cell}" for cell in cells] if is_padded else cells

    def _reject_partial_header(self, header_text: str, preceding_quote_count: int) -> None:
        """Raise if the header starts or ends inside a quoted cell whose quoting is invalid."""
        if self.quoted is False or header_text.count('"') % 2 == 0:
            return
        if preceding_quote_count % 2 or self._split_text(header_text.rstrip("\r\n") + "\n")[-1].endswith("\n"):
            raise make_line_error(
                self.line_number,
                f"the header has an unbalanced quote. If it is text, declare {self._format_options(quoted=False)}.",
            )

    def _validate_header_delimiter(self, header_text: str, names: list[str], *, has_expected_names: bool) -> None:
        """Raise if the header has merged several headings, because the file has another delimiter."""
        if self.quoted is not False:
            header_text = _QUOTED_TEXT_PATTERN.sub("_", header_text)
        if any(names[1:]):
            for heading in header_text.split(self._options.delimiter):
                self._reject_other_delimiter(heading.strip(), "\t", is_single_column=False)
            return
        self._reject_other_delimiter(header_text, _NON_SPACE_DELIMITERS)
        if has_expected_names:  # A field confirms that this is one heading, so punctuation in a row is text.
            self._suspect_delimiters = "\t"
        elif (word_count := len(header_text.split())) > 1:
            offset = self._file.tell()
            word_counts = {len(line.split()) for line in self._file if line.strip() and not self._is_comment(line)}
            self._file.seek(offset)
            if word_counts == {word_count}:
                self._reject_other_delimiter(header_text, " ")

    def _reject_other_delimiter(self, text: str, delimiters: str, *, is_single_column: bool = True) -> None:
        """Raise if `text` contains one of `delimiters` other than the declared delimiter."""
        for delimiter in delimiters:
            if delimiter in text and delimiter != self._options.delimiter:
                reason = (
                    f"the file's delimiter may be {delimiter!r}. Declare {self._format_options(delimiter=delimiter)}"
                )
                if is_single_column:
                    reason += ", or header=[NAME] if the table has the single column NAME"
                raise make_line_error(self.line_number, f"{reason}.")

    def _reject_ambiguous_comment(self, line: str, column_count: int) -> None:
        if self._options.comment is None and len(self._split_text(line)) == column_count:
            raise self._make_ambiguous_comment_error("a row")

    def _make_ambiguous_comment_error(self, alternative: str) -> TypeTransformerFailedError:
        return make_line_error(
            self.line_number,
            f"the line may be a comment or {alternative}. Declare {self._format_options(comment='#')} to skip lines "
            f"that start with '#', or {self._format_options(comment='')} to read them.",
        )

    def _validate_cell_count(self, cells: list[str], column_count: int, *, follows_blank_line: bool) -> None:
        """Raise for missing or surplus cells. Trailing empty cells are valid: some tools end a row with a delimiter."""
        if len(cells) < column_count or any(cell.strip() for cell in cells[column_count:]):
            reason = f"the table has {column_count} columns, and this row has {len(cells)}"
            if self.quoted is None and any(cell.startswith('"') for cell in cells):
                reason += f". If its quotes enclose a cell, declare {self._format_options(quoted=True)}."
            elif follows_blank_line:
                reason += ". A second table is skipped only if a blank line, a comment and its header precede its rows."
            raise make_line_error(self.line_number, reason)

    def _reject_rows_above_header(self, skipped_lines: list[_SkippedLine], column_count: int) -> None:
        for line in skipped_lines:
            if len(line.cells) == column_count and sum(map(bool, line.cells)) > (column_count > 1):
                raise make_line_error(
                    line.number,
                    f"the line has the cell count of a row, but precedes the header on line {self.line_number}",
                )

    def _make_missing_header_error(
        self, skipped_lines: list[_SkippedLine], find_missing_columns: FindMissingColumns
    ) -> TypeTransformerFailedError:
        candidates = skipped_lines
        if comment := self._header_line.lstrip(self._comment_prefix):
            candidates = [_SkippedLine(0, comment, self._split_text(comment)), *skipped_lines]
        for delimiter in _COMMON_DELIMITERS:
            for line in candidates:
                if not find_missing_columns(_strip_cells(self._split_text(line.text, delimiter))):
                    return TypeTransformerFailedError(
                        f"the file's delimiter is {delimiter!r}. Declare {self._format_options(delimiter=delimiter)}."
                    )
        closest_cells = min(
            (line.cells for line in candidates), key=lambda cells: len(find_missing_columns(_strip_cells(cells)))
        )
        return TypeTransformerFailedError(
            f"no header line has the columns {', '.join(find_missing_columns(_strip_cells(closest_cells)))}. "
            f"The closest line has: {', '.join(closest_cells)[:300]}. "
            "If a column has another name, rename its field or give it an alias. "
            f"If the file has no header, declare {self._format_options(header=False)}."
        )

    def _format_options(self, **changes: Any) -> str:
        return repr(replace(self._options, **changes))


def _is_heading(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _is_number(cell) and cell not in AMBIGUOUS_MISSING_MARKERS


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _strip_cells(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
