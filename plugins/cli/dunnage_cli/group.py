"""The click group of the built-in commands and of those that plugins add."""

from functools import cache
from typing import Any
lazy from importlib.metadata import EntryPoint, entry_points

import click

from dunnage.errors import PluginError
from dunnage_cli.exit_codes import handle_errors

COMMANDS_GROUP = "dunnage.commands"
"""The entry point group through which a plugin adds a click command, under the entry point's name."""


class CommandGroup(click.Group):
    """Discovers plugins' commands on demand, and converts exceptions into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the names of all commands."""
        return sorted({*self.commands, *_find_entry_points()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Return the command `cmd_name`, and load it first if a plugin provides it."""
        if cmd_name not in self.commands and cmd_name in _find_entry_points():
            self.add_command(_load_command(_find_entry_points()[cmd_name]), cmd_name)
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the selected command."""
        with handle_errors(traceback=ctx.params["traceback"]):
            return super().invoke(ctx)


@cache
def _find_entry_points() -> dict[str, EntryPoint]:
    return {entry_point.name: entry_point for entry_point in entry_points(group=COMMANDS_GROUP)}


def _load_command(entry_point: EntryPoint) -> click.Command:
    """Load a plugin's command. On failure return a stub that raises PluginError, so that other commands still work."""
    try:
        if not isinstance(command := entry_point.load(), click.Command):
            raise TypeError(f"{entry_point.value} is not a click command")
    except Exception as error:
        load_error = PluginError(f"the command {entry_point.name!r} failed to load: {type(error).__name__}: {error}")

        @click.command(help="This command failed to load.", context_settings={"ignore_unknown_options": True})
        @click.argument("arguments", nargs=-1)
        def raise_load_error(arguments: object) -> None:
            raise load_error

        return raise_load_error
    return command
