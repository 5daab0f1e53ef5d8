import pytest

from tests.cli.conftest import run_cli
from tests.support import write_file

TASKS = """
from dunnage import Resources, Stdout, container_task

@container_task(image="busybox", script="echo $SITE", resources=Resources(cpu=1))
def show() -> Stdout: ...

@container_task(image="busybox", script="echo $SITE {{.inputs.profile}}")
def encode(profile: str = "main") -> Stdout: ...
"""
CONFIG = """
[defaults]
env_vars.SITE = "laptop"
[profiles.cluster.defaults]
env_vars.SITE = "cluster"
[profiles.secure.tasks."sh*"]
backend = "podman"
resources.memory = "1Gi"
secrets = ["api-token"]
env_vars.PROXY = "https://me:hunter2@proxy.example.org"
"""


@pytest.fixture(autouse=True)
def project(working_directory, monkeypatch):
    monkeypatch.delenv("DUNNAGE_CONFIG")
    write_file("tasks.py", TASKS)
    write_file("dunnage.toml", CONFIG)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--profile cluster run tasks.py:show", "cluster"),
        ("run tasks.py:show --profile=cluster", "cluster"),
        ("run --profile cluster tasks.py:encode --profile secure", "cluster secure"),
    ],
)
def test_profile_flag_outranks_variable(command, expected):
    assert run_cli(*command.split(), DUNNAGE_PROFILE="secure").json == {"o0": expected}


def test_profile_flag_after_task_sets_input_unless_it_names_a_profile():
    assert run_cli("run", "tasks.py:encode", "--profile", "high").json == {"o0": "laptop high"}
    result = run_cli("run", "tasks.py:encode", "--profile", "cluster")
    assert (result.exit_code, "is ambiguous" in result.stderr) == (2, True)


def test_unknown_profile_flag_exits_3_with_suggestion():
    result = run_cli("run", "tasks.py:show", "--profile", "clustr")
    assert result.exit_code == 3
    assert "dunnage.toml: there is no profile 'clustr'. Did you mean 'cluster'?" in result.stderr


def test_backend_flag_outranks_profile_pattern():
    result = run_cli("run", "tasks.py:show", "--profile", "secure", "--backend", "host", API_TOKEN="s3cret")
    assert result.json == {"o0": "laptop"}


def test_inspect_shows_origins_and_no_secret(tmp_path):
    result = run_cli("inspect", "tasks.py:show", "--profile", "secure", API_TOKEN="s3cret")
    pattern = f'{tmp_path}/dunnage.toml [profiles.secure.tasks."sh*"]'
    assert result.json["origins"] == {
        "image": ["code"],
        "backend": [pattern],
        "resources": ["code", pattern],
        "secrets": [pattern],
        "env_vars": [f"{tmp_path}/dunnage.toml [defaults]", pattern],
    }
    assert b"s3cret" not in result.stdout
    assert b"hunter2" not in result.stdout
