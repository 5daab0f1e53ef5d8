"""The errors of common mistakes name the option that fixes them."""

import gzip

import pytest

from dunnage import File
from dunnage.errors import ContainerFailed
from tests.backends.conftest import parametrize_setups
from tests.support import make_host_task, write_file


@parametrize_setups(["docker"])
@pytest.mark.parametrize("script", ["gunzip {{.paths.reads}}", "mv /var/inputs/reads /tmp"])
def test_change_to_read_only_input_names_writable_inputs(make_task, tmp_path, script):
    path = write_file(tmp_path / "my reads.gz", gzip.compress(b"ACGT"))
    task = make_task(script, {"reads": File, "reference": File}, network="none")
    with pytest.raises(ContainerFailed, match=r"set writable_inputs=\['reads'\]"):
        task(path, path)


@parametrize_setups(["docker", "host"])
def test_path_reference_in_env_vars_names_export(make_task):
    with pytest.raises(ContainerFailed, match=r"env_vars does not expand \$PATH.*export PATH="):
        make_task("true", env_vars={"PATH": "/opt/tool/bin:${PATH}"})()


def test_unrelated_failure_names_no_remedy(tmp_path):
    script = "echo '/usr/lib: Read-only file system' >&2; exit 1"
    task = make_host_task(script, {"reads": File}, env_vars={"PATTERN": "$PATTERNS"})
    with pytest.raises(ContainerFailed) as caught:
        task(write_file(tmp_path / "reads.txt"))
    assert caught.value.args == ("task 'test' exited with status 1",)
