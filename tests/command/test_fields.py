"""Placeholders that select a field of a record, in commands, labels and publish targets."""

import enum
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import pydantic
import pytest

from dunnage import File, Flag, Secret, Sidecars, Stdout
from dunnage.errors import ContainerFailed, DefinitionError, InputError
from tests.support import make_host_task, write_file

Bam = Annotated[File, Sidecars(".bai")]


class Strand(enum.Enum):
    FORWARD = "REVERSE"
    REVERSE = "FORWARD"


class TupleSample(NamedTuple):
    id: str
    bam: Bam
    strand: Strand


@dataclass
class DataclassSample:
    id: str
    bam: Bam
    strand: Strand


class ModelSample(pydantic.BaseModel):
    id: Annotated[str, pydantic.Field(min_length=1)]
    bam: Bam
    strand: Strand


class DictSample(TypedDict):
    id: str
    bam: Bam
    strand: Strand


@dataclass
class Settings:
    min_length: int = -1
    threads: Annotated[int | None, Flag("-t")] = None
    extra: list[str] = field(default_factory=list)


class Pair(TypedDict):
    tumor: TupleSample
    normal: NotRequired[TupleSample]
    lanes: list[File]
    settings: Settings


def make_sample(directory, sample_id="s1", cls=TupleSample):
    write_file(directory / f"{sample_id}.bam.bai", f"index of {sample_id}")
    return cls(id=sample_id, bam=File(write_file(directory / f"{sample_id}.bam", sample_id)), strand=Strand.FORWARD)


@pytest.mark.parametrize("cls", [TupleSample, DataclassSample, ModelSample, DictSample])
def test_field_of_each_record_kind_expands_like_an_input(cls, tmp_path):
    script = (
        "echo {{.inputs.sample.id}} {{.inputs.sample.strand}} {{.inputs.strand}}; "
        "basename {{.paths.sample.bam}}; cat {{.paths.sample.bam}}.bai"
    )
    task = make_host_task(script, {"sample": cls, "strand": Strand}, {"text": Stdout})
    text = task(sample=make_sample(tmp_path, "s $1", cls), strand=Strand.FORWARD)
    assert text == "s $1 FORWARD FORWARD\ns $1.bam\nindex of s $1"


def test_nested_fields_expand_to_paths_flags_and_arguments(tmp_path):
    script = (
        "printf '<%s>' {{.inputs.pair.normal.id}} {{.paths.pair.normal.bam}} {{.flags.pair.settings.min_length}} "
        "{{.flags.pair.settings.threads}} {{.args.pair.settings.extra}}; "
        "cat {{.paths.pair.lanes}} {{.paths.pair.tumor.bam}}"
    )
    lanes = [write_file(tmp_path / name / "lane.fq", name) for name in "ba"]
    pair = {"tumor": make_sample(tmp_path), "lanes": lanes, "settings": {"threads": 2, "extra": ["-x", "a b"]}}
    task = make_host_task(script, {"pair": Pair}, {"text": Stdout})
    assert task(pair=pair) == "<><--min-length><-1><-t><2><-x><a b>bas1"


@pytest.mark.parametrize(
    ("placeholder", "message"),
    [
        ("{{.inputs.pair.tumor.idd}}", "TupleSample has no field 'idd'. Did you mean 'id'"),
        ("{{.inputs.pair.tumor.id.x}}", "pair.tumor.id is declared as str, which has no fields"),
        ("{{.inputs.pair.tumor.bam}}", r"Write \{\{.paths.pair.tumor.bam"),
        ("{{.paths.pair.tumor.id}}", "holds no File"),
        ("{{.paths.pair.normal.bam}}.bai", "zero or more words"),
        ("{{.flags.pair.settings}}", "takes a single value"),
        ("{{paths.pair.tumor.bam}}", "not a placeholder"),
        ("{{.inputs.either.id}}", "either is a union"),
    ],
)
def test_invalid_field_placeholder_raises_at_definition(placeholder, message):
    with pytest.raises(DefinitionError, match=message):
        make_host_task(f"tool {placeholder}", {"pair": Pair, "either": TupleSample | DataclassSample})


@pytest.mark.parametrize(("script", "sample_id"), [("ls {{.inputs.s.id}}", "-l"), ("sed -n {{.inputs.s.id}}p", "1;e")])
def test_field_value_that_a_program_could_interpret_is_rejected(script, sample_id, tmp_path):
    with pytest.raises(InputError, match=r"input 's\.id' could be interpreted.* read /var/inputs/s instead"):
        make_host_task(script, {"s": TupleSample})(s=make_sample(tmp_path, sample_id))


def test_input_with_dotted_name_takes_precedence_over_field(tmp_path):
    task = make_host_task("echo {{.inputs.s.id}}", {"s": TupleSample, "s.id": str}, {"text": Stdout})
    assert task(**{"s": make_sample(tmp_path), "s.id": "input"}) == "input"


def test_field_that_a_serializer_masks_is_in_cache_key():
    class Masked(pydantic.BaseModel):
        word: Annotated[str, pydantic.PlainSerializer(lambda word: "***")]

    task = make_host_task("echo {{.inputs.m.word}}", {"m": Masked}, {"text": Stdout}, cache="auto")
    assert [task(m=Masked(word=word)) for word in "ab"] == ["a", "b"]


def test_publish_target_takes_field(tmp_path):
    publish = {"out": tmp_path / "results/{{.inputs.s.id}}.txt"}
    task = make_host_task("echo x > {{.outputs.out}}", {"s": TupleSample}, {"out": File}, publish=publish)
    assert task(s=make_sample(tmp_path)).path == str(tmp_path / "results/s1.txt")
    with pytest.raises(InputError, match=r"input s\.id: '\.\./x' cannot be part of a file's name"):
        task(s=make_sample(tmp_path)._replace(id="../x"))


def test_label_names_call_in_record_and_errors(tmp_path):
    task = make_host_task("exit 1", {"s": TupleSample}, label="{{.inputs.s.id}} {{.inputs.s.bam}}")
    with pytest.raises(ContainerFailed, match=r"The call was test\(s1 s1\.bam\)"):
        task(s=make_sample(tmp_path))
    with pytest.raises(InputError) as error:
        task(s=TupleSample("s2", tmp_path / "missing.bam", Strand.FORWARD))
    assert error.value.record.label == "test(s2 missing.bam)"


def test_label_takes_result_of_future():
    produce = make_host_task("printf s1", outputs={"text": Stdout})
    task = make_host_task("true", {"name": str}, label="{{.inputs.name}}")
    future = task.submit(name=produce.submit())
    future.result()
    assert future.record.label == "test(s1)"


def test_label_is_not_in_cache_key():
    task = make_host_task("true", {"name": str}, cache="auto")
    task(name="a")
    assert task.override(label="{{.inputs.name}}").run({"name": "a"}).cached


def test_label_redacts_secret_before_truncation(monkeypatch):
    monkeypatch.setenv("TOKEN", token := "0123456789abcdef" * 2)
    task = make_host_task("true", {"name": str}, label="{{.inputs.name}}", secrets=[Secret("TOKEN")])
    assert "0123" not in task.run({"name": "x" * 90 + token}).record.label


@pytest.mark.parametrize("label", ["{{.inputs.s.idd}}", "{{.inputs.t}}", "{{.paths.s.bam}}", "{{.inputs.s}}", "{s}"])
def test_invalid_label_raises_at_definition(label):
    with pytest.raises(DefinitionError, match=r"^(task 'test': )?label"):
        make_host_task("true", {"s": TupleSample}, label=label)
