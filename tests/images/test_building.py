"""Build recipes on real engines, with BusyBox as the base for speed."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import CancelledError
from pathlib import Path
from unittest.mock import Mock

import pytest

from dunnage import Image, Plugins, Secret, Stdout, TypeEngine, hookimpl
from dunnage.backends import ImageMonitor
from dunnage.errors import DefinitionError, ImageError, InputError
from dunnage_images.builder import _lock_image
from tests.engines import IMAGE, make_busybox_layer
from tests.engines.registry import publish_index
from tests.images import write_files
from tests.support import make_shell_task, wait_until, write_file
from tests.support.indexes import read_image_bytes

SPECIAL_STRINGS = ["a b", "$HOME ${X:-y} $(id) `id`", 'it\'s "so" \\', "<<END #c [a]*? é\t;"]

on_every_builder = pytest.mark.parametrize(
    ("backend", "builder"), [("docker", "0"), ("docker", "1"), ("podman", "0")], indirect=True
)


@pytest.fixture
def builder(request, buildkit, monkeypatch):
    """Select Docker's legacy builder or BuildKit."""
    monkeypatch.setenv("DOCKER_BUILDKIT", request.param)


class LogRecorder:
    """A plugin that records the log messages of tasks that are defined with `task_options`."""

    def __init__(self):
        self.messages = []
        engine = TypeEngine()
        engine.plugins.register(self, "log-recorder")
        self.task_options = {"engine": engine}

    @hookimpl
    def dunnage_call_log(self, record, stream, text):
        self.messages.append(text)

    def count_builds(self):
        return sum(message.startswith("Building ") for message in self.messages)


