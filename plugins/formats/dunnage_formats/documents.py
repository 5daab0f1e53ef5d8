"""Convert JSON Lines and TOML outputs, in which the syntax determines the type of each value."""

import re
from collections.abc import Callable, Sequence
from datetime import date, time
from typing import Any, get_args
lazy import tomllib

from dunnage import Output, TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import check_json_value_count, parse_json
from dunnage.types.hints import get_base_type, get_type_name
from dunnage_formats.collection_hints import reject_other_collection
from dunnage_formats.errors import make_line_error
from dunnage_formats.formats import JsonLines, Toml
from dunnage_formats.metadata import make_metadata_applier

_TOML_COMMENT = re.compile(rb"(?m)^[ \t]*#.*")  # A quote in a comment would hide the values after it.


def make_json_lines_converter(python_type: Any, engine: TypeEngine) -> Callable[[Output], Any]:
    unwrapped_type, output_format = JsonLines.split_hint(python_type)
    reject_other_collection(unwrapped_type, output_format)
    if get_base_type(unwrapped_type) not in (list, Sequence):
        engine.transformer(unwrapped_type)  # Raises if the type is not valid as a list item either.
        raise TypeTransformerFailedError(f"JsonLines() requires a list: declare list[{get_type_name(unwrapped_type)}]")
    item_transformer = engine.transformer((get_args(unwrapped_type) or (Any,))[0])
    apply_metadata = make_metadata_applier(python_type, unwrapped_type, engine)

    def convert(output: Output) -> Any:
        check_json_value_count(output.read_bytes().replace(b"\n", b","))
        values = []
        # Split only at line feeds, because a JSON string may contain other line separators.
        for line_number, line in enumerate(output.read_text().split("\n"), 1):
            try:
                if line.strip():
                    data = parse_json(line, all_digits=item_transformer.needs_all_digits)
                    values.append(item_transformer.from_json(data))
            except TypeTransformerFailedError as error:
                raise make_line_error(line_number, error) from error
        return apply_metadata(values)

    return convert


def make_toml_converter(python_type: Any, engine: TypeEngine) -> Callable[[Output], Any]:
    Toml.split_hint(python_type)
    transformer = engine.transformer(python_type)

    def parse_float(text: str) -> Any:
        number = text.replace("_", "").removeprefix("+")
        return parse_json(number, all_digits=transformer.needs_all_digits) if number[-1].isdigit() else float(number)

    def convert(output: Output) -> Any:
        check_json_value_count(_TOML_COMMENT.sub(b"", output.read_bytes()))
        try:
            data = _convert_to_json_data(tomllib.loads(output.read_text(), parse_float=parse_float))
        except tomllib.TOMLDecodeError as error:
            raise TypeTransformerFailedError(f"invalid TOML: {error}") from None
        except RecursionError:
            raise TypeTransformerFailedError("the document exceeds the recursion limit") from None
        return transformer.from_json(data)

    return convert


def _convert_to_json_data(data: Any) -> Any:
    """Return `data` with TOML's native dates and times replaced by the ISO 8601 text that transformers expect."""
    if isinstance(data, dict):
        return {key: _convert_to_json_data(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_convert_to_json_data(item) for item in data]
    return data.isoformat() if isinstance(data, date | time) else data
