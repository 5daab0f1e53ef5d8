"""Cold calls on Docker reuse a network namespace, and share no other state."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

import pytest

from dunnage import Mount, Stdout, runtime
from dunnage.backends.engine import _networks
from dunnage.backends.engine._pool import PoolScaler
from dunnage.errors import TaskTimeout
from tests.backends.conftest import parametrize_setups
from tests.engines import IMAGE, make_busybox_layer
from tests.support import wait_until

pytestmark = parametrize_setups(["docker"])


@pytest.fixture
def run_script(make_task):
    """A function that runs a script and returns `(hostname, output)`. The image's first call has already been made."""

    def run_in_container(script, **options):
        task = make_task("hostname; " + script, outputs={"o": Stdout}, **options)
        hostname, _, output = task().partition("\n")
        return hostname, output

    run_in_container("true")
    return run_in_container


def test_single_call_starts_no_holder_container(run_script, setup_engines):
    assert setup_engines.list_containers("docker") == []


def test_first_call_uses_pooled_network_if_another_is_pending(make_task, setup_engines):
    first_task, input_future = make_task("hostname", outputs={"o": Stdout}), Future()
    pending_call = make_task("hostname", {"n": int}, {"o": Stdout}).submit(input_future)
    hostname = first_task()
    input_future.set_result(1)
    assert pending_call.result() == hostname


def test_slow_container_start_does_not_count_as_slow_call(setup):
    scaler = PoolScaler(stall_timeout=0.01, max_total_wait=600)
    scaler.acquire(lambda: None, lambda: False)
    scaler.record_call_start(setup_seconds=600)
    with ThreadPoolExecutor() as executor:
        next_call = executor.submit(scaler.acquire, lambda: None, lambda: False)
        was_waiting = not wait([next_call], timeout=0.1).done
        scaler.record_call_start()
    assert (was_waiting, scaler.has_slow_calls) == (True, True)


def test_reused_network_shares_no_other_state(run_script, setup_engines):
    inspect_script = (
        "ls -A /tmp /dev/shm; cat /etc/hosts /etc/hostname /etc/resolv.conf; stat -c %a /etc/hosts; ps -o comm; true"
    )
    hostname, initial_output = run_script(inspect_script)
    mutation_script = (
        "touch /tmp/a /dev/shm/b; for f in hosts hostname resolv.conf; do echo x >> /etc/$f; done; chmod 0 /etc/hosts"
    )
    assert run_script(f"{mutation_script}; tail -n 1 /etc/hosts; nc -l -p 80 &") == (hostname, "x")
    assert run_script(inspect_script) == (hostname, initial_output)
    assert run_script("cat /proc/net/tcp* | grep -c :0050; true") == (hostname, "0")
    assert len(setup_engines.list_containers("docker")) == 1


def test_pooled_network_matches_dedicated_network(run_script):
    inspect_script = "ip route | grep default; cat /etc/resolv.conf /proc/sys/net/ipv4/ip_unprivileged_port_start; "
    inspect_script += '[ "$(hostname -i)" = "$(ip -o -4 addr show eth0 | tr / " " | awk "{print \\$4}")" ]'
    assert run_script(inspect_script)[1] == run_script(inspect_script, network="bridge")[1]


@pytest.mark.parametrize("address", ["127.0.0.1", "$(hostname -i)"])
def test_network_with_traffic_is_not_reused(run_script, setup_engines, address):
    connect_script = f"nc -l -p 80 -e echo hello & until nc {address} 80 2>/dev/null; do :; done"
    hostname, _ = run_script("true")
    assert run_script(connect_script) == (hostname, "hello")
    next_hostname, socket_count = run_script("cat /proc/net/tcp* | grep -c :0050; true")
    assert (next_hostname != hostname, socket_count) == (True, "0")
    assert setup_engines.list_containers("docker") == [], "a task that has sent packets must get dedicated networks"


def test_concurrent_calls_never_share_network(run_script, make_task, tmp_path):
    run_script("true")
    script = "readlink /proc/self/ns/net; mktemp /barrier/XXXXXX >&2; "
    script += "until [ $(ls /barrier | wc -l) = 6 ]; do sleep 0.02; done"
    task = make_task(script, outputs={"o": Stdout}, mounts=[Mount(tmp_path, "/barrier", read_only=False)])
    assert len(set(task.map([{}] * 6, concurrency=6))) == 6


def test_different_images_never_share_network(run_script, setup_engines):
    other_image = setup_engines.add_image(
        "docker", "localhost/exposed:test", ExposedPorts={"80/tcp": {}}, WorkingDir="/new"
    )
    hostnames = [run_script("true", image=image)[0] for image in (other_image, other_image, IMAGE, other_image)]
    assert hostnames[1] == hostnames[3] != hostnames[2]


def test_network_or_sandbox_option_disables_pooling(run_script, setup_engines):
    for options in ({"network": "bridge"}, {"network": "none"}, {"sandbox": True}):
        run_script("true", **options)
    assert setup_engines.list_containers("docker") == []


def test_mounted_hosts_file_overrides_network_copy(run_script, tmp_path):
    hostname, _ = run_script("true")
    (hosts := tmp_path / "hosts").write_text("10.0.0.1 custom")
    assert run_script("cat /etc/hosts", mounts=[Mount(hosts, "/etc/hosts")]) == (hostname, "10.0.0.1 custom")


def test_network_is_replaced_after_timeout_or_holder_removal(run_script, setup_engines):
    first, _ = run_script("true")
    with pytest.raises(TaskTimeout):
        run_script("sleep 3600", timeout=0.5)
    second, _ = run_script("true")
    [holder] = setup_engines.list_containers("docker")
    setup_engines.get_client("docker").remove_container(holder, force=True)
    assert len({first, second, run_script("true")[0]}) == 3


def test_paused_holder_does_not_block_call(run_script, setup_engines, monkeypatch):
    hostname, _ = run_script("true")
    [holder] = setup_engines.list_containers("docker")
    setup_engines.get_client("docker").pause(holder)
    monkeypatch.setattr(_networks, "_SHELL_TIMEOUT_SECONDS", 0.2)
    assert run_script("echo done") == (hostname, "done")
    assert setup_engines.list_containers("docker") == []


def test_image_without_shell_uses_dedicated_networks(make_task, setup_engines):
    image = setup_engines.add_image("docker", "localhost/no-holder:test", make_busybox_layer(shell=False))
    task = make_task("", command=["hostname"], outputs={"o": Stdout}, image=image)
    assert len({task() for _ in range(3)}) == 3
    assert setup_engines.list_containers("docker") == []


@pytest.mark.parametrize("limit_name", ["_IDLE_TIMEOUT_SECONDS", "_MAX_AGE_SECONDS", None])
def test_network_is_removed_on_expiry_or_shutdown(run_script, setup_engines, monkeypatch, limit_name):
    run_script("true")
    assert setup_engines.list_containers("docker")
    if limit_name:
        monkeypatch.setattr(_networks, limit_name, 0)
    else:
        runtime.shutdown()
    wait_until(lambda: not setup_engines.list_containers("docker"), 5)
