"""Expand `{{.args.NAME}}` and `{{.flags.NAME}}` to command-line words."""

import json
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from dunnage._definition.annotations import Flag
from dunnage._staging.inputs.plan import PlannedInput
from dunnage._types.engine import ContainerForm
from dunnage.command._fields import PlannedField
from dunnage.errors import InputError


def build_argument_words(planned: PlannedInput | PlannedField) -> list[str]:
    """Return a word for each item of a list. Text is split as a shell splits it, and nothing in it is expanded."""
    if not isinstance(planned.value, str) or planned.form is not ContainerForm.TEXT:
        return [word for group in _build_word_groups(planned) for word in group]
    try:
        return shlex.split(planned.data.replace("\\\n", ""))
    except ValueError as error:
        raise InputError(f"it cannot be split into words: {str(error).lower()}. Quote it, or give a list.") from None


def build_flag_words(planned: PlannedInput | PlannedField, name: str, flag: Flag) -> list[str]:
    """Return no words for None, False or an empty list, only the flag for True, else the flag before each value."""
    flag_text = flag.format_flag(name)
    if isinstance(planned.data, bool):
        return [flag_text.removesuffix("=")] * planned.data
    groups = _build_word_groups(planned)
    values = [value for group in groups for value in group]
    if values and flag.join is not None:
        if (
            flag.join
            and planned.form is not ContainerForm.TEXT
            and (ambiguous := [item for item in values if flag.join in item])
        ):
            raise InputError(f"its item {ambiguous[0]!r} holds {flag.join!r}, so {flag_text} would read it as two")
        groups = [[flag.join.join(values)]]
    elif values and not flag.repeat:
        groups = [values]
    if not flag.is_attached:
        return [word for group in groups for word in (flag_text, *group)]
    if any(len(group) != 1 for group in groups):
        raise InputError(f"{flag_text} is attached to its value, so it takes one word. Give its Flag a join.")
    return [flag_text + value for [value] in groups]


def _build_word_groups(planned: PlannedInput | PlannedField) -> list[list[str]]:
    """Return the words of each item. A nested list or tuple has several, and a dict's entry is `key=value`."""
    data = planned.data
    if data is None:
        return []
    if planned.form in (ContainerForm.FILE, ContainerForm.FILES):
        return [[path] for path in planned.named_paths]
    paths = set(planned.named_paths)
    if isinstance(planned.value, Mapping):
        if ambiguous := [key for key in data if "=" in key]:
            raise InputError(f"its key {ambiguous[0]!r} holds '=', so a tool would cut it there")
        return [[f"{key}={_format_item(item, paths)}"] for key, item in data.items() if item is not None]
    if not isinstance(data, list):
        return [[planned.get_template_text()]]
    groups = [item if isinstance(item, list) else [item] for item in data if item is not None]
    return [[_format_item(item, paths) for item in group] for group in groups]


def _format_item(item: Any, paths: Collection[str]) -> str:
    if isinstance(item, dict) and isinstance(path := item.get("path", item.get("uri")), str) and path in paths:
        return path
    return item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
