"""The effect of each option, observed from inside the container."""

import logging
import traceback
from pathlib import Path

import pytest

from dunnage import Backoff, Dir, File, Mount, Resources, RetryStrategy, Secret, Stdout, Timeout
from dunnage.errors import ContainerFailed, DefinitionError, InputError, OutputError, TaskTimeout
from tests.backends.conftest import CONTAINER_SETUPS, LOCAL_SETUPS, parametrize_setups
from tests.engines import ENGINES, make_busybox_layer

pytestmark = pytest.mark.any_engine

STDOUT_OUTPUT = {"o": Stdout}
TOKEN = "hunter2-'\\t0ken"


@parametrize_setups(LOCAL_SETUPS)
def test_resources_set_cgroup_limits(make_task):
    script = """cd /sys/fs/cgroup
        cat memory.max memory/memory.limit_in_bytes cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1
        df -k /dev/shm | awk 'NR == 2 { print $2 }'"""
    resources = Resources(cpu=("100m", 0.5), memory="64Mi", shm="8Mi", disk="1Gi")
    assert make_task(script, outputs=STDOUT_OUTPUT, resources=resources)().split() == [str(64 << 20), "50000", "8192"]


@parametrize_setups(LOCAL_SETUPS)
def test_oom_kill_error_names_memory_limit(make_task):
    task = make_task("", command=["dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1"])
    with pytest.raises(ContainerFailed, match=r"out of memory \(memory='32Mi'\)") as exc_info:
        task.override(resources=Resources(memory="32Mi"))()
    assert exc_info.value.oom_killed


@parametrize_setups(CONTAINER_SETUPS)
def test_exit_code_137_is_not_reported_as_oom(make_task):
    with pytest.raises(ContainerFailed, match="137") as exc_info:
        make_task("exit 137", resources=Resources(memory="32Mi"))()
    assert not exc_info.value.oom_killed


@parametrize_setups(LOCAL_SETUPS)
def test_gpu_request_is_passed_to_engine(make_task):
    with pytest.raises(ContainerFailed, match=r"(?i)could not start.*gpu"):  # The test engines have no GPU.
        make_task("true", resources=Resources(gpu=1))()


@parametrize_setups(LOCAL_SETUPS)
def test_each_retry_has_empty_output_directory(make_task, tmp_path):
    script = (
        "ls /var/outputs >> /attempts/log; echo try >> /attempts/log; touch /var/outputs/junk; "
        "[ $(wc -l < /attempts/log) = 3 ]"
    )
    task = make_task(script, mounts=[Mount(tmp_path, "/attempts", read_only=False)])
    with pytest.raises(ContainerFailed):
        task.override(retries=1)()
    assert (tmp_path / "log").read_text() == "try\ntry\n"
    (tmp_path / "log").unlink()
    task.override(retries=RetryStrategy(5, Backoff(0.01, 2, cap=1)))()
    assert (tmp_path / "log").read_text() == "try\ntry\ntry\n"


@parametrize_setups(["host"])
def test_retry_delays_follow_backoff(make_task, monkeypatch):
    delays = []
    monkeypatch.setattr("dunnage._execution.call.Timer", lambda seconds, callback: (delays.append(seconds), callback()))
    with pytest.raises(ContainerFailed):
        make_task("false", retries=RetryStrategy(4, Backoff(1, 2, cap=5)))()
    assert delays == pytest.approx([1, 2, 4, 5])


@parametrize_setups(["docker", "host"])
def test_deadline_covers_all_attempts(make_task):
    with pytest.raises(TaskTimeout, match="deadline of 1 s"):
        make_task("sleep 3600", retries=1000, timeout=Timeout(deadline=1))()


@parametrize_setups([*LOCAL_SETUPS, "host"])
@pytest.mark.parametrize(
    "final_command",
    ["exit 1", 'printf %s "$API_TOKEN" > /var/outputs/o', 'printf %s "$API_TOKEN" > /var/outputs/_ERROR'],
)
def test_secret_is_redacted_from_logs_and_errors(make_task, monkeypatch, capfd, caplog, final_command):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    caplog.set_level(logging.DEBUG, "dunnage")
    task = make_task(f'printf "<%s>" "$API_TOKEN"; {final_command}', outputs={"o": int}, secrets="api-token")
    with pytest.raises((ContainerFailed, OutputError)) as exc_info:
        task()
    stderr = capfd.readouterr().err
    assert "<***>" in stderr
    error_text = "".join(traceback.format_exception(exc_info.value)) + repr(vars(exc_info.value))
    assert "hunter2" not in stderr + caplog.text + error_text


