"""Parse a task's inputs from command-line flags, and format their help page."""

import json
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import click

from dunnage import ContainerTask
from dunnage.errors import InputError, suggest_name
from dunnage_cli.introspection import describe_inputs, describe_outputs
from dunnage_cli.loader import Target
from dunnage_cli.parameters import build_parameters
from dunnage_formats.sheets import InputValue, Parameter

_FLAG_PATTERN = re.compile(r"--|-h$")  # A single dash does not start a flag, so that a negative number is a value.


class FlagParser:
    """Extracts the inputs of `task` from a command line."""

    def __init__(self, task: Target) -> None:
        self.task = task
        self.parameters = build_parameters(task)
        self._raw_values: dict[Parameter, list[str | None]] = {}
        # Maps each flag to (parameter, is_negated). Later entries override earlier ones, so an input's exact name
        # takes precedence over the dashed or negated name of another input.
        self._flags = {
            f"--{prefix}{format_name(name)}": (parameter, bool(prefix))
            for prefix in ("no-", "")
            for format_name in (_to_kebab_case, str)
            for name, parameter in self.parameters.items()
            if not prefix or parameter.is_optional or parameter.types == [bool]
        }

    def consume_arguments(self, arguments: Iterable[str]) -> list[str]:
        """Store the arguments that set inputs, and return the others."""
        other_arguments, pending_arguments = [], deque(arguments)
        while pending_arguments:
            argument = pending_arguments.popleft()
            flag, has_value, value = argument.partition("=")
            if flag not in self._flags:
                other_arguments.append(argument)
                continue
            parameter, is_negated = self._flags[flag]
            raw_values = self._raw_values.setdefault(parameter, [])
            if is_negated and has_value:
                raise InputError(f"{flag} takes no value")
            if is_negated:
                raw_values.append("false" if parameter.types == [bool] else None)
            elif has_value:
                raw_values.append(value)
            else:
                raw_values += _pop_flag_values(flag, parameter, pending_arguments)
        return other_arguments

    def parse_inputs(self) -> dict[str, InputValue]:
        """Convert the arguments that `consume_arguments` stored, and return them by input name."""
        return {parameter.name: _parse_input(parameter, values) for parameter, values in self._raw_values.items()}

    def make_unknown_flag_error(self, error: click.NoSuchOption, context: click.Context) -> click.UsageError:
        """Return the error for a flag that is neither an input nor an option."""
        option_flags = [flag for option in context.command.params for flag in option.opts if flag.startswith("--")]
        valid_flags = [*map(self._get_flag, self.parameters.values()), *option_flags]
        hint = suggest_name(error.option_name.lstrip("-"), [flag[2:] for flag in valid_flags])
        return click.UsageError(f"unknown input or option {error.option_name}. {hint}", context)

    def format_help(self, context: click.Context, task_reference: str) -> str:
        """Return the task's help page. `task_reference` is the TASK argument."""
        formatter = context.make_formatter()
        usage = " ".join(context.command.collect_usage_pieces(context))
        formatter.write_usage(context.command_path, usage.replace("TASK", task_reference))
        formatter.write_paragraph()
        with formatter.indentation():
            docstring = self.task.interface.docstring
            paragraphs = [docstring.short_description, docstring.long_description] if docstring else []
            description = "\n\n".join(filter(None, paragraphs))
            location = self.task.image if isinstance(self.task, ContainerTask) else "this process"
            formatter.write_text(description or f"Runs {self.task.name} in {location}.")
        sections = {
            "Inputs": self._format_input_rows(),
            "Outputs": self._format_output_rows(),
            "Options": self._format_option_rows(context),
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
        return formatter.getvalue()

    def _get_flag(self, parameter: Parameter) -> str:
        dashed_flag = f"--{_to_kebab_case(parameter.name)}"
        return dashed_flag if self._flags[dashed_flag][0] is parameter else f"--{parameter.name}"

    def _format_input_rows(self) -> list[tuple[str, str]]:
        rows = []
        for name, declaration in describe_inputs(self.task).items():
            parameter = self.parameters[name]
            usage = flag = self._get_flag(parameter)
            if parameter.types != [bool]:
                choices = declaration["schema"].get("enum")
                usage += f" {'|'.join(map(str, choices)) if choices else declaration['type']}"
            if self._flags.get(f"--no-{flag[2:]}") == (parameter, True):
                usage += f" / --no-{flag[2:]}"
            default = json.dumps(declaration.get("default"), ensure_ascii=False)
            suffix = "[required]" if parameter.is_required else f"[default: {default}]"
            rows.append((usage, f"{_format_description(declaration)}  {suffix}".lstrip()))
        return rows

    def _format_output_rows(self) -> list[tuple[str, str]]:
        return [
            (f"{name} {declaration['type']}", _format_description(declaration))
            for name, declaration in describe_outputs(self.task).items()
        ]

    def _format_option_rows(self, context: click.Context) -> list[tuple[str, str]]:
        rows = []
        for option in context.command.get_params(context):
            if isinstance(option, click.Option) and (help_record := option.get_help_record(context)):
                usage, description = help_record
                if not self._flags.keys().isdisjoint(option.opts):
                    description += " Put it before TASK, which has an input of this name."
                rows.append((usage, description))
        return rows


def _pop_flag_values(flag: str, parameter: Parameter, arguments: deque[str]) -> list[str]:
    """Remove the values of `flag` from the start of `arguments`, and return them."""
    if parameter.types == [bool]:
        return [arguments.popleft() if arguments and parameter.can_parse(arguments[0]) else "true"]
    if not arguments or arguments[0].startswith("--"):
        raise InputError(f"{flag} requires a value. Write a value that starts with two dashes as {flag}=VALUE.")
    values = [arguments.popleft()]
    while parameter.is_list and arguments and not _FLAG_PATTERN.match(arguments[0]):
        values.append(arguments.popleft())
    return values


def _format_description(declaration: Mapping[str, Any]) -> str:
    sidecars = f"Sidecars: {', '.join(declaration['sidecars'])}." if "sidecars" in declaration else ""
    return f"{declaration.get('description', '')} {sidecars}".strip()


def _to_kebab_case(name: str) -> str:
    return name[0] + name[1:].replace("_", "-")


def _parse_input(parameter: Parameter, raw_values: list[str | None]) -> InputValue:
    """Convert the values of one input's flags. None in `raw_values` represents `--no-NAME`."""
    texts = [value for value in raw_values if value is not None]
    if len(raw_values) > 1 and (not parameter.is_list or texts != raw_values):
        raise InputError(f"input {parameter.name} is set more than once")
    if not texts:
        return InputValue(None, None)
    if parameter.is_list and (len(texts) > 1 or not texts[0].lstrip().startswith("[")):
        return parameter.parse_items(texts)
    return parameter.parse_text(texts[0])
