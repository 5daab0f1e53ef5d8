"""A task, validated and analysed once, so that little work remains for each call."""

import re
import textwrap
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

from dunnage._definition.annotations import Glob, find_metadata
from dunnage._definition.images import Image
from dunnage._definition.interface import NativeInterface
from dunnage._definition.options import Options
from dunnage._definition.policies import Cache
from dunnage._execution.commands import CommandSpec, Program, compile_command
from dunnage._execution.request import Request
from dunnage._staging.inputs.placement import Layout
from dunnage._staging.inputs.plan import AllInputs, InputPlan
from dunnage._staging.outputs.destinations import OutputDestination
from dunnage._staging.outputs.output import ConverterFactory, make_converter_factory
from dunnage._staging.outputs.reader import ERROR_FILE, OutputReader
from dunnage._types.engine import TypeEngine, TypeTransformer
from dunnage.errors import DefinitionError, TypeTransformerFailedError, suggest_name
lazy from dunnage._execution.logs import logger

_VARIABLE_NAME = re.compile(r"\w[\w.-]{0,199}")
_ALL_INPUTS_FILE_NAME = re.compile(r"inputs\.(json|yaml|pb)")

type Substitute = Callable[..., dict[str, Any]]
"""Runs one attempt instead of a backend. It takes the `PlannedCall` and its record, and returns the outputs by name."""

# All threads share the default. Only a `then` function has a copy.
active_substitutes: ContextVar[dict[TaskDefinition, Substitute]] = ContextVar("substitutes", default={})  # noqa: B039


class TaskDefinition:
    """The state that all the calls of one task share.

    Attributes:
        name: The task's name.
        tokens: Its command and arguments.
        script: The source of the script that `tokens` run, if it has one, or a short description of its `program`.
        interface: Its inputs and outputs.
        options: Its effective options.
        engine: The type engine that converts its values.
        transformers: The transformer of each input.
        command: Its `CompiledCommand`.
        program: The code that a plugin ships with each attempt, if any. It receives every file under its own name.
    """

    def __init__(
        self,
        name: str,
        image: Image,
        tokens: Sequence[str],
        interface: NativeInterface,
        options: Options,
        script: str | None = None,
        parent: TaskDefinition | None = None,
        program: Program | None = None,
    ) -> None:
        self.name = name
        self.image = image
        self.tokens = tuple(tokens)
        self.interface = interface
        self.options = options = options.apply_sandbox()
        self.script = script and textwrap.dedent(script)
        self.program = program
        self.engine = options.engine or TypeEngine.default()
        self._parent = parent  # the task that this one overrides
        self._logged_warnings: set[str] = set()
        self._check_names()

        plugins, input_types = self.engine.plugins, interface.get_input_types()
        self.transformers = {name: self._load_transformer(name, hint) for name, hint in input_types.items()}
        self._all_tokens = (*(options.entrypoint or ()), *tokens)
        spec = CommandSpec(self._all_tokens, input_types, self.transformers, interface.outputs, options)
        self.command = compile_command(spec, plugins)
        self.output_reader = OutputReader(
            interface.outputs, self.engine, self.command.list_placeholder_names("outputs")
        )
        self.write_all_inputs = self._load_input_format()
        self.layout = Layout(
            options.input_data_dir,
            keeps_names=options.file_input_layout == "NAMED_DIR",
            writable=options.writable_inputs,
            by_name=frozenset(
                input_types if program else self.command.list_placeholder_names("paths", "args", "flags")
            ),
            is_mentioned=not program and self.mentions(options.input_data_dir),
            field_planners=self.command.field_planners,
            encode_input=program.encode_input if program else None,
        )
        self.destinations: dict[str, OutputDestination] = {
            option: factory(self)
            for option in options.get_non_defaults()
            if (factory := plugins.load_by_name("dunnage_output_destinations", option))
        }

    def find_substitute(self) -> Substitute | None:
        """Return the function that a test has substituted for this task, or for one that it overrides."""
        task, substitutes = self, active_substitutes.get()
        while task not in substitutes and task._parent:
            task = task._parent
        return substitutes.get(task)

    @cached_property
    def converters(self) -> ConverterFactory:
        """The converter factory of its engine."""
        return make_converter_factory(self.engine)

    @cached_property
    def temporary_variant(self) -> TaskDefinition:
        """The same task without the options that persist anything, for calls inside `temporary_outputs`."""
        options = replace(self.options, cache=Cache("disable"), output_dir=None)
        return TaskDefinition(
            self.name, self.image, self.tokens, self.interface, options, self.script, self, self.program
        )

    def bind_inputs(self, inputs: InputPlan) -> TaskDefinition:
        """Return the definition of the call that has `inputs`. A subclass may add files to them, and return a copy."""
        return self

    def finish_request(self, request: Request, inputs: InputPlan) -> Request:
        """Return the final request of an attempt that has `inputs`. What this adds is not in the cache key."""
        return request if self.script is None or self.program else self.command.wrap_script(request, self.script)

    def mentions(self, text: str) -> bool:
        """Return whether `text` occurs in the command, the environment variables or the working directory."""
        options = self.options
        return any(text in token for token in (*self._all_tokens, *options.env_vars.values(), options.workdir or ""))

    def warn_once(self, message: str) -> None:
        """Log a warning, unless this task has already logged it."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning("%s", message)

    def _check_names(self) -> None:
        inputs = self.interface.inputs
        for role, names in (("input", inputs), ("output", self.interface.outputs)):
            for name in names:
                if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name) or name == ERROR_FILE:
                    raise DefinitionError(f"{name!r} cannot name an {role}: use letters, digits and '_.-'")
        for name in inputs:
            if _ALL_INPUTS_FILE_NAME.fullmatch(name) or (
                name.endswith(".files") and name.removesuffix(".files") in inputs
            ):
                raise DefinitionError(f"{name!r} cannot name an input: it is reserved in the input directory")
        for option, input_names in (
            ("writable_inputs", self.options.writable_inputs),
            ("cache ignored_inputs", self.options.cache.ignored_inputs),
        ):
            for name in set(input_names) - inputs.keys():
                raise DefinitionError(f"{option}: there is no input {name!r}. {suggest_name(name, inputs)}")

    def _load_transformer(self, name: str, python_type: Any) -> TypeTransformer[Any]:
        try:
            if find_metadata(python_type, Glob):
                raise DefinitionError("a Glob finds an output, and means nothing on an input")
            self.converters.check_input(python_type)
            return self.engine.transformer(python_type)
        except (TypeTransformerFailedError, DefinitionError) as error:
            raise DefinitionError(f"input {name}: {error}") from error

    def _load_input_format(self) -> Callable[[AllInputs], tuple[str, bytes]]:
        plugins, name = self.engine.plugins, self.options.metadata_format
        write: Callable[[AllInputs], tuple[str, bytes]] | None = plugins.load_by_name("dunnage_input_formats", name)
        if write is None:
            hint = suggest_name(name, plugins.list_names("dunnage_input_formats"))
            raise DefinitionError(
                f"no installed plugin writes the metadata_format {name!r}. {hint}{plugins.format_load_errors()}"
            )
        return write
