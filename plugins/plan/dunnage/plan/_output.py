"""Print a plan. Its calls go to standard output, and everything else to standard error."""

from collections import Counter

from dunnage.errors import strip_escapes
from dunnage.plan._entries import PlanEntry, PlanReport
from dunnage_cli import json_text, tell, write

_MAX_LABEL_WIDTH = 48


def print_plan(report: PlanReport, *, as_json: bool) -> None:
    entries = report.entries
    if as_json:
        lines = [json_text(_to_json_data(entry)) for entry in entries]
    else:
        width = min(max((len(entry.record.label) for entry in entries), default=0), _MAX_LABEL_WIDTH)
        lines = [f"{entry.status:<7}  {entry.record.label:<{width}}  {entry.reason}".rstrip() for entry in entries]
    write(strip_escapes("".join(f"{line}\n" for line in lines)).encode(errors="backslashreplace"))
    counts = Counter(entry.status for entry in entries)
    summary = f"{counts['cached']:,} cached, {counts['run']:,} to run, {counts['pending']:,} pending"
    tell(f"{summary}, {counts['invalid']:,} invalid" if counts["invalid"] else summary)
    for message in filter(None, [*report.notes, report.error]):
        tell(message)


def _to_json_data(entry: PlanEntry) -> dict[str, str | None]:
    record = entry.record
    return {"task": record.task, "label": record.label, "status": entry.status, "reason": entry.reason or None}
