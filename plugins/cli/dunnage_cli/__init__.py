"""The `dunnage` command, and the functions that a plugin's commands use to load a task and to print."""

from dunnage_cli.commands import call_function, main
from dunnage_cli.profiles import add_profile_option
from dunnage_cli.streams import emit, json_text, reserve_stdout, tell, write
lazy from dunnage_cli.jobs import count_jobs
lazy from dunnage_cli.loader import load_task

__all__ = [
    "add_profile_option",
    "call_function",
    "count_jobs",
    "emit",
    "json_text",
    "load_task",
    "main",
    "reserve_stdout",
    "tell",
    "write",
]
