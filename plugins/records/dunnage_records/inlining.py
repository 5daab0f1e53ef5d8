"""Converters that are inlined into a record's generated functions, because a call costs as much as their body."""

from dataclasses import dataclass
from inspect import cleandoc
from textwrap import indent
from typing import Any

from dunnage.types import Convert


@dataclass(frozen=True)
class Snippet:
    """A source template that validates or reassigns `{value}`.

    Attributes:
        template: The statements, as a format string.
        bindings: The object that each other placeholder refers to.
    """

    template: str
    bindings: dict[str, Any]

    @staticmethod
    def from_converter(convert: Convert) -> Snippet:
        """Return the snippet of a converter from `make_inline_converter`, or else a snippet that calls `convert`."""
        snippet = getattr(convert, "snippet", None)
        if isinstance(snippet, Snippet):
            return snippet
        return Snippet("{value} = {convert}({value})", {"convert": convert})

    def render(self, variable: str, namespace: dict[str, Any]) -> str:
        """Return the source for `variable`. Add the bindings to `namespace`, with `variable` as their prefix."""
        global_names = {name: f"{variable}_{name}" for name in self.bindings}
        namespace.update(zip(global_names.values(), self.bindings.values(), strict=True))
        return self.template.format(value=variable, **global_names)


def make_inline_converter(template: str, **bindings: Any) -> Convert:
    """Return a converter that runs `template`, which validates or reassigns `{value}` and may refer to `bindings`."""
    snippet, namespace = Snippet(cleandoc(template), bindings), dict[str, Any]()
    exec(f"def convert(value):\n{indent(snippet.render('value', namespace), '    ')}\n    return value", namespace)
    namespace["convert"].snippet = snippet
    convert: Convert = namespace["convert"]
    return convert
