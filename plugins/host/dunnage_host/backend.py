"""Run the command as a local process. The image is ignored, and nothing is isolated."""

import hashlib
import os
import shlex
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from dunnage import Options
from dunnage.backends import (
    Capacity,
    Command,
    ImageBuilder,
    ImageMonitor,
    ProcessBackend,
    PullProgress,
    Request,
    ResolvedImage,
    Workspace,
)
from dunnage.errors import DefinitionError
from dunnage.hookspecs import InputPlan
from dunnage_host.data import find_command_paths, find_prefixes, list_data_versions
from dunnage_host.environment import KEYED_VARIABLES, UNKEYED_VARIABLES, read_variables
from dunnage_host.programs import ProgramIndex, find_named_paths


@dataclass(frozen=True)
class HostImage(ResolvedImage):
    """This machine, in the role of an image.

    Attributes:
        variables: The inherited environment variables that the id covers.
    """

    variables: Mapping[str, str] = field(default=frozendict(), repr=False)


class HostBackend(ProcessBackend):
    """Runs a task's command with the locally installed programs."""

    options = frozenset({"workdir", "entrypoint", "pull", "resources"})
    environment = ("CUDA_VISIBLE_DEVICES",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._symlink_directory: tempfile.TemporaryDirectory[str] | None = None
        self._program_index = ProgramIndex()
        visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._visible_gpus = None if visible_gpus is None else list(filter(None, visible_gpus.split(",")))

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        if any(secret.mount for secret in options.secrets):
            raise DefinitionError(
                "the host backend cannot apply the option secrets with a mount; use an environment variable"
            )
        image_id = f"host {os.uname().nodename}"
        if options.cache.behavior != "auto":  # No cache key includes the id.
            return ResolvedImage(image_id)
        return HostImage(image_id, variables=frozendict(read_variables(KEYED_VARIABLES)))

    def resolve_programs(self, image: ResolvedImage, tokens: Sequence[str], options: Options) -> ResolvedImage:
        if not isinstance(image, HostImage):
            return image
        variables = frozendict({**image.variables, **options.env_vars})
        # A variable of the task may name a program. The directories in its PATH are searched anyway.
        values = [value for name, value in options.env_vars.items() if name != "PATH"]
        all_tokens = (*(options.entrypoint or ()), *tokens, *values)
        digest = self._program_index.compute_digest(all_tokens, variables, options.workdir)
        data_tokens = tuple(token for token in all_tokens if token != options.env_vars.get("TMPDIR"))
        versions = list_data_versions(*find_command_paths(data_tokens, variables, options.workdir))
        return _extend_id(replace(image, id=f"{image.id} {digest}"), versions)

    def resolve_inputs(
        self, image: ResolvedImage, tokens: Sequence[str], options: Options, inputs: InputPlan
    ) -> ResolvedImage:
        if not isinstance(image, HostImage):
            return image
        texts = list(_list_texts([inputs[name].data for name in inputs.keys() - options.cache.ignored_inputs]))
        variables = frozendict({**image.variables, **options.env_vars})
        image = _extend_id(image, list_data_versions(find_prefixes(texts, variables)))
        if not (paths := find_named_paths(texts, variables, options.workdir)):
            return image
        compute_digest = partial(self._program_index.compute_digest, tuple(tokens), variables, options.workdir)
        digests = set(map(compute_digest, paths)) - {compute_digest(os.devnull)}  # A path may lead to no keyed file.
        return _extend_id(image, sorted(digests))

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        return monitor.resolve(self, "", options)  # The image is ignored, so it is not built.

    def command(self, request: Request, workspace: Workspace) -> Command:
        if not request.argv:
            raise DefinitionError(f"task {request.task!r} has no command")
        workspace.write_files(request.files)
        workspace.copy_sources(request.sources)  # Only a copy protects the caller's files from modification.
        workspace.create_directories(request)
        default_workdir = f"{workspace.root}/work"
        os.mkdir(default_workdir)
        environment = self._build_environment(request)
        workspace.other_directories = [environment.get("TMPDIR") or "/tmp", *filter(None, [request.options.workdir])]
        return Command(request.argv, environment, request.options.workdir or default_workdir)

    def capacity(self) -> Capacity | None:
        capacity = super().capacity()
        if capacity and self._visible_gpus is not None:
            return replace(capacity, gpus=len(self._visible_gpus))
        return capacity

    def get_data_directories(self, scratch: str) -> tuple[str, str]:
        # Scripts use these paths unquoted, and the default home on macOS contains a space.
        if shlex.quote(scratch) != scratch:
            parent, name = os.path.split(scratch)
            with self._lock:
                if self._symlink_directory is None:
                    self._symlink_directory = tempfile.TemporaryDirectory(prefix="dunnage-host-")
                    os.symlink(parent, f"{self._symlink_directory.name}/work")
            scratch = f"{self._symlink_directory.name}/work/{name}"
        workspace = Workspace(scratch)
        return workspace.inputs, workspace.outputs

    def describe(self) -> str:
        return "this machine's own tools, with no container"

    def _build_environment(self, request: Request) -> dict[str, str]:
        if isinstance(request.image, HostImage):
            variables = {**read_variables(UNKEYED_VARIABLES), **request.image.variables}
        else:
            variables = dict(os.environ)
        if request.gpus:
            gpus = [self._visible_gpus[index] if self._visible_gpus else str(index) for index in request.gpus]
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        return variables | request.environment


def _extend_id(image: HostImage, parts: Sequence[str]) -> HostImage:
    """Return `image` with an id that also covers `parts`, if there are any."""
    digest = hashlib.sha256(os.fsencode("".join(parts))).hexdigest()
    return replace(image, id=f"{image.id} {digest}") if parts else image


def _list_texts(data: object) -> Iterator[str]:
    """Yield the strings in JSON `data`."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, list | dict):
        for item in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from _list_texts(item)
