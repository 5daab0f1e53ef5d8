"""Call the shipped function on one item or on a batch, and turn its result or its exception into an `ItemResult`."""

import json
import os
import shutil
import sys
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .batch_results import BatchResultError, split_batch_result
from .failures import describe_exception
from .loading import load
from .protocol import WORK_DIRECTORY, Failure, ItemResult, Settings, format_marker
from .result_errors import ResultError

_DEFAULT_LOG_LEVEL = 30  # logging.WARNING


class Item(NamedTuple):
    """One call. It has the attributes of the `directories` that `decode` and `encode` take."""

    index_in_request: int
    inputs_json: bytes
    inputs: str
    outputs: str
    declared_inputs: str
    declared_outputs: str
    scratch: str | None


class Runner:
    """Loads the program at the first request, so that its output and its errors belong to a call."""

    def __init__(self, payload: bytes, settings: Settings) -> None:
        self._payload = payload
        self._settings = settings
        self._program: Any = None
        self._event_loop: Any = None
        self._process_id = os.getpid()
        self._initial_directory = os.getcwd()
        self._work_directory = None if settings.has_workdir else f"{settings.outputs}/{WORK_DIRECTORY}"

    def make_item(self, index: int, subdirectory: str | None, inputs_json: bytes) -> Item:
        """Return the item whose files are in `subdirectory` of the input and output directories."""
        settings, suffix = self._settings, f"/{subdirectory}" if subdirectory else ""
        directories = settings.inputs + suffix, settings.outputs + suffix
        declared_directories = settings.declared_inputs, settings.declared_outputs
        return Item(index, inputs_json, *directories, *declared_directories, self._work_directory)

    def run_items(self, items: Sequence[Item]) -> list[ItemResult]:
        """Return the result of each of `items`, in order."""
        self._enter_work_directory()
        try:
            self._program = self._program or self._load_program()
        except BaseException as error:
            return [ItemResult({}, failure=describe_exception(error, "loading"))] * len(items)
        if not self._settings.is_batched:
            return [self._run_item(items[0])]
        self._write_markers(items[0])  # They also tell the caller that the program has loaded.
        return self._run_batch(items)

    def remove_work_directory(self) -> None:
        """Delete the files that the function left in its working directory."""
        if self._work_directory:
            shutil.rmtree(self._work_directory, ignore_errors=True)

    def has_work_files(self) -> bool:
        """Return whether the function left anything in its working directory."""
        try:
            return bool(self._work_directory and os.listdir(self._work_directory))
        except OSError:
            return False

    def clear_work_directory(self) -> None:
        """Make sure that the next run does not see the files of the last one."""
        if self.has_work_files():
            self.remove_work_directory()

    def _enter_work_directory(self) -> None:
        try:
            os.chdir(self._work_directory or self._initial_directory)
        except FileNotFoundError:
            if not self._work_directory:
                raise
            os.mkdir(self._work_directory)
            os.chdir(self._work_directory)

    def _load_program(self) -> Any:
        if (level := self._settings.log_level) != _DEFAULT_LOG_LEVEL:
            import logging

            # Without a handler on the root logger, the function's own `basicConfig` still takes effect.
            logging.root.setLevel(level)
            logging.lastResort = logging.StreamHandler()
        return load(self._payload)

    def _run_item(self, item: Item) -> ItemResult:
        try:
            return self._encode_result(self._call_function(self._decode_arguments(item)), item)
        except BaseException as error:
            return self._save_partial_outputs(_make_failed_result(error), item)

    def _save_partial_outputs(self, result: ItemResult, item: Item) -> ItemResult:
        """Move the working directory of a failed `item` into its output directory, unless it is empty."""
        if self._work_directory and self.has_work_files():
            with suppress(OSError):
                os.makedirs(item.outputs, exist_ok=True)
                os.rename(self._work_directory, f"{item.outputs}/{WORK_DIRECTORY}")
        return result._replace(has_files=os.access(item.outputs, os.F_OK))

    def _run_batch(self, items: Sequence[Item]) -> list[ItemResult]:
        """Run `items` together. After an exception, run each half again, until the items that cause it are alone."""
        arguments, results = {}, {}
        for item in items:
            try:
                arguments[item] = self._decode_arguments(item)  # The last run may have modified its arguments.
            except BaseException as error:
                results[item] = _make_failed_result(error)
        if valid_items := list(arguments):
            batch_results = self._try_batch(valid_items, list(arguments.values())) or self._run_halves(valid_items)
            results.update(zip(valid_items, batch_results, strict=True))
        return [results[item] for item in items]

    def _try_batch(self, items: Sequence[Item], arguments: Sequence[dict[str, Any]]) -> list[ItemResult] | None:
        """Return None if an exception may concern only some of `items`."""
        try:
            returned = self._call_function({name: [row[name] for row in arguments] for name in arguments[0]})
            is_void = returned is None and not self._program.output_names
            values = [None] * len(items) if is_void else split_batch_result(returned, len(items))
        except BaseException as error:
            if len(items) == 1:
                return [self._save_partial_outputs(_make_failed_result(error), items[0])]
            # A smaller batch could hide a result of the wrong length.
            return [_make_failed_result(error)] * len(items) if isinstance(error, BatchResultError) else None
        results = []
        for value, item in zip(values, items, strict=True):
            try:
                results.append(self._encode_result(value, item))
            except BaseException as error:
                results.append(_make_failed_result(error)._replace(has_files=os.access(item.outputs, os.F_OK)))
        return results

    def _run_halves(self, items: Sequence[Item]) -> list[ItemResult]:
        results = []
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            self._write_markers(half[0])
            self.clear_work_directory()
            self._enter_work_directory()
            results += self._run_batch(half)
        return results

    def _write_markers(self, first_item: Item) -> None:
        flush_streams()
        for descriptor in (1, 2):
            with suppress(OSError):  # The function may have closed it.
                os.write(descriptor, format_marker(self._settings.marker_token, first_item.index_in_request))

    def _decode_arguments(self, item: Item) -> dict[str, Any]:
        arguments: dict[str, Any] = self._program.decode(json.loads(item.inputs_json.decode()), item)
        return arguments

    def _encode_result(self, value: Any, item: Item) -> ItemResult:
        contents = self._program.encode(value, item)
        return ItemResult(contents, os.access(item.outputs, os.F_OK))

    def _call_function(self, arguments: dict[str, Any]) -> Any:
        try:
            result = self._program.function(**arguments)
            return self._await_result(result) if isinstance(result, Awaitable) else result
        except SystemExit as error:
            if os.getpid() != self._process_id:
                os._exit(error.code if isinstance(error.code, int) else error.code is not None)
            raise
        finally:
            if os.getpid() != self._process_id:  # A child that the function forked must not answer the request too.
                os._exit(sys.exc_info()[0] is not None)

    def _await_result(self, result: Awaitable[Any]) -> Any:
        """All calls share one event loop, so that a client that the function keeps stays usable."""
        if self._event_loop is None:
            import asyncio

            self._event_loop = asyncio.new_event_loop()
        return self._event_loop.run_until_complete(result)


def flush_streams() -> None:
    """Flush `sys.stdout` and `sys.stderr`, which the function may have replaced or closed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _make_failed_result(error: BaseException) -> ItemResult:
    if isinstance(error, (ResultError, BatchResultError)):
        return ItemResult({}, failure=Failure("result", str(error)))
    return ItemResult({}, failure=describe_exception(error, "exception"))
