"""The local directories that back a container's input and output directories."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from dunnage._execution.request import Request
from dunnage._staging.inputs.sources import Source
from dunnage._system import scratch
from dunnage._system.copying import write_all
from dunnage._system.home import temporary_root
from dunnage._system.threads import COPY_THREAD_COUNT, map_in_batches
from dunnage.backends._sources import copy_source
lazy from dunnage.backends._background_removal import remove_in_background

_SLOW_TO_DELETE = 5000  # More copied sources than this are deleted in the background.


class Workspace:
    """A private local directory for one attempt, from which the core reads the outputs.

    Attributes:
        root: The directory. A backend may store additional files in it.
        inputs: The local path of the command's input directory.
        outputs: The local path of the command's output directory.
        mount_points: Maps the inode of each mount point in the input directory to the path that is mounted on it.
        other_directories: Local directories on the other disks that the command writes to, as for its `/tmp`.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.inputs = f"{root}/inputs"
        self.outputs = f"{root}/outputs"
        self.mount_points: dict[int, str] = {}
        self.other_directories: Sequence[str] = ()
        self._copied_source_count = 0

    def create(self) -> None:
        """Create the directories. `inputs` and `outputs` are world-writable."""
        os.mkdir(self.root, 0o700)
        _create_world_writable_directory(self.inputs)
        _create_world_writable_directory(self.outputs)

    def write_files(self, files: Mapping[str, bytes | None]) -> None:
        """Write `files`, which has the format of `Request.files`, to the input directory."""
        for target, content in files.items():
            if content is None:
                _create_world_writable_directory(f"{self.inputs}/{target}")
            else:
                write_world_readable_file(f"{self.inputs}/{target}", content)

    def create_directories(self, request: Request) -> None:
        """Create `request.output_directories`, and the working directory if it is below the input or output directory.

        Call it after the inputs are staged. An engine would create a working directory that only root can write to.
        """
        options = request.options
        for name in request.output_directories:
            _create_world_writable_directory(f"{self.outputs}/{name}")
        for container_path, path in ((options.input_data_dir, self.inputs), (options.output_data_dir, self.outputs)):
            if options.workdir and options.workdir.startswith(f"{container_path}/"):
                for name in options.workdir.removeprefix(f"{container_path}/").split("/"):
                    path = f"{path}/{name}"
                    if not os.path.lexists(path):
                        _create_world_writable_directory(path)
                    elif os.path.islink(path) or os.lstat(path).st_ino in self.mount_points:
                        break

    def copy_source(self, source: Source, *, for_any_user: bool = False) -> None:
        """Copy `source` to its target in the input directory. `for_any_user` makes a private file world-readable."""
        copy_source(source, f"{self.inputs}/{source.target}", for_any_user=for_any_user)

    def copy_sources(self, sources: Sequence[Source], *, for_any_user: bool = False) -> None:
        """Copy `sources` concurrently, as `copy_source` does."""
        self._copied_source_count = len(sources)
        map_in_batches(partial(self.copy_source, for_any_user=for_any_user), sources, COPY_THREAD_COUNT)

    def remove(self) -> None:
        """Delete the directory tree. Thousands of copied inputs may be deleted in the background."""
        if self._copied_source_count > _SLOW_TO_DELETE and not temporary_root.get():
            remove_in_background(self.inputs)
        scratch.remove_path(self.root)


def write_world_readable_file(path: str, content: bytes) -> None:
    """Create a file with mode 0o644, regardless of the umask. The workspace's root excludes other local users."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    try:
        os.fchmod(descriptor, 0o644)
        write_all(descriptor, content)
    finally:
        os.close(descriptor)


def _create_world_writable_directory(path: str) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    os.chmod(path, 0o777)
