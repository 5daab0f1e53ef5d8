"""The Python signature and the help text of a tool."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, Self

from dunnage import REQUIRED, Docstring, NativeInterface
from dunnage.errors import DefinitionError, InputError
from dunnage_cwl.description.model import Description, Json, to_list
from dunnage_cwl.description.urls import format_url
from dunnage_cwl.scanner import has_expression
from dunnage_cwl.schema import is_optional, make_python_type
from dunnage_cwl.values import to_python_value


@dataclass(frozen=True)
class ToolInterface(NativeInterface):
    """An interface that carries its `description`, so that a task keeps it when it is overridden or pickled."""

    description: Description = field(kw_only=True, repr=False)

    @classmethod
    def from_description(cls, description: Description) -> Self:
        """The inputs that have no default come first, so that they can be passed by position."""
        process = description.process
        inputs = {
            parameter["python_name"]: (
                make_python_type(parameter["type"], parameter["name"]),
                _get_default(parameter, description),
            )
            for parameter in process["inputs"]
        }
        inputs = dict(sorted(inputs.items(), key=lambda item: item[1][1] is not REQUIRED))
        outputs = {item["python_name"]: make_python_type(item["type"], item["name"]) for item in process["outputs"]}
        return cls(inputs, outputs, Docstring(_format_docstring(process)), description=description)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_description, (self.description,)  # Pickle cannot find the class of a record by its name.


def _get_default(parameter: Json, description: Description) -> Any:
    if "default" not in parameter:
        return None if is_optional(parameter["type"]) else REQUIRED
    try:
        return to_python_value(parameter["default"], parameter["type"], description)
    except InputError as error:
        raise DefinitionError(f"{format_url(description.url)}: default of {parameter['name']}: {error}") from None


def _format_docstring(process: Json) -> str:
    """Return a docstring in Google style."""
    paragraphs = [textwrap.dedent(text).strip() for key in ("label", "doc") for text in to_list(process.get(key))]
    sections = [text for text in paragraphs if text] or [f"The CWL tool {process['name']}."]
    for heading, parameters in (("Args", process["inputs"]), ("Returns", process["outputs"])):
        if lines := [
            f"    {item['python_name']}: {text}" for item in parameters if (text := _describe_parameter(item))
        ]:
            sections.append("\n".join([f"{heading}:", *lines]))
    return "\n\n".join(sections)


def _describe_parameter(parameter: Json) -> str:
    texts = to_list(parameter.get("doc") or parameter.get("label"))
    if patterns := [item["pattern"] for item in parameter["secondaryFiles"] if not has_expression(item["pattern"])]:
        texts = [*texts, f"(secondary files: {', '.join(patterns)})"]
    return " ".join(" ".join(texts).split())
