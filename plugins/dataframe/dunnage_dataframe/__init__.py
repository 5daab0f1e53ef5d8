"""pandas, polars and Arrow tables as Dunnage inputs and outputs."""

import sys
from typing import Annotated, Any, get_args, get_origin

from dunnage import Offer, hookimpl
lazy from dunnage import DataFrame


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        _make_offer("pandas", "DataFrame", "dunnage_dataframe.pandas_tables:PandasTransformer"),
        _make_offer("polars", "DataFrame", "dunnage_dataframe.polars_tables:PolarsTransformer"),
        _make_offer("pyarrow", "Table", "dunnage_dataframe.tables:ArrowTransformer"),
        Offer(_is_reference_with_columns, "dunnage_dataframe.references:DeclaredColumnsTransformer"),
    ]


def _is_reference_with_columns(python_type: Any) -> bool:
    has_columns = any(isinstance(item, dict) for item in getattr(python_type, "__metadata__", ()))
    return has_columns and get_args(python_type)[0] is DataFrame


def _make_offer(library: str, class_name: str, target: str) -> Offer:
    def matches_type(python_type: Any) -> bool:
        if get_origin(python_type) is Annotated:
            python_type = get_args(python_type)[0]
        # If `python_type` is the class, its library is already imported.
        return isinstance(python_type, type) and python_type is getattr(sys.modules.get(library), class_name, None)

    return Offer(matches_type, target)
