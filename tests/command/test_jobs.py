"""In every shell, a strict script fails if one of its background jobs fails or outlives it."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dunnage import container_task
from dunnage.command import CommandTemplate, add_launcher, build_script_command
from dunnage.errors import ContainerFailed, DefinitionError, InputError
from tests.command.test_strict import SHELLS, parametrize_shells, run_process, run_strict_script
from tests.engines import IMAGE

# A job that runs until the test closes the FIFO. It does not keep the script's standard streams open.
SERVER = "cat <fifo >/dev/null 2>&1"
GROUP = "{ exec cat <fifo >/dev/null 2>&1; }"


@pytest.fixture
def run_scripts(tmp_path):
    """A function that runs pairs of a shell and a script concurrently, since a running job delays each by a second."""

    def run_script(case):
        shell, text = case
        text = text.replace("SERVER", SERVER).replace("GROUP", GROUP)
        return run_strict_script(shell, text, tmp_path)

    def run_all(cases):
        with ThreadPoolExecutor(len(cases)) as pool:
            return dict(zip(cases, pool.map(run_script, cases), strict=True))

    os.mkfifo(tmp_path / "fifo")
    with open(tmp_path / "fifo", "r+b", buffering=0):
        yield run_all


RUNNING_JOB_SCRIPTS = [
    *["SERVER &", "GROUP & exit 0", "set +e; SERVER & true", "SERVER & exec true", "SERVER & kill -CONT $!"],
    *["f() { SERVER & }; f", "trap 'true # comment' EXIT; SERVER &", "trap : EXIT; SERVER & trap - EXIT"],
    *["trap 'true; exit 0' EXIT INT; SERVER &", "f() { exit 0; }; trap f EXIT; SERVER &"],
]
ORPHANED_JOB_SCRIPTS = [
    *["( SERVER & )", "echo a | while read x; do SERVER & done; wait", "f() { SERVER & }; f | true"],
    *["x=$(SERVER &)", "{ SERVER & } & wait", "( fail 3 & )"],
]


def test_script_with_running_job_fails(run_scripts):
    results = run_scripts([(shell, text) for shell in SHELLS for text in RUNNING_JOB_SCRIPTS])
    for case, (status, _, stderr) in results.items():
        assert status == 1, (case, stderr)
        assert re.fullmatch(r"The script ended while the job at line 1 .* running\. Use 'wait' .* 'kill' .*\n", stderr)


@parametrize_shells
def test_script_with_job_that_outlives_its_subshell_fails(shell, run_scripts):
    for case, (status, _, stderr) in run_scripts([(shell, text) for text in ORPHANED_JOB_SCRIPTS]).items():
        assert status == 1, (case, stderr)
        assert re.fullmatch(r"The job at line 1 .* outlived its subshell .* 'wait' .* 'kill' .*\n", stderr)


# Each prints "a". SIGKILL is used where a trap makes bash catch SIGTERM, which a job can then lose before its exec.
FINISHED_JOB_SCRIPTS = [
    *["SERVER & kill $!; echo a", "SERVER & trap 'kill -9 $!; echo a' EXIT", "trap 'wait; echo a' EXIT; true &"],
    *['f() { kill -s KILL $p; echo a; exit; }; trap "f" EXIT TERM; SERVER & p=$!', "set +e; ( fail 3 & wait ); echo a"],
    *["p=$(SERVER & echo $!); kill $p; echo a", "echo a | { while read x; do echo $x & done; wait; }"],
    *["f() { trap 'echo a' EXIT; }; SERVER & ( f ); kill -9 $!", "f() { exec echo a; }; f & wait"],
    *["SERVER & trap 'echo a' USR1 0; kill -USR1 $$; kill -9 $!; trap 0", "true & exec 3>&1; wait; echo a >&3"],
    "SERVER & command kill $!; while kill -0 $! 2>/dev/null; do sleep 0.01; done; echo a",
]


@parametrize_shells
def test_script_that_waits_for_or_kills_its_jobs_succeeds(shell, run_scripts):
    for case, (status, stdout, stderr) in run_scripts([(shell, text) for text in FINISHED_JOB_SCRIPTS]).items():
        assert (status, stdout) == (0, "a\n"), (case, stderr)


@parametrize_shells
def test_failed_script_with_running_job_keeps_its_status(shell, run_scripts):
    scripts = ["SERVER & fail 3", "trap : EXIT; SERVER & fail 3", "trap 'true; exit' EXIT; SERVER & fail 3"]
    for result in run_scripts([(shell, text) for text in scripts]).values():
        assert result == (3, "", "The script failed with status 3 at line 1 (sh).\n")


@parametrize_shells
@pytest.mark.parametrize("ending", ["true", "false"])
def test_script_with_job_in_subshell_removes_its_temporary_file(shell, ending, tmp_path):
    _, stdout, _ = run_strict_script(shell, f"( true & wait ); ls $_dn_file; {ending}", tmp_path)
    assert Path(stdout.strip()).is_absolute()
    assert not Path(stdout.strip()).exists()


def test_render_with_job_guards_value_in_trap_action():
    template = CommandTemplate(build_script_command('trap "echo {{.inputs.v}}" EXIT; true & wait'), ["v"])
    with pytest.raises(InputError, match="input 'v'"):
        template.render({"v": "a; touch ran"})


@parametrize_shells
def test_script_with_failed_job_fails_without_wait(shell, tmp_path):
    script = "fail 3 & while kill -0 $! 2>/dev/null; do sleep 0.01; done"
    assert run_strict_script(shell, script, tmp_path)[0] == 3
    assert run_strict_script(shell, script + "; exit 0", tmp_path)[0] == 3


@parametrize_shells
def test_script_with_job_does_not_catch_sigterm(shell, tmp_path):
    """A job inherits the shell's handler until its exec, and would lose the signal of an immediate `kill $!`."""
    _, stdout, _ = run_strict_script(shell, "true & wait; grep SigCgt /proc/$$/status", tmp_path)
    caught_signals = int(stdout.split()[1], 16)
    assert not caught_signals & 1 << (signal.SIGTERM - 1)


