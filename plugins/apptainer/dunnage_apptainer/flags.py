"""The flags that make `apptainer exec` behave like `docker run`."""

import os

from dunnage import Resources
from dunnage.backends import Bind
from dunnage.errors import InputError

# Docker's default capabilities. With root's full set, a command could remount its inputs read-write.
_ROOT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


def get_isolation_flags() -> list[str]:
    """Return flags that exclude the host's directories, processes, variables and binds, and make the image writable."""
    flags = ["--containall", "--no-mount=bind-paths,cwd,home,hostfs", "--no-eval", "--no-umask", "--writable-tmpfs"]
    if os.geteuid() == 0:
        flags += ["--no-privs", f"--add-caps={','.join(_ROOT_CAPABILITIES)}"]
    return flags


def get_limit_flags(resources: Resources) -> list[str]:
    """Return the flags for the CPU and memory limits, which require a cgroup."""
    flags = [f"--cpus={resources.cpu_limit:.3f}"] if resources.cpu_limit else []
    if memory_limit := resources.memory_limit:
        flags += [f"--memory={memory_limit}", f"--memory-swap={memory_limit}"]
    return flags


def format_mount_flag(bind: Bind) -> str:
    """Return `--mount` for `bind`. Its value is a CSV record, so unlike `--bind` it allows `:` and `,` in a path."""
    for path in (bind.source, bind.target):
        if "\r\n" in path:  # Apptainer's CSV parser would drop the carriage return, and mount a different path.
            raise InputError(f"Apptainer cannot mount {path!r}: the path contains a CRLF sequence")
    fields = ["type=bind", f"src={bind.source}", f"dst={bind.target}", *(["ro"] if bind.read_only else [])]
    return "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)
