"""The command's options. Its implementation is imported lazily, so that `dunnage --help` starts quickly."""

import sys

import click

from dunnage_cli import add_profile_option
lazy from dunnage.plan._output import print_plan
lazy from dunnage.plan._script import run_script


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each call.")
@add_profile_option
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def plan_script(script: str, arguments: tuple[str, ...], as_json: bool) -> None:
    """List the calls that a script would run, and why.

    SCRIPT is FILE.py, or a function as for `dunnage run`, such as FILE.py:main. Its own Python code runs, but no task
    does, and nothing is published or recorded. The exit status is 1 if a call is invalid or the script fails.
    """
    report = run_script(script, arguments)
    print_plan(report, as_json=as_json)
    if report.error or any(entry.status == "invalid" for entry in report.entries):
        sys.exit(1)
