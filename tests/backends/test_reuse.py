"""Behaviour specific to warm containers. BackendSuite and the contract cases cover the rest."""

import mmap
import os

import pytest

from dunnage import Dir, File, Mount, Stdout
from dunnage.backends.engine import _warm, _warm_container, _warm_inputs
from dunnage.errors import ContainerFailed, TaskTimeout
from dunnage_state import get_seconds_until_stable
from tests.backends.conftest import parametrize_setups
from tests.engines import ENGINES
from tests.support import wait_until, write_file

pytestmark = parametrize_setups([f"{engine}-warm" for engine in ENGINES])
STDOUT_OUTPUT = {"o": Stdout}


@pytest.fixture
def run_script(make_task):
    """A function that runs any script through one task, and returns `(hostname, output)`."""
    task = make_task("{{.inputs.script}}", {"script": str}, STDOUT_OUTPUT)
    return lambda script, **options: task.override(**options)(f"hostname; {script}").partition("\n")[::2]


def test_container_is_reused_after_failed_call(run_script):
    first, _ = run_script("touch /tmp/state")
    with pytest.raises(ContainerFailed):
        run_script("exit 3")
    assert run_script("ls /tmp") == (first, "state")


def test_short_calls_share_one_container(make_task, monkeypatch):
    for constant_name in ("_STALL_TIMEOUT_SECONDS", "_MAX_TOTAL_WAIT_SECONDS"):
        monkeypatch.setattr(_warm, constant_name, 60)
    assert len(set(make_task("hostname", outputs=STDOUT_OUTPUT).map([{}] * 12, concurrency=6))) == 1


def test_interdependent_calls_get_separate_containers(make_task, tmp_path):
    script = "touch /barrier/$(hostname); until [ $(ls /barrier | wc -l) = 3 ]; do sleep 0.02; done; hostname"
    task = make_task(script, outputs=STDOUT_OUTPUT, mounts=[Mount(tmp_path, "/barrier", read_only=False)])
    assert len(set(task.map([{}] * 3, concurrency=3))) == 3


def test_call_does_not_see_previous_call_state(run_script):
    first, _ = run_script(
        "mkdir -p /var/outputs/a/b /var/inputs/.c; chmod 0 /var/outputs/a; export X=1; cd /tmp; umask 0;"
        "(trap '' HUP TERM; setsid sh -c 'while :; do echo late; touch /var/outputs/late; done' >/dev/null &)"
    )
    second, output = run_script("ls -A /var/outputs; ls -A /var/inputs; echo ${X-}$PWD $(umask); ps -o comm; true")
    assert second == first
    assert output.split() == ["inputs.json", "script", "/", "0022", "COMMAND", "sh", "sh", "ps"]


def test_output_directory_mode_is_reset_between_calls(run_script):
    run_script("chmod 0 /var/outputs")
    assert run_script("stat -c %a /var/outputs")[1] == "777"


def test_environment_matches_cold_call(make_task):
    def get_environment(reuse):
        lines = make_task("", outputs=STDOUT_OUTPUT, command=["env"], env_vars={"A": "1"}, reuse=reuse)().splitlines()
        return {line for line in lines if not line.startswith(("HOSTNAME=", "PWD=", "SHLVL=", "_="))}

    assert get_environment(True) == get_environment(False)


def test_command_stdin_is_empty(run_script):
    assert run_script("cat")[1] == ""


def test_container_is_replaced_after_timeout_or_kill(run_script, setup_engines, engine):
    first, _ = run_script("true")
    with pytest.raises(TaskTimeout):
        run_script("sleep 3600", timeout=0.5)
    second, _ = run_script("true")
    [container] = setup_engines.list_containers(engine)
    setup_engines.get_client(engine).kill(container)
    setup_engines.get_client(engine).wait(container)
    third, _ = run_script("true")
    assert len({first, second, third}) == 3


def test_changed_options_or_image_use_new_container(make_task, run_script, setup_engines, engine):
    assert run_script("true")[0] != run_script("true", env_vars={"A": "1"})[0]
    task = make_task("echo $V", outputs=STDOUT_OUTPUT, image="localhost/moving-warm:test")
    for value in ("old", "new"):
        setup_engines.add_image(engine, "localhost/moving-warm:test", Env=[f"V={value}"])
        assert task() == value


def test_idle_container_expires(run_script, setup_engines, engine, monkeypatch, home):
    monkeypatch.setattr(_warm_container, "_IDLE_TIMEOUT_SECONDS", 0.2)
    run_script("true")
    wait_until(lambda: not setup_engines.list_containers(engine) and not list(home.glob("work/*")))


def test_reused_container_receives_each_calls_files(make_task, tmp_path):
    task = make_task(
        "hostname; cd /var/inputs; grep -r . f d l; [ -x f ] && echo x; true",
        {"f": File, "d": Dir, "l": list[File]},
        STDOUT_OUTPUT,
    )
    hostnames = set()
    for text, copy_count, mode in (("a long one", 2, 0o755), ("short", 1, 0o644), ("SHORT", 1, 0o644)):
        (directory := tmp_path / text).mkdir(exist_ok=True)
        (directory / text).write_text(text)
        (file := tmp_path / "f").write_text(text)
        file.chmod(mode)
        hostname, *lines = task(file, directory, [file] * copy_count).splitlines()
        hostnames.add(hostname)
        expected = [f"f:{text}", f"d/{text}:{text}", *(f"l/{i}:{text}" for i in range(copy_count)), *["x"] * (mode & 1)]
        assert sorted(lines) == sorted(expected)
    assert len(hostnames) == 1


