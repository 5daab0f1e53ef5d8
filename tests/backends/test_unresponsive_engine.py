"""An unresponsive engine blocks no caller, and its containers are removed once it responds again."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dunnage import Plugins, Timeout
from dunnage.backends import current_owner
from dunnage.backends.engine import _api
from dunnage.errors import BackendUnavailable, DunnageError, TaskTimeout
from tests.backends.conftest import LOCAL_SETUPS, LogMonitor, make_request, parametrize_setups
from tests.engines import ENGINES, IMAGE
from tests.engines.relay import Relay
from tests.support import wait_until


@pytest.fixture
def relay(setup_engines, engine, tmp_path_factory, monkeypatch):
    relay = Relay(tmp_path_factory.mktemp("relay") / "s", setup_engines.directory / f"{engine}.sock")
    monkeypatch.setenv("DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST", relay.url)
    yield relay
    relay.close()


@pytest.fixture
def relayed_backend(relay, engine):
    return Plugins().load_by_name("dunnage_backends", engine)()


@parametrize_setups(LOCAL_SETUPS)
def test_cleanup_on_unresponsive_engine_times_out(
    relay, relayed_backend, task_options, setup_engines, engine, monkeypatch, home
):
    monkeypatch.setattr(_api, "_CLEANUP_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(_api, "_RESPONSE_TIMEOUT_SECONDS", 3600)
    handle = relayed_backend.prepare(
        make_request(relayed_backend, "echo ready; sleep 3600", reuse=task_options["reuse"])
    )
    with ThreadPoolExecutor() as executor:
        run_future = executor.submit(handle.run, monitor := LogMonitor())
        monitor.log_received.wait()
        relay.suspend()
        handle.stop()
        assert isinstance(run_future.exception(), DunnageError)
    handle.salvage()
    handle.close()
    assert list(home.glob("work/*")) == []
    with pytest.raises(BackendUnavailable, match="did not remove 1"):
        relayed_backend.close()
    relay.resume()
    relayed_backend.remove_orphans(current_owner().__eq__)
    wait_until(lambda: not setup_engines.list_containers(engine))


@parametrize_setups(ENGINES)
def test_backend_close_waits_for_pending_container_creation(relay, relayed_backend, setup_engines, engine, monkeypatch):
    handle = relayed_backend.prepare(make_request(relayed_backend, "sleep 3600"))
    container = handle._container
    original_stop, stop_called = container.stop, threading.Event()
    monkeypatch.setattr(container, "stop", lambda: (original_stop(), stop_called.set()))
    relay.suspend_trigger = b"/containers/create"
    with ThreadPoolExecutor() as executor:
        run_future = executor.submit(handle.run, LogMonitor())
        relay.suspended.wait()
        close_future = executor.submit(relayed_backend.close)
        stop_called.wait()
        relay.resume()
        close_future.result()
        assert setup_engines.list_containers(engine) == []
        assert isinstance(run_future.exception(), DunnageError)
    handle.close()


@parametrize_setups(["docker"])
def test_closed_backend_creates_no_container(relayed_backend, setup_engines, engine):
    handle = relayed_backend.prepare(make_request(relayed_backend, "sleep 3600"))
    relayed_backend.close()
    with pytest.raises(DunnageError, match="stopped"):
        handle.run(LogMonitor())
    assert setup_engines.list_containers(engine) == []
    handle.close()


@parametrize_setups(["docker"])
def test_interrupted_creation_is_reported_as_not_removed(relayed_backend, monkeypatch):
    def raise_interrupt(spec):
        raise KeyboardInterrupt

    handle = relayed_backend.prepare(make_request(relayed_backend, "true"))
    monkeypatch.setattr(relayed_backend.engine, "create_container", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        handle.run(LogMonitor())
    handle.close()
    with pytest.raises(BackendUnavailable, match="did not remove 1"):
        relayed_backend.close()


@parametrize_setups(["docker"])
def test_deadline_ends_call_on_unresponsive_engine(relay, make_task, setup_engines, engine, monkeypatch, home):
    monkeypatch.setattr("dunnage._execution.call._GRACE_SECONDS", 0.1)
    make_task("true")()
    relay.suspend_trigger = b"/start"
    with pytest.raises(TaskTimeout, match="deadline"):
        make_task("sleep 3600", timeout=Timeout(deadline=1))()
    relay.resume()
    wait_until(lambda: not setup_engines.list_containers(engine) and not list(home.glob("work/*")))


@parametrize_setups(ENGINES)
def test_sigint_during_creation_leaves_no_container(relay, setup_engines, engine, home):
    script = f"""
import signal
from dunnage import ContainerTask
from dunnage.backends import current_owner

def handle_sigint(signal_number, frame):
    print(current_owner(), flush=True)
    raise KeyboardInterrupt

signal.signal(signal.SIGINT, handle_sigint)
ContainerTask("t", {IMAGE!r}, ["sleep", "3600"], backend={engine!r})()
"""
    relay.suspend_trigger = b"/containers/create?name=" if engine == "docker" else b"/containers/create"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as caller:
        wait_until(relay.suspended.is_set)
        caller.send_signal(signal.SIGINT)
        owner = caller.stdout.readline().strip()
        relay.resume()
    assert (setup_engines.list_containers(engine, owner), list(home.glob("work/*"))) == ([], [])
