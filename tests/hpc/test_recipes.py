"""Recipes on a login node: an unprivileged user has Apptainer, and neither Docker nor Podman."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import engines, hpc
from tests.engines import make_busybox_layer
from tests.support import write_file

REPOSITORY_ROOT = Path(__file__).parents[2]
VALUE = "a 'b' \"c\" $(d) `e` \\ {{ f }} %post"
PROGRAM = """
import json, os, sys
from pathlib import Path
from dunnage import ContainerTask, Image, Secret, Stdout
from dunnage.errors import ImageError

def run_script(image, script):
    task = ContainerTask("t", image, ["sh", "-ec", script], outputs={"o": Stdout}, backend="apptainer")
    try:
        return task()
    except ImageError as error:
        return str(error)

base, token = Image(sys.argv[1]), Secret("TOKEN", as_env_var="TOKEN")
image = (
    base.with_env_vars({"VALUE": sys.argv[2], "PATH": "/tools:$PATH"})
    .with_commands(['pwd > /base-workdir; printf %s "$INHERITED" > /inherited; ls -A /tmp /var/tmp > /temporary'])
    .with_workdir("-app")
    .with_source_file("greet", "/tools/")
    .with_source_file("data/.hidden", "renamed")
    .with_source_folder("data")
    .with_commands(['greet "$VALUE" > greeting'])
    .with_commands(['echo "$TOKEN" | wc -c > token-size'], secret_mounts=token)
)
scripts = {
    "environment": 'printf "%s|" "$VALUE" "$INHERITED" "$WRAPPED" "$PWD" "${TOKEN-unset}"',
    "files": "cat /base-workdir /temporary /inherited greeting renamed data/.hidden token-size",
    "secrets": "find /run/secrets /.dunnage-build -mindepth 1",
}
results = {name: run_script(image, script) for name, script in scripts.items()}
Path("data/.hidden").write_text("edited")
results["edited"] = run_script(image, "cat renamed")
failing_image = base.with_commands(["true", 'echo "bad $TOKEN"; false'], secret_mounts=token)
results["failure"] = run_script(failing_image, "true")
results["dockerfile"] = run_script(Image.from_dockerfile(Path("data/Dockerfile")), "true")
print(json.dumps(results))
"""

pytestmark = pytest.mark.xdist_group("apptainer-recipes")


@pytest.fixture(scope="module")
def completed_program():
    if reason := hpc.get_skip_reason() or (os.geteuid() and "switching to another user needs root"):
        pytest.skip(reason)
    with tempfile.TemporaryDirectory(prefix="user-", dir="/tmp") as directory:
        home = Path(directory)
        config = {"Env": ["PATH=/bin", f"INHERITED={VALUE}"], "WorkingDir": "/base", "Entrypoint": ["env", "WRAPPED=1"]}
        base = hpc.write_image_archive(home / "base.tar", make_busybox_layer(), **config)
        write_file(home / "greet", '#!/bin/sh\necho "hello $1"\n').chmod(0o755)
        write_file(home / "data/.hidden", "data\n").chmod(0o666)
        write_file(home / "data/Dockerfile", "FROM scratch\n")
        required_directories = sorted({sys.base_prefix, sys.prefix, str(REPOSITORY_ROOT)})
        command = [engines.SCRIPT.with_name("as-user.sh"), home, *required_directories, "--"]
        env = dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{home}/none.sock")
        env |= {"PATH": hpc.PATH, "TOKEN": "open-sesame", "APPTAINER_BINDPATH": "/nonexistent"}
        result = subprocess.run(
            [*command, sys.executable, "-c", PROGRAM, base, VALUE], env=env, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture
def results(completed_program):
    return json.loads(completed_program.stdout)


def test_variables_and_workdir_are_literal_and_extend_those_of_base(results):
    assert results["environment"] == f"{VALUE}|{VALUE}|1|/base/-app|unset|"


def test_steps_see_sources_and_secrets_but_not_temporary_files_of_host(results):
    assert results["files"] == f"/base\n/tmp:\n\n/var/tmp:\n{VALUE}hello {VALUE}\ndata\ndata\n12"
    assert results["secrets"] == ""


def test_image_is_rebuilt_only_after_source_changes(results, completed_program):
    assert results["edited"] == "edited"
    assert completed_program.stderr.count("with Apptainer") == 3  # The third build is the one that fails.


def test_failed_step_is_named_with_redacted_log(results, completed_program):
    assert 'the step command(echo "bad $TOKEN"; false) failed' in results["failure"]
    assert "bad ***" in results["failure"]
    assert "open-sesame" not in results["failure"] + completed_program.stderr


def test_dockerfile_without_engine_is_rejected(results):
    assert "needs Docker or Podman" in results["dockerfile"]
