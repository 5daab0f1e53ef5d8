"""The commands of this plugin. The implementations are imported lazily, so that `--help` starts quickly."""

import sys

import click

lazy from dunnage_history.listing import print_calls, print_log
lazy from dunnage_history.printing import print_explanation, print_lineage
lazy from dunnage_history.report import write_report
lazy from dunnage_history.shell import open_shell
lazy from dunnage_history.status import print_status


@click.command()
@click.option("--failed", is_flag=True, help="Only the calls that failed, or whose process was killed.")
@click.option("--task", metavar="NAME", help="Only the calls of this task.")
@click.option("--run", metavar="ID", help="Only the calls of this run, or of the run that made this call.")
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="The number of calls. By default 20, or all with --json."
)
@click.option("--json", "as_json", is_flag=True, help="Print each call in full, as a line of JSON.")
def runs(failed: bool, task: str | None, run: str | None, limit: int | None, as_json: bool) -> None:
    """List the latest calls."""
    print_calls(failed_only=failed, task_name=task, run_or_call_id=run, limit=limit, as_json=as_json)


@click.command()
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--backend", "backend_names", multiple=True, metavar="NAME", help="Ask this cluster for its jobs.")
def status(run: str | None, as_json: bool, backend_names: tuple[str, ...]) -> None:
    """Show the progress of a run, by task.

    A run is all the calls of one process. RUN is its id or the id of one of its calls, and by default the latest.
    """
    print_status(run, backend_names, as_json=as_json)


@click.command()
@click.argument("call_id", metavar="ID")
def logs(call_id: str) -> None:
    """Print a call's log.

    ID is a call id from `dunnage runs`, or a unique prefix. The call's status and error go to standard error.
    """
    print_log(call_id)


@click.command()
@click.argument("call_id", metavar="ID")
def explain(call_id: str) -> None:
    """Say why a call was no cache hit.

    It names what differs from the nearest earlier call. ID is a call id from `dunnage runs`, or a unique prefix.
    """
    print_explanation(call_id)


@click.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def lineage(path: str, as_json: bool) -> None:
    """Show the calls, commands, images and inputs that made a file.

    PATH is the path or URI of a file or directory that a call returned or published.
    """
    print_lineage(path, as_json=as_json)


@click.command()
@click.argument("call_id", metavar="ID")
@click.argument("command", nargs=-1)
@click.option("--backend", metavar="NAME", help="Use this backend, not the one that ran the call.")
def shell(call_id: str, command: tuple[str, ...], backend: str | None) -> None:
    """Open a shell in a call's image, with its inputs.

    To run COMMAND instead of a shell, put it after two dashes.
    """
    sys.exit(open_shell(call_id, command, backend))


@click.command()
@click.argument("run", required=False)
@click.option("--output", metavar="FILE", help="The file to write, or - for standard output.")
def report(run: str | None, output: str | None) -> None:
    """Write an HTML report of a run: its timeline, resources and failures.

    A run is all the calls of one process. RUN is its id or the id of one of its calls, and by default the latest.
    The report is written to dunnage-RUN.html, and its path is printed.
    """
    write_report(run, output)
