import threading
from dataclasses import replace
from functools import partial

import pytest

from dunnage import Options, Plugins, runtime
from dunnage._system import scratch
from dunnage.backends import Request
from dunnage.storage import Storage
from tests.engines import ENGINES, IMAGE
from tests.support import make_shell_task

LOCAL_SETUPS = [*ENGINES, *(f"{engine}-warm" for engine in ENGINES)]
CONTAINER_SETUPS = [*LOCAL_SETUPS, *(f"{engine}-remote" for engine in ENGINES)]


def parametrize_setups(setups):
    """Return a mark that runs a test only on `setups`."""
    return pytest.mark.parametrize("setup", setups, indirect=True)


@pytest.fixture(params=[*CONTAINER_SETUPS, "host"])
def setup(request):
    """A backend name, with the suffix `-warm` for `reuse=True` or `-remote` for an engine without file access."""
    return request.param


@pytest.fixture
def setup_engines(setup, request, monkeypatch):
    """The `Engines` that the setup uses, or None for the host backend."""
    if setup == "host":
        return None
    engines = request.getfixturevalue("remote_engines" if setup.endswith("remote") else "engines")
    for name, value in engines.environment.items():
        monkeypatch.setenv(name, value)
    return engines


@pytest.fixture
def engine(setup):
    return setup.partition("-")[0]


@pytest.fixture
def task_options(setup, engine, setup_engines):
    return {"backend": engine, "image": IMAGE, "reuse": setup.endswith("warm")}


@pytest.fixture
def make_task(task_options, setup_engines, engine, home):
    """A factory of shell tasks for the setup. The teardown asserts that no container or scratch directory remains."""
    yield partial(make_shell_task, **task_options)
    if not task_options["reuse"]:
        containers = setup_engines.list_containers(engine) if setup_engines else ()
        assert all("dunnage-network-" in container["Names"][0] for container in containers)
        assert list(home.glob("work/*")) == []
    runtime.shutdown()
    assert not setup_engines or setup_engines.list_containers(engine) == []
    assert list(home.glob("work/*")) == []


@pytest.fixture
def entrypoint_image(setup_engines, engine):
    return setup_engines and setup_engines.add_image(
        engine, "localhost/wrapped:test", Entrypoint=["env", "FROM_ENTRYPOINT=yes"]
    )


@pytest.fixture
def backend_instance(task_options, home):
    """The setup's `Backend`, for tests that call its methods directly."""
    backend = Plugins().load_by_name("dunnage_backends", task_options["backend"])()
    yield backend
    backend.close()
    assert list(home.glob("work/*")) == []


def make_request(backend, script, fields=None, **options):
    """Return a request that runs `script` with `$OUT` set to the output directory. `fields` override its fields."""
    scratch_path = scratch.make_scratch_path()
    directories = backend.get_data_directories(scratch_path) or ()
    data_directories = dict(zip(("input_data_dir", "output_data_dir"), directories, strict=False))
    parsed_options = Options.parse(options | data_directories)
    image = backend.resolve(IMAGE, parsed_options, lambda done, total: None)
    variables = {"OUT": parsed_options.output_data_dir}
    request = Request(
        "test", image, parsed_options, None, ["sh", "-c", script], variables, {}, [], scratch_path, Storage(Plugins())
    )
    return replace(request, **fields or {})


class LogMonitor:
    """A `Monitor` that sets `log_received` when the command prints."""

    def __init__(self):
        self.log_received = threading.Event()

    def started(self):
        pass

    def ended(self):
        pass

    def log(self, stream, chunk):
        self.log_received.set()
