"""The methods of `Backend` and `Handle`: memory reporting, capacity, partial outputs and interactive shells."""

import os
import pty
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from dunnage import Resources
from dunnage.backends import Capacity, _machine
from dunnage.backends.engine import _cpu, _memory, _shell
from dunnage.errors import DefinitionError
from tests.backends.conftest import CONTAINER_SETUPS, LOCAL_SETUPS, LogMonitor, make_request, parametrize_setups
from tests.engines import ENGINES
from tests.support import USE_CPU_SCRIPT, wait_until

MIB = 1 << 20
HOLD_MEMORY_SCRIPT = "dd if=/dev/zero bs={}M count=1 2>/dev/null | {{ head -c 1 >/dev/null; sleep {}; }}"
OOM_IN_PIPELINE_SCRIPT = "dd if=/dev/zero bs=300M count=1 | wc -c"


@pytest.fixture
def run_script(backend_instance, task_options):
    def run_script(script, fields=None, **options):
        request = make_request(backend_instance, script, fields, reuse=task_options["reuse"], **options)
        with closing(backend_instance.prepare(request)) as handle:
            return handle.run(LogMonitor())

    return run_script


@parametrize_setups(CONTAINER_SETUPS)
def test_oom_kill_is_reported_with_zero_exit_code(run_script):
    resources = Resources(memory="32Mi")
    outcomes = [run_script(script, resources=resources) for script in ("true", OOM_IN_PIPELINE_SCRIPT, "true")]
    assert [(outcome.exit_code, outcome.oom_killed) for outcome in outcomes] == [(0, False), (0, True), (0, False)]


@parametrize_setups([f"{engine}-warm" for engine in ENGINES])
def test_warm_oom_kill_without_cgroup_access_is_reported_by_engine(run_script, monkeypatch):
    monkeypatch.setattr(_shell, "_SETUP_SCRIPT", _shell._SETUP_SCRIPT.replace("/sys/fs/cgroup", "/absent"))
    outcomes = [run_script(script, resources=Resources(memory="32Mi")) for script in ("exit 3", OOM_IN_PIPELINE_SCRIPT)]
    assert [(outcome.exit_code, outcome.oom_killed) for outcome in outcomes] == [(3, False), (0, True)]


@parametrize_setups([*LOCAL_SETUPS, "host"])
@pytest.mark.any_engine
def test_peak_memory_sums_processes_without_page_cache(run_script):
    hold_script = HOLD_MEMORY_SCRIPT.format(60, 1)
    peak_memory = run_script(f"head -c 150000000 /dev/zero > $OUT/big; {hold_script} & {hold_script}; wait").peak_memory
    assert 100 * MIB < peak_memory < 160 * MIB


@parametrize_setups(["docker-warm", "podman-warm", "host"])
@pytest.mark.any_engine
def test_peak_memory_excludes_previous_call(run_script):
    run_script(HOLD_MEMORY_SCRIPT.format(100, 0))
    assert (run_script("true").peak_memory or 0) < 20 * MIB


@parametrize_setups(["docker"])
@pytest.mark.any_engine
def test_peak_memory_without_cgroup_access_uses_engine_stats(run_script, monkeypatch):
    monkeypatch.setattr(_memory, "find_cgroup", lambda pid, controller: None)
    monkeypatch.setattr("dunnage.backends._sampling._MIN_SAMPLE_COUNT", 1)
    assert 60 * MIB < run_script(HOLD_MEMORY_SCRIPT.format(60, 3)).peak_memory < 80 * MIB


@parametrize_setups(["docker-warm", "podman-warm", "host"])
@pytest.mark.any_engine
def test_cpu_seconds_includes_orphan_and_excludes_previous_call(run_script):
    # The orphan's parent never waits for it. The FIFO keeps the command running until the orphan has used its CPU time.
    script = f"mkfifo $OUT/done; ( sh -c '{USE_CPU_SCRIPT}; echo >$OUT/done; exec sleep 60' & ); read line <$OUT/done"
    assert 0.29 < run_script(script).cpu_seconds < 1.5
    assert run_script("true").cpu_seconds < 0.25


@parametrize_setups(ENGINES)
@pytest.mark.any_engine
def test_cpu_seconds_of_cold_container_is_complete_or_unknown(run_script):
    cpu_seconds = run_script(f"sh -c '{USE_CPU_SCRIPT}'; sleep 0.5").cpu_seconds
    assert cpu_seconds is None or 0.25 < cpu_seconds < 1.5


@pytest.mark.parametrize(("pids", "removal_time", "expected"), [("1", 10.5, 7.0), ("1", 12, None), ("", 12, 7.0)])
@pytest.mark.parametrize(
    ("name", "content"), [("cpu.stat", "usage_usec 7000000\nuser_usec 1"), ("cpuacct.usage", "7000000000")]
)
def test_cpu_meter_uses_last_sample_only_if_recent_or_final(
    tmp_path, monkeypatch, name, content, pids, removal_time, expected
):
    monkeypatch.setattr(_cpu, "time", SimpleNamespace(monotonic=iter([0, 10, removal_time]).__next__))
    meter = _cpu.CpuMeter()
    meter.cgroup = tmp_path
    (tmp_path / name).write_text(content)
    (tmp_path / "cgroup.procs").write_text(pids)
    meter.take_sample()
    (tmp_path / name).unlink()
    assert meter.measure_seconds() == expected


