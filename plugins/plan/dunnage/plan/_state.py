"""The state that the calls of one plan share, and the exception that stops the script."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from dunnage._execution.record import CallRecord
from dunnage._system.scratch import make_scratch_path
from dunnage.errors import ResultUnavailable
from dunnage.plan._entries import PlanEntry

_LIBRARY_DIRECTORIES = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib", "scripts"))


class PlanStop(ResultUnavailable):
    """The result of the call of `record` does not exist."""

    def __init__(self, record: CallRecord) -> None:
        super().__init__(f"`dunnage plan` does not have the result of {record.label}")
        self.record = record
        self.skipped_functions: list[object] = []
        self.source_call_ids: set[str] = set()  # of the arguments of `skipped_functions`

    def report_skipped(self, function: object, call_ids: Iterable[str]) -> None:
        self.skipped_functions.append(function)
        self.source_call_ids.update(call_ids)

    def report_retrieval(self) -> None:
        """Raise this if the script has called `future.exception()`, whose value would select its error handling."""
        caller = sys._getframe(2)
        if not _is_library_code(caller.f_globals.get("__name__", ""), caller.f_code.co_filename):
            raise self

    def list_positions(self) -> list[str]:
        """Return each line of the script that this was raised through, from the outermost to the innermost."""
        return [
            format_position(frame.f_code.co_filename, line_number)
            for frame, line_number in traceback.walk_tb(self.__traceback__)
            if not _is_library_code(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        ]


class PlanState:
    """The plan of the process `pid`.

    Attributes:
        entries: Its calls, in the order of their creation.
        stops: Every exception that has replaced a result.
        missed_keys: The cache keys of the calls whose inputs have been checked for deleted content.
        temporary_directory: Receives the files that a hit has to write.
    """

    current: ClassVar[PlanState | None] = None

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.entries: list[PlanEntry] = []
        self.stops: list[PlanStop] = []
        self.missed_keys: set[str] = set()
        self.temporary_directory = Path(make_scratch_path())
        self.temporary_directory.mkdir()

    def create_stop(self, record: CallRecord) -> PlanStop:
        self.stops.append(stop := PlanStop(record))
        return stop


def format_position(path: str, line_number: int) -> str:
    return f"{path.removeprefix(f'{os.getcwd()}/')}:{line_number}"


def _is_library_code(module_name: str, path: str) -> bool:
    package = module_name.partition(".")[0]
    return package == "dunnage" or package.startswith("dunnage_") or path.startswith((*_LIBRARY_DIRECTORIES, "<frozen"))
