"""Record every call with its log, and provide the commands and functions that read the records."""

lazy from dunnage_history.api import RecordedCall, explain_call, get_call, list_calls, trace_lineage
lazy from dunnage_history.explanation import Explanation, explain_miss
lazy from dunnage_history.files import RecordedFile
lazy from dunnage_history.lineage import Lineage, LineageFile, LineageStep

__all__ = [
    "Explanation",
    "Lineage",
    "LineageFile",
    "LineageStep",
    "RecordedCall",
    "RecordedFile",
    "explain_call",
    "explain_miss",
    "get_call",
    "list_calls",
    "trace_lineage",
]
