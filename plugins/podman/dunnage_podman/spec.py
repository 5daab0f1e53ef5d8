"""Build the body of Podman's container creation request, which its API calls a SpecGenerator."""

import signal
from typing import Any

from dunnage.backends import SECRETS_DIRECTORY
from dunnage.backends.engine import CPU_PERIOD, ContainerSpec

_NETWORK_MODES = ("none", "host", "bridge", "private", "slirp4netns", "pasta", "container", "ns")
_TMP_MOUNT = {
    "type": "tmpfs",
    "source": "tmpfs",
    "destination": "/tmp",
    "options": ["exec", "notmpcopyup", "mode=1777"],
}


def build_spec_generator(spec: ContainerSpec) -> dict[str, Any]:
    options, resources = spec.options, spec.options.resources
    memory, gpu, sandbox = resources.memory_limit, resources.accelerator, options.sandbox
    limits = {
        "cpu": spec.cpu_quota and {"quota": spec.cpu_quota, "period": CPU_PERIOD},
        "memory": memory and {"limit": memory, "swap": memory},
        "pids": sandbox and {"limit": sandbox.pids},
    }
    return {
        "name": spec.name,
        "image": spec.image,
        "entrypoint": list(spec.argv),
        "env": dict(spec.env),
        "httpproxy": False,  # Otherwise the container inherits the service's proxy URLs and their passwords.
        "labels": dict(spec.labels),
        "user": options.user,
        "work_dir": options.workdir,
        "create_working_dir": True,
        "stdin": spec.stdin,
        "terminal": spec.tty,
        "stop_signal": signal.SIGKILL,
        "systemd": "false",
        "healthconfig": {"Test": ["NONE"]},
        "log_configuration": {"driver": "none"},
        "mounts": [
            {
                "type": "bind",
                "source": bind.source,
                "destination": bind.target,
                "options": ["rbind", "ro" if bind.read_only else "rw", *["Z"] * bind.relabel],
            }
            for bind in spec.binds
        ]
        + ([_TMP_MOUNT] if sandbox else []),
        # Podman makes the container's user the owner of each volume, so the secrets volume must be read-only.
        "volumes": [
            {"Dest": path, "Options": ["nocopy", "ro" if path == SECRETS_DIRECTORY else "rw"]} for path in spec.volumes
        ],
        "resource_limits": limits if any(limits.values()) else None,
        "shm_size": resources.shm_bytes,
        "devices": gpu and [{"path": f"nvidia.com/gpu={index}"} for index in spec.gpus or range(gpu.quantity)],
        **_build_network_fields("none" if sandbox else options.network),
        **(_build_sandbox_fields(spec) if sandbox else {}),
    }


def _build_sandbox_fields(spec: ContainerSpec) -> dict[str, Any]:
    return {
        "cap_drop": ["ALL"],
        "no_new_privileges": True,
        "read_only_filesystem": True,
        "read_write_tmpfs": False,
        "image_volume_mode": "ignore",
        "r_limits": [{"type": name, "soft": limit, "hard": limit} for name, limit in spec.ulimits.items()],
    }


def _build_network_fields(network: str | None) -> dict[str, Any]:
    if network in (None, "default"):
        return {}
    mode, _, value = network.partition(":")
    if mode in _NETWORK_MODES:
        return {"netns": {"nsmode": "path" if mode == "ns" else mode, "value": value}}
    return {"netns": {"nsmode": "bridge"}, "Networks": {network: {}}}
