"""Checks of file ownership and limits. test_discovery.py runs this script as an unprivileged user."""

import os
import shutil
import sys
from pathlib import Path

from dunnage import ContainerTask, Dir, File, Resources, Sandbox, runtime
from dunnage.errors import ContainerFailed, DefinitionError, OutputError, TaskTimeout
from dunnage.storage import get_home

backend, image = sys.argv[1:]
network = None if backend == "docker" else "none"  # On Docker, later calls use a pooled network.
RESTRICTED_OUTPUTS_SCRIPT = """umask 077; cd /var/outputs; mkdir -p d/a/b /var/inputs/x/y; touch /var/inputs/x/y/z
    cp /var/inputs/f d/a/b/c; echo 7 > n; echo text > small; chmod 644 small
    dd if=/dev/null of=large bs=1 seek=99999999 2>/dev/null; chmod 0 d/a
"""
(private_file := Path("private")).touch(mode=0o600)
private_file.write_text("private")

for user in (None, "1234"):
    for reuse in (False, True):
        options = {"backend": backend, "user": user, "reuse": reuse, "network": network, "local_logs": False}
        outputs = {"d": Dir, "n": int, "small": File, "large": File}
        task = ContainerTask(
            "t",
            image,
            ["sh", "-c", RESTRICTED_OUTPUTS_SCRIPT + "{{.inputs.p}} 3600"],
            {"f": File, "p": str},
            None,
            outputs,
            **options,
        )
        for _ in range(2):
            directory, number, small_file, large_file = task(private_file, "true")
            assert (Path(directory, "a/b/c").read_text(), number, Path(small_file).read_text()) == (
                "private",
                7,
                "text\n",
            )
            assert os.path.getsize(large_file) == 99999999
            output_directory = Path(directory).parent
            assert {path.stat().st_uid for path in output_directory.rglob("*")} == {os.getuid()}
            shutil.rmtree(output_directory)
        for program, error_type, timeout in (("false", ContainerFailed, None), ("sleep", TaskTimeout, 1)):
            try:
                task.override(timeout=timeout)(private_file, program)
                raise AssertionError(program)
            except error_type:
                pass
        assert list(get_home().glob("work/*")) == [], (user, reuse)

# These scripts change the owner of the output directory itself, and set its mode to 700.
COPY_PREFIX = "mkdir -m 700 /tmp/$$; cd /tmp/$$; echo 7 > n; chown -R 55 .; "
for script in (
    COPY_PREFIX + "tar -cf - . | tar -C /var/outputs -xf -",
    COPY_PREFIX + "cp -a . /var/outputs; chown 55 /var/inputs",
):
    for reuse in (False, True):
        options |= {"user": None, "reuse": reuse}
        assert ContainerTask("t", image, ["sh", "-ec", script], outputs={"n": int}, **options)() == 7

# A rootless engine without cgroups ignores the limit.
options |= {"resources": Resources(memory="32Mi")}
try:
    ContainerTask("t", image, ["dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1"], **options)()
    raise AssertionError("the memory limit was silently ignored")
except ContainerFailed as error:
    assert error.oom_killed, error
except DefinitionError as error:
    assert "memory in the option resources" in str(error)

# max_output must be enforced for a directory that the caller has no permission to read.
script = "mkdir -m 700 /var/outputs/d; head -c 2000000 /dev/zero > /var/outputs/d/f; sleep 3600"
try:
    ContainerTask("t", image, ["sh", "-c", script], backend=backend, sandbox=Sandbox(max_output="1Mi"))()
except OutputError as error:
    assert "wrote more than" in str(error), error
except DefinitionError as error:
    assert "pids in the option sandbox" in str(error), error

runtime.shutdown()
assert list(get_home().glob("work/*")) == []
print("ok")
