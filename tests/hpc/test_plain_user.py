"""Rerun other tests of this directory as an unprivileged user."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import engines, hpc

REPOSITORY_ROOT = Path(__file__).parents[2]
DISABLE_FUSE_SCRIPT = 'install -m 0 /dev/null "$0" && mount --bind "$0" /dev/fuse && exec "$@"'


def assert_tests_pass_unprivileged(filter_expression, keywords, command_prefix=(), **extra_env):
    """Run the tests that match the `-k` expression `filter_expression` and any of `keywords`."""
    if reason := hpc.get_skip_reason() or (os.geteuid() and "switching to another user needs root"):
        pytest.skip(reason)
    with tempfile.TemporaryDirectory(prefix="user-", dir="/tmp") as home:
        required_directories = sorted({sys.base_prefix, sys.prefix, str(REPOSITORY_ROOT)})
        command = [*command_prefix, engines.SCRIPT.with_name("as-user.sh"), home, *required_directories, "--"]
        command += [sys.executable, "-m", "pytest", "-q", "-rpfE", "--no-skips", "-p", "no:cacheprovider", "--tb=short"]
        command += [Path(__file__).with_name(f"test_{name}.py") for name in ("contract", "termination", "slurm")]
        command += ["-k", f"({filter_expression}) and ({' or '.join(keywords)})"]
        env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": home}
        result = subprocess.run(command, env=env | extra_env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-9000:] + result.stderr
    # Otherwise renaming a test would silently deselect it.
    assert [keyword for keyword in keywords if not re.search(rf"(?m)^PASSED .*{keyword}", result.stdout)] == []


@pytest.mark.parametrize(
    "keywords",
    [
        ["files_and", "secret_is_on", "discarded", "full_root"],
        pytest.param(["test_contract"], marks=pytest.mark.exhaustive),
    ],
    ids=["staging", "all"],
)
def test_apptainer_without_fuse_passes_contract_tests(tmp_path, keywords):
    prefix = ["unshare", "--mount", "sh", "-c", DISABLE_FUSE_SCRIPT, tmp_path / "inaccessible"]
    has_fuse = os.path.exists("/dev/fuse")
    assert_tests_pass_unprivileged("not slurm and not peak", keywords, prefix if has_fuse else [])


@pytest.mark.parametrize(
    "keywords",
    [
        ["files_and", "secret_is_on", "isolated", "discarded", "test_termination", "full_root"],
        pytest.param(["TestBackend"], marks=pytest.mark.exhaustive),
    ],
    ids=["staging and termination", "backend suite"],
)
def test_apptainer_with_host_configuration_passes_contract_tests(keywords):
    assert_tests_pass_unprivileged("not slurm", keywords)


@pytest.mark.xdist_group("slurm")
def test_slurm_passes_staging_and_termination_tests(cluster):
    prefix = [hpc.CLUSTER_SCRIPT, "enter", cluster.directory, "unshare", "--mount"]
    keywords = ["files_and", "secret_is_on", "test_termination", "with_reaper", "full_root"]
    extra_env = {"IN_NAMESPACE": "1", "DUNNAGE_TEST_SLURM": str(cluster.directory)}
    assert_tests_pass_unprivileged("slurm", keywords, prefix, **extra_env)