def test_mounted_file_replacement_uses_new_container(make_task, tmp_path, monkeypatch):
    monkeypatch.setattr(_warm_inputs, "_MAX_COPIED_BYTES_PER_CALL", 4)
    task = make_task("hostname; cat /var/inputs/l/0", {"l": list[File]}, STDOUT_OUTPUT)
    (file := tmp_path / "f").write_text("first")
    assert task([file]) == task([file])
    (tmp_path / "new").write_text("second")
    os.replace(tmp_path / "new", file)
    assert task([file]).endswith("second")


def test_sources_beyond_copy_limit_are_mounted(make_task, tmp_path):
    files = [tmp_path / str(n) for n in range(20)]
    for file in files:
        file.touch()
        os.truncate(file, 100 << 20)
    inodes = make_task("cd /var/inputs/l; stat -c %i $(seq -w 1 19)", {"l": list[File]}, STDOUT_OUTPUT)(files).split()
    assert inodes == [str(file.stat().st_ino) for file in files[1:]]


def test_directory_is_recopied_only_after_change(make_task, tmp_path):
    task = make_task("cd /var/inputs/d; stat -c %z sub/*; grep -r . sub", {"d": Dir}, STDOUT_OUTPUT)
    (tmp_path / "sub").mkdir()
    (file := tmp_path / "sub/a").write_text("1")
    wait_until(lambda: not get_seconds_until_stable(file.stat()))
    assert task(tmp_path) == task(tmp_path)
    file.write_text("2")
    wait_until(lambda: not get_seconds_until_stable(file.stat()))
    assert task(tmp_path).endswith("sub/a:2")
    file.rename(tmp_path / "sub/b")
    assert task(tmp_path).endswith("sub/b:2")


def test_directory_replaced_by_symlink_does_not_affect_next_call(make_task, tmp_path, monkeypatch):
    monkeypatch.setattr(_warm_inputs, "_MAX_COPIED_BYTES_PER_CALL", 4)
    (caller_directory := tmp_path / "caller").mkdir()
    (large_file := tmp_path / "large").write_text("large")
    (small_file := tmp_path / "small").write_text("s")
    task = make_task(f"cd /var/inputs; cat l/*; mv l m; ln -s {caller_directory} l", {"l": list[File]}, STDOUT_OUTPUT)
    assert [task([large_file, small_file]), task([large_file, small_file])] == ["larges", "larges"]
    assert list(caller_directory.iterdir()) == []


def test_differently_named_inputs_are_read_only_in_one_container(make_task, tmp_path):
    script = """hostname; cd /var/inputs/l; ls -A ..
        for f in *; do cat "$f"; echo; (echo x > "$f" || rm "$f" || mv "$f" moved) 2>/dev/null && echo changed; done
        touch index && find . -type f | wc -l"""
    task = make_task(script, {"l": list[File]}, STDOUT_OUTPUT, file_input_layout="NAMED_DIR")
    hostnames = set()
    for file_names in (["a.bam", "a.bam.bai", "b c"], ["z"], ["1", "2", "3", "4"]):
        files = [write_file(tmp_path / file_name, file_name) for file_name in file_names]
        hostname, *lines = task(files).splitlines()
        hostnames.add(hostname)
        assert lines == ["inputs.json", "l", *file_names, str(len(file_names) + 1)]
    assert len(hostnames) == 1


def test_input_metadata_matches_cold_call(make_task, tmp_path):
    (directory := tmp_path / "d/read-only").mkdir(parents=True)
    (file := directory / "private").touch(mode=0o600)
    os.link(file, directory / "hard-link")
    os.chown(file, 12, 34)
    (directory / "link").symlink_to("private")
    os.mkfifo(directory / "fifo")
    with open(directory / "sparse", "wb") as sparse:
        sparse.truncate(50 << 20)
    directory.chmod(0o555)
    script = "cd /var/inputs; stat -c '%n %F %a %u:%g %h %b %y' f d $(find d/* | sort)"
    for user in (None, 1234):
        task = make_task(script, {"f": File, "d": Dir}, STDOUT_OUTPUT, user=user)
        cold_output = task.override(reuse=False)(directory / "sparse", directory.parent)
        assert [task(directory / "sparse", directory.parent) for _ in range(2)] == [cold_output, cold_output]


@pytest.mark.parametrize("size", [10, 100_000])
def test_write_through_memory_map_is_detected(make_task, tmp_path, size):
    task = make_task("head -c 1 /var/inputs/f", {"f": File}, STDOUT_OUTPUT)
    (path := tmp_path / "f").write_bytes(bytes(size))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for letter in "ABCD":
            mapped[0] = ord(letter)
            wait_until(lambda: not get_seconds_until_stable(path.stat()))
            assert [task(path) for _ in range(3)] == [letter] * 3


def test_idle_container_pinning_deleted_file_is_removed(make_task, setup_engines, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(_warm_inputs, "_MAX_COPIED_BYTES_PER_CALL", 4)
    task = make_task("cat /var/inputs/f", {"f": File}, STDOUT_OUTPUT)
    for text in ("first", "second"):
        file = write_file(tmp_path / text, text)
        assert task(file) == text
        file.unlink()
    wait_until(lambda: not setup_engines.list_containers(engine))


def test_call_runs_cold_if_mounts_do_not_follow_rename(make_task, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("dunnage.backends.engine._shell.is_nonempty_file", lambda container, path: False)
    (file := tmp_path / "f").write_text("data")
    assert make_task("cat /var/inputs/f", {"f": File}, STDOUT_OUTPUT)(file) == "data"
    assert "mounts do not follow a rename of their mount points" in caplog.text
