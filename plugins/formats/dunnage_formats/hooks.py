"""Hook implementations: one output converter per format."""

import sys
from functools import partial
from typing import Any

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority

_TARGET_BY_FORMAT = {
    "Table": "dunnage_formats.tables:make_table_converter",
    "JsonLines": "dunnage_formats.documents:make_json_lines_converter",
    "Toml": "dunnage_formats.documents:make_toml_converter",
    "Yaml": "dunnage_formats.yaml_reader:make_yaml_converter",
}


def _has_format(class_name: str, hint: Any) -> bool:
    # A hint can contain a format only if its module is already imported, so this check need not import it.
    module = sys.modules.get("dunnage_formats.formats")
    return module is not None and any(
        issubclass(metadata if isinstance(metadata, type) else type(metadata), getattr(module, class_name, ()))
        for metadata in getattr(hint, "__metadata__", ())
    )


@hookimpl
def dunnage_converters() -> list[Offer]:
    return [Offer(partial(_has_format, name), target, Priority.BUILT_IN) for name, target in _TARGET_BY_FORMAT.items()]
