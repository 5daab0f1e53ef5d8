"""The commands and their options. The implementations are imported lazily, so that `--help` starts quickly."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import click

import dunnage
from dunnage_cli.group import CommandGroup
from dunnage_cli.profiles import (
    add_profile_option,
    find_profile,
    make_unknown_profile_error,
    select_profile,
    select_trailing_profile,
)
from dunnage_cli.quantities import AGE, SIZE
from dunnage_cli.streams import emit, reserve_stdout, write
lazy from dunnage_cli.cleanup import DeletionFilter, clean_up
lazy from dunnage_cli.diagnostics import check_backends, print_plugins
lazy from dunnage_cli.encoding import OutputEncoder
lazy from dunnage_cli.flags import FlagParser
lazy from dunnage_cli.functions import PipelineFunction
lazy from dunnage_cli.introspection import describe_task
lazy from dunnage_cli.jobs import cancel_run
lazy from dunnage_cli.loader import load_target, load_task
lazy from dunnage_cli.rows import build_mapper, read_rows
lazy from dunnage_cli.runner import apply_options, collect_inputs, invoke_function, preview_rows, run_call, run_rows
lazy from dunnage_cli.serialization import write_task

_TASK_HELP = (
    "TASK is FILE.py:NAME, MODULE:NAME, a FILE.py that defines one task, or a serialized task (.json, .yaml, .pb)."
)


class _TaskCommand(click.Command):
    """A command that accepts a task's inputs as flags after TASK. There they shadow options of the same name.

    The callback's `task` argument is the `FlagParser` that holds the loaded task and its flags.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        task_index = self._find_task_index(ctx, args)
        if task_index is None:
            return super().parse_args(ctx, args)

        flag_parser, other_arguments = self._load_target(ctx, args, task_index)
        command_arguments = args[: task_index + 1] + other_arguments
        if not set(command_arguments).isdisjoint(ctx.help_option_names):
            write(flag_parser.format_help(ctx, args[task_index]).encode())
            ctx.exit()
        try:
            remaining_arguments = super().parse_args(ctx, command_arguments)
        except click.NoSuchOption as error:
            raise flag_parser.make_unknown_flag_error(error, ctx) from None
        ctx.params["task"] = flag_parser
        return remaining_arguments

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[--INPUT VALUE]..."]

    def _load_target(
        self, context: click.Context, arguments: list[str], task_index: int
    ) -> tuple[FlagParser, list[str]]:
        """Load TASK under the selected profile. Return its parser, and the arguments after it that set no input."""
        reference, trailing_arguments = arguments[task_index], arguments[task_index + 1 :]
        select_profile(leading_profile := find_profile(arguments[:task_index]))
        trailing_profile = select_trailing_profile(trailing_arguments) if leading_profile is None else None
        flag_parser = FlagParser(load_target(reference) if self.name == "run" else load_task(reference))
        other_arguments = flag_parser.consume_arguments(trailing_arguments)
        if (profile := find_profile(other_arguments)) == trailing_profile:
            return flag_parser, other_arguments
        if leading_profile is not None:
            raise click.UsageError("--profile is set more than once", context)
        if profile is not None:
            raise make_unknown_profile_error(profile)
        raise click.UsageError(
            f"--profile {trailing_profile} is ambiguous: {reference} has an input of that name. Put the profile before "
            "TASK, or --profile= for none. A second --profile after TASK then sets the input.",
            context,
        )

    def _find_task_index(self, context: click.Context, arguments: list[str]) -> int | None:
        options = [parameter for parameter in self.get_params(context) if isinstance(parameter, click.Option)]
        takes_value = {flag: not option.is_flag for option in options for flag in option.opts + option.secondary_opts}
        index = 0
        while index < len(arguments) and arguments[index].startswith("-"):
            flag, has_value, _ = arguments[index].partition("=")
            if flag not in takes_value:
                raise click.UsageError(f"unknown option {flag}. A task's inputs go after TASK.", context)
            index += 2 if takes_value[flag] and not has_value else 1
        return index if index < len(arguments) else None


