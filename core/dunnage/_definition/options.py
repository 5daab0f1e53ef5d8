"""A task's options. Each is declared once, by the core or by a plugin, with its default and its parser."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from dunnage._definition import parsers
from dunnage._definition.parsers import (
    Parser,
    make_choice_parser,
    make_coercing_parser,
    make_list_parser,
    make_type_parser,
    parse_bool,
    parse_str,
)
from dunnage._definition.policies import Cache, Duration, RetryStrategy, Timeout
from dunnage._definition.resources import ComputedResources, Mount, PodTemplate, Resources, parse_container_path
from dunnage._definition.sandbox import Sandbox
from dunnage._definition.secrets import Secret
from dunnage._types.engine import TypeEngine
from dunnage.errors import DefinitionError, PluginError, suggest_name
from dunnage.plugins import Plugins

StrPath = str | os.PathLike[str]
Pull = Literal["missing", "always", "never"]

NOBODY_USER = "65534:65534"
_NON_ROOT_IDS = "[1-9][0-9]{0,8}(:[1-9][0-9]{0,8})?"
_HOOK = "dunnage_options"


class OptionSpec(NamedTuple):
    """The declaration of an option.

    Attributes:
        default: Its value if it is omitted or None. It must be immutable.
        parse: `parse(name, value)` returns the canonical value, or raises DefinitionError.
        in_cache_key: Whether calls that differ in it have separate cache entries.
        in_container_key: Whether calls that differ in it need separate warm containers.
        is_backend_option: Whether a backend must list it in `Backend.options` to run a task that sets it.
        get_key_data: Returns the part of a value that affects the result, as JSON data, for the cache key.
    """

    default: Any
    parse: Parser
    in_cache_key: bool = True
    in_container_key: bool = True
    is_backend_option: bool = False
    get_key_data: Callable[[Any], Any] = lambda value: value


def _declare(default: Any, parse: Parser, *, in_keys: bool = True, **settings: Any) -> Any:
    spec = OptionSpec(default, parse, in_keys, in_keys)._replace(**settings)
    return field(default=default, metadata={OptionSpec: spec})


def _declare_for_backend(default: Any, parse: Parser, **settings: Any) -> Any:
    return _declare(default, parse, is_backend_option=True, **settings)


def _get_pod_spec(pod: str | PodTemplate | None) -> Any:
    return pod.spec() if isinstance(pod, PodTemplate) else pod


def _describe_keyed_mounts(mounts: Sequence[Mount]) -> Any:
    return [(mount.target, mount.read_only) for mount in mounts if mount.in_cache_key]


@dataclass(frozen=True)
class Options:
    """A task's validated options, which the manual's page of options describes.

    Attributes:
        plugin_options: The values of the options that plugins declare, where they are set. Each is also an attribute.
    """

    # The names and the order of these fields are part of stored cache keys.
    input_data_dir: str = _declare("/var/inputs", parse_container_path)
    output_data_dir: str = _declare("/var/outputs", parse_container_path)
    metadata_format: str = _declare("JSON", parse_str, in_container_key=False)  # applied in each call
    file_input_layout: Literal["DIRECT", "NAMED_DIR"] = _declare("DIRECT", make_choice_parser("DIRECT", "NAMED_DIR"))
    writable_inputs: tuple[str, ...] = _declare((), make_list_parser(parse_str))
    env_vars: Mapping[str, str] = _declare(frozendict(), parsers.parse_env_vars)
    secrets: tuple[Secret, ...] = _declare((), make_list_parser(make_coercing_parser(Secret)))
    pod_template: str | PodTemplate | None = _declare(
        None, make_type_parser(str, PodTemplate), get_key_data=_get_pod_spec
    )
    resources: Resources = _declare_for_backend(
        Resources(), parsers.parse_resources, get_key_data=attrgetter("accelerator")
    )
    service_account: str | None = _declare_for_backend(None, parse_str)
    network: str | None = _declare_for_backend(None, parse_str)
    user: str | None = _declare_for_backend(None, parsers.parse_user)
    workdir: str | None = _declare_for_backend(None, parse_container_path)
    entrypoint: tuple[str, ...] | None = _declare_for_backend(None, parsers.parse_entrypoint, in_container_key=False)
    mounts: tuple[Mount, ...] = _declare_for_backend((), parsers.parse_mounts, get_key_data=_describe_keyed_mounts)
    sandbox: Sandbox | None = _declare_for_backend(None, parsers.parse_sandbox, get_key_data=bool)
    platform: str | None = _declare_for_backend(None, parse_str)
    # The cache key includes only the entry of the backend in use.
    backend_options: Mapping[str, Mapping[str, Any]] = _declare(
        frozendict(), parsers.parse_backend_options, in_cache_key=False
    )

    # The remaining options change nothing that the command can observe, beyond the image ID and the staged inputs.
    pull: Pull = _declare_for_backend("missing", make_choice_parser("missing", "always", "never"), in_keys=False)
    reuse: bool = _declare_for_backend(False, parse_bool, in_keys=False)
    backend: str | None = _declare(None, parse_str, in_keys=False)
    retries: RetryStrategy = _declare(RetryStrategy(0), make_coercing_parser(RetryStrategy), in_keys=False)
    timeout: Timeout = _declare(Timeout(), make_coercing_parser(Timeout), in_keys=False)
    cache: Cache = _declare(Cache("disable"), make_coercing_parser(Cache), in_keys=False)
    interruptible: bool = _declare(False, parse_bool, in_keys=False)
    detach: bool = _declare(True, parse_bool, in_keys=False)
    local_logs: bool = _declare(True, parse_bool, in_keys=False)
    label: str | None = _declare(None, parse_str, in_keys=False)
    output_dir: str | None = _declare(None, parsers.parse_location, in_keys=False)
    engine: TypeEngine | None = _declare(None, make_type_parser(TypeEngine), in_keys=False)

    plugin_options: Mapping[str, Any] = frozendict()

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Options:
        """Validate and normalize the options in `arguments`. None selects the default."""
        options = cls(
            **{
                name: _SPECS[name].parse(name, value)
                for name, value in arguments.items()
                if name in _SPECS and value is not None
            }
        )
        if plugin_specs := {name: options._load_spec(name) for name in sorted(arguments.keys() - _SPECS.keys())}:
            values = {
                name: spec.parse(name, arguments[name])
                for name, spec in plugin_specs.items()
                if arguments[name] is not None
            }
            options = replace(options, plugin_options=frozendict(values))
        options._check_directories()
        options._check_sandbox()
        options.check_retries()
        return options

    if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute name.

        def __getattr__(self, name):
            if name.startswith("_") or name not in self.plugins.list_names(_HOOK):
                raise AttributeError(f"there is no option {name!r}")
            return self.plugin_options.get(name, self._load_spec(name).default)

    @property
    def plugins(self) -> Plugins:
        """The registry of `engine`, or else the default registry."""
        return self.engine.plugins if self.engine else Plugins.default()

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by name."""
        return {name: value for name, spec, value in self._items if value != spec.default}

    def list_backend_options(self) -> list[str]:
        """Return the names of the options that are set, and that a backend must either apply or reject."""
        return [name for name, spec, value in self._items if spec.is_backend_option and value != spec.default]

    def apply_sandbox(self) -> Options:
        """Return the effective options: the sandbox, if any, supplies the default user, memory and timeout."""
        if self.sandbox is None:
            return self
        return replace(
            self,
            user=f"{self.user}:65534" if self.user and ":" not in self.user else self.user or NOBODY_USER,
            resources=replace(self.resources, memory=self.resources.memory or self.sandbox.memory),
            timeout=replace(self.timeout, max_runtime=self.timeout.max_runtime or self.sandbox.timeout),
        )

    @cached_property
    def cache_key(self) -> dict[str, Any]:
        """The options' part of the cache key. It omits defaults, so declaring a new option invalidates no entry."""
        return {
            name: data
            for name, spec, value in self._items
            if spec.in_cache_key and (data := spec.get_key_data(value)) != spec.get_key_data(spec.default)
        }

    @cached_property
    def container_key(self) -> str:
        """A string that is equal for two tasks if their options allow them to share a warm container."""
        return repr([(name, value) for name, spec, value in self._items if spec.in_container_key])

    @cached_property
    def _items(self) -> list[tuple[str, OptionSpec, Any]]:
        core_items = [(name, spec, getattr(self, name)) for name, spec in _SPECS.items()]
        return core_items + [(name, self._load_spec(name), value) for name, value in self.plugin_options.items()]

    def _load_spec(self, name: str) -> OptionSpec:
        spec: OptionSpec | None = self.plugins.load_by_name(_HOOK, name)
        if spec is None and name in OptionArguments.__annotations__:
            raise PluginError(f"the option {name!r} requires the package dunnage-{name.partition('_')[0]}")
        if spec is None:
            hint = suggest_name(name, [*_SPECS, *self.plugins.list_names(_HOOK)])
            raise DefinitionError(f"there is no option {name!r}. {hint}{self.plugins.format_load_errors()}")
        return spec

    def check_retries(self) -> None:
        """Raise DefinitionError if `retries` multiplies an amount that is not set."""
        options = self.apply_sandbox()
        has_memory = options.resources.memory or isinstance(options.resources, ComputedResources)
        if self.retries.memory_factor != 1 and not has_memory:
            raise DefinitionError("retries with a memory_factor require an initial memory in resources")
        if self.retries.timeout_factor != 1 and not options.timeout.max_runtime:
            raise DefinitionError("retries with a timeout_factor require an initial timeout for the command")

    def _check_sandbox(self) -> None:
        if self.sandbox is None:
            return
        conflicts = {
            "reuse, which carries files from one call to the next": self.reuse,
            f"network={self.network!r}": self.network not in (None, "none"),
            # A user name could map to uid 0 in the image.
            f"user={self.user!r}: give a uid, or 'uid:gid', above 0": not re.fullmatch(
                _NON_ROOT_IDS, self.user or NOBODY_USER
            ),
            "a mount that is writable": not all(mount.read_only for mount in self.mounts),
        }
        for conflict in filter(conflicts.get, conflicts):
            raise DefinitionError(f"sandbox cannot be combined with {conflict}")

    def _check_directories(self) -> None:
        data_directories = {"input_data_dir": self.input_data_dir, "output_data_dir": self.output_data_dir}
        paths = data_directories | {f"mount {index}": mount.target for index, mount in enumerate(self.mounts)}
        for name, directory in data_directories.items():
            for other_name, path in paths.items():
                if other_name != name and f"{path}/".startswith(f"{directory.rstrip('/')}/"):
                    raise DefinitionError(f"{other_name} ({path}) must be outside {name} ({directory})")


