"""A container that serves calls sequentially, and presents each call's files as a new container would.

Linux allows renaming a file that is a mount point in another mount namespace, and the mount moves with it. So the mount
points of inputs are stored outside the input directory, and are renamed to their targets for the duration of a call.
Inputs can therefore differ in name and number between calls, and still be read-only inside a writable directory.
"""

import os
from dataclasses import replace
from itertools import chain

from dunnage._execution.request import Request
from dunnage._staging.inputs.sources import Source
from dunnage._system import scratch
from dunnage.backends._mounts import prepare_common_binds, prepare_input_bind
from dunnage.backends._workspace import Workspace
from dunnage.backends.engine import _shell as shell
from dunnage.backends.engine._container import Container
from dunnage.backends.engine._warm_inputs import InputLayout, Slot, clear_directory, get_file_id

_IDLE_TIMEOUT_SECONDS = 60.0


class ReuseUnsupportedError(Exception):
    """The calls of an image must run cold. The message gives the reason."""


class WarmContainer:
    def __init__(self, container: Container, layout: InputLayout) -> None:
        self.container = container
        self.workspace = Workspace(scratch.make_scratch_path())
        self._initial_layout = layout
        self._slots_by_is_dir: dict[bool, list[Slot]] = {False: [], True: []}
        self._idle_mount_points: dict[str, list[str]] = {}  # keyed by the mount's source path
        self._active_mount_points: list[tuple[str, str]] = []  # (path in the input directory, idle path)

    def start(self, request: Request) -> None:
        workspace, layout, container = self.workspace, self._initial_layout, self.container
        workspace.create()
        self._initial_directory_metadata = self._get_directory_metadata()
        sources = self._create_slots(layout) + [(source.location, source.is_dir) for source in layout.mounted_sources]
        binds = prepare_common_binds(request, workspace)
        for index, (location, is_dir) in enumerate(sources):
            binds.append(prepare_input_bind(request, workspace, Source(location, f".mount-{index}", is_dir)))
        options = replace(request.options, workdir=None) if get_per_call_workdir(request) else request.options
        shell_request = replace(request, options=options, variables={})
        container.create(shell_request, shell.SHELL_ARGV, binds, workspace, stdin=True)
        if not shell.start_shell(container, has_memory_limit=options.resources.memory_limit is not None):
            raise ReuseUnsupportedError("its image has no working /bin/sh")
        for index, (location, _) in enumerate(sources):
            idle_path = f"{workspace.root}/mount-{index}"
            os.rename(f"{workspace.inputs}/.mount-{index}", idle_path)
            self._idle_mount_points.setdefault(location, []).append(idle_path)
        if sources and not self._can_rename_mount_points(request):
            raise ReuseUnsupportedError("its container's mounts do not follow a rename of their mount points")
        if not container.memory_meter.cgroup:
            container.memory_meter.locate_cgroup()
        container.memory_meter.measure_peak()  # This excludes the container's startup from the first call's peak.

    def can_serve(self, layout: InputLayout) -> bool:
        return layout.key == self._initial_layout.key and all(
            layout.count_required_slots(is_dir) <= len(slots) for is_dir, slots in self._slots_by_is_dir.items()
        )

    def stage_inputs(self, request: Request, layout: InputLayout) -> None:
        for_any_user = not request.runs_as_root
        self.workspace.write_files(request.files)
        self.workspace.copy_sources(layout.copied_sources, for_any_user=for_any_user)
        free_slots = {is_dir: iter(slots) for is_dir, slots in self._slots_by_is_dir.items()}
        for source in layout.slot_sources:
            slot = next(free_slots[source.is_dir])
            slot.copy_source(source, for_any_user=for_any_user)
            self._activate_mount(slot.path, source.target)
        for source in layout.mounted_sources:
            self._activate_mount(source.location, source.target)
        self.workspace.create_directories(request)

    def reset_workspace(self) -> bool:
        """Empty the input and output directories. Return False if they cannot be restored to their initial state.

        A container that serves temporary calls keeps no copy of their inputs either.
        """
        layout = self._initial_layout
        slots = chain(*self._slots_by_is_dir.values()) if layout.temporary_root else ()
        try:
            return (
                not layout.pins_temporary_files
                and self._get_directory_metadata() == self._initial_directory_metadata
                and self._deactivate_mounts()
                and all(slot.erase() for slot in slots)
                and clear_directory(self.workspace.inputs)
                and clear_directory(self.workspace.outputs)
            )
        except OSError:
            return False

    def is_usable(self) -> bool:
        return self.container.streams.is_idle() and os.path.isdir(self.workspace.outputs)

    def has_expired(self, idle_seconds: float) -> bool:
        """Return whether the container has been idle too long, or pins the disk space of a deleted input."""
        return idle_seconds > _IDLE_TIMEOUT_SECONDS or any(
            get_file_id(path) != file_id for path, file_id in self._initial_layout.pinned_file_ids.items()
        )

    def remove(self) -> None:
        self.container.remove()
        self.workspace.remove()

    def _create_slots(self, layout: InputLayout) -> list[tuple[str, bool]]:
        """Create the slots, and return `(path, is_dir)` for each.

        Each count is rounded up to a power of two, so that lists of many lengths need few containers.
        """
        for is_dir, slots in self._slots_by_is_dir.items():
            required_count = layout.count_required_slots(is_dir)
            if not is_dir and (layout.slot_sources or layout.mounted_sources):
                required_count = max(required_count, 1)  # `_can_rename_mount_points` needs a file slot.
            for index in range(required_count and 1 << (required_count - 1).bit_length()):
                slots.append(Slot(f"{self.workspace.root}/{'folder' if is_dir else 'file'}-slot-{index}", is_dir))
        return [(slot.path, is_dir) for is_dir, slots in self._slots_by_is_dir.items() for slot in slots]

    def _can_rename_mount_points(self, request: Request) -> bool:
        """Return whether a mount follows a rename. A new file slot has content, while its mount point is empty."""
        self._activate_mount(self._slots_by_is_dir[False][0].path, "moved")
        container_path = f"{request.options.input_data_dir}/moved"
        return shell.is_nonempty_file(self.container, container_path) and self._deactivate_mounts()

    def _activate_mount(self, source_path: str, target: str) -> None:
        """Rename an idle mount point of `source_path` to `target` in the input directory."""
        idle_path = self._idle_mount_points[source_path].pop()
        active_path = f"{self.workspace.inputs}/{target}"
        os.rename(idle_path, active_path)
        self._active_mount_points.append((active_path, idle_path))

    def _deactivate_mounts(self) -> bool:
        """Rename the active mount points out of the input directory. Return False if one has been replaced."""
        input_device = self._initial_directory_metadata[0][0]
        while self._active_mount_points:
            active_path, idle_path = self._active_mount_points.pop()
            # The command may have replaced a parent directory, even with a symlink to one of the caller's directories.
            status = os.lstat(active_path)
            source_path = self.workspace.mount_points.get(status.st_ino)
            if source_path is None or status.st_dev != input_device:
                return False
            os.rename(active_path, idle_path)
            self._idle_mount_points[source_path].append(idle_path)
        return True

    def _get_directory_metadata(self) -> list[tuple[int, ...]]:
        statuses = map(os.stat, (self.workspace.inputs, self.workspace.outputs))
        return [(status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid) for status in statuses]


def get_per_call_workdir(request: Request) -> str | None:
    """Return `workdir` if it is recreated for each call, in which case the shell cannot remain in it."""
    options = request.options
    prefixes = (f"{options.input_data_dir}/", f"{options.output_data_dir}/")
    return options.workdir if options.workdir and options.workdir.startswith(prefixes) else None