def _add_call_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the options that `run` and `map` share."""
    seconds, cpu_count = click.FloatRange(min=0), click.FloatRange(min=0, min_open=True)
    options: list[Callable[[Any], Any]] = [
        click.option("--inputs", "inputs_file", metavar="FILE", help="Inputs as JSON or YAML. Flags override it."),
        add_profile_option,
        click.option("--backend", metavar="NAME", help="docker, podman, host or another installed backend."),
        click.option("--output-dir", metavar="DIR", help="Write file outputs here, in a subdirectory for each call."),
        click.option("--cache/--no-cache", default=None, help="Cache results, and reuse those of identical calls."),
        click.option("--reuse/--no-reuse", default=None, help="Keep containers warm between calls."),
        click.option("--timeout", type=seconds, metavar="SECONDS", help="The timeout of one attempt."),
        click.option("--cpus", type=cpu_count, metavar="N", help="The total CPUs that running calls may request."),
        click.option("--memory", type=SIZE, help="The total memory that running calls may request, such as 60Gi."),
        click.option("--quiet", is_flag=True, help="Do not print the container's logs or progress lines."),
        click.option("--dry-run", is_flag=True, help="Validate the inputs, and print the command and the mounts."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _pop_limits(options: dict[str, Any]) -> AbstractContextManager[None]:
    """Remove `cpus` and `memory`, which are not task options, from `options`, and return them as `dunnage.limits`."""
    return dunnage.limits(cpu=options.pop("cpus"), memory=options.pop("memory"))


_add_backend_option = click.option(
    "--backend",
    "backend_names",
    metavar="NAME",
    multiple=True,
    help="Contact only this backend; may be repeated. By default: the local engines and DUNNAGE_BACKEND.",
)


@click.group("dunnage", cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(dunnage.__version__, message="dunnage %(version)s")
@click.option("--traceback", is_flag=True, help="Print the Python traceback of an error.")
@add_profile_option
def main(traceback: bool) -> None:
    """Run any container image as a typed function.

    Results go to standard output as JSON. Logs and progress go to standard error.
    """


@main.command("run", cls=_TaskCommand, epilog=_TASK_HELP)
@click.argument("task")
@_add_call_options
def run_task(task: Any, inputs_file: str | None, dry_run: bool, **options: Any) -> None:
    """Run a task or a plain function once, and print its outputs by name.

    `dunnage run TASK --help` lists the inputs. For a function, the options apply to every task that it calls.
    """
    if isinstance(task.task, PipelineFunction):
        outputs = _invoke_function(task, inputs_file, dry_run, **options)
        emit(OutputEncoder(task.task).encode_outputs(outputs))
        return
    with _pop_limits(options):
        run_call(apply_options(task.task, **options), collect_inputs(task, inputs_file), dry_run=dry_run)


def call_function(reference: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Call the plain function at `reference` as `dunnage run REFERENCE ARGUMENTS` does, and return its outputs by name.

    It prints no result, and exceptions propagate. Like `load_task`, it redirects `print` to standard error.
    """
    with run_task.make_context("run", [reference, *arguments], click.get_current_context(silent=True)) as context:
        if not isinstance(context.params["task"].task, PipelineFunction):
            raise click.UsageError(f"{reference} is a task, not a plain function", context)
        return _invoke_function(**context.params)


def _invoke_function(task: Any, inputs_file: str | None, dry_run: bool, **options: Any) -> dict[str, Any]:
    if dry_run:
        raise click.UsageError(f"--dry-run requires a task, and {task.task.name} is a plain function")
    with _pop_limits(options):
        return invoke_function(task.task, collect_inputs(task, inputs_file), options)