_SPECS: dict[str, OptionSpec] = {
    option.name: option.metadata[OptionSpec] for option in fields(Options) if option.metadata
}


class OptionArguments(TypedDict, total=False):
    """The types that each option accepts, for type checkers."""

    input_data_dir: StrPath | None
    output_data_dir: StrPath | None
    metadata_format: str | None
    file_input_layout: Literal["DIRECT", "NAMED_DIR"] | None
    local_logs: bool | None
    resources: Resources | Callable[..., Resources] | None
    label: str | None
    retries: int | RetryStrategy | None
    timeout: Duration | Timeout | None
    cache: Literal["auto", "disable"] | Cache | None
    env_vars: Mapping[str, str] | None
    secrets: str | Secret | Iterable[str | Secret] | None
    service_account: str | None
    interruptible: bool | None
    detach: bool | None
    pod_template: str | PodTemplate | None
    backend: str | None
    reuse: bool | None
    network: str | None
    user: str | int | None
    workdir: StrPath | None
    entrypoint: str | Sequence[str] | None
    mounts: Mapping[Any, str] | Iterable[Mount] | None
    pull: Pull | None
    sandbox: bool | Sandbox | None
    platform: str | None
    writable_inputs: str | Iterable[str] | None
    output_dir: StrPath | None
    publish: Mapping[str, StrPath] | None
    publish_root: StrPath | None
    publish_overwrite: bool | None
    backend_options: Mapping[str, Mapping[str, Any]] | None
    engine: TypeEngine | None