@parametrize_setups(CONTAINER_SETUPS)
def test_secrets_are_passed_as_variables_and_files(make_task, monkeypatch, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbffrom a file\r\n")
    monkeypatch.setenv("DB_PASSWORD_FILE", str(tmp_path / "password"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("TLS_CERT", "line 1\nline 2")
    secrets = [
        Secret("password", "db"),
        Secret("hf", as_env_var="HF_TOKEN"),
        Secret("cert", "tls", mount=Path("/etc/flyte/secrets")),
    ]
    script = 'printf "%s|" "$DB_PASSWORD" "$HF_TOKEN" "$TLS_CERT"; cat /etc/flyte/secrets/tls/cert'
    assert (
        make_task(script, outputs=STDOUT_OUTPUT, secrets=secrets, user=1234)() == f"from a file|{TOKEN}||line 1\nline 2"
    )


@parametrize_setups(["docker-warm"])
def test_secret_is_absent_from_container_labels(make_task, setup_engines, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    make_task("true", secrets="api-token")()
    [container] = setup_engines.list_containers("docker")
    assert "hunter2" not in repr(container)


@parametrize_setups(["host"])
def test_missing_secret_error_names_variables(make_task):
    with pytest.raises(InputError, match=r"set DB_NO_SUCH, or name a file in DB_NO_SUCH_FILE"):
        make_task("true", secrets=Secret("no-such", "db"))()


@parametrize_setups(["host"])
def test_binary_secret_is_rejected_as_variable(make_task, monkeypatch, tmp_path):
    (tmp_path / "key").write_bytes(b"\xff\xfek\0")
    monkeypatch.setenv("KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(InputError, match="not UTF-8"):
        make_task("true", secrets="key")()


@parametrize_setups(LOCAL_SETUPS)
def test_caller_environment_is_not_inherited(make_task, monkeypatch):
    monkeypatch.setenv("PRIVATE", "1")
    assert make_task("echo ${PRIVATE-unset}", outputs=STDOUT_OUTPUT)() == "unset"


@parametrize_setups(LOCAL_SETUPS)
def test_network_option_selects_interfaces(make_task, setup_engines, engine):
    script = (
        "ip -o -4 address | awk '{ print $2 }'; nc -w 1 127.0.0.1 5000 </dev/null >/dev/null && echo registry; true"
    )
    assert make_task(script, outputs=STDOUT_OUTPUT)().split() == ["lo", "eth0"]
    assert make_task(script, outputs=STDOUT_OUTPUT, network="none")().split() == ["lo"]
    assert "registry" in make_task(script, outputs=STDOUT_OUTPUT, network="host")()
    with pytest.raises(ContainerFailed, match="no-such-network"):
        make_task(script, network="no-such-network")()


@parametrize_setups(["docker", "docker-warm", "docker-remote", "podman"])
def test_localhost_is_reachable_without_network(make_task):
    script = """
        echo "127.0.0.1 alias" >> /etc/hosts; echo reply > /tmp/page
        httpd -f -h /tmp &
        until wget -q -O - http://localhost/page; do sleep 0.05; done
        wget -q -O - http://alias/page; kill $!
    """
    assert make_task(script, outputs=STDOUT_OUTPUT, network="none", timeout=60)().split() == ["reply", "reply"]


@parametrize_setups(LOCAL_SETUPS)
def test_mounts_are_read_only_by_default(make_task, tmp_path):
    (directory := tmp_path / "a:b,c").mkdir()
    (directory / "f").write_text("data")
    script = "cat /ref/f; touch /ref/new 2>/dev/null; true"
    assert make_task(script, outputs=STDOUT_OUTPUT, mounts={directory: "/ref"})() == "data"
    assert not (directory / "new").exists()
    make_task(script, mounts=[Mount(directory, "/ref", read_only=False)])()
    assert (directory / "new").exists()
    with pytest.raises(InputError, match=r"mounts.*absent"):
        make_task(script, mounts={tmp_path / "absent": "/ref"})()
    assert not (tmp_path / "absent").exists()


@parametrize_setups(LOCAL_SETUPS)
def test_missing_workdir_is_created(make_task):
    assert make_task("pwd", outputs=STDOUT_OUTPUT, workdir="/new/path")() == "/new/path"
    assert make_task("echo 5 > o", outputs={"o": int}, workdir="/var/outputs")() == 5


@parametrize_setups([*LOCAL_SETUPS, "host"])
def test_workdir_below_input_or_output_directory_is_usable(make_task, setup, tmp_path):
    (tmp_path / "f").write_text("input")
    user = None if setup == "host" else 1234
    writer = make_task("echo x > f", outputs={"o": Dir}, workdir="/var/outputs/o", user=user)
    assert [Path(writer(), "f").read_text() for _ in range(2)] == ["x\n"] * 2
    for writable in ([], ["d"]):
        reader = make_task("cat f", {"d": Dir}, STDOUT_OUTPUT, workdir="/var/inputs/d", writable_inputs=writable)
        assert [reader(tmp_path), reader(tmp_path)] == ["input"] * 2


@parametrize_setups([*ENGINES, "host"])
def test_output_dir_never_overwrites_files(make_task, tmp_path):
    (tmp_path / "o").write_text("existing")
    task = make_task("cp /var/inputs/n /var/outputs/o", {"n": int}, {"o": File}, output_dir=tmp_path)
    files = [Path(task(n)) for n in (1, 2)]
    assert [file.read_text() for file in [tmp_path / "o", *files]] == ["existing", "1", "2"]
    assert all(file.is_relative_to(tmp_path) for file in files)


@parametrize_setups(CONTAINER_SETUPS)
def test_image_entrypoint_applies_unless_overridden(make_task, setup_engines, engine):
    image = setup_engines.add_image(engine, "localhost/entry:test", Entrypoint=["echo", "entry"], Cmd=["default"])
    task = make_task("", outputs=STDOUT_OUTPUT, image=image, command=["echo", "task"])
    assert task() == "entry echo task"
    assert task.override(entrypoint=[])() == "task"
    assert task.override(entrypoint="echo")() == "echo task"
    assert make_task("", outputs=STDOUT_OUTPUT, image=image, command=[])() == "entry default"
    assert make_task("", outputs=STDOUT_OUTPUT, image=image, command=[], entrypoint=["echo"])() == ""


@parametrize_setups(LOCAL_SETUPS)
def test_value_is_not_evaluated_by_shell_entrypoint(make_task, setup_engines, engine):
    image = setup_engines.add_image(engine, "localhost/shell-entry:test", Entrypoint=["/bin/sh", "-c"])
    assert (
        make_task("", {"v": str}, STDOUT_OUTPUT, image=image, command=["echo {{.inputs.v}}"])("$(echo ran)")
        == "$(echo ran)"
    )


@parametrize_setups(CONTAINER_SETUPS)
def test_non_root_image_user_reads_private_inputs(make_task, setup_engines, engine, tmp_path):
    image = setup_engines.add_image(engine, "localhost/user:test", User="4321", Env=["PATH=/bin", "IMAGE_VARIABLE=x"])
    (directory := tmp_path / "private").mkdir(mode=0o700)
    (directory / "f").touch(mode=0o600)
    (directory / "f").write_text("secret ")
    script = "cat /var/inputs/f /var/inputs/d/f > /var/outputs/o && "
    script += "echo $(id -u) $IMAGE_VARIABLE >> /var/outputs/o"
    task = make_task(script, {"f": File, "d": Dir}, {"o": str}, image=image)
    assert task(directory / "f", directory) == "secret secret 4321 x"
    assert (directory / "f").stat().st_mode & 0o777 == 0o600


@parametrize_setups(CONTAINER_SETUPS)
def test_image_without_shell_runs_command(make_task, setup_engines, engine, tmp_path):
    image = setup_engines.add_image(engine, "localhost/no-shell:test", make_busybox_layer(shell=False))
    (tmp_path / "f").write_text("7")
    task = make_task("", {"f": File}, {"o": int}, image=image, command=["cp", "/var/inputs/f", "/var/outputs/o"])
    assert [task(tmp_path / "f"), task(tmp_path / "f")] == [7, 7]


@parametrize_setups(LOCAL_SETUPS)
def test_variable_with_invalid_shell_name_is_passed(make_task):
    assert "a.b=1" in make_task("", outputs=STDOUT_OUTPUT, command=["env"], env_vars={"a.b": "1"})().split()


@pytest.mark.parametrize(
    ("setup", "options"),
    [
        ("docker", {"service_account": "runner"}),
        ("host", {"network": "none"}),
        ("host", {"reuse": True}),
    ],
    indirect=["setup"],
)
def test_unsupported_option_is_rejected(make_task, options):
    with pytest.raises(DefinitionError, match=f"cannot apply the option {next(iter(options))}"):
        make_task("true", **options)()


@parametrize_setups(ENGINES)
def test_scheduler_hints_are_accepted(make_task):
    assert make_task("echo ok", outputs=STDOUT_OUTPUT, interruptible=True, pod_template="shared")() == "ok"