@main.command("map", cls=_TaskCommand, epilog=_TASK_HELP)
@click.argument("task")
@click.argument("rows")
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="The maximum number of concurrent rows.")
@click.option(
    "--column", "column_options", metavar="INPUT=HEADING", multiple=True, help="Read an input from this column."
)
@click.option(
    "--ignore-column", "ignored_headings", metavar="HEADING", multiple=True, help="Read no input from this column."
)
@click.option("--section", metavar="NAME", help="The [NAME] section of the sheet that contains the rows.")
@click.option(
    "--format", "result_format", type=click.Choice(["jsonl", "csv"]), help="The format of results. By default jsonl."
)
@_add_call_options
def map_task(
    task: Any,
    rows: str,
    concurrency: int | None,
    column_options: tuple[str, ...],
    ignored_headings: tuple[str, ...],
    section: str | None,
    result_format: str | None,
    inputs_file: str | None,
    dry_run: bool,
    **options: Any,
) -> None:
    """Run a task for each row of a sheet, and print a line for each.

    ROWS is CSV, TSV, JSON Lines or the results of another map, or - for standard input. Flags set the inputs that
    all rows share. With the cache enabled, the same command resumes where it stopped.
    """
    with _pop_limits(options):
        configured_task = apply_options(task.task, **options)
        shared_inputs = collect_inputs(task, inputs_file)
        mapper = build_mapper(task.parameters, shared_inputs, column_options, ignored_headings)
        validated_rows = read_rows(configured_task, rows, shared_inputs, mapper, section)
        if dry_run:
            preview_rows(configured_task, validated_rows)
        else:
            run_rows(configured_task, validated_rows, concurrency, as_csv=result_format == "csv")


@main.command("inspect", epilog=_TASK_HELP)
@click.argument("task")
@add_profile_option
def inspect_task(task: str) -> None:
    """Print a task's image, command, inputs, outputs and options, with the origin of each option."""
    emit(describe_task(load_task(task)))


@main.command("serialize", epilog=_TASK_HELP)
@click.argument("task")
@click.option(
    "--format",
    "encoding",
    type=click.Choice(["json", "yaml", "binary"]),
    help="By default inferred from the suffix of --output, else json.",
)
@click.option("--output", metavar="FILE", help="Write to a file, not to standard output.")
@click.option("--serializer", metavar="NAME", default="flyte", show_default=True, help="An installed serializer.")
@click.option("--project", help="The project to register the task in.")
@click.option("--domain", help="The domain to register it in.")
@click.option("--org", help="The organization to register it in.")
@click.option("--version", help="The version to register it as.")
@add_profile_option
def serialize_task(task: str, encoding: Any, output: str | None, serializer: str, **options: str | None) -> None:
    """Write a task in Flyte's format."""
    context = {name: value for name, value in options.items() if value is not None}
    write_task(load_task(task), serializer, encoding, output, context)


@main.command("plugins")
def list_plugins() -> None:
    """List the plugins, their packages and their load errors."""
    reserve_stdout()
    print_plugins()


@main.command("doctor")
@_add_backend_option
def diagnose_backends(backend_names: tuple[str, ...]) -> None:
    """Report which engines respond, and how to fix the others."""
    reserve_stdout()
    check_backends(backend_names)


@main.command("cancel")
@click.argument("run_id", metavar="RUN")
@click.option("--backend", "backend_names", multiple=True, metavar="NAME", help="Ask this cluster. May be repeated.")
def cancel_jobs(run_id: str, backend_names: tuple[str, ...]) -> None:
    """Cancel the cluster jobs of a run, from any login node.

    RUN is a run's id, as `dunnage status` prints it. The results of detached jobs that have finished are kept.
    """
    reserve_stdout()
    cancel_run(run_id, backend_names)


@main.command("clean")
@_add_backend_option
@click.option("--cache", is_flag=True, help="Also clear the cache.")
@click.option("--older-than", type=AGE, help="Delete cached results and partial outputs unused for AGE, such as 30d.")
@click.option("--max-size", type=SIZE, help="Delete the least recently used results, until the cache fits in SIZE.")
@click.option("--task", metavar="NAME", help="Delete cached results of this task only.")
@click.option("--outputs", is_flag=True, help="Also delete the output files and partial outputs in DUNNAGE_HOME.")
@click.option("--dry-run", is_flag=True, help="Print what would be deleted, and delete nothing.")
@click.option("--yes", is_flag=True, help="Do not prompt before deleting results.")
def clean_resources(backend_names: tuple[str, ...], dry_run: bool, yes: bool, **filter_options: Any) -> None:
    """Remove orphaned containers and scratch directories."""
    reserve_stdout()
    clean_up(backend_names, DeletionFilter(**filter_options), dry_run=dry_run, confirm=not yes)
