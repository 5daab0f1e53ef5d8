"""The implementation of `dunnage explain` and `dunnage lineage`."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from dunnage.errors import strip_escapes
from dunnage.storage import get_home
from dunnage_cli import json_text
from dunnage_history.formatting import format_timestamp
from dunnage_history.store import CallRow, History
lazy from dunnage_history.explanation import explain_row
lazy from dunnage_history.lineage import Lineage, LineageFile, LineageStep, LineageTracer
lazy from dunnage_history.producers import ProducerIndex

_MAX_LISTED_FILES = 20
_MISSING_RECORD_NOTES = {
    "expired": "the record of the call that ran has expired, or was never written",
    "shared": "the result came from the shared cache, and the call that ran is in another machine's or user's history",
    "legacy": "an earlier version of Dunnage stored the result, and did not record which call ran",
}
_OUTPUT_STATUS_NOTES = {
    "unchanged": "It is unchanged since it was written.",
    "changed": "It has CHANGED since it was written, so what follows describes its earlier content.",
    "missing": "It no longer exists.",
    "lazy": "It has no copy at this path.",
    "unchecked": "It was not checked for changes.",
}
_INPUT_STATUS_NOTES = {
    "changed": "CHANGED since",
    "missing": "no longer exists",
    "unchecked": "not checked for changes",
}


def print_explanation(call_id: str) -> None:
    """Print why a call was no cache hit."""
    history = History(get_home())
    call = history.get_call(call_id)
    lines = [f"{call.id}  {call.label}: {call.outcome}"]
    if call.cached:
        origin = ProducerIndex(history).find_origin(call)
        if origin and not origin.cached:
            lines.append(f"It was a cache hit on the result of {_format_call(origin)}.")
        else:
            note = _MISSING_RECORD_NOTES.get((origin and origin.entry_source) or "expired")
            lines.append(f"It was a cache hit: {note}.")
    else:
        explanation = explain_row(history, call)
        if explanation.earlier_call_id:
            lines.append(f"The nearest earlier call is {_format_call(history.get_call(explanation.earlier_call_id))}.")
        lines += ["It was no cache hit:", *(f"  {reason}" for reason in explanation.reasons)]
        lines += [f"\n{detail}" for detail in explanation.details]
    _print_lines(lines)


def print_lineage(location: str, *, as_json: bool) -> None:
    """Print the calls that made the file at `location`."""
    lineage = LineageTracer(History(get_home())).trace_location(location)
    if as_json:
        calls = [_encode_step(step) for step in lineage.steps.values()]
        click.echo(json_text({"file": asdict(lineage.file), "calls": calls, "raw_inputs": lineage.raw_inputs}))
        return
    file = lineage.file
    lines = [
        file.location,
        f"Output {file.name} {_format_producers(file, lineage)}. {_OUTPUT_STATUS_NOTES[file.status]}",
    ]
    for step in lineage.steps.values():
        lines += ["", *_format_step(step, lineage)]
    if raw_inputs := lineage.raw_inputs:
        lines += ["", "Raw inputs:", *(f"  {location}" for location in raw_inputs)]
    _print_lines(lines)


def _print_lines(lines: list[str]) -> None:
    click.echo(strip_escapes("\n".join(lines)).encode(errors="backslashreplace"))


def _format_call(call: CallRow) -> str:
    return f"{call.id}  {call.label}, of {format_timestamp(call.started_at or call.queued_at)}"


def _encode_step(step: LineageStep) -> dict[str, Any]:
    finished_at = step.finished_at and datetime.fromtimestamp(step.finished_at).astimezone().isoformat()
    return vars(step) | {"finished_at": finished_at, "files": [vars(file) for file in step.files]}


def _format_step(step: LineageStep, lineage: Lineage) -> Iterator[str]:
    yield f"{step.id}  {step.label}"
    timestamp = format_timestamp(step.finished_at) if step.finished_at else "at an unknown time"
    if step.missing_record_reason:
        yield f"  ran      {timestamp}; this is a cache hit: {_MISSING_RECORD_NOTES[step.missing_record_reason]}"
    else:
        hits = f", and was reused by the cache hit {', '.join(step.cache_hit_ids)}" if step.cache_hit_ids else ""
        yield f"  ran      {timestamp} on {step.backend}{hits}"
    yield f"  image    {step.image} ({step.image_id})"
    if command := step.expanded_command or step.command:
        yield f"  command  {textwrap.indent(command, ' ' * 11).lstrip()}"
    # Files that need attention are listed beyond the limit too.
    files = [
        file
        for index, file in enumerate(step.files)
        if index < _MAX_LISTED_FILES or file.status in ("changed", "missing") or file.was_modified_before_use
    ]
    yield from (f"  input    {_format_file(file, lineage)}" for file in files)
    if omitted_count := len(step.files) - len(files):
        yield f"  input    and {omitted_count:,} more files, which --json lists"
    file_parent_ids = {step_id for file in step.files for step_id in file.producer_ids}
    for parent_id in step.parent_ids:
        if parent_id not in file_parent_ids:
            yield f"  input    a value of {parent_id}  {lineage.steps[parent_id].label}"
    for parent_id in step.missing_parent_ids:
        yield f"  input    a result of {parent_id}, whose record has expired"


def _format_file(file: LineageFile, lineage: Lineage) -> str:
    if file.producer_ids:
        notes = [_format_producers(file, lineage)]
    else:
        notes = ["raw input" if file.is_raw else "the record of its producer has expired, or was never written"]
    notes += ["MODIFIED before this call read it"] * file.was_modified_before_use
    notes += [_INPUT_STATUS_NOTES[file.status]] if file.status in _INPUT_STATUS_NOTES else []
    location = file.location.rpartition("/")[2] if file.status == "lazy" else file.location
    return f"{file.name}: {location} ({'; '.join(notes)})"


def _format_producers(file: LineageFile, lineage: Lineage) -> str:
    first_id, *other_ids = file.producer_ids
    return f"of {first_id} {lineage.steps[first_id].task}" + f" and {len(other_ids):,} more calls" * bool(other_ids)
