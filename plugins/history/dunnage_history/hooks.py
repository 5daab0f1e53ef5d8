"""The hook implementations that record each call.

This module is imported whenever a task is defined, so it defers importing the recorder until the first call.
"""

import os

from dunnage import hookimpl
lazy from dunnage import CallRecord
lazy from dunnage.backends import Stream
lazy from dunnage.hookspecs import CacheSession, ResolvedCall
lazy from dunnage_history.recorder import CallRecorder, start_recording

_IMPORT_PID = os.getpid()
_call_recorders: dict[str, CallRecorder] = {}
"""The recorder of each unfinished call, by call id."""
os.register_at_fork(after_in_child=_call_recorders.clear)


@hookimpl
def dunnage_call_queued(record: CallRecord) -> None:
    """Start recording the call, unless the history is disabled or the call is temporary."""
    if record.is_temporary:
        return
    if call_recorder := start_recording(record, is_forked=os.getpid() != _IMPORT_PID):
        _call_recorders[record.id] = call_recorder


@hookimpl
def dunnage_call_resolved(record: CallRecord, call: ResolvedCall, cache: CacheSession | None) -> None:
    """Retain the call until it finishes, as the source of its provenance."""
    if call_recorder := _call_recorders.get(record.id):
        call_recorder.record_resolution(call, cache)


@hookimpl
def dunnage_call_started(record: CallRecord) -> None:
    """Record the request of a new attempt."""
    if call_recorder := _call_recorders.get(record.id):
        call_recorder.record_attempt()


@hookimpl
def dunnage_call_log(record: CallRecord, stream: Stream | None, text: str) -> None:
    """Append `text` to the call's log."""
    if call_recorder := _call_recorders.get(record.id):
        call_recorder.append_log(text, is_from_container=stream is not None)


@hookimpl
def dunnage_call_finished(record: CallRecord) -> None:
    """Record the call's outcome."""
    if call_recorder := _call_recorders.pop(record.id, None):
        call_recorder.record_outcome()
