"""The engine-independent specification of a container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dunnage._definition.options import Options
from dunnage.backends._mounts import Bind

CPU_PERIOD = 100_000


@dataclass(frozen=True)
class ContainerSpec:
    """The parameters of a container that an `Engine` creates.

    Its stop signal must be SIGKILL, so that a command that the engine stops cannot exit with status 0.

    Attributes:
        name: The container's name, which the other methods of `Engine` receive.
        image: The id of its image.
        argv: The command line, which replaces both ENTRYPOINT and CMD.
        env: Environment variables to add to those of the image.
        labels: Its labels.
        binds: Its bind mounts.
        options: The task's options. The engine applies `user`, `workdir`, `network`, `resources`, and all of `sandbox`
            except `max_output`.
        volumes: Directories that get an empty volume, which is removed with the container. In a sandbox, the engine
            must make the input and output volumes writable by the container's user.
        image_volumes: The directories that the image declares with VOLUME. A sandbox makes them read-only.
        ulimits: Resource limits of its processes, keyed by names such as `nofile`.
        platform: The platform to run, if `image` is a multi-platform image.
        gpus: The indices of its GPUs. If it is empty, the engine selects as many as `resources` requests.
        stdin: Whether its stdin stays open until the attached connection closes.
        tty: Whether it has a terminal.
        skips_network_setup: Whether it needs only a network namespace with a loopback interface. `binds` then includes
            `/etc/hosts` and `/etc/resolv.conf`.
    """

    name: str
    image: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    labels: Mapping[str, str]
    binds: Sequence[Bind]
    options: Options
    volumes: Sequence[str] = ()
    image_volumes: Sequence[str] = ()
    ulimits: Mapping[str, int] = field(default_factory=dict)
    platform: str | None = None
    gpus: Sequence[int] = ()
    stdin: bool = False
    tty: bool = False
    skips_network_setup: bool = False

    @property
    def cpu_quota(self) -> int | None:
        """The CPU time in microseconds per `CPU_PERIOD`, or None for no limit. The kernel's minimum is 1,000."""
        cpu_limit = self.options.resources.cpu_limit
        return None if cpu_limit is None else max(round(cpu_limit * CPU_PERIOD), 1000)
