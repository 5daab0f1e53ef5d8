import pytest

from tests.publish.workers import WorkerPool
from tests.storage.conftest import *  # noqa: F403 (the fixtures that start an S3 server and a web server)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[None, "auto"])
def cache(request):
    return request.param


@pytest.fixture(scope="session")
def worker_pool():
    with WorkerPool() as pool:
        yield pool


@pytest.fixture
def start_worker(worker_pool, monkeypatch):
    """A function that starts another process with the test's home and working directory."""
    monkeypatch.setenv("DUNNAGE_HISTORY", "off")  # Opening and flushing it takes longer than a worker's call.
    yield worker_pool.start_worker
    worker_pool.stop_workers()
