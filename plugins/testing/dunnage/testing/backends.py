"""The conformance suite for backends."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from dunnage import (
    ContainerTask,
    Dir,
    File,
    Mount,
    Resources,
    Sandbox,
    Secret,
    Stderr,
    Stdout,
    Timeout,
    container_task,
    runtime,
)
from dunnage.backends import SECRETS_DIRECTORY, current_owner
from dunnage.errors import ContainerFailed, DefinitionError, DunnageError, InputError, OutputError, TaskTimeout
from dunnage.storage import get_home

__all__ = ["BackendSuite"]

TaskFactory = Callable[..., ContainerTask[..., Any]]

# The quota of the container's cgroup under v2 or v1, whether it sees only its own cgroup or all of them.
_CPU_QUOTA = """cd /sys/fs/cgroup
    for own in . $(cut -d: -f3- /proc/self/cgroup); do cat ./$own/cpu.max cpu/$own/cpu.cfs_quota_us; done 2>/dev/null"""
_EXIT_TIMEOUT_SECONDS = 10


class BackendSuite:
    """Subclass it as `TestMyBackend`, and define two fixtures.

    - `task_options` is a dict with `backend` and `image`. The image needs `sh` and the tools of BusyBox.
    - `entrypoint_image` names such an image whose ENTRYPOINT is `["env", "FROM_ENTRYPOINT=yes"]`. It is None if
      there is none, or if the backend ignores images.

    Override the fixtures `inherits_environment`, `enforces_resources`, `mountable_directory` and `secret` where their
    defaults do not fit.
    """

    @pytest.fixture
    def inherits_environment(self) -> bool:
        """Return whether the backend is documented to pass the caller's environment variables to the command."""
        return False

    @pytest.fixture
    def enforces_resources(self) -> bool:
        """Return False if the backend is documented to use `resources` only to decide how many calls run at once."""
        return True

    @pytest.fixture
    def mountable_directory(self, tmp_path: Path) -> Path:
        """Return an empty directory that has the same path locally and on the machine that runs the command."""
        (directory := tmp_path / "mountable").mkdir()
        return directory

    @pytest.fixture
    def secret(self, monkeypatch: pytest.MonkeyPatch) -> str:
        """Make `Secret("token", group="suite")` available to the backend, and return its value."""
        monkeypatch.setenv("SUITE_TOKEN", value := "open 'sesame' $HOME")
        return value

    @pytest.fixture
    def make_task(
        self, task_options: Mapping[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> Iterator[TaskFactory]:
        """Yield a factory of shell tasks, and then assert that they leaked no workspace or container."""
        monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "home of dunnage"))
        monkeypatch.setenv("DUNNAGE_CONFIG", os.devnull)
        monkeypatch.delenv("DUNNAGE_PROFILE", raising=False)

        def create_task(
            script: str, inputs: Any = None, outputs: Any = None, **options: Any
        ) -> ContainerTask[..., Any]:
            arguments = {"command": ["sh", "-c", script], **task_options, **options}
            return ContainerTask("suite", inputs=inputs, outputs=outputs, **arguments)

        yield create_task
        task = create_task("true")
        try:
            assert task.options.reuse or list(get_home().glob("work/*")) == []
            runtime.shutdown()  # Until it is closed, a backend may retain resources for the next call.
            backend = runtime.connect(task.options.backend, task.engine.plugins).backend
            assert backend.remove_orphans(current_owner().__eq__) == 0
        finally:
            runtime.shutdown()

    def test_scalars_round_trip(self, make_task: TaskFactory) -> None:
        script = "echo $(( {{.inputs.n}} * 2 )) > /var/outputs/twice; cp /var/inputs/text /var/outputs/text"
        task = make_task(script, {"n": int, "text": str}, {"twice": int, "text": str})
        assert [task(21, "naïve ☃"), task(-1, "")] == [(42, "naïve ☃"), (-2, "")]

    def test_placeholder_value_is_not_evaluated(self, make_task: TaskFactory) -> None:
        value = "$(echo ran) `id` $HOME $(HOME) $$ 'a' \"b\" \\ * \x01\x10\x11 /var/inputs\n" * 1500 + "end"
        inputs, outputs = {"v": str}, {"o": Stdout}
        assert make_task("printf %s {{.inputs.v}}", inputs, outputs)(value) == value
        assert make_task("", inputs, outputs, command=["printf", "%s", "{{.inputs.v}}"])(value) == value

    def test_files_and_directories_round_trip(self, make_task: TaskFactory, tmp_path: Path) -> None:
        content = os.urandom(3_000_000)
        (tmp_path / "d/sub/empty").mkdir(parents=True)
        (tmp_path / "d/sub/a: b,'c\"").write_bytes(content)
        (tmp_path / "d/link").symlink_to("sub/a: b,'c\"")
        task = make_task("cp -R /var/inputs/f /var/inputs/d /var/outputs", {"f": File, "d": Dir}, {"f": File, "d": Dir})
        file, directory = task(tmp_path / "d/link", tmp_path / "d")
        assert Path(file).read_bytes() == Path(directory, "sub/a: b,'c\"").read_bytes() == content
        assert Path(directory, "link").read_bytes() == content
        assert Path(directory, "sub/empty").is_dir()
        assert Path(file).stat().st_uid == os.geteuid()

    def test_inputs_keep_modes_mtimes_and_hard_links(self, make_task: TaskFactory, tmp_path: Path) -> None:
        (directory := tmp_path / "d/sub").mkdir(parents=True)
        (file := directory / "a").write_text("text")
        os.link(file, directory / "b")
        for path, mode in ((file, 0o764), (directory, 0o775)):
            path.chmod(mode)
            os.utime(path, (0, 1_000_000_000))
        script = "cd /var/inputs; stat -c '%a %Y' f d/sub/b d/sub; [ d/sub/a -ef d/sub/b ] && echo linked; true"
        output = make_task(script, {"f": File, "d": Dir}, {"o": Stdout})(file, directory.parent)
        assert output.splitlines() == ["764 1000000000", "764 1000000000", "775 1000000000", "linked"]

    def test_command_cannot_modify_caller_files(self, make_task: TaskFactory, tmp_path: Path) -> None:
        (tmp_path / "d").mkdir()
        (file := tmp_path / "d/f").write_text("original")
        script = "cd /var/inputs; chmod -R u+w .; for p in f d/f d/new l/0; do (echo x > $p); done; rm -rf d f l; true"
        make_task(script, {"f": File, "d": Dir, "l": list[File]})(file, file.parent, [file])
        assert {path.name: path.read_text() for path in file.parent.iterdir()} == {"f": "original"}

    def test_writable_input_is_copy_that_output_can_link_to(self, make_task: TaskFactory, tmp_path: Path) -> None:
        (file := tmp_path / "f").write_text("a\n")
        script = "echo b >> /var/inputs/f; ln -s /var/inputs/f /var/outputs/o"
        assert make_task(script, {"f": File}, {"o": str}, writable_inputs=["f"])(file) == "a\nb"
        assert file.read_text() == "a\n"

    def test_input_directory_is_writable_and_new_for_each_call(self, make_task: TaskFactory) -> None:
        script = "cd /var/inputs; echo $(ls -A . ../outputs) > index; ln -s /var/inputs/index /var/outputs/o"
        task = make_task(script, {"n": int}, {"o": str})
        assert task(1) == task(2)
        assert "inputs.json n" in task(3)

    def test_custom_data_directories_are_applied(self, make_task: TaskFactory) -> None:
        directories = {"input_data_dir": "/data/in", "output_data_dir": Path("/data/out/")}
        assert make_task("cp /data/in/n /data/out/o", {"n": int}, {"o": int}, **directories)(7) == 7

    def test_missing_input_raises_input_error(self, make_task: TaskFactory, tmp_path: Path) -> None:
        with pytest.raises(InputError, match=r"input f: .*absent does not exist"):
            make_task("true", {"f": File})(tmp_path / "absent")
        assert not (tmp_path / "absent").exists()

    def test_stdout_and_stderr_are_captured_separately(self, make_task: TaskFactory) -> None:
        task = make_task("seq 50000; printf 'no line end' >&2", outputs={"out": Stdout, "err": Stderr})
        assert task() == ("\n".join(map(str, range(1, 50001))), "no line end")

    def test_local_logs_controls_log_printing(self, make_task: TaskFactory, capfd: pytest.CaptureFixture[str]) -> None:
        task = make_task(r"echo $((6 * 7)); printf 'bad \377 byte' >&2")
        task()
        printed = capfd.readouterr().err
        assert "[Local Container] 42\n" in printed
        assert "[Local Container] bad \ufffd byte\n" in printed
        task.override(local_logs=False)()
        assert capfd.readouterr() == ("", "")

    def test_failed_command_raises_with_exit_code_and_logs(self, make_task: TaskFactory) -> None:
        with pytest.raises(ContainerFailed, match="status 3") as caught:
            make_task("echo 1 > /var/outputs/o; echo boom >&2; exit 3", outputs={"o": int})()
        assert (caught.value.exit_code, caught.value.logs, caught.value.oom_killed) == (3, "boom\n", False)

    def test_missing_program_exits_with_127(self, make_task: TaskFactory) -> None:
        with pytest.raises(ContainerFailed, match="no-such-tool") as caught:
            make_task("", command=["no-such-tool"])()
        assert caught.value.exit_code == 127

    def test_timeout_kills_command_that_ignores_sigterm(self, make_task: TaskFactory) -> None:
        task = make_task(
            "trap '' TERM; echo waiting; sleep {{.inputs.n}}; echo done", {"n": int}, {"o": Stdout}, timeout=2
        )
        with pytest.raises(TaskTimeout, match="waiting"):
            task(3600)
        assert task.override(timeout=600)(0) == "waiting\ndone"

    def test_timeout_kills_command_with_closed_streams(self, make_task: TaskFactory) -> None:
        with pytest.raises(TaskTimeout):
            make_task("exec >&- 2>&-; exec sleep 3600", timeout=1)()

    def test_background_process_does_not_block_call(self, make_task: TaskFactory) -> None:
        assert make_task("sleep 3600 & echo 1", outputs={"o": Stdout})() == "1"

    def test_cancel_stops_running_command(self, make_task: TaskFactory, capfd: pytest.CaptureFixture[str]) -> None:
        async def cancel_after_first_log() -> None:
            call = asyncio.ensure_future(make_task("echo $((6 * 7)); sleep 3600").aio())
            while not call.done() and "] 42" not in capfd.readouterr().err:  # Logs must be streamed too.
                await asyncio.sleep(0.05)
            call.cancel()
            await call

        with pytest.raises(asyncio.CancelledError):
            asyncio.run(cancel_after_first_log())

    def test_map_isolates_items(self, make_task: TaskFactory) -> None:
        task = make_task("cp /var/inputs/n /var/outputs/o", {"n": int}, {"o": int})
        assert list(task.map([{"n": n} for n in range(6)], concurrency=3)) == list(range(6))

    @pytest.mark.parametrize(
        ("script", "reason"),
        [
            ("ln -s /etc/passwd o", "outside"),
            ("mkdir o; ln -s ../../../../../../../../../../etc/passwd o/p", "outside"),
            ("mkfifo o", "FIFO"),
            ("mkdir o; mkfifo o/p", "FIFO"),
            ("ln -s o p; ln -s p o", "loop"),
            ("mkdir -p o/a; ln -s .. o/a/up", "loop"),
            ("ln -s nothing o", "does not exist"),
        ],
    )
    def test_unsafe_output_raises_output_error(self, make_task: TaskFactory, script: str, reason: str) -> None:
        with pytest.raises(OutputError, match=f"/var/outputs/o.*{reason}"):
            make_task(f"cd /var/outputs; {script}", outputs={"o": Dir if "mkdir" in script else str})()
        assert list(get_home().glob("outputs/*")) == []

    @pytest.mark.parametrize(
        ("option", "value", "script", "expected"),
        [
            ("env_vars", {"A": "$(HOME) b", "B": ""}, 'echo "$A${B+.}"', "$(HOME) b."),
            ("workdir", "/tmp", "pwd", "/tmp"),
            ("user", "1234:99", "touch /var/outputs/a /var/inputs/b && echo $(id -u):$(id -g)", "1234:99"),
            ("entrypoint", ["env", "A=set"], "echo $A", "set"),
            ("network", "none", "grep -o '[^ ]*:' /proc/net/dev | grep -v -e tunl -e sit -e gre", "lo:"),
        ],
    )
    def test_option_is_applied_or_rejected_by_name(
        self, make_task: TaskFactory, option: str, value: Any, script: str, expected: str
    ) -> None:
        with _allow_rejection(option):
            assert make_task(script, outputs={"o": Stdout}, **{option: value})() == expected

    def test_memory_limit_is_applied_or_rejected(self, make_task: TaskFactory, enforces_resources: bool) -> None:
        script = "dd if=/dev/zero of=/dev/null bs=300M count=1"
        task = make_task(script, resources=Resources(memory=("64Mi", "64Mi")))
        if not enforces_resources:
            assert task.run({}).record.exit_code == 0
            return
        with _allow_rejection("resources"):
            with pytest.raises(ContainerFailed) as caught:
                task()
            assert caught.value.oom_killed or caught.value.exit_code == 137

    def test_cpu_limit_is_applied_or_rejected(self, make_task: TaskFactory, enforces_resources: bool) -> None:
        task = make_task(f"nproc; {_CPU_QUOTA}; true", outputs={"o": Stdout}, resources=Resources(cpu=(0.25, 0.25)))
        with _allow_rejection("resources"):
            processors, *quotas = task().split()
            assert "25000" in quotas or processors == "1" or not enforces_resources

    def test_mounts_are_applied_or_rejected(self, make_task: TaskFactory, mountable_directory: Path) -> None:
        (mountable_directory / "old").write_text("data")
        script = "cat /mounted/old; touch /mounted/new; true"
        with _allow_rejection("mounts"):
            assert make_task(script, outputs={"o": Stdout}, mounts=[Mount(mountable_directory, "/mounted")])() == "data"
            assert not (mountable_directory / "new").exists()
            make_task(script, mounts=[Mount(mountable_directory, "/mounted", read_only=False)])()
            assert (mountable_directory / "new").exists()

    def test_foreign_platform_is_applied_or_fails(self, make_task: TaskFactory) -> None:
        task = make_task("uname -m", outputs={"o": Stdout}, platform="linux/s390x", timeout=Timeout(max_queued_time=5))
        with suppress(DunnageError):
            assert task() == "s390x"

    def test_secret_is_passed_as_variable(self, make_task: TaskFactory, secret: str) -> None:
        secrets = [Secret("token", "suite", as_env_var="RENAMED")]
        assert make_task('printf %s "$RENAMED" > /var/outputs/o', outputs={"o": str}, secrets=secrets)() == secret

    def test_secret_is_passed_as_file_or_rejected(self, make_task: TaskFactory, secret: str) -> None:
        script = f"cat {SECRETS_DIRECTORY}/suite/token > /var/outputs/o; true"
        with _allow_rejection("secrets"):
            assert (
                make_task(script, outputs={"o": str}, secrets=[Secret("token", "suite", SECRETS_DIRECTORY)])() == secret
            )

    def test_caller_environment_is_inherited_only_if_declared(
        self, make_task: TaskFactory, inherits_environment: bool, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("CALLER_VARIABLE", "seen")
        output = make_task("echo ${CALLER_VARIABLE-unset}", outputs={"o": Stdout})()
        assert output == ("seen" if inherits_environment else "unset")

    def test_image_entrypoint_runs_unless_replaced(self, make_task: TaskFactory, entrypoint_image: str | None) -> None:
        options = {"image": entrypoint_image} if entrypoint_image else {}
        task = make_task("echo ${FROM_ENTRYPOINT-no}", outputs={"o": Stdout}, **options)
        assert task() == ("yes" if entrypoint_image else "no")
        with _allow_rejection("entrypoint"):
            assert task.override(entrypoint=[])() == "no"

    @pytest.mark.usefixtures("make_task")
    def test_script_runs_under_image_entrypoint(
        self, task_options: Mapping[str, Any], entrypoint_image: str | None
    ) -> None:
        """The core reads the script's status from a file that the command creates in the input directory."""
        options: dict[str, Any] = {**task_options, "image": entrypoint_image or task_options["image"]}

        @container_task(script="echo ${FROM_ENTRYPOINT-no}", **options)
        def print_variable() -> Stdout:
            raise NotImplementedError

        assert print_variable() == ("yes" if entrypoint_image else "no")

    @pytest.mark.parametrize("ending", ["true", "sleep 3600"], ids=["exit", "timeout"])
    def test_no_process_outlives_call(self, make_task: TaskFactory, ending: str) -> None:
        """Only processes on the local machine are detected."""
        seconds = f"60.{random.randrange(10**9):09}"  # The duration identifies this test's processes.
        script = f"""trap '' HUP TERM; exec >/dev/null 2>&1; sleep {seconds} &
            setsid sh -c 'touch /var/outputs/detached; exec sleep {seconds}' &
            until [ -e /var/outputs/detached ]; do sleep 0.01; done; {ending}"""
        with suppress(TaskTimeout):
            make_task(script, timeout=30 if ending == "true" else 1)()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while _is_running(f"sleep\0{seconds}"):
            assert time.monotonic() < deadline, "a process that the command started is still running"
            time.sleep(0.05)

    def test_sandbox_is_applied_or_rejected(self, make_task: TaskFactory) -> None:
        script = """cp /var/inputs/n /tmp/n && cp /tmp/n /var/inputs/m && cp /var/inputs/m /var/outputs/n
            [ "$(id -u)" != 0 ] && echo unprivileged
            grep -o '[^ ]*:' /proc/net/dev | grep -v -e tunl -e sit -e gre
            awk '/^Cap(Eff|Bnd)|^NoNewPrivs/ { print $2 }' /proc/self/status
            awk '$2 == "/" { access = substr($4, 1, 2) } END { print access }' /proc/mounts"""
        with _allow_rejection("sandbox"):
            n, output = make_task(script, {"n": int}, {"n": int, "o": Stdout}, sandbox=True)(7)
            assert (n, output.split()) == (7, ["unprivileged", "lo:", "0" * 16, "0" * 16, "1", "ro"])

    def test_sandbox_process_and_memory_limits_are_applied_or_rejected(self, make_task: TaskFactory) -> None:
        script = "for i in $(seq 60); do sleep 60 >/dev/null 2>&1 & done"
        with _allow_rejection("sandbox"):
            with pytest.raises(ContainerFailed, match=r"(?i)fork"):
                make_task(script, sandbox=Sandbox(pids=30))()
            with pytest.raises(ContainerFailed) as caught:
                make_task("dd if=/dev/zero of=/dev/null bs=300M count=1", sandbox=Sandbox(memory="64Mi"))()
            assert caught.value.oom_killed or caught.value.exit_code == 137

    @pytest.mark.parametrize(
        "script",
        [
            "head -c 2000000 /dev/zero > /var/outputs/o",
            "head -c 600000 /dev/zero | tee /var/inputs/a > /var/outputs/b; sleep 3600",
            "dd if=/dev/null of=/var/outputs/sparse bs=1M seek=100; sleep 3600",
            "cd /var/outputs; touch $(seq 1500); sleep 3600",
            "yes",
        ],
        ids=["single write", "both directories", "sparse", "many files", "printed"],
    )
    def test_sandbox_max_output_is_applied_or_rejected(self, make_task: TaskFactory, script: str) -> None:
        with _allow_rejection("sandbox"):
            with pytest.raises(OutputError, match="max_output") as caught:
                make_task(script, sandbox=Sandbox(max_output="1Mi", timeout=60), local_logs=False)()
            assert caught.value.record and not caught.value.record.leftovers


@contextmanager
def _allow_rejection(option: str) -> Iterator[None]:
    """Suppress a DefinitionError, provided that its message names `option`."""
    try:
        yield
    except DefinitionError as error:
        assert option in str(error)


def _is_running(command_line: str) -> bool:
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (path / "cmdline").read_bytes().startswith(command_line.encode()):
                return True
    return False
