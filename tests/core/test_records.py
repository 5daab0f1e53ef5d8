"""The record of a call, and the events that observers receive."""

import pickle
from dataclasses import dataclass

import pytest

from dunnage import File, Plugins, TypeEngine, hookimpl
from dunnage.backends import Stream
from dunnage.errors import ContainerFailed, InputError
from tests.support import make_host_task


class RecordingObserver:
    def __init__(self):
        self.events = []

    @hookimpl
    def dunnage_call_queued(self, record):
        self.events.append("queued")

    @hookimpl
    def dunnage_call_started(self, record):
        self.events.append(f"started {record.attempts}")

    @hookimpl
    def dunnage_call_log(self, stream, text):
        if stream:
            self.events.append((stream, text))

    @hookimpl
    def dunnage_call_finished(self, record):
        self.events.append("cached" if record.cached else record.status)


class FailingObserver:
    @hookimpl
    def dunnage_call_queued(self):
        raise SystemExit

    @hookimpl
    def dunnage_call_log(self):
        raise ValueError

    @hookimpl
    def dunnage_call_finished(self):
        raise ValueError


@dataclass
class Sample:
    reads: File


def test_observers_receive_each_event_despite_failing_observer(caplog):
    plugins, observer = Plugins(), RecordingObserver()
    plugins.register(FailingObserver())
    plugins.register(observer)
    task = make_host_task(
        "echo hi >&2; exit {{.inputs.n}}", {"n": int}, engine=TypeEngine(plugins), cache="auto", retries=1
    )
    assert [task.run({"n": 0}).cached, task.run({"n": 0}).cached] == [False, True]
    for n, error in ((1, ContainerFailed), ("x", InputError)):
        with pytest.raises(error):
            task(n)
    line = Stream.STDERR, "hi\n"
    assert observer.events == [
        *("queued", "started 1", line, "succeeded"),
        *("queued", "cached"),
        *("queued", "started 1", line, "started 2", line, "failed"),
        *("queued", "failed"),
    ]
    assert len([record for record in caplog.records if "'FailingObserver' failed" in record.message]) == 3


def test_record_has_label_inputs_status_and_times(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    (reads := tmp_path / "s1.fq").touch()
    task = make_host_task(
        "true", {"name": str, "reads": File, "sample": Sample, "key": str, "long": str}, secrets="token"
    )
    inputs = {"name": "s1", "reads": reads, "sample": Sample(File(reads)), "key": "a hunter2", "long": "x" * 9000}
    record = task.run(inputs).record
    assert record.label.startswith("test(name='s1', reads=s1.fq, sample=…, key='a ***', long='…xxx")
    assert record.inputs.pop("sample")["reads"]["path"] == str(reads)
    assert record.inputs == {"name": "s1", "reads": str(reads), "key": "a ***", "long": "x" * 4096 + "…"}
    assert (record.status, record.attempts, record.exit_code, record.command) == ("succeeded", 1, 0, "sh -c true")
    assert record.queued_at <= record.started_at <= record.finished_at
    assert (record.request, record.leftovers, record.backend) == (None, None, "host")


def test_label_with_large_dataclass_has_only_class_name():
    @dataclass
    class Names:
        names: list[str]

    task = make_host_task("true", {"v": Names})
    assert task.run({"v": Names(["a"])}).record.label.endswith("Names(names=['a']))")
    assert task.run({"v": Names(["a"] * 2000)}).record.label == "test(v=Names(…))"


def test_errors_and_log_lines_include_call_label(capfd):
    with pytest.raises(ContainerFailed, match=r"The call was test\(sample='s3'\)") as caught:
        make_host_task("echo bad; exit 1", {"sample": str}, local_logs=True)("s3")
    assert "[Local Container] test(sample='s3'): bad\n" in capfd.readouterr().err
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
