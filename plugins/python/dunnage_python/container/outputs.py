"""Write a function's result as the outputs that the container contract describes."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from .codec import Codec
from .files import FileContext, validate_file_name
from .result_errors import ResultError, make_mismatch_error
from .values import MappingCodec


class OutputEncoder:
    """Each output's entry has its `type`, its `form`, and whether it `is_optional`."""

    def __init__(self, schema: dict[str, Any], codecs: list[Codec]) -> None:
        self._outputs = schema["outputs"]
        self._returns_tuple = schema["returns_tuple"]
        self._codecs = codecs

    def encode(self, result: Any, context: FileContext) -> dict[str, bytes]:
        contents = {}
        for (name, output), value in zip(self._outputs.items(), self._split_result(result), strict=True):
            if value is None and output["is_optional"]:
                continue
            context.output_name = name
            try:
                content = _ENCODERS[output["form"]](self._codecs[output["type"]], value, context)
            except ResultError as error:
                raise error.prepend_path(f"output {name}") from None
            except UnicodeEncodeError as error:
                raise ResultError(f"output {name}: its text is not valid Unicode: {error.reason}") from None
            if content is not None:
                contents[name] = content
        return contents

    def _split_result(self, result: Any) -> Any:
        if not self._outputs:
            if result is not None:
                raise make_mismatch_error("the result None, because the function has no other return type", result)
            return ()
        if not self._returns_tuple:
            return (result,)
        if not isinstance(result, tuple) or len(result) != len(self._outputs):
            raise make_mismatch_error(f"a tuple of the outputs {', '.join(self._outputs)}", result)
        if set(getattr(result, "_fields", ())) == self._outputs.keys():
            return [getattr(result, name) for name in self._outputs]
        return result


def _encode_json(codec: Codec, value: Any, context: FileContext) -> bytes:
    return json.dumps(codec.encode(value, context), ensure_ascii=False).encode()


def _encode_text(codec: Codec, value: Any, context: FileContext) -> bytes:
    data = codec.encode(value, context)
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"{text}\n" if text.endswith("\n") else text).encode()  # The reader removes one final newline.


def _encode_bytes(codec: Any, value: Any, context: FileContext) -> bytes:
    content: bytes = codec.validate(value)
    return content


def _write_path(codec: Codec, value: Any, context: FileContext) -> None:
    context.target = context.output_name
    if "file_name" in codec.entry:
        context.target += os.path.splitext(codec.entry["file_name"])[1]
    codec.encode(value, context)


def _write_named_file(codec: Any, value: Any, context: FileContext) -> None:
    """Write the only match of the Glob `NAME/*`, which does not match a name that starts with a dot."""
    name, output_name = codec.get_file_name(value), context.output_name
    context.target = f"{output_name}/{output_name + name if name.startswith('.') else name}"
    codec.encode(value, context)


def _write_files(codec: Any, value: Any, context: FileContext) -> None:
    item_codec = codec.codecs[codec.entry["item"]]
    if isinstance(codec, MappingCodec):
        items = codec.validate(value)
        key_codec = codec.codecs[codec.entry["key"]]
        names = [validate_file_name(key_codec.encode(key, context)) for key in items]
    else:
        items = dict(enumerate(codec.validate(value)))
        names = [item_codec.get_file_name(item) for item in value]
        if names != sorted(set(names), key=_get_sort_key):  # The reader sorts the files by name.
            names = [f"{index}_{name}" for index, name in enumerate(names)]
    context.create_directory(context.output_name)
    for name, (key, item) in zip(names, items.items(), strict=True):
        context.target = f"{context.output_name}/{name}"
        item_codec.encode_at(f"[{key!r}]", item, context)


def _get_sort_key(name: str) -> tuple[list[Any], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))], name


_ENCODERS: dict[str, Any] = {
    "JSON": _encode_json,
    "TEXT": _encode_text,
    "BYTES": _encode_bytes,
    "FILE": _write_path,
    "NAMED_FILE": _write_named_file,
    "FILES": _write_files,
}
