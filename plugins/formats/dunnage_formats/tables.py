"""Convert CSV and TSV outputs to lists of records."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from dunnage import Output, TypeEngine, TypeTransformer
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Dialect, check_value_count, format_value, parse_json
from dunnage.types.hints import get_base_type, get_type_name
from dunnage_formats.collection_hints import reject_other_collection
from dunnage_formats.errors import make_line_error
from dunnage_formats.formats import Table
from dunnage_formats.metadata import make_metadata_applier
from dunnage_formats.schema_node import SchemaNode
from dunnage_formats.table_parser import AMBIGUOUS_MISSING_MARKERS, TableParser
from dunnage_records import RecordTransformer

_NAME_SEPARATORS = re.compile(r"[\s_.-]")
_NAME_PUNCTUATION = re.compile(r"[\W_]")
_DEFAULT_MISSING_MARKERS = AMBIGUOUS_MISSING_MARKERS | {"", ".", "-"}


class _Column(NamedTuple):
    """A column that is decoded.

    Attributes:
        cell_index: Its index in a row.
        key: Its key in the row's data.
        error_path: The path that an error in its value has.
        schema_node: The values that its cells may have.
    """

    cell_index: int
    key: str
    error_path: str
    schema_node: SchemaNode


def make_table_converter(python_type: Any, engine: TypeEngine) -> Callable[[Output], Any]:
    unwrapped_type, options = Table.split_hint(python_type)
    reject_other_collection(unwrapped_type, options)
    is_list = get_base_type(unwrapped_type) in (list, Sequence)
    row_transformer = engine.transformer((get_args(unwrapped_type) or (Any,))[0] if is_list else unwrapped_type)
    mapper = _make_column_mapper(row_transformer, options)
    if isinstance(options.header, bool):
        declared_names = None if options.header else mapper.keys
    else:
        declared_names = list(options.header)
    if declared_names is not None and (missing_columns := mapper.find_missing_columns(declared_names)):
        raise TypeTransformerFailedError(f"the header of {options} lacks the columns {', '.join(missing_columns)}")
    apply_metadata = make_metadata_applier(python_type, unwrapped_type, engine)

    def convert(output: Output) -> Any:
        text = output.read_text(options.encoding)
        row_count = max(text.count("\n"), text.count("\r")) + 1
        check_value_count(sys.getsizeof(text), text.count(options.delimiter) + row_count, row_count)
        rows = _read_rows(TableParser(text, options), declared_names, mapper, options)
        if not is_list and len(rows) != 1:
            raise TypeTransformerFailedError(
                f"expected 1 row, got {len(rows)}. Declare list[{get_type_name(unwrapped_type)}]."
            )
        return apply_metadata(rows if is_list else rows[0])

    return convert


def _make_column_mapper(row_transformer: TypeTransformer[Any], options: Table) -> _RecordMapper | _DictMapper:
    if isinstance(row_transformer, RecordTransformer):
        if row_transformer.fields or not row_transformer.extra_item_transformer or options.header is not False:
            return _RecordMapper(row_transformer)
    elif get_base_type(row_transformer.python_type) in (dict, frozendict) and options.header is not False:
        return _DictMapper(row_transformer)
    raise TypeTransformerFailedError(
        "the row type must be a class with fields, or a dict if there is a header, "
        f"got {get_type_name(row_transformer.python_type)}"
    )


def _read_rows(
    parser: TableParser, declared_names: list[str] | None, mapper: _RecordMapper | _DictMapper, options: Table
) -> list[Any]:
    if declared_names:
        parser.set_header(declared_names)
    names = declared_names or parser.find_header(
        mapper.find_missing_columns, has_expected_names=mapper.has_expected_names
    )
    if names is None:
        return []
    while options.header is True and not names[-1]:  # The header ends with a delimiter.
        names = names[:-1]
    try:
        columns = mapper.map_columns(names)
    except TypeTransformerFailedError as error:
        raise make_line_error(parser.line_number or 1, error) from None
    cell_parsers = [
        (cell_index, key, _make_cell_parser(schema_node, options, is_padded=parser.is_padded, quoted=parser.quoted))
        for cell_index, key, _, schema_node in columns
    ]
    # A row of empty cells is a spreadsheet's blank line, unless every field can be None.
    keeps_empty_rows = len(names) == 1 or all("null" in column.schema_node.json_types for column in columns)
    rows = []
    for cells in parser.iter_rows(len(names)):
        if not keeps_empty_rows and not any(cells):
            continue
        data = {}
        for cell_index, key, parse_cell in cell_parsers:
            try:
                data[key] = parse_cell(cells[cell_index])
            except TypeTransformerFailedError as error:
                raise make_line_error(parser.line_number, error, names[cell_index]) from error
        try:
            rows.append(mapper.row_transformer.from_json(data))
        except TypeTransformerFailedError as error:
            for column in columns:
                if column.error_path == error.path:
                    raise make_line_error(parser.line_number, error.reason, names[column.cell_index]) from error
            raise make_line_error(parser.line_number, error) from error
    return rows


def _make_cell_parser(schema_node: SchemaNode, options: Table, *, is_padded: bool, quoted: bool | None) -> Convert:
    """Return a function from the text of a cell to the JSON data of its field."""
    is_optional, is_string = "null" in schema_node.json_types, schema_node.accepts_any_string
    is_nested = not schema_node.json_types.isdisjoint({"array", "object"})
    # In a string column, `NA` may be Namibia, and `-` a DNA strand.
    default_markers = {""} if is_string else _DEFAULT_MISSING_MARKERS
    missing_markers = set(default_markers if options.missing is None else options.missing) - schema_node.enum_strings
    has_ambiguous_markers = is_string and is_optional and options.missing is None
    ambiguous_markers = AMBIGUOUS_MISSING_MARKERS if has_ambiguous_markers else frozenset()
    if is_string and not is_optional and "any" not in schema_node.json_types:
        missing_markers = set()

    def parse_cell(cell: str) -> Any:
        text = cell if is_string and not is_padded else cell.strip()
        if text in missing_markers:
            if is_optional or is_string:
                return None
            raise TypeTransformerFailedError(f"{text!r} denotes a missing value. Declare the field as optional.")
        if text in ambiguous_markers:
            raise TypeTransformerFailedError(
                f"{text!r} may be a string or a missing value. Declare {replace(options, missing=('', text))} if it "
                f"is None, or {replace(options, missing=('',))} if it is a string."
            )
        if quoted is None and text.startswith('"'):
            raise TypeTransformerFailedError(
                f"the quote may be part of the text, or enclose it. Declare {replace(options, quoted=False)} if it "
                f"is text, or {replace(options, quoted=True)}."
            )
        return parse_json(text) if is_nested and text.startswith(("[", "{")) else schema_node.parse_scalar(text)

    return parse_cell


class _RecordMapper:
    """Maps columns to the fields of a class."""

    def __init__(self, row_transformer: RecordTransformer[Any]) -> None:
        self.row_transformer = row_transformer
        self.keys = row_transformer.get_keys(Dialect())
        fields, extra_item_transformer = row_transformer.fields, row_transformer.extra_item_transformer
        # With extra items and no required field, any line is a valid header.
        self.has_expected_names = any(field.required or not extra_item_transformer for field in fields)
        definitions, dialect = Definitions(), row_transformer.get_field_dialect(Dialect())
        schemas = [field.transformer.schema(dialect, definitions) for field in fields]
        extra_schema = (
            extra_item_transformer.schema(dialect, definitions) if extra_item_transformer else {"type": "string"}
        )
        root_schema = definitions.attach_to({})
        self._schema_nodes = [SchemaNode([schema], root_schema, row_transformer.engine) for schema in schemas]
        self._extra_schema_node = SchemaNode([extra_schema], root_schema, row_transformer.engine)
        self._exact_names = [(*field.aliases, field.name) for field in fields]
        self._normalized_names = [set(map(_remove_punctuation, names)) for names in self._exact_names]

    def find_missing_columns(self, column_names: list[str]) -> list[str]:
        """Return the keys of the required fields that have no column, or all keys if no field has a column."""
        if not self.has_expected_names:
            return []
        normalized_columns = set(map(_remove_punctuation, column_names))
        missing_flags = [normalized_columns.isdisjoint(names) for names in self._normalized_names]
        return [
            key
            for key, field, is_missing in zip(self.keys, self.row_transformer.fields, missing_flags, strict=True)
            if is_missing and (field.required or all(missing_flags))
        ]

    def map_columns(self, column_names: list[str]) -> list[_Column]:
        """Return the column of each field, and the other columns that the row type accepts."""
        columns = []
        row_values: dict[str, Any] = {}
        for field_index, cell_index in sorted(self._match_fields(column_names).items()):
            field = self.row_transformer.fields[field_index]
            error_path = self.row_transformer.format_field_path(field)
            columns.append(_Column(cell_index, self.keys[field_index], error_path, self._schema_nodes[field_index]))
            row_values[field.name] = ""
        matched_indexes = {column.cell_index for column in columns}
        unmatched = [(index, name) for index, name in enumerate(column_names) if index not in matched_indexes and name]
        if self.row_transformer.extra_item_transformer:
            return columns + _map_item_columns(unmatched, self._extra_schema_node)
        # The class rejects the unmatched columns, ignores them, or adds them to `row_values`.
        index_by_name = {name: index for index, name in unmatched}
        self.row_transformer.handle_unknown_keys(dict.fromkeys(index_by_name, ""), row_values)
        return columns + [
            _Column(index, name, "", self._extra_schema_node)
            for name, index in index_by_name.items()
            if name in row_values
        ]

    def _match_fields(self, column_names: list[str]) -> dict[int, int]:
        """Return the column index by field index.

        An exact name has priority over one that differs in case and separators, and that over one that differs in
        other punctuation.
        """
        cell_indexes: dict[int, int] = {}
        all_exact_names = {name for names in self._exact_names for name in names}
        for normalize in (str, _normalize_name, _remove_punctuation):
            available_columns = {
                index: normalize(name)
                for index, name in enumerate(column_names)
                if normalize is str or (name not in all_exact_names and index not in cell_indexes.values())
            }
            for field_index, field in enumerate(self.row_transformer.fields):
                if field_index in cell_indexes:
                    continue
                field_names = set(map(normalize, self._exact_names[field_index]))
                matches = [index for index, name in available_columns.items() if name in field_names]
                if len(matches) > 1:
                    raise TypeTransformerFailedError(
                        f"columns {matches[0] + 1} and {matches[1] + 1} both match the field {field.name}. "
                        "If their headings differ, give the field one of them as an alias."
                    )
                if matches and normalize is not str and matches[0] in cell_indexes.values():
                    raise TypeTransformerFailedError(
                        f"column {column_names[matches[0]]!r} matches two fields. Give one that heading as an alias."
                    )
                if matches:
                    cell_indexes[field_index] = matches[0]
        return cell_indexes


class _DictMapper:
    """Maps each column to a key of a dict."""

    has_expected_names = False

    def __init__(self, row_transformer: TypeTransformer[Any]) -> None:
        self.row_transformer = row_transformer
        self.keys: list[str] = []
        schema = row_transformer.json_schema()
        self._schema_node = SchemaNode([schema], schema, row_transformer.engine).get_child("")

    def find_missing_columns(self, column_names: list[str]) -> list[str]:
        return []

    def map_columns(self, column_names: list[str]) -> list[_Column]:
        return _map_item_columns(list(enumerate(column_names)), self._schema_node)


def _map_item_columns(indexed_names: list[tuple[int, str]], schema_node: SchemaNode) -> list[_Column]:
    """Return columns that become dict items under their own names."""
    columns: dict[str, _Column] = {}
    for index, name in indexed_names:
        if name in columns:
            raise TypeTransformerFailedError(f"two columns have the same name: {name!r}")
        columns[name] = _Column(index, name, f"[{format_value(name)}]", schema_node)
    return list(columns.values())


def _normalize_name(name: str) -> str:
    return _NAME_SEPARATORS.sub("", name).casefold()


def _remove_punctuation(name: str) -> str:
    """Return the letters and digits of `name`, case-folded, or `name` if it has none.

    `%` becomes a word, because reports have both `# Reads` and `% Reads`.
    """
    return _NAME_PUNCTUATION.sub("", name.replace("%", "percent")).casefold() or name
