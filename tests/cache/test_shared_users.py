"""A shared cache in a group's directory, with real uids and a restrictive umask."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import engines
from tests.cache.support import PRINT_NONCE

REPOSITORY_ROOT = Path(__file__).parents[2]
GROUP_ID = 4600
PROGRAM = f"""
import os, sys
from dunnage import ContainerTask, File
os.umask(0o077)
script = "{PRINT_NONCE} > /var/outputs/o; chmod 700 /var/outputs/o"
task = ContainerTask("t", "unused", ["sh", "-c", script], {{"n": int}}, outputs={{"o": File}}, local_logs=False)
for n in sys.argv[1:]:
    file = task.override(backend="host", cache="auto")(int(n))
    assert (os.stat(file).st_uid, os.stat(file).st_mode & 0o777) == (os.getuid(), 0o700)
    print(open(file).read().strip())
"""


@pytest.fixture
def root():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("switching to another user needs root on Linux")
    with tempfile.TemporaryDirectory(prefix="users-", dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def run_as_user(root, uid, group_id, *numbers):
    """Return the result of a call for each of `numbers`, and the warnings."""
    home = tempfile.mkdtemp(dir=root)
    required_directories = sorted({sys.base_prefix, sys.prefix, str(REPOSITORY_ROOT)})
    command = [engines.SCRIPT.with_name("as-user.sh"), home, *required_directories, "--"]
    # The key of the host backend includes HOME.
    command += ["env", "HOME=/nonexistent", sys.executable, "-B", "-c", PROGRAM, *map(str, numbers)]
    variables = {
        "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
        "TESTER_UID": str(uid),
        "GROUP": str(group_id),
        "DUNNAGE_HOME": home,
        "DUNNAGE_PROGRESS": "off",
        "DUNNAGE_SHARED_CACHE": str(root / "cache"),
        "DUNNAGE_SHARED_CACHE_MODE": "read-write",
    }
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), result.stderr


def test_group_members_share_and_repair_results_that_outsider_cannot_read(root):
    (directory := root / "cache").mkdir()
    os.chown(directory, 0, GROUP_ID)
    directory.chmod(0o770)  # Without the setgid bit, a new file has its creator's primary group.
    first_results, warnings = run_as_user(root, 4601, GROUP_ID, 1)
    assert warnings == ""
    second_results, warnings = run_as_user(root, 4602, GROUP_ID, 1, 2)
    assert (second_results[:1], warnings) == (first_results, "")

    for path in directory.glob("v3/entries/*/*.json"):
        if path.stat().st_uid == 4602:
            path.write_text("damaged")
    third_results, warnings = run_as_user(root, 4601, GROUP_ID, 1, 2)
    assert (third_results[:1], "cannot be written" in warnings) == (first_results, False)
    assert third_results[1] != second_results[1]
    assert {path.stat().st_uid for path in directory.glob("v3/entries/*/*.json")} == {4601}
    statuses = [path.stat() for path in directory.rglob("[!.]*")]
    assert {(status.st_gid, stat.filemode(status.st_mode)) for status in statuses} == {
        (GROUP_ID, "drwxrwx---"),
        (GROUP_ID, "-rw-r-----"),
    }

    outsider_results, warnings = run_as_user(root, 4603, 4603, 1)
    assert outsider_results != first_results
    assert f"{directory} (DUNNAGE_SHARED_CACHE) cannot be read: [Errno 13] Permission denied" in warnings
