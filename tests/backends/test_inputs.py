"""The inputs as they appear inside a container."""

import enum
import json
import os
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from flyteidl2.core.literals_pb2 import LiteralMap
from pydantic import BaseModel

from dunnage import Dir, File, Stdout
from dunnage.backends import _mounts
from dunnage.backends.engine import EngineError
from dunnage.errors import InputError
from dunnage_docker.backend import DockerEngine
from dunnage_podman.backend import PodmanEngine
from tests.backends.conftest import CONTAINER_SETUPS, LOCAL_SETUPS, parametrize_setups
from tests.engines import ENGINES
from tests.support import write_file

pytestmark = pytest.mark.any_engine

STDOUT_OUTPUT = {"o": Stdout}


class Color(enum.Enum):
    RED = 1


@dataclass
class Sample:
    name: str
    reads: list[File]
    attachments: Dir | None = None


class Batch(BaseModel):
    color: Color
    samples: dict[str, Sample]


@pytest.fixture
def write_input(tmp_path):
    """`write_file` for a path relative to `tmp_path`."""
    return lambda name, content="x": write_file(tmp_path / name, content)


@parametrize_setups([*ENGINES, "host"])
def test_input_file_and_template_have_same_text(make_task):
    cases = [
        (float, 1e-7, "1e-07"),
        (bool, True, "true"),
        (int | None, 3, "3"),
        (int | str, "a b", "a b"),
        (Color, Color.RED, "RED"),
        (datetime, datetime(2024, 3, 9, 17, 5, tzinfo=UTC), "2024-03-09T17:05:00+00:00"),
        (date, date(2024, 2, 29), "2024-02-29"),
        (timedelta, timedelta(days=1, seconds=90), "1 day, 0:01:30"),
        (list[str], ["é", "'"], '["é", "\'"]'),
        (dict[str, int], {"a": 1}, '{"a": 1}'),
    ]
    script = "".join(f"cat /var/inputs/v{i}; echo; echo {{{{.inputs.v{i}}}}};" for i in range(len(cases)))
    task = make_task(script, {f"v{i}": row[0] for i, row in enumerate(cases)}, STDOUT_OUTPUT)
    assert task(*(row[1] for row in cases)).splitlines() == [text for row in cases for text in (row[2], row[2])]


def test_bytes_round_trip_unchanged(make_task):
    assert make_task("cp /var/inputs/b /var/outputs/o", {"b": bytes}, {"o": bytes})(b"\0\xff\r\n") == b"\0\xff\r\n"


def test_nested_files_round_trip(make_task, write_input):
    reads = [File(write_input("a/r.fq", "first")), File(write_input("b/r.fq", "second"), format="fastq")]
    batch = Batch(color=Color.RED, samples={"s": Sample("s", reads, Dir(write_input("attachments/n", "text").parent))})
    original_batch = batch.model_copy(deep=True)
    sample = make_task("cp /var/inputs/b /var/outputs/o", {"b": Batch}, {"o": Batch})(batch).samples["s"]
    assert [(Path(file).read_text(), file.name, file.format) for file in sample.reads] == [
        ("first", "r.fq", ""),
        ("second", "r.fq", "fastq"),
    ]
    assert Path(sample.attachments, "n").read_text() == "text"
    assert not os.path.samefile(sample.reads[0], reads[0])
    assert batch == original_batch


def test_file_collections_are_staged_as_directories(make_task, write_input):
    inputs = {"l": list[File], "d": dict[str, File], "none": list[File]}
    task = make_task("cd /var/inputs; grep -r . l d none | sort; ls -d none", inputs, STDOUT_OUTPUT)
    listing = task([write_input("a", "A"), write_input("b", "B")], {"k y.txt": write_input("c", "C")}, [])
    assert listing.splitlines() == ["d/k y.txt:C", "l/0:A", "l/1:B", "none"]


def test_named_dir_layout_preserves_names_in_writable_directory(make_task, write_input):
    inputs = {"ref": File, "reads": list[File], "maybe": File | None}
    script = "cd /var/inputs; echo i > ref/genome.fa.fai; grep -r . ref reads maybe | sort"
    task = make_task(script, inputs, STDOUT_OUTPUT, file_input_layout="NAMED_DIR")
    listing = task(
        write_input("genome.fa", "G"), [write_input("a/r.fq", "A"), write_input("b/r.fq", "B")], write_input("m", "M")
    )
    assert listing.split() == ["maybe:M", "reads/1_r.fq:B", "reads/r.fq:A", "ref/genome.fa.fai:i", "ref/genome.fa:G"]


@parametrize_setups(ENGINES)
def test_inputs_metadata_file_contains_all_inputs(make_task, write_input):
    def read_inputs_file(metadata_format, suffix):
        script = f"cp /var/inputs/inputs.{suffix} /var/outputs/o"
        task = make_task(script, {"n": int, "s": str, "l": list[File]}, {"o": bytes}, metadata_format=metadata_format)
        return task(5, "no", [write_input("a"), write_input("a")])

    expected = {"n": 5, "s": "no", "l": ["/var/inputs/l/0", "/var/inputs/l/1"]}
    assert json.loads(read_inputs_file("JSON", "json")) == yaml.safe_load(read_inputs_file("YAML", "yaml")) == expected
    literals = LiteralMap.FromString(read_inputs_file("PROTO", "pb")).literals
    assert literals["n"].scalar.primitive.integer == 5
    assert [item.scalar.blob.uri for item in literals["l"].collection.literals] == expected["l"]


