"""Build the command line from the bindings of a description."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from dunnage_cwl.description.model import Json
from dunnage_cwl.expressions import Evaluator, format_value
from dunnage_cwl.schema import get_kind, is_file_object, select_type

type SortKey = tuple[int | str, ...]


class _Argument(NamedTuple):
    key: SortKey
    words: list[str]
    is_quoted: bool


def build_command_line(inputs: Json, evaluator: Evaluator) -> list[str]:
    """Return the words that follow the image's ENTRYPOINT. Only a binding with `shellQuote: false` is shell code."""
    process, collector = evaluator.description.process, _ArgumentCollector(evaluator)
    arguments: list[_Argument] = []
    for index, binding in enumerate(process["arguments"]):
        field = f"arguments[{index}]"
        key = collector.evaluate_position(binding, field, None), index
        arguments.append(_bind_value(binding, key, evaluator.evaluate(binding.get("valueFrom"), field)))
    for parameter in process["inputs"]:
        arguments += collector.collect_parameter(parameter, inputs[parameter["name"]], ())
    arguments.sort(key=lambda argument: [(isinstance(part, str), part) for part in argument.key])
    arguments.insert(0, _Argument((), process["baseCommand"], is_quoted=True))
    if "ShellCommandRequirement" not in evaluator.description.requirements:
        return [word for argument in arguments for word in argument.words]
    words = [
        shlex.quote(word) if is_quoted else word
        for _, argument_words, is_quoted in arguments
        for word in argument_words
    ]
    return ["/bin/sh", "-c", " ".join(words)]


class _ArgumentCollector:
    """Walks a value and its type. The key of a nested binding extends that of the enclosing one."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def evaluate_position(self, binding: Json, field: str, value: Any) -> int:
        classes = int, type(None)
        return self._evaluator.evaluate_as(binding.get("position"), f"position of {field}", classes, value) or 0

    def collect_parameter(self, parameter: Json, value: Any, parent_key: SortKey) -> Iterator[_Argument]:
        """Yield the arguments of an input, or of a field of a record."""
        return self._collect(parameter["type"], parameter.get("inputBinding"), value, parameter["name"], parent_key)

    def _collect(self, cwl_type: Any, binding: Json | None, value: Any, name: str, key: SortKey) -> Iterator[_Argument]:
        if value is None:
            return
        member: Any = select_type(cwl_type, value) or "Any"
        kind, type_binding = get_kind(member), member.get("inputBinding") if isinstance(member, dict) else None
        if binding is not None:
            key = *key, self.evaluate_position(binding, name, value), name
            if binding.get("valueFrom") is not None:
                yield _bind_value(
                    binding, key, self._evaluator.evaluate(binding["valueFrom"], f"valueFrom of {name}", value)
                )
                return
            if kind == "array" and value and binding.get("itemSeparator") is None:
                yield _bind_value(binding, key, True)  # the prefix alone
            else:
                yield _bind_value(binding, key, value)
                if kind == "array":
                    return
        if kind == "array":
            if binding is None and type_binding is not None:  # The items take the place of the array's binding.
                key = *key, self.evaluate_position(type_binding, name, value), name
            item_binding = {} if type_binding is None and binding is not None else type_binding
            for index, item in enumerate(value):
                yield from self._collect(member["items"], item_binding, item, name, (*key, index))
        elif type_binding is not None:
            yield from self._collect(member | {"inputBinding": None}, type_binding, value, name, key)
        elif kind == "record":
            for field in member["fields"]:
                yield from self.collect_parameter(field, value.get(field["name"]), key)


def _bind_value(binding: Json, key: SortKey, value: Any) -> _Argument:
    return _Argument(key, _format_words(binding, value), binding.get("shellQuote") is not False)


def _format_words(binding: Json, value: Any) -> list[str]:
    prefix = [binding["prefix"]] if binding.get("prefix") else []
    if value is None or value is False or value == []:
        return []
    if value is True or (isinstance(value, dict) and not is_file_object(value)):
        return prefix
    if not isinstance(value, list):
        text = _format_item(value)
    elif (separator := binding.get("itemSeparator")) is not None:
        text = separator.join(map(_format_item, value))
    else:
        return prefix + [word for item in value for word in _format_words({}, item)]
    return ["".join([*prefix, text])] if binding.get("separate") is False else [*prefix, text]


def _format_item(value: Any) -> str:
    return format_value(value.get("path", value) if is_file_object(value) else value)
