import textwrap

import pytest

from dunnage_cwl import load_tool
from tests.support import write_file


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_tool(tmp_path):
    """Write a description whose fields start on line 3. `inputs` and `outputs` are empty unless `fields` has them."""

    def write(fields, version="v1.2", name="tool.cwl"):
        text = f"cwlVersion: {version}\nclass: CommandLineTool\n" + textwrap.dedent(fields).strip() + "\n"
        text += "".join(f"{field}: []\n" for field in ("inputs", "outputs") if f"\n{field}:" not in text)
        return write_file(tmp_path / name, text)

    return write


@pytest.fixture
def make_tool(write_tool):
    """Load a description as `write_tool` takes it, for the host backend."""

    def make(fields, version="v1.2", **options):
        return load_tool(write_tool(fields, version), **{"backend": "host", "local_logs": False, **options})

    return make
