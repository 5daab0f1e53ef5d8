"""The classes that a backend or an image builder implements."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from dunnage._definition.images import Image
from dunnage._definition.options import Options
from dunnage._definition.streams import Stream
from dunnage._execution.events import OneShotEvent
from dunnage._execution.request import Capacity, Outcome, Request, ResolvedImage
from dunnage._staging.inputs.plan import InputPlan
from dunnage._staging.outputs.file_system import ContainerFileSystem, RemoteFiles
from dunnage.errors import DefinitionError, ImageError
from dunnage.plugins import Plugins
lazy from dunnage._system.progress import Progress

is_lookup_only = ContextVar("is_lookup_only", default=False)


class ImageUnavailable(ImageError):
    """Resolving the image requires a side effect, and `is_lookup_only` is set."""


def check_image_step(description: str) -> None:
    """Call this before a step of image resolution that has side effects. It raises under `dunnage plan`."""
    if is_lookup_only.get():
        raise ImageUnavailable(description)


@dataclass(frozen=True)
class ImageMonitor:
    """Reports the progress of a pull or a build to the calls that wait for it, and lets them cancel it.

    Attributes:
        check: Raises if the image is no longer needed.
        log_message: Takes a line for the log.
        plugins: The registry whose plugins display progress.
    """

    check: Callable[[], None]
    log_message: Callable[[str], None]
    plugins: Plugins

    def resolve(self, backend: Backend, reference: str, options: Options) -> ResolvedImage:
        """Resolve `reference` on `backend`, and report the progress of any pull."""
        pull: Progress | None = None

        def report_progress(done: int, total: int | None) -> None:
            nonlocal pull
            self.check()
            if total == 0:
                return
            if pull is None:
                check_image_step(f"{reference} must be pulled")
                self.log_message(f"Pulling {reference}")
                pull = Progress(f"Pulling {reference}", total, self.plugins).__enter__()
            pull.total, pull.done = total, done

        try:
            return backend.resolve(reference, options, report_progress)
        finally:
            if pull:
                pull.__exit__()


class ImageBuilder(ABC):
    """Builds the image of one recipe, for a task with these options. Each method raises ImageError on failure.

    A source or the base may change at any time, so each method rechecks them, and does only the missing work.
    """

    def __init__(self, image: Image, options: Options) -> None:
        self.image = image
        self.options = options

    @abstractmethod
    def build(self, monitor: ImageMonitor, backend: Backend | None = None) -> ResolvedImage:
        """Build the image in the engine of `backend` or, if that is None, in the first available engine."""

    @abstractmethod
    def save(self, monitor: ImageMonitor, built: ResolvedImage, path: str) -> None:
        """Write an image that `build` returned with no backend to `path`, in the format of `docker save`."""

    @abstractmethod
    def push(self, monitor: ImageMonitor) -> str:
        """Push the image to the recipe's registry, and return its reference there."""


PullProgress = Callable[[int, int | None], None]
"""Takes the bytes pulled and the bytes expected: None if unknown, 0 if no pull runs. It raises on cancellation."""


class Monitor(Protocol):
    """Receives the events of a running handle."""

    @property
    def is_detaching(self) -> bool:
        """Whether the call was stopped only because the process is ending, so that a detached job must be left."""

    def assigned(self, job_id: str, node: str = "") -> None:
        """Report the id of the cluster job, and its node once that is known."""

    def log_message(self, message: str) -> None:
        """Add a line from the backend to the call's log."""

    def started(self) -> None:
        """Report that the command is about to run, which starts its timeout."""

    def ended(self) -> None:
        """Report that the command has exited, which stops its timeout. The backend may still have work to do."""

    def waiting(self, reason: str) -> None:
        """Report why the command has not started yet."""

    def add_secrets(self, secrets: Iterable[bytes]) -> None:
        """Redact secrets that the backend read itself from logs and errors."""

    def log(self, stream: Stream, chunk: bytes) -> None:
        """Forward what the command printed, as it arrives."""


class WorkspaceLayout(Protocol):
    """What the core reads of an attempt's local directory. `dunnage.backends.Workspace` implements it."""

    root: str
    outputs: str
    mount_points: dict[int, str]


