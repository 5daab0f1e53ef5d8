"""Run a script with `PlanCall` in place of `Call`, and collect its plan."""

import os
import sys
import threading
import traceback
from collections.abc import Sequence
from functools import partial
from types import ModuleType

import click

from dunnage._execution.call import CALL_CLASS_VARIABLE, Call
from dunnage._execution.operations import Operation, unfinished_nodes, unretrieved_failures
from dunnage._execution.shutdown import unfinished_calls
from dunnage.errors import DunnageError, ResultUnavailable
from dunnage.plan._call import PlanCall
from dunnage.plan._entries import PlanEntry, PlanReport
from dunnage.plan._executor import plan_regenerations
from dunnage.plan._reconciliation import reconcile_entries
from dunnage.plan._state import PlanState, PlanStop, format_position
from dunnage.storage import LazyContent
from dunnage_cli import call_function, reserve_stdout


def run_script(script: str, arguments: Sequence[str]) -> PlanReport:
    """Plan `script`, a path or a reference to a function. No task can run in this process afterwards."""
    reserve_stdout()
    PlanState.current = state = PlanState()
    Call.subclass = PlanCall
    os.environ[CALL_CLASS_VARIABLE] = f"{PlanCall.__module__}:{PlanCall.__name__}"
    threading.excepthook = partial(_handle_thread_exception, threading.excepthook)
    error: BaseException | None = None
    try:
        if os.path.isfile(script):
            _execute_as_main(script, arguments)
        elif ":" in script:
            call_function(script, arguments)
        else:
            raise click.UsageError(f"SCRIPT must be FILE.py or FILE.py:FUNCTION, and {script} is not a file")
    except click.ClickException, click.exceptions.Exit, KeyboardInterrupt:
        raise
    except BaseException as exception:
        error = exception
    _wait_for_operations()
    _join_threads()
    entry_count = len(state.entries)
    _plan_conditional_regenerations(state.entries[:entry_count], state.stops)
    entries = reconcile_entries(state.entries[:entry_count], state.entries[entry_count:])
    return PlanReport(entries, _describe_stops(state.stops, has_stopped=_is_stop(error)), _describe_error(error))


def _execute_as_main(path: str, arguments: Sequence[str]) -> None:
    """Unlike `runpy`, this leaves the module in place, since its calls and `then` functions outlive its last line."""
    sys.argv = [path, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _handle_thread_exception(original_hook: object, details: threading.ExceptHookArgs) -> None:
    if callable(original_hook) and not _is_stop(details.exc_value):
        original_hook(details)


def _wait_for_operations() -> None:
    """Wait for every call and node, and retrieve the errors of the calls, which the plan lists."""
    operations: list[Operation]
    while operations := [*unfinished_calls.copy(), *unfinished_nodes.copy()]:
        for operation in operations:
            operation.done.wait()
    for operation, error in unretrieved_failures.copy().items():
        if isinstance(error, DunnageError) and error.record:
            unretrieved_failures.pop(operation, None)


def _join_threads() -> None:
    """Wait for the script's threads as the interpreter does at exit, since they may make more calls."""
    threading._shutdown()  # type: ignore[attr-defined]
    _wait_for_operations()


def _plan_conditional_regenerations(entries: Sequence[PlanEntry], stops: Sequence[PlanStop]) -> None:
    """Submit the producers of the deleted content that a pending call or a skipped `then` function takes."""
    if not any(entry.lazy_outputs for entry in entries):
        return
    lazy_outputs = {entry.record.id: entry.lazy_outputs for entry in entries}
    call_ids = {call_id for stop in stops for call_id in stop.source_call_ids}
    contents: set[LazyContent] = set()
    for entry in entries:
        if entry.list_inputs:
            inputs, source_call_ids = entry.list_inputs()
            contents.update(inputs)
            call_ids.update(source_call_ids)
    plan_regenerations(contents.union(*(lazy_outputs.get(call_id, ()) for call_id in call_ids)))
    _wait_for_operations()


def _is_stop(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_stop, error.exceptions))
    return isinstance(error, ResultUnavailable)


def _describe_stops(stops: Sequence[PlanStop], *, has_stopped: bool) -> list[str]:
    """Return a sentence for each line that needed a result, and for each `then` function that was not called."""
    labels: dict[str, str] = {}
    function_labels: dict[str, str] = {}
    for stop in stops:
        if positions := stop.list_positions():
            labels.setdefault(positions[-1], stop.record.label)
        for function in stop.skipped_functions:
            code = getattr(function, "__code__", None)
            name = f"at {format_position(code.co_filename, code.co_firstlineno)}" if code else repr(function)[:80]
            function_labels.setdefault(name, stop.record.label)
    notes = [
        f"The plan omits the calls of the `then` function {name}, which needs the result of {label}."
        for name, label in function_labels.items()
    ]
    notes += [f"The plan stops at {position}, which needs the result of {label}." for position, label in labels.items()]
    if has_stopped and not labels:
        notes.append("The plan stops at the result of the function, which does not exist yet.")
    return notes


def _describe_error(error: BaseException | None) -> str:
    if error is None or _is_stop(error):
        return ""
    if isinstance(error, SystemExit):
        return "" if error.code in (None, 0) else f"The script exited with {error.code!r}."
    if isinstance(error, DunnageError):
        return f"The script failed: {error}"
    script_traceback = error.__traceback__
    while script_traceback and script_traceback.tb_frame.f_globals is globals():
        script_traceback = script_traceback.tb_next
    return "The script failed:\n" + "".join(traceback.format_exception(type(error), error, script_traceback)).rstrip()
