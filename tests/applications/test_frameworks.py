"""Integration tests of tasks in FastAPI, Dask and Prefect."""

import gc
import os
import subprocess
import sys
from fractions import Fraction

import pytest
from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.testclient import TestClient
lazy from distributed import Client

from dunnage import File, Stdout, TypeEngine, container_task, temporary_outputs
from tests.support import make_host_task, wait_until


@container_task(image="i", script="echo $(( {{.inputs.n}} * {{.inputs.times}} )) > /var/outputs/o0", backend="host")
def multiply(n: int, times: int = 2) -> int:
    """Multiply two numbers."""


def test_task_works_as_fastapi_route():
    app = FastAPI()
    app.get("/async")(multiply.aio)
    app.get("/sync")(multiply.override(local_logs=False))
    client = TestClient(app)
    assert [client.get(path, params={"n": 21}).json() for path in ("/async", "/sync")] == [42, 42]
    assert client.get("/async", params={"n": "x"}).status_code == 422
    assert app.openapi()["paths"]["/async"]["get"]["description"] == "Multiply two numbers."


def test_detached_output_is_deleted_after_file_response(home):
    app, task = FastAPI(), make_host_task("echo content > /var/outputs/o", outputs={"o": File})

    @app.get("/")
    async def download():
        with temporary_outputs() as block:
            return FileResponse(block.detach(await task.aio()))

    assert TestClient(app).get("/").text == "content\n"
    gc.collect()
    wait_until(lambda: not list(home.glob("work/*")))


def test_task_runs_in_dask_worker():
    engine = TypeEngine()
    engine.register(Fraction, to_json=str, from_json=Fraction)

    @container_task(image="i", script="cat /var/inputs/shares", backend="host", engine=engine)
    def print_shares(shares: list[Fraction]) -> Stdout: ...

    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
        futures = [client.submit(task, 7) for task in (multiply, multiply.override(env_vars={"A": "1"}))]
        assert futures[0].key != futures[1].key
        assert client.gather([*futures, client.submit(print_shares, [Fraction(1, 3)])]) == [14, 14, '["1/3"]']


FLOW_SOURCE = """
import asyncio, prefect
from dunnage import ContainerTask, Stdout, container_task

@container_task(image="i", script="echo first$WORD", backend="host")
def echo_first(n: int) -> Stdout: ...
@container_task(image="i", script="echo second", backend="host")
def echo_second(n: int) -> Stdout: ...
def make_task(word): return ContainerTask("echo", "i", ["echo", word], {"n": int}, None, {"o": Stdout}, backend="host")

@prefect.flow
async def flow():
    tasks = [echo_first, echo_second, echo_first.override(env_vars={"WORD": "!"}), make_task("a"), make_task("b")]
    results = [prefect.task(task, persist_result=True)(1) for task in tasks]
    return results + [await prefect.task(task.aio, persist_result=True)(2) for task in tasks]

print(*asyncio.run(flow()))
"""


@pytest.mark.exhaustive
def test_prefect_cache_distinguishes_tasks(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW_SOURCE)
    settings = {
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "200",
    }
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | settings
    stdout = subprocess.check_output([sys.executable, "flow.py"], cwd=tmp_path, env=environment, text=True)
    assert stdout.split() == ["first", "second", "first!", "a", "b"] * 2
