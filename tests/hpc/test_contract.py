"""Both backends implement the container contract. test_plain_user.py reruns these tests as an unprivileged user."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dunnage import Dir, File, Mount, Secret, Stderr, Stdout
from dunnage.errors import ContainerFailed, DefinitionError, OutputError
from dunnage.testing.backends import BackendSuite
from tests.hpc import find_command_lines, write_image_archive
from tests.support import USE_CPU_SCRIPT, wait_until, write_file
from tests.support.contract_cases import CASES, check_case

SHELL_METACHARACTERS = "$(echo ran) `id` $HOME 'a' \"b\" \\n %s \r\n é"
# These tests cover the Apptainer command, which both backends share, and each job waits for Slurm's scheduler.
slurm_is_exhaustive = pytest.mark.parametrize(
    "backend_name",
    ["apptainer", pytest.param("slurm", marks=[pytest.mark.xdist_group("slurm"), pytest.mark.exhaustive])],
)


class TestBackend(BackendSuite):
    pass


def test_contract_cases_pass_except_user_option(make_task, tmp_path):
    """The cases run concurrently, since each job waits for Slurm's scheduler."""

    def run_case(name):
        (directory := tmp_path / name).mkdir()
        check_case(CASES[name], make_task, directory)

    with ThreadPoolExecutor(8) as pool:
        futures = {name: pool.submit(run_case, name) for name in CASES}
    user_error = futures.pop("other_user").exception()
    assert isinstance(user_error, DefinitionError)
    assert "cannot apply the option user" in str(user_error)
    assert {name: future.exception() for name, future in futures.items() if future.exception()} == {}


@slurm_is_exhaustive
def test_image_config_is_applied_literally(make_task, tmp_path):
    env = [f"FROM_IMAGE={SHELL_METACHARACTERS}", "PATH=/bin", "HOME=/var", "UID=77", "a.b=c", "REPLACED=no"]
    config = {"Entrypoint": ["env", f"FIRST={SHELL_METACHARACTERS}"], "Cmd": ["env"], "Env": env, "WorkingDir": "/etc"}
    image = write_image_archive(tmp_path / "image.tar", **config)
    task = make_task("", command=[], image=image, env_vars={"REPLACED": SHELL_METACHARACTERS})
    stdout = f"\n{task()}\n"
    for line in (*env[:-1], f"FIRST={SHELL_METACHARACTERS}", f"REPLACED={SHELL_METACHARACTERS}", "PWD=/etc"):
        assert f"\n{line}\n" in stdout


def test_container_is_isolated_from_host_directories_and_variables(make_task, tmp_path, monkeypatch):
    (tmp_path / "host_file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    for name in ("APPTAINERENV_A", "SINGULARITYENV_B", "http_proxy", "TERM", "OTHER"):
        monkeypatch.setenv(name, "of-the-caller")
    script = """find /tmp /var/tmp /root /home /etc/localtime -mindepth 1; [ -e /etc/localtime ] && echo site bind
        cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -c 'of-the-calle[r]'; echo $PWD $HOME"""
    assert make_task(script)().splitlines() == ["0", "/ /root"]


@slurm_is_exhaustive
def test_writes_to_container_file_system_succeed_and_are_discarded(make_task):
    script = """ls /new $HOME/new /tmp/new 2>/dev/null; touch /new $HOME/new new && pwd
        dd if=/dev/zero of=/tmp/new bs=1M count=80 2>/dev/null && grep -c -m1 localhost /etc/hosts"""
    task = make_task(script, workdir="/not/in/the image")
    assert task() == task() == "/not/in/the image\n1"


def test_full_root_file_system_fails_call(make_task):
    """Apptainer limits only an unprivileged user's writes."""
    task = make_task("head -c 70000000 /dev/zero > /large || true; wc -c < /large")
    if os.geteuid():
        with pytest.raises(OutputError, match="no space was left"):
            task()
    else:
        assert task() == "70000000"


@slurm_is_exhaustive
def test_input_cannot_be_remounted_read_write(make_task, tmp_path):
    file = write_file(tmp_path / 'a, "b": c', "original")
    script = "mount -o remount,bind,rw /var/inputs/f; (echo x > /var/inputs/f); cat /var/inputs/f"
    assert make_task(script, {"f": File})(file) == file.read_text() == "original"


def test_input_is_mounted_without_copy(make_task, tmp_path):
    (file := tmp_path / "private").touch(mode=0o600)
    inodes = make_task("stat -c %i /var/inputs/f /var/inputs/d/private", {"f": File, "d": Dir})(file, tmp_path)
    assert inodes.split() == [str(file.stat().st_ino)] * 2


def test_streams_contain_exactly_the_commands_bytes(make_task):
    assert make_task(r"printf 'a\0b'", outputs={"o": Stdout, "e": Stderr})() == ("a\0b", "")


@pytest.mark.parametrize(("command", "exit_code"), [(["/etc"], 126), (["sh", "-c", "kill -9 $$"], 137)])
def test_exit_code_matches_docker(make_task, command, exit_code):
    with pytest.raises(ContainerFailed) as exc_info:
        make_task("", command=command)()
    assert exc_info.value.exit_code == exit_code


def test_cpu_seconds_is_complete_or_unknown(make_task):
    record = make_task(USE_CPU_SCRIPT).run({}).record
    # Under cgroups v1, the test cluster gives a job no cpuacct cgroup.
    assert (record.backend == "slurm" and record.cpu_seconds is None) or 0.29 < record.cpu_seconds < 10


def test_peak_memory_sums_processes_and_excludes_page_cache(make_task):
    script = """dd if=/dev/zero of=/tmp/cached bs=1M count=200
        for _ in 1 2; do dd if=/dev/zero bs=50M count=1 2>/dev/null | { head -c 1; sleep 1.5; } & done; wait"""
    assert 100 < make_task(script).run({}).record.peak_memory / 2**20 < 200


def test_secret_is_on_no_command_line_and_no_process_remains(make_task, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := os.urandom(8).hex())
    script = "touch /sync/started; until [ -e /sync/released ]; do sleep 0.02; done; echo $TOKEN > /var/outputs/o"
    mounts = [Mount(tmp_path, "/sync", read_only=False)]
    future = make_task(script, outputs={"o": str}, secrets=[Secret("token")], mounts=mounts).submit()
    wait_until((tmp_path / "started").exists)
    assert find_command_lines(secret) == []
    (tmp_path / "released").touch()
    assert future.result() == secret
    wait_until(lambda: not find_command_lines(str(home)))


@pytest.mark.parametrize(
    ("options", "option_name"),
    [
        ({"user": 1234}, "user"),
        ({"reuse": True}, "reuse"),
        ({"sandbox": True}, "sandbox"),
        ({"network": "bridge"}, "network"),
        ({"platform": "linux/s390x"}, "platform"),
        ({"service_account": "a"}, "service_account"),
    ],
)
def test_unsupported_option_is_rejected_by_name(make_task, options, option_name):
    with pytest.raises(DefinitionError, match=f"cannot apply.* {option_name}"):
        make_task("true", **options)()
