"""Read an output as the JSON of the value that the function returned.

As text, the str "3" of an `int | str` would be read as an int. And a record's own code has already run on its fields.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dunnage import Output, TypeEngine
from dunnage.types import set_restoring


@dataclass(frozen=True)
class JsonOutput:
    """`Annotated` metadata. It contains the whole type, because a converter is built for each member of a union."""

    python_type: Any = field(repr=False)


def make_converter(hint: Any, engine: TypeEngine) -> Callable[[Output], Any]:
    [python_type] = [item.python_type for item in hint.__metadata__ if isinstance(item, JsonOutput)]
    transformer = engine.transformer(python_type)

    def read_output(output: Output) -> Any:
        with set_restoring(True):
            return transformer.from_json(output.read_json(all_digits=transformer.needs_all_digits))

    return read_output