@parametrize_setups(LOCAL_SETUPS)
def test_file_inputs_are_read_only(make_task, write_input):
    script = "cd /var/inputs; for p in f d/f d/new; do (echo y > $p) 2>/dev/null && echo wrote $p; done; true"
    assert make_task(script, {"f": File, "d": Dir}, STDOUT_OUTPUT)(write_input("f"), write_input("d/f").parent) == ""


def test_relative_and_symlinked_input_paths_are_resolved(make_task, write_input, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input('real/it\'s 12:30, "x"', "data")
    Path("link").symlink_to('real/it\'s 12:30, "x"')
    Path("directory").symlink_to("real")
    task = make_task("cat /var/inputs/f; find /var/inputs/d -type f | wc -l", {"f": File, "d": Dir}, STDOUT_OUTPUT)
    assert task("link", Dir("directory")) == "data1"


@parametrize_setups(["docker", "docker-remote", "host"])
def test_symlink_outside_input_directory_requires_writable_inputs(make_task, write_input, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/link").symlink_to(write_input("elsewhere", "data"))
    task = make_task("cat /var/inputs/d/link", {"d": Dir}, STDOUT_OUTPUT)
    with pytest.raises(InputError, match=r"d/link links to .*writable_inputs"):
        task(tmp_path / "d")
    assert task.override(writable_inputs="d")(tmp_path / "d") == "data"


@parametrize_setups(LOCAL_SETUPS)
def test_large_file_is_mounted_without_copy(make_task, write_input):
    os.truncate(large_file := write_input("large"), 5 << 30)
    script = "stat -c '%i %s' /var/inputs/f /var/inputs/l/0"
    output = make_task(script, {"f": File, "l": list[File]}, STDOUT_OUTPUT)(large_file, [large_file])
    assert output.split() == [str(large_file.stat().st_ino), str(5 << 30)] * 2


@parametrize_setups(CONTAINER_SETUPS)
def test_list_of_5000_files_is_staged(make_task, write_input):
    files = [write_input(f"many/{n}", f"{n}\n") for n in range(5000)]
    script = "cd /var/inputs/l; cat *"
    assert make_task(script, {"l": list[File]}, STDOUT_OUTPUT)(files).split() == [str(n) for n in range(5000)]


@parametrize_setups(LOCAL_SETUPS)
def test_selinux_relabels_only_workspace_paths(make_task, write_input, home, monkeypatch, setup_engines, engine):
    monkeypatch.setattr(_mounts, "is_selinux_enforcing", lambda: True)
    binds = []
    original_bind = _mounts.Bind
    monkeypatch.setattr(_mounts, "Bind", lambda *fields: binds.append(original_bind(*fields)) or binds[-1])
    assert make_task("cat /var/inputs/f", {"f": File}, STDOUT_OUTPUT)(write_input("f", "data")) == "data"
    assert len(binds) == 3
    assert all(bind.relabel and Path(bind.source).is_relative_to(home) for bind in binds)


@parametrize_setups([*LOCAL_SETUPS, "host"])
def test_value_exceeding_argument_limit_is_available_only_as_file(make_task):
    value = "x" * 3_000_000
    with pytest.raises(InputError, match=r"/v\b"):
        make_task("echo {{.inputs.v}}", {"v": str})(value)
    assert make_task("wc -c < /var/inputs/v", {"v": str}, STDOUT_OUTPUT)(value) == "3000000"


@parametrize_setups(["docker-warm", "podman-warm", "docker-remote"])
def test_virtual_machine_engine_never_mounts_same_path_twice(make_task, write_input, engine, monkeypatch, caplog):
    engine_class = {"docker": DockerEngine, "podman": PodmanEngine}[engine]
    binds, original_create = [], engine_class.create_container
    monkeypatch.setattr(engine_class, "shares_kernel", lambda self: False)
    monkeypatch.setattr(
        engine_class, "create_container", lambda self, spec: binds.extend(spec.binds) or original_create(self, spec)
    )
    task = make_task("cat /var/inputs/f", {"f": File}, STDOUT_OUTPUT)
    assert [task(write_input("f", text)) for text in ("abc", "123abc")] == ["abc", "123abc"]
    assert len({bind.source for bind in binds}) == len(binds)
    assert ("virtual machine" in caplog.text) == task.options.reuse


@parametrize_setups(["docker", "docker-warm"])
def test_bind_source_denied_to_engine_falls_back_to_archives(make_task, tmp_path, monkeypatch):
    """The error is Docker's response for a directory on NFS with root_squash."""
    create_container = DockerEngine.create_container

    def deny_binds(self, spec):
        for bind in spec.binds:
            raise EngineError(f'invalid mount config for type "bind": stat {bind.source}: permission denied', 400)
        return create_container(self, spec)

    monkeypatch.setattr(DockerEngine, "create_container", deny_binds)
    (tmp_path / "f").write_text("data")
    assert make_task("cp /var/inputs/f /var/outputs/o", {"f": File}, {"o": str})(tmp_path / "f") == "data"
