"""`resolve_call` determines a call's result without side effects."""

from pathlib import Path

import pytest

from dunnage import File, Secret
from dunnage._execution.steps import plan_call, resolve_call
from dunnage.backends import ResolvedImage
from dunnage.storage import Scratch
from dunnage_host.backend import HostBackend
from tests.support import make_host_task


@pytest.fixture
def publishing_task(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    options = {"cache": "auto", "secrets": "token", "publish": {"o": tmp_path / "results/o"}}
    return make_host_task("cp /var/inputs/text /var/outputs/o", {"text": str}, {"o": File}, **options)


@pytest.fixture
def resolve_text(publishing_task, tmp_path):
    with Scratch() as scratch:

        def resolve_text(text):
            planned = plan_call(publishing_task._definition, {"text": text}, str(tmp_path), scratch)
            return resolve_call(planned, "host", HostBackend(), ResolvedImage("id"))

        yield resolve_text


def test_resolve_call_writes_nothing(resolve_text, tmp_path, home):
    assert resolve_text("a").targets == {"publish": {"o": f"{tmp_path}/results/o"}}
    assert [*tmp_path.iterdir(), *home.iterdir()] == []


def test_resolve_call_claims_no_target(resolve_text, publishing_task):
    first, second = resolve_text("a"), resolve_text("b")
    assert first.targets == second.targets
    assert Path(publishing_task("c")).read_text() == "c"


def test_resolved_call_repr_omits_secrets(resolve_text):
    resolved = resolve_text("a")
    assert resolved.secrets == {Secret("token"): b"hunter2"}
    assert repr(resolved) == str(resolved) == "<ResolvedCall test>"
