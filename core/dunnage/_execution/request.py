"""The values that the core and a backend exchange."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dunnage._definition.options import Options
from dunnage._definition.secrets import Secret
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage._staging.inputs.sources import Source
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage.storage._transfers import Storage


@dataclass(frozen=True)
class Capacity:
    """The size of the machine that runs a backend's commands. Calls start as their resources fit in it.

    Attributes:
        cpu: Its processors.
        memory: Its memory, in bytes.
        gpus: How many GPUs it is known to have.
    """

    cpu: float
    memory: int
    gpus: int


@dataclass(frozen=True)
class ResolvedImage:
    """An image as the backend resolved it.

    Attributes:
        id: What identifies its content on this backend. It must change when the content does.
        entrypoint: Its ENTRYPOINT.
        command: Its CMD.
        user: Its USER, or "" for root.
        env: Its ENV, as `NAME=value` items.
        volumes: The directories that it declares with VOLUME.
        reference: How the backend names it when it runs it, such as a path, if that is not by its id.
        portable_id: What identifies its content and platform on every backend, if that is known.
    """

    id: str
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    user: str = ""
    env: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    reference: str = ""
    portable_id: str = ""

    @property
    def identity(self) -> str:
        """What stands for the image in the cache key: `portable_id`, or else `id`."""
        return self.portable_id or self.id


@dataclass(frozen=True)
class Request:
    """One attempt at a call, with its templates already expanded.

    Attributes:
        task: The task's name.
        image: What `Backend.resolve` returned.
        options: The task's options.
        entrypoint: What replaces the image's ENTRYPOINT, or None to keep it.
        arguments: What follows the entrypoint. `argv` is the complete command line.
        variables: Environment variables that carry this call's values, in addition to `options.env_vars`.
        files: The content of the input directory, by relative path. None is a directory, and precedes its entries.
        sources: The caller's files and directories, to be mounted or copied into the input directory.
        scratch: An unused local path for this attempt's `Workspace`.
        storage: Reads and writes URIs.
        secrets: The value of each secret. It is empty for a backend that runs in a cluster.
        output_directories: The empty directories that must exist in the output directory when the command starts.
        gpus: The indices of the GPUs that the call was granted. If it is empty, the backend chooses.
        backend_options: This backend's entry in the task's `backend_options`.
        remote: The call's remote inputs, for a backend that fetches them itself.
        is_only_call: Whether this is the process's only unfinished call, so shared resources may not be needed.
        check_script: Takes the outcome, the files and the logs, and raises if an entrypoint skipped the script.
        job_key: The cache key if the call is detached, by which a later process adopts its job. Otherwise it is "".
        run_id: The `run` of the call's record.
        label: The `label` of the call's record.
        check_inputs: Raises InputError if a local input has changed since the call was made.
    """

    task: str
    image: ResolvedImage
    options: Options
    entrypoint: Sequence[str] | None
    arguments: Sequence[str]
    variables: Mapping[str, str]
    files: Mapping[str, bytes | None]
    sources: Sequence[Source]
    scratch: str
    storage: Storage
    secrets: Mapping[Secret, bytes] = field(repr=False, default_factory=dict)
    output_directories: Sequence[str] = ()
    gpus: Sequence[int] = ()
    backend_options: Mapping[str, Any] = field(default_factory=dict)
    remote: RemoteInputs | None = field(repr=False, default=None)
    is_only_call: bool = True
    check_script: Callable[[Outcome, ContainerFileSystem, str], None] | None = field(repr=False, default=None)
    job_key: str = ""
    run_id: str = ""
    label: str = ""
    check_inputs: Callable[[], None] = field(repr=False, default_factory=lambda: lambda: None)

    @property
    def argv(self) -> list[str]:
        """The complete command line, as far as the image is known."""
        if self.entrypoint is not None:
            return [*self.entrypoint, *self.arguments]
        return [*self.image.entrypoint, *(self.arguments or self.image.command)]

    @property
    def runs_as_root(self) -> bool:
        """False if the task or its image names another user, who may be unable to read the caller's files."""
        return (self.options.user or self.image.user).partition(":")[0] in ("", "0", "root")

    @property
    def environment(self) -> dict[str, str]:
        """All the variables that the task sets: its `env_vars`, its secrets and this call's values."""
        return {**self.options.env_vars, **self.secret_variables, **self.variables}

    @property
    def secret_variables(self) -> dict[str, str]:
        """The secrets that are passed as environment variables, by variable."""
        return {secret.variable: value.decode() for secret, value in self.secrets.items() if secret.variable}


@dataclass(frozen=True)
class Outcome:
    """How a command ended.

    Attributes:
        exit_code: Its exit status, which is 128 plus the number of the signal if one killed it.
        oom_killed: Whether any of its processes was killed for lack of memory, whatever the exit status.
        logs_are_complete: False if some of what it printed may have been lost.
        peak_memory: Its peak memory in bytes, or None if the backend cannot measure it.
        disk_was_full: Whether the disk of its outputs was full at some time while it ran.
        cpu_seconds: The user and system CPU time of all its processes, or None if the backend cannot measure it.
    """

    exit_code: int
    oom_killed: bool = False
    logs_are_complete: bool = True
    peak_memory: int | None = None
    disk_was_full: bool = False
    cpu_seconds: float | None = None
