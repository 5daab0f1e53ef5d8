"""The classes that a plugin implements to turn a task's command into a command line for each call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dunnage._definition.options import Options
from dunnage._execution.backend import Backend
from dunnage._execution.request import Outcome, Request
from dunnage._execution.scheduler import Scheduler
from dunnage._staging.inputs.plan import InputPlan
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage._types.engine import TypeTransformer
from dunnage.errors import DefinitionError
from dunnage.plugins import Plugins

_HOOK = "dunnage_command_compilers"


class CommandSpec(NamedTuple):
    """What a compiler receives of a task.

    Attributes:
        tokens: The `entrypoint` option, if it is set, followed by the command and its arguments.
        input_types: The declared type of each input.
        transformers: The transformer of each input.
        output_types: The declared type of each output.
        options: The task's options.
    """

    tokens: Sequence[str]
    input_types: Mapping[str, Any]
    transformers: Mapping[str, TypeTransformer[Any]]
    output_types: Mapping[str, Any]
    options: Options


class CompiledCommand:
    """A command that is ready to render. This base class runs the tokens of `spec` literally.

    Attributes:
        cache_key: JSON data for whatever determines the command line, other than the tokens and the inputs.
        field_planners: The `Layout.field_planners` of the inputs whose fields it uses.
    """

    cache_key: Sequence[Any] = ([], [])
    field_planners: Mapping[str, Callable[..., Mapping[str, Any]]] = frozendict()

    def __init__(self, spec: CommandSpec) -> None:
        self.spec = spec

    def list_placeholder_names(self, *kinds: str) -> list[str]:
        """Return the names in its placeholders of these kinds, such as `paths` or `outputs`."""
        return []

    def check_inputs(self, inputs: InputPlan, image_entrypoint: tuple[str, ...] | None = None) -> None:
        """Raise InputError for a value that the command cannot take.

        Each call runs this twice before any cache lookup: first with None, and then with the image's ENTRYPOINT.
        `submit` also runs it with None before its futures are done, when `inputs` lacks those that contain one.
        """

    def render(
        self,
        inputs: InputPlan,
        options: Options,
        image_entrypoint: tuple[str, ...],
        rewrite: Callable[[str], str] | None,
    ) -> tuple[list[str], dict[str, str]]:
        """Return the argv and the extra environment variables of an attempt that has these `options`.

        The argv starts with `image_entrypoint` unless the task replaces it. `rewrite` is applied to each token first.
        """
        prefix = image_entrypoint if options.entrypoint is None else ()
        return [*prefix, *map(rewrite or str, self.spec.tokens)], {}

    def render_file_names(self, inputs: InputPlan) -> Mapping[str, str]:
        """Return the name of the file of each output that has a `FileName`."""
        return {}

    def render_label(self, arguments: Mapping[str, Any]) -> str | None:
        """Return the option `label` for a call's unvalidated `arguments`, or None if that is not known yet."""
        return None

    def apply_resources(self, task: Any, inputs: InputPlan) -> Any:
        """Return the `TaskDefinition` `task` with the resources that its function computes for `inputs`."""
        raise DefinitionError("a function as the option 'resources' requires the compiler of dunnage-command")

    def wrap_script(self, request: Request, script: str) -> Request:
        """Return the final request of a task that has a `script`. What this adds is not in the cache key."""
        return request


class CommandCompiler(ABC):
    """Compiles scripts and commands when a task is defined. Its methods raise DefinitionError for invalid ones."""

    @abstractmethod
    def compile_script(self, script: str) -> list[str]:
        """Return the tokens of a command that runs `script`. The last token contains the script."""

    @abstractmethod
    def compile_command(self, spec: CommandSpec) -> CompiledCommand:
        """Validate the placeholders of a command against the task's inputs and outputs."""


class Program(ABC):
    """Code that a plugin ships with each attempt of a task, and that may serve several calls in one container.

    Attributes:
        batch_size: How many calls may share one run, and so one place in a map's `concurrency`.
    """

    batch_size = 1

    @abstractmethod
    def route_call(self, call: Any, scheduler: Scheduler, concurrency: int | None) -> tuple[Backend, Scheduler]:
        """Return the backend and the scheduler for the attempts of a `ResolvedCall`. `concurrency` is its map's."""

    def encode_input(self, transformer: TypeTransformer[Any], value: Any) -> Any:
        """Return the data of an input's `value`, which the program reads from `inputs.json`."""
        return transformer.variant_for(value).to_json(value)

    @abstractmethod
    def check_outcome(self, outcome: Outcome, file_system: ContainerFileSystem, logs: str) -> None:
        """Raise if the program failed or did not run. It is the `check_script` of each request."""


def load_compiler(plugins: Plugins) -> CommandCompiler:
    compiler: CommandCompiler = plugins.load_default(_HOOK, "a script or a placeholder", "dunnage-command")()
    return compiler


def compile_command(spec: CommandSpec, plugins: Plugins) -> CompiledCommand:
    if not plugins.list_offers(_HOOK) and not any("{{" in token for token in spec.tokens):
        return CompiledCommand(spec)
    return load_compiler(plugins).compile_command(spec)
