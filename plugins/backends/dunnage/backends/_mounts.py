"""Decide which inputs are bind-mounted and which are copied, for a container that can access local files."""

import os
from functools import cache
from itertools import compress
from typing import NamedTuple

from dunnage._execution.request import Request
from dunnage._staging.inputs.sources import Source
from dunnage.backends._sources import copy_source, get_size_within, is_readable_by_all
from dunnage.backends._workspace import Workspace, write_world_readable_file

# Engines slow down beyond a few hundred mounts, so a request with more sources has its small ones copied.
_MAX_MOUNT_COUNT = 256
_MAX_SMALL_SOURCE_BYTES = 256 * 1024
_MAX_SMALL_SOURCE_ENTRIES = 8


class Bind(NamedTuple):
    """One bind mount.

    Attributes:
        source: The path on the machine that runs the container.
        target: The path in the container.
        read_only: Whether the mount is read-only.
        relabel: Whether `source` needs the container's SELinux label. It is set only for files that Dunnage created.
    """

    source: str
    target: str
    read_only: bool
    relabel: bool = False


def plan_mounts(
    request: Request, workspace: Workspace, *, copy_inputs: bool = False, confined: bool = True
) -> list[Bind]:
    """Stage the inputs of `request` in a newly created `workspace`, and return the container's mounts in order.

    The mounts cover the input and output directories, the caller's files, file secrets and the `mounts` option.

    Args:
        request: The attempt to stage.
        workspace: Its workspace, which must be empty.
        copy_inputs: Mount a new copy of each source, never the caller's file.
        confined: Whether SELinux confines the runtime's processes. If False, nothing is copied or relabelled for it.
    """
    binds = prepare_common_binds(request, workspace)
    workspace.write_files(request.files)
    for_any_user = not request.runs_as_root
    is_copied = [should_copy_source(source, request) for source in request.sources]
    workspace.copy_sources(list(compress(request.sources, is_copied)), for_any_user=for_any_user)
    for index, source in enumerate(request.sources):
        if is_copied[index]:
            continue
        location = source.location
        if copy_inputs or not can_read_in_place(source, request, confined=confined):
            location = f"{workspace.root}/copy-{index}"
            copy_source(source, location, for_any_user=for_any_user)
        binds.append(prepare_input_bind(request, workspace, Source(location, source.target, source.is_dir)))
    workspace.create_directories(request)
    return binds if confined else [bind._replace(relabel=False) for bind in binds]


def prepare_common_binds(request: Request, workspace: Workspace) -> list[Bind]:
    """Write the file secrets to `workspace`, and return the mounts that do not depend on a call's inputs."""
    relabel = is_selinux_enforcing()
    binds = [
        Bind(local_path, container_path, False, relabel)
        for container_path, local_path in get_shared_directories(request, workspace).items()
    ]
    for index, (secret, value) in enumerate(request.secrets.items()):
        if secret.path:
            local_path = f"{workspace.root}/secret-{index}"
            write_world_readable_file(local_path, value)
            binds.append(Bind(local_path, secret.path, True, relabel))
    return binds + get_option_binds(request)


def get_option_binds(request: Request) -> list[Bind]:
    """Return the mounts of the `mounts` option."""
    return [Bind(str(mount.source), mount.target, mount.read_only) for mount in request.options.mounts]


def prepare_input_bind(request: Request, workspace: Workspace, source: Source) -> Bind:
    """Create the mount point of `source`, which an engine would create as root, and return the mount."""
    workspace.write_files({source.target: None if source.is_dir else b""})
    workspace.mount_points[os.lstat(f"{workspace.inputs}/{source.target}").st_ino] = source.location
    relabel = is_selinux_enforcing() and source.location.startswith(f"{workspace.root}/")
    return Bind(source.location, f"{request.options.input_data_dir}/{source.target}", True, relabel)


def get_shared_directories(request: Request, workspace: Workspace) -> dict[str, str]:
    """Return a mapping from the container's input and output directories to their local paths."""
    return {request.options.input_data_dir: workspace.inputs, request.options.output_data_dir: workspace.outputs}


def should_copy_source(source: Source, request: Request) -> bool:
    """Return whether `source` is copied into the input directory instead of being mounted."""
    return source.writable or (
        len(request.sources) > _MAX_MOUNT_COUNT
        and "/" in source.target
        and get_size_within(source, _MAX_SMALL_SOURCE_BYTES, _MAX_SMALL_SOURCE_ENTRIES) is not None
    )


def can_read_in_place(source: Source, request: Request, *, confined: bool = True) -> bool:
    """Return whether the container can read the caller's file, whose SELinux label and mode are never changed."""
    return not (confined and is_selinux_enforcing()) and (request.runs_as_root or is_readable_by_all(source))


@cache
def is_selinux_enforcing() -> bool:
    try:
        with open("/sys/fs/selinux/enforce") as file:
            return file.read() == "1"
    except OSError:
        return False