@parametrize_setups([*ENGINES, "host"])
def test_capacity_is_within_local_machine_size(backend_instance):
    capacity = backend_instance.capacity()
    assert 0 < capacity.cpu <= os.cpu_count()
    assert 256 * MIB < capacity.memory <= os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "job/cpu.max": "max 100000", "memory.max": "max", "job/memory.max": "4096"},
        {"cpu.cfs_quota_us": "-1", "job/cpu.cfs_quota_us": "500", "job/cpu.cfs_period_us": "1000"}
        | {"memory.limit_in_bytes": "4096", "job/memory.limit_in_bytes": str(2**63 - 4096)},
    ],
    ids=["v2", "v1"],
)
def test_capacity_uses_lowest_cgroup_limit(files, tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(_machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_machine, "find_cgroup", lambda pid, controller: tmp_path / "job")
    assert _machine.get_local_capacity() == Capacity(0.5, 4096, _machine.local_gpus())


@parametrize_setups(ENGINES)
def test_granted_gpu_indices_are_passed_to_engine(backend_instance, setup_engines, engine, monkeypatch):
    host_configs = []

    def inspect_and_abort(name, stdin):
        host_configs.append(backend_instance.engine.inspect_container(name)["HostConfig"])
        raise InterruptedError

    if engine == "docker":
        monkeypatch.setattr(backend_instance.engine, "attach_container", inspect_and_abort)
    request = make_request(backend_instance, "true", {"gpus": [3, 5]}, resources=Resources(gpu=2))
    with closing(backend_instance.prepare(request)) as handle, pytest.raises(Exception) as exc_info:
        handle.run(LogMonitor())
    if engine == "docker":
        assert host_configs[0]["DeviceRequests"][0]["DeviceIDs"] == ["3", "5"]
    else:  # The test engines have no GPU, and Podman's error names the requested devices.
        assert "nvidia.com/gpu=3" in str(exc_info.value)


@pytest.mark.any_engine
def test_output_directories_are_created_world_writable(run_script, setup):
    user = None if setup == "host" else "1234"
    for _ in range(2):
        script = '[ -z "$(ls $OUT/d)" ] && touch $OUT/d/f'
        assert run_script(script, {"output_directories": ["d"]}, user=user).exit_code == 0


@pytest.mark.any_engine
def test_salvage_after_stop_recovers_partial_outputs(backend_instance, task_options):
    script = "mkdir $OUT/d; echo partial > $OUT/d/f; echo ready; while :; do echo >> $OUT/growing; sleep 0.01; done"
    monitor = LogMonitor()
    request = make_request(backend_instance, script, reuse=task_options["reuse"])
    with closing(backend_instance.prepare(request)) as handle, ThreadPoolExecutor() as executor:
        run_future = executor.submit(handle.run, monitor)
        wait_until(lambda: monitor.log_received.is_set() or run_future.done())
        handle.stop()
        run_future.exception()
        handle.salvage()
        assert Path(handle.workspace.outputs, "d/f").read_text() == "partial\n"


@pytest.mark.any_engine
def test_salvage_before_run_creates_no_outputs(backend_instance, task_options):
    with closing(
        backend_instance.prepare(make_request(backend_instance, "true", reuse=task_options["reuse"]))
    ) as handle:
        handle.salvage()
        assert not os.path.exists(handle.workspace.outputs)


@parametrize_setups(["host"])
def test_backend_options_are_rejected_by_default(backend_instance):
    backend_instance.check_options({})
    with pytest.raises(DefinitionError, match="partition"):
        backend_instance.check_options({"partition": "gpu"})


OPEN_SHELL_PROGRAM = """
import sys
from contextlib import closing
from dunnage import Plugins
from tests.backends.conftest import make_request

with closing(Plugins().load_by_name("dunnage_backends", sys.argv[1])()) as backend:
    exit_code = backend.open_shell(make_request(backend, "cd $OUT/../inputs; exec sh", {"files": {"n": b"42"}}))
sys.exit(exit_code)
"""


def start_shell(engine, **streams):
    return subprocess.Popen(
        [sys.executable, "-c", OPEN_SHELL_PROGRAM, engine], cwd=Path(__file__).parents[2], **streams
    )


@parametrize_setups([*ENGINES, "docker-remote", "host"])
def test_shell_with_piped_stdin_runs_until_eof(setup_engines, engine, home):
    with start_shell(engine, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.communicate(b"cat n; echo oops >&2; (exit 3)\n") == (b"42", b"oops\n")
    assert process.returncode == 3
    assert list(home.glob("work/*")) == []


@parametrize_setups([*ENGINES, "host"])
def test_shell_with_terminal_restores_terminal_attributes(setup_engines, engine):
    master_descriptor, slave_descriptor = pty.openpty()
    termios.tcsetwinsize(slave_descriptor, (31, 97))
    original_attributes = termios.tcgetattr(slave_descriptor)
    with open(master_descriptor, "r+b", buffering=0) as master, open(slave_descriptor, "rb"):
        with start_shell(engine, stdin=slave_descriptor, stdout=slave_descriptor, stderr=slave_descriptor) as process:
            output = b""
            while b"# " not in output and b"$ " not in output:
                output += master.read(4096)
            master.write(b'until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; exit $(cat n)\n')
        assert process.returncode == 42
        assert termios.tcgetattr(slave_descriptor) == original_attributes