@pytest.fixture
def run_launched_script(tmp_path):
    """A function that runs a script under its launcher, whose `sleep` returns at once. `JOB` blocks on a FIFO."""
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "library.sh").write_text(f"{SERVER} &")
    (tmp_path / "sleep").symlink_to(shutil.which("true"))

    def run_script(shell, text):
        script = f"#!/usr/bin/env {shell}\n{text.replace('JOB', SERVER)}"
        argv = add_launcher(script, build_script_command(script), "/dev/null", "/dev/null")
        return run_process(argv, tmp_path, {"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    with open(tmp_path / "fifo", "r+b", buffering=0):
        yield run_script


@pytest.mark.parametrize("shell", ["dash", "bash"])  # BusyBox does not look up `sleep`. A container tests it below.
def test_launcher_with_job_of_other_code_fails(shell, run_launched_script):
    for text in [
        *["sh -c 'JOB &'", ". ./library.sh", "bash library.sh", "echo 'JOB &' > a; eval \"$(cat a)\""],
        *["env -i sh -c 'JOB &'", "echo library.sh | xargs sh", "exec 4>log; sh library.sh"],
    ]:
        status, _, stderr = run_launched_script(shell, text)
        assert status == 1, (text, stderr)
        assert re.fullmatch(
            r"The script ended while its process \w+ was still running\. .*'wait'.*'setsid'.*\n", stderr
        )


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox sh"])
def test_launcher_with_finished_job_or_daemon_succeeds(shell, run_launched_script):
    for text in ["sh -c 'echo a & wait'", "setsid sh -c 'JOB &'; echo a"]:
        assert run_launched_script(shell, text) == (0, "a\n", ""), text


@pytest.mark.any_engine
def test_call_with_job_of_child_shell_fails(backend):
    @container_task(image=IMAGE, script="sh -c 'tail -f /dev/null &'", backend=backend)
    def start_job(): ...

    with pytest.raises(ContainerFailed, match="its process tail was still running"):
        start_job()


def test_build_script_command_rejects_job_inside_eval():
    with pytest.raises(DefinitionError, match=r"line 2 .* inside `eval`.* Put the `&` outside"):
        build_script_command('command="tool a"\neval "$command &"; wait')
    assert build_script_command("eval 'a && b 2>&1 | curl a?b&c' & wait")
