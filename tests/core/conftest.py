from pathlib import Path

import pytest

from tests.engines import IMAGE
from tests.support import make_host_task


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Change to a temporary directory, and return a function that writes files that contain their names."""
    monkeypatch.chdir(tmp_path)

    def write_files(*names):
        for name in names:
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(f"{name};")
        return list(names)

    return write_files


@pytest.fixture(params=["host", "docker", "podman-warm"])
def run_twice(request):
    """Return a function that runs a cached task twice, and asserts that the run and the hit return equal outputs."""
    backend, _, warm = request.param.partition("-")
    if backend != "host":
        request.getfixturevalue("engines")

    def run_twice(script, inputs, outputs, values, read_output=lambda result: result):
        task = make_host_task(script, inputs, outputs, image=IMAGE, backend=backend, reuse=bool(warm), cache="auto")
        fresh, hit = task.run(values), task.run(values)
        assert (fresh.cached, hit.cached, read_output(fresh.outputs["o"])) == (
            False,
            True,
            read_output(hit.outputs["o"]),
        )
        return read_output(hit.outputs["o"])

    return run_twice