class Handle(RemoteFiles, ABC):
    """One attempt. The core calls `start` and `run`, reads the outputs in `workspace`, and always calls `close`."""

    workspace: WorkspaceLayout

    measures_usage = True
    """A caller that ignores the outcome's `peak_memory` and `cpu_seconds` may clear it, to save their sampling."""

    def start(self, monitor: Monitor) -> Iterator[OneShotEvent]:
        """Do the part of `run` that waits for a cluster. The call occupies no thread until each yielded event is set.

        `stop` must set the pending event. The code between two events shares a bounded pool of threads.
        """
        yield from ()

    @abstractmethod
    def run(self, monitor: Monitor) -> Outcome:
        """Stage the inputs, run the command, and return once it and all that it started have ended."""

    @abstractmethod
    def stop(self) -> None:
        """Make `run` return or raise soon. It may be called from any thread at any time, and must not block."""

    def open_file_system(self, directories: Mapping[str, str]) -> ContainerFileSystem:
        """Return the finished command's files. `directories` is as in `ContainerFileSystem`."""
        return ContainerFileSystem(self.workspace.root, directories, self.workspace.mount_points, self)

    def salvage(self) -> None:
        """Kill the command, and leave what it wrote readable in `workspace.outputs`, as partial outputs.

        It is called before `close` if `run` raised or was stopped, whatever state `run` reached. It does what it can in
        a bounded time, and does not raise. `workspace.outputs` may not exist afterwards.
        """

    @abstractmethod
    def close(self) -> None:
        """Kill whatever still runs and remove it, whatever state `run` reached."""


class Backend(ABC):
    """Runs requests, from many threads at once. Its constructor raises BackendUnavailable if it cannot."""

    options: ClassVar[frozenset[str]] = frozenset()
    """The options that it applies, such as `resources`, `mounts` or `sandbox`. A task that sets another is rejected."""

    placement_options: ClassVar[frozenset[str]] = frozenset()
    """Which of its `backend_options` only select where a call runs, and so are omitted from the cache key."""

    environment: ClassVar[tuple[str, ...]] = ()
    """The environment variables that configure its connection. When one changes, a new instance is created."""

    runs_in_cluster: ClassVar[bool] = False
    """If so, it receives remote sources as URIs, and reads secrets itself."""

    detaches_jobs: ClassVar[bool] = False
    """If so, a cached call gets a `Request.job_key`. `dunnage.backends.ClusterBackend` sets it."""

    concurrency: int = max(8, os.cpu_count() or 1)
    """How many calls run at once, unless a map sets its `concurrency`."""

    @abstractmethod
    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        """Find an image, pulling it as `options.pull` says. Raises ImageError."""

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        """Find the image of a recipe. By default it is pushed to the recipe's registry, and resolved from there."""
        return monitor.resolve(self, builder.push(monitor), options)

    def resolve_programs(self, image: ResolvedImage, tokens: Sequence[str], options: Options) -> ResolvedImage:
        """Return `image`, with an id that also covers any programs outside it that the command's `tokens` name."""
        return image

    def resolve_inputs(
        self, image: ResolvedImage, tokens: Sequence[str], options: Options, inputs: InputPlan
    ) -> ResolvedImage:
        """Return `image`, with an id that also covers any files outside it that the text of `inputs` names."""
        return image

    @abstractmethod
    def prepare(self, request: Request) -> Handle:
        """Return a handle for `request`, without starting anything."""

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise DefinitionError if this backend's entry in `backend_options` is invalid. By default it takes none."""
        if options:
            raise DefinitionError(f"this backend takes no backend_options, but was given {', '.join(options)}")

    def capacity(self) -> Capacity | None:
        """Return the size of the machine, or None if the backend schedules commands itself, as a cluster does."""
        return None

    def count_calls_per_job(self, options: Options) -> int:
        """Return how many calls with these options together count as one against `concurrency`."""
        return 1

    def try_lock_job(self, job_key: str) -> Callable[[], None] | None:
        """Become the only driver of a detached job. Return a function that unlocks it, or None if it has a driver."""
        return lambda: None

    def open_shell(self, request: Request) -> int:
        """Run the request's command, a shell, on the caller's terminal or pipes, and return its exit status."""
        raise DefinitionError("this backend cannot open a shell. Use one that runs on this machine, such as docker.")

    def get_data_directories(self, scratch: str) -> tuple[str, str] | None:
        """Return the actual input and output directories, if the backend has no mount namespace."""
        return None

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        """Remove the containers whose owner (see `current_owner`) matches `is_orphan`, and return their number."""
        return 0

    def describe(self) -> str:
        """Return a short description of what it is connected to."""
        return ""

    def close(self) -> None:
        """Release all that outlives a call."""
        return
