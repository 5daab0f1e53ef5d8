"""A plugin's own destination for outputs, through `dunnage_output_destinations`."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from dunnage import File, Offer, Plugins, TypeEngine
from dunnage.errors import OutputError, StorageError
from dunnage.hookspecs import OptionSpec, OutputDestination, OutputTransaction, parse_location
from tests.support import make_host_task, write_file

SCRIPT = "cd /var/outputs; printf data > report; printf other > extra; echo {{.inputs.count}} > count"


class ArchiveTransaction(OutputTransaction):
    def __init__(self, targets):
        self.targets = targets
        self.current_target = None
        self.staged_targets = []

    def check_writable(self):
        for target in self.targets.values():
            if Path(target).is_dir():
                raise StorageError(f"archive target {target} is a directory")

    @contextmanager
    def stage_output(self, name, paths, materializer):
        self.current_target, self.materializer = self.targets.get(name), materializer
        yield
        self.current_target = None

    def stage_file(self, path, entry, sidecar_name):
        if self.current_target:
            self.materializer.materialize(entry, f"{self.current_target}.staged", "returned")
            self.staged_targets.append(self.current_target)
        return self.current_target

    def prepare(self):
        pass

    def commit(self):
        for target in self.staged_targets:
            shutil.move(f"{target}.staged", target)

    def reset(self):
        while self.staged_targets:
            Path(f"{self.staged_targets.pop()}.staged").unlink(missing_ok=True)

    def close(self):
        pass


class ArchiveDestination(OutputDestination):
    """Writes the output `report` to the directory in the option `archive`."""

    def __init__(self, task):
        self.directory = task.options.archive

    def resolve_targets(self, inputs):
        return {"report": f"{self.directory}/report-{inputs['count'].get_template_text()}"}

    def begin(self, targets, inputs, label, cache_key):
        return ArchiveTransaction(targets)


@pytest.fixture
def archive(tmp_path):
    (directory := tmp_path / "archive").mkdir()
    return directory


@pytest.fixture
def archiving_task(archive):
    plugins = Plugins()
    plugins.add("dunnage_options", Offer("archive", OptionSpec(None, parse_location, in_cache_key=False)))
    plugins.add("dunnage_output_destinations", Offer("archive", ArchiveDestination))
    outputs = {"report": File, "extra": File, "count": int}
    return make_host_task(SCRIPT, {"count": str}, outputs, engine=TypeEngine(plugins), archive=archive, cache="auto")


def test_destination_receives_its_output_on_run_and_hit(archiving_task, archive, home):
    for expected_cached in (False, True):
        result = archiving_task.run({"count": "1"})
        report, extra = Path(result.outputs["report"]), Path(result.outputs["extra"])
        assert (result.cached, report.read_text(), extra.read_text()) == (expected_cached, "data", "other")
        assert list(archive.iterdir()) == [report] == [archive / "report-1"]
        assert extra.is_relative_to(home)
        report.unlink()


def test_destination_without_its_option_is_unused(archiving_task, archive, home):
    assert Path(archiving_task.override(archive=None)("1").report).is_relative_to(home)
    assert list(archive.iterdir()) == []


def test_destination_with_invalid_later_output_is_reset(archiving_task, archive):
    with pytest.raises(OutputError, match="output count"):
        archiving_task("invalid")
    assert list(archive.iterdir()) == []


def test_unwritable_destination_raises_before_run(archiving_task, archive):
    write_file(archive / "report-1/file")
    with pytest.raises(StorageError, match="report-1 is a directory") as caught:
        archiving_task("1")
    assert caught.value.record.attempts == 0


def test_known_locations_come_from_each_destination_that_lists_them(archiving_task, tmp_path):
    task = archiving_task.override(publish={"extra": tmp_path / "{{.inputs.count}}.txt"})
    assert task.list_known_locations(task.preview({"count": "1"})) == [f"{tmp_path}/1.txt"]


def test_destination_and_publish_each_receive_their_output(archiving_task, archive, tmp_path):
    report, extra, _ = archiving_task.override(publish={"extra": tmp_path / "published"})("1")
    assert (Path(report), Path(extra)) == (archive / "report-1", tmp_path / "published")
    assert (Path(report).read_text(), Path(extra).read_text()) == ("data", "other")
