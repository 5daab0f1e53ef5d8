"""attrs classes, including recursive ones, as inputs and outputs or nested in any other type."""

from typing import Any, get_origin

import attrs

from dunnage import Offer, hookimpl
from dunnage_records import Field, RecordTransformer


class AttrsTransformer(RecordTransformer[Any]):
    def read_fields(self) -> list[Field]:
        fields = [field for field in attrs.fields(self.cls) if field.init]
        return [self.field(field.name, required=field.default is attrs.NOTHING) for field in fields]

    def build(self, values: dict[str, Any]) -> Any:
        fields = attrs.fields_dict(self.cls)  # __init__ takes a private field under its alias.
        return self.cls(**{fields[name].alias: value for name, value in values.items()})


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [Offer(lambda hint: hasattr(get_origin(hint) or hint, "__attrs_attrs__"), AttrsTransformer)]
