"""Command lines with placeholders, filled in so that a value stays text, and scripts that stop at a failure."""

lazy from dunnage.command._expansion import expand_command
lazy from dunnage.command._launchers import add_launcher
lazy from dunnage.command._strict import build_script_command, is_unaffected_by_strict_mode
lazy from dunnage.command._template import (
    CommandTemplate,
    Placeholder,
    RenderedCommand,
    find_placeholders,
    substitute_placeholders,
)
lazy from dunnage.command._text import TextTemplate

__all__ = [
    "CommandTemplate",
    "Placeholder",
    "RenderedCommand",
    "TextTemplate",
    "add_launcher",
    "build_script_command",
    "expand_command",
    "find_placeholders",
    "is_unaffected_by_strict_mode",
    "substitute_placeholders",
]
