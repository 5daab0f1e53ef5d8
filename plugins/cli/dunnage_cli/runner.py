"""The implementation of `dunnage run` and `dunnage map`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from dunnage import ContainerTask, Options
from dunnage.errors import BackendUnavailable, DefinitionError, DunnageError, ImageError, InputError, PluginError
from dunnage.storage import redact_credentials
from dunnage_cli.documents import read_inputs
from dunnage_cli.encoding import OutputEncoder
from dunnage_cli.exit_codes import EXIT_FAILURE
from dunnage_cli.flags import FlagParser
from dunnage_cli.functions import PipelineFunction
from dunnage_cli.introspection import describe_call
from dunnage_cli.loader import Task
from dunnage_cli.map_results import CsvWriter, Row, write_json_row
from dunnage_cli.streams import emit, format_count, json_text, tell
from dunnage_formats.sheets import InputValue

# Every row would fail with one of these, so the map aborts if its first call raises one.
_FATAL_ERRORS = (BackendUnavailable, DefinitionError, ImageError, PluginError)
# Saved results contain this prefix, and the next map in a chain strips it. Do not reword it.
_UPSTREAM_ERROR_PREFIX = "not run, as an earlier map failed: "


def apply_options(task: Task, *, cache: bool | None, timeout: float | None, quiet: bool, **options: Any) -> Task:
    """Return `task` with the options that the command line overrides."""
    overrides = {name: value for name, value in options.items() if value is not None}
    if cache is not None and cache != task.options.cache.enabled:
        overrides["cache"] = "auto" if cache else "disable"
    if timeout is not None:
        overrides["timeout"] = replace(task.options.timeout, max_runtime=timeout)
    if quiet:
        overrides["local_logs"] = False
        if not sys.stderr.isatty():  # A terminal keeps its live summary, which leaves no output behind.
            os.environ["DUNNAGE_PROGRESS"] = "off"
    return task.override(**overrides) if overrides else task


def collect_inputs(flag_parser: FlagParser, inputs_file: str | None) -> dict[str, InputValue]:
    """Return the inputs from `inputs_file` and from the flags. The flags take precedence."""
    file_inputs = read_inputs(inputs_file, flag_parser.parameters) if inputs_file is not None else {}
    return file_inputs | flag_parser.parse_inputs()


def run_call(task: Task, inputs: Mapping[str, InputValue], *, dry_run: bool) -> None:
    """Run one call and print its outputs. With `dry_run`, only print a description of the call."""
    arguments = {name: input_value.value for name, input_value in inputs.items()}
    if dry_run:
        emit(describe_call(task, arguments))
        return
    result = task.run(arguments)
    if result.cached and task.options.local_logs:
        tell("This result is from the cache.")
    emit(OutputEncoder(task).encode_outputs(result.outputs))


def invoke_function(
    function: PipelineFunction, inputs: Mapping[str, InputValue], flag_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Call `function`, and return its outputs by name. `flag_options` apply to every task, until the process exits."""
    function.options = Options.parse({"output_dir": flag_options["output_dir"]})
    options = {**flag_options, "output_dir": function.options.output_dir}  # The function may change directory.
    if options["quiet"] or any(value is not None for name, value in options.items() if name != "quiet"):
        get_variant: Any = lru_cache(1024)(partial(apply_options, **options))
        ContainerTask.select_variant = get_variant  # type: ignore[method-assign]
    return function.call({name: input_value.value for name, input_value in inputs.items()})


def preview_rows(task: Task, rows: Sequence[Row]) -> None:
    """Print the call that each row would make. Raises InputError if two different rows would publish to one path."""
    if task.options.plugin_options:  # Only a plugin's option can select a destination.
        _check_collisions(task, rows)
    for row in rows:
        if row.upstream_error is None:
            write_json_row(row, call=describe_call(task, row.arguments))


def _check_collisions(task: Task, rows: Sequence[Row]) -> None:
    ignored_inputs = task.options.cache.ignored_inputs if task.options.cache.enabled else ()
    first_rows: dict[str, tuple[int, str]] = {}  # the number and the inputs of a row, by location
    for number, row in enumerate(rows, 1):
        if row.upstream_error is not None:
            continue
        inputs = json_text({name: value for name, value in row.json_inputs.items() if name not in ignored_inputs})
        for location in task.list_known_locations(task.preview(row.arguments)):
            first_number, first_inputs = first_rows.setdefault(location, (number, inputs))
            if first_inputs != inputs:
                raise InputError(
                    f"rows {first_number} and {number} would both publish to {redact_credentials(location)}. "
                    "Put an input that distinguishes them in the path, as in results/{{.inputs.sample}}.bam."
                )


def run_rows(task: Task, rows: Sequence[Row], concurrency: int | None, *, as_csv: bool) -> None:
    """Run `rows`, print their results in order, and exit with `EXIT_FAILURE` if any failed."""
    if not task.options.cache.enabled:
        tell("The cache is disabled, so every row runs. To be able to resume, add --cache.")
    write_row: Callable[..., None] = write_json_row
    if as_csv:
        write_row = CsvWriter(rows, task.interface.inputs, task.interface.outputs).write_row
    encoder = OutputEncoder(task)
    failed_count = cached_count = 0
    call_arguments = [row.arguments for row in rows if row.upstream_error is None]
    with closing(task.run_many(call_arguments, concurrency=concurrency, return_exceptions=True)) as results:
        for row in rows:
            if row.upstream_error is not None:
                # Keep the row in the results, so that the last map of a chain still lists every sample.
                write_row(row, error=_UPSTREAM_ERROR_PREFIX + row.upstream_error.removeprefix(_UPSTREAM_ERROR_PREFIX))
                failed_count += 1
                continue
            try:
                if isinstance(result := next(results), DunnageError):
                    raise result
                write_row(row, outputs=encoder.encode_outputs(result.outputs))
                cached_count += result.cached
            except DunnageError as error:
                error.item = None
                if row.arguments is call_arguments[0] and isinstance(error, _FATAL_ERRORS):
                    raise
                write_row(row, error=str(error))
                failed_count += 1
    executed_count = len(rows) - failed_count - cached_count
    tell(f"{format_count(len(rows), 'row')}: {executed_count:,} ran, {cached_count:,} cached, {failed_count:,} failed")
    if failed_count:
        sys.exit(EXIT_FAILURE)
