"""Build the body of Docker's container creation request."""

from typing import Any

from dunnage.backends.engine import CPU_PERIOD, ContainerSpec


def build_container_config(spec: ContainerSpec) -> dict[str, Any]:
    options, resources = spec.options, spec.options.resources
    # `Mounts` accepts any file name and rejects a missing source. `Binds` does neither, but only it can relabel.
    mounts = [
        {"Type": "bind", "Source": bind.source, "Target": bind.target, "ReadOnly": bind.read_only}
        for bind in spec.binds
        if not bind.relabel
    ]
    relabelled_binds = [
        f"{bind.source}:{bind.target}:{'ro' if bind.read_only else 'rw'},Z" for bind in spec.binds if bind.relabel
    ]
    volumes = [{"Type": "volume", "Target": target, "VolumeOptions": {"NoCopy": True}} for target in spec.volumes]
    gpu = resources.accelerator
    devices = gpu and ({"DeviceIDs": list(map(str, spec.gpus))} if spec.gpus else {"Count": gpu.quantity})
    return {
        "Image": spec.image,
        "Entrypoint": list(spec.argv),
        "Env": [f"{name}={value}" for name, value in spec.env.items()],
        "Labels": dict(spec.labels),
        "User": options.user,
        "WorkingDir": options.workdir,
        "OpenStdin": spec.stdin,
        "StdinOnce": spec.stdin,
        "Tty": spec.tty,
        "StopSignal": "SIGKILL",
        "NetworkDisabled": spec.skips_network_setup,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Mounts": mounts + volumes,
            "Binds": relabelled_binds,
            "LogConfig": {"Type": "none"},
            "NetworkMode": options.network,
            "CpuPeriod": spec.cpu_quota and CPU_PERIOD,
            "CpuQuota": spec.cpu_quota,
            "Memory": resources.memory_limit,
            "MemorySwap": resources.memory_limit,
            "ShmSize": resources.shm_bytes,
            "DeviceRequests": devices and [{**devices, "Capabilities": [["gpu"]]}],
            "Ulimits": [{"Name": name, "Soft": limit, "Hard": limit} for name, limit in spec.ulimits.items()] or None,
            **_build_sandbox_config(spec),
        },
    }


def _build_sandbox_config(spec: ContainerSpec) -> dict[str, Any]:
    if not (sandbox := spec.options.sandbox):
        return {}
    return {
        "NetworkMode": "none",
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "ReadonlyRootfs": True,
        "Tmpfs": {"/tmp": "rw,exec,nosuid,nodev,mode=1777"},
        "PidsLimit": sandbox.pids,
    }