@pytest.mark.any_engine
def test_image_is_rebuilt_only_when_source_changes(make_task, busybox):
    write_files({"src/a": "one", "src/ignored": "", "src/.dockerignore": "ignored"})
    recorder = LogRecorder()
    task = make_task(busybox.with_source_folder("src", "/s"), "cat /s/a", cache="auto", **recorder.task_options)
    futures = [task.override(name=f"t{index}").submit() for index in range(3)]
    assert {future.result() for future in futures} == {"one"}
    write_files({"src/a": "one", "src/ignored": "edited"})
    assert (task(), task(), recorder.count_builds()) == ("one", "one", 1)
    original_status = os.stat("src/a")
    write_file("src/a", "two")
    os.utime("src/a", ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert (task(), recorder.count_builds()) == ("two", 2)


@pytest.mark.any_engine
def test_concurrent_processes_build_once(make_task, busybox):
    task = make_task(busybox.with_commands("cat /proc/sys/kernel/random/uuid >/id"), "cat /id")
    write_file("task", pickle.dumps(task))
    command = [sys.executable, "-c", "import pickle; print(pickle.load(open('task', 'rb'))())"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    results = [process.communicate() for process in processes]
    assert [len(text) for text in {stdout for stdout, _ in results}] == [37]
    assert sum("Building " in stderr for _, stderr in results) == 1


def test_waiting_for_image_lock_logs_once_and_is_cancellable():
    messages = []
    monitor = ImageMonitor(Mock(side_effect=[None, None, CancelledError]), messages.append, Plugins.default())
    with _lock_image("a:1", monitor), _lock_image("b:1", monitor):
        assert messages == []
        with pytest.raises(CancelledError), _lock_image("a:1", monitor):
            pass
    with _lock_image("a:1", monitor):
        assert messages == ["Waiting for another build of a:1"]


@pytest.mark.any_engine
def test_image_is_rebuilt_after_base_changes_or_image_is_removed(make_task, engines, backend):
    base, recorder = f"localhost/retagged-{os.urandom(4).hex()}:v", LogRecorder()
    write_file("Dockerfile", f"FROM {base}\nRUN true")
    recipes = [Image(base).with_commands("true"), Image.from_dockerfile("Dockerfile")]
    # With network="none", no call leaves an idle container that would block the removal of the image.
    tasks = [make_task(image, "echo $V", network="none", **recorder.task_options) for image in recipes]
    for version in "12":
        engines.add_image(backend, base, Env=[f"V={version}", f"NAME={base}"])
        assert [task() for task in tasks] == [version, version]
    engines.get_client(backend).remove_image(tasks[0].run({}).record.image_id, force=True)
    assert (tasks[0](), recorder.count_builds()) == ("2", 5)


@on_every_builder
def test_names_and_values_are_not_expanded(make_task, busybox, builder):
    name = " ".join(SPECIAL_STRINGS)
    write_files({name: "file;", "plain": "plain;", f"{name}.d/{name}": "directory;"})
    image = busybox.with_env_vars({"V": name, "PATH": "/x:$PATH:${PATH}x$PATHS"}).with_workdir(f"/{name}")
    image = (
        image.with_source_file(name)
        .with_source_file("plain", f"/f/{SPECIAL_STRINGS[1]}{SPECIAL_STRINGS[2]}")
        .with_source_folder(f"{name}.d")
    )
    image = image.with_commands("printf '%s\\n' \"$V\" '$V' \\\n  >/output\n# a comment\necho end >>/output")
    lines = make_task(image, 'cat /output; pwd; echo "$PATH"; cat "$V" /f/* "$V.d/$V"')().split("\n")
    base_path = lines[4].removeprefix("/x:").partition(":/bin:")[0] + ":/bin"
    assert make_task(image, "ls /f")() == SPECIAL_STRINGS[1] + SPECIAL_STRINGS[2]
    assert lines == [name, "$V", "end", f"/{name}", f"/x:{base_path}:{base_path}x$PATHS", "file;plain;directory;"]


@pytest.mark.any_engine
def test_sources_are_copied_to_their_targets_with_normalized_modes(make_task, busybox):
    write_files({"d/x": "", "d/sub/.y": "", ".dotfile": "", "run": "", "private": ""})
    os.symlink("x", "d/link")
    os.mkfifo("d/pipe")
    os.chmod("run", 0o700)
    os.chmod("private", 0o600)
    image = busybox.with_workdir("/w").with_source_folder("d").with_source_folder("d/sub", copy_contents_only=True)
    image = image.with_source_file(".dotfile", "d").with_source_file([Path("run"), "private"], "list")
    assert make_task(image.with_source_file("run", "/tmp/"), "stat -c %a /tmp")() == "1777"
    assert make_task(image, "find . ! -type d | sort | xargs stat -c '%n %a'")().split("\n") == [
        *("./.y 644", "./d/.dotfile 644", "./d/link 777", "./d/sub/.y 644", "./d/x 644"),
        *("./list/private 644", "./list/run 755"),
    ]


@pytest.mark.parametrize("target", ["../../blob", "../../absent", "../../d/file", "/bin/sh", "root/../blob", "../key"])
@pytest.mark.any_engine
def test_source_symlink_that_would_not_resolve_in_image_is_rejected(make_task, busybox, target):
    write_files({"blob": "", "d/file": "content", "d/key": "", "d/sub/other": "", "d/.dockerignore": "key"})
    os.symlink("..", "d/sub/root")
    os.symlink(target, "d/sub/link")
    task = make_task(busybox.with_source_folder("d", "/d"), "cat /d/sub/root/file")
    with pytest.raises(ImageError, match=f"d/sub/link links to {target}, which"):
        task()
    write_file("d/.dockerignore", "sub/link")
    assert task() == "content"


def test_dockerfile_context_keeps_absolute_symlink(make_task):
    write_file("c/Dockerfile", f"FROM {IMAGE}\nCOPY . /c")
    os.symlink("/bin/sh", "c/shell")
    assert make_task(Image.from_dockerfile("c/Dockerfile"), "readlink /c/shell")() == "/bin/sh"


def test_dockerignore_excludes_same_files_as_docker(engines):
    names = ["a.md", "B.MD", "README.md", "x/a.md", "x/.env", "x/y/.env", "t/a", "t/keep", "t/u/keep", "x/t/a"]
    names += ["n/a/b", "n/c", "temp1", "temp12", "q/1/tmp/z", "q/tmp", "k/a", "#c", "l/a.log", "l/a/b.log"]
    patterns = "#c\n *.md \n!README.md\n**/.env\n/t/\n! t/keep\n./n/*\ntemp?\n*/*/tmp\n!k/a\nk\nl/**/*.log\n"
    write_files({f"c/{name}": "" for name in names} | {"c/.dockerignore": patterns})
    write_file("Dockerfile", f"FROM {IMAGE}\nCOPY . /c")
    subprocess.run(["docker", "build", "-qt", "localhost/by-docker", "-f", "Dockerfile", "c"], check=True)
    expected, actual = (
        make_shell_task("find /c | sort", outputs={"o": Stdout}, image=image, backend="docker")()
        for image in ("localhost/by-docker", Image(IMAGE).with_source_folder("c", "/c"))
    )
    assert actual == expected
    assert "/c/t/keep" in actual and ".env" not in actual


@pytest.mark.any_engine
def test_dockerignore_in_parent_directory_applies(make_task, busybox):
    write_file(".dockerignore", "**/.env\nsrc/big\nother")
    write_files({"src/.env": "", "src/big/a": "", "src/a": "", "other/a": ""})
    assert make_task(busybox.with_source_folder("src", "/s"), "ls -A /s")() == "a"
    with pytest.raises(ImageError, match="excludes all of"):
        make_task(busybox.with_source_folder("other"))()


def test_image_is_built_for_requested_platform(make_task, engines):
    configs = {architecture: {"Env": [f"ARCH={architecture}"]} for architecture in ("amd64", "arm64")}
    base = publish_index(engines, f"multiarch-{os.urandom(4).hex()}", make_busybox_layer(), configs)
    image = Image(base).with_workdir("/w")
    assert make_task(image.clone(platform="linux/arm64"), "echo $ARCH $PWD")() == "arm64 /w"
    assert make_task(image, "echo $ARCH", platform="linux/amd64")() == "amd64"


@pytest.mark.any_engine
def test_steps_after_dockerfile_run_as_root_and_context_is_tracked(make_task):
    dockerfile = f"FROM {IMAGE} AS a\nCOPY . /c\nFROM busybox\nCOPY --from=a /c /c\nUSER 7:8\n# {os.urandom(4).hex()}"
    write_files({"c/Custom": dockerfile, "c/Custom.dockerignore": "Custom*\n.env", "c/.env": "", "c/key": "one"})
    os.chmod("c/key", 0o604)
    image = Image.from_dockerfile("c/Custom").with_commands("id -u >/build_uid")
    task = make_task(image, "echo $(cat /build_uid) $(id -u) $(ls -A /c) $(stat -c %a /c/key) $(cat /c/key)")
    assert task() == "0 7 key 604 one"
    write_file("c/key", "two")
    assert task().endswith("two")


@on_every_builder
def test_failed_build_reports_step_and_log(make_task, busybox, builder):
    image = busybox.with_commands(["true", "echo the $((6 * 7)) cause; false; true", "echo never"])
    with pytest.raises(ImageError, match=r"(?s)the step command\(echo the .*\) failed.*the 42 cause") as exc_info:
        make_task(image)()
    assert "the 42 cause" in exc_info.value.logs


@pytest.mark.parametrize("backend", ["podman"], indirect=True)
@pytest.mark.parametrize(
    ("error_suffix", "failure_count", "expected_build_count"),
    [("signal: killed", 2, 3), ("signal: killed", 9, 3), ("exit status 137", 9, 1)],
)
def test_step_killed_by_podman_is_retried(
    make_task, busybox, monkeypatch, error_suffix, failure_count, expected_build_count
):
    """The Podman bug is nondeterministic, so a wrapper simulates it for the first `failure_count` builds."""
    counter_file = Path("builds").absolute()
    wrapper = f"""#!/bin/sh
        if [ "$3" = build ] && echo >> {counter_file} && [ $(wc -l < {counter_file}) -le {failure_count} ]; then
            echo 'Error: building at STEP "RUN true": while running runtime: {error_suffix}' >&2
            exit 125
        fi
        exec {shutil.which("podman")} "$@"
    """
    write_file("bin/podman", wrapper).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    task = make_task(busybox.with_commands(["echo built > /result"]), "cat /result")
    if failure_count < expected_build_count:
        assert task() == "built"
    else:
        with pytest.raises(ImageError, match=error_suffix):
            task()
    assert counter_file.read_text() == "\n" * expected_build_count


def test_unbuildable_recipe_raises_error_with_cause(make_task, busybox, monkeypatch):
    write_files({"file": "", "r.txt": "--index-url https://me:hunter2@example.org"})
    for image, message in {
        busybox.with_source_file("absent"): "No such file.*absent",
        busybox.with_source_folder("file"): "file is not a directory",
        busybox.with_requirements("r.txt"): r"r\.txt has a URL with a login",
        Image.from_dockerfile("absent"): "No such file.*absent",
        Image("127.0.0.1:5000/absent").with_workdir("/a"): "cannot pull image '127.0.0.1:5000/absent'",
    }.items():
        with pytest.raises(ImageError, match=message):
            make_task(image)()
    with pytest.raises(InputError, match="set ABSENT"):
        make_task(busybox.with_commands("true", secret_mounts="absent"))()
    with pytest.raises(DefinitionError, match="platform is linux/arm64, but"):
        make_task(busybox.clone(platform="linux/amd64"), platform="linux/arm64")()
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(ImageError, match=r"needs the `\w+` command"):
        make_task(busybox)()


def test_build_secret_is_absent_from_layers_and_logs(
    make_task, busybox, engines, backend, monkeypatch, buildkit, capfd
):
    monkeypatch.setenv("TOKEN", secret := os.urandom(8).hex())
    secret_mounts = ["token", Secret("token", mount="/etc/flyte/secrets")]
    script = 'echo "token $TOKEN"; echo "$TOKEN" | cat - /etc/flyte/secrets/token | wc -c >/size'
    result = make_task(busybox.with_commands(script, secret_mounts), "echo $TOKEN $(cat /size)").run({})
    assert result.outputs["o"] == "33"
    assert secret.encode() not in read_image_bytes(engines, backend, result.record.image_id)
    with pytest.raises(ImageError, match=r"token \*\*\*") as exc_info:
        make_task(busybox.with_commands(f"{script}; false", secret_mounts))()
    assert secret not in exc_info.value.logs + capfd.readouterr().err


@pytest.mark.parametrize("backend", ["docker"], indirect=True)  # Podman lets the running step finish.
def test_cancelled_call_aborts_its_build(make_task, busybox):
    recorder, sleep_command = LogRecorder(), f"sleep {10**6 + os.getpid()}"
    image = busybox.with_commands(f"echo started $((1 + 1)); {sleep_command}")
    future = make_task(image, **recorder.task_options).submit()
    wait_until(lambda: any("started 2" in message for message in recorder.messages))
    future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    wait_until(lambda: subprocess.run(["pgrep", "-fx", sleep_command], capture_output=True).returncode)
