"""Start a container with `network="none"` without the engine's network setup, which is half of a short call's time.

The runtime still creates a namespace that has only a loopback interface, but nothing writes the resolver's files.
"""

import os
from collections.abc import Iterable

from dunnage._execution.request import Request
from dunnage.backends._mounts import Bind, is_selinux_enforcing
from dunnage.backends._workspace import Workspace, write_world_readable_file
from dunnage.backends.engine._api import Engine

_LOOPBACK_FILES = frozendict(
    {
        "/etc/hosts": b"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n",
        "/etc/resolv.conf": b"nameserver 192.0.2.1\n",  # Some libraries require one. This address is reserved.
    }
)


def should_skip_network_setup(engine: Engine, request: Request) -> bool:
    """Return whether the container of `request` can do without it, provided that the engine can mount local files."""
    options = request.options
    return options.network == "none" and not options.sandbox and engine.can_skip_network_setup()


def prepare_network_file_binds(
    workspace: Workspace, other_binds: Iterable[Bind], files: frozendict[str, bytes] = _LOOPBACK_FILES
) -> list[Bind]:
    """Return writable mounts of new copies of `files`, except for those that `other_binds` provide."""
    binds, used_targets = [], {bind.target for bind in other_binds}
    for container_path, content in files.items():
        if container_path not in used_targets:
            local_path = f"{workspace.root}/{os.path.basename(container_path)}"
            write_world_readable_file(local_path, content)
            binds.append(Bind(local_path, container_path, read_only=False, relabel=is_selinux_enforcing()))
    return binds
