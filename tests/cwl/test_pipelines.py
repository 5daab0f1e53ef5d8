"""A tool is an ordinary task: the cache, futures, publishing, profiles and fakes apply."""

from pathlib import Path

import pytest

from dunnage import Cache, File, Resources, temporary_outputs
from dunnage.errors import DefinitionError
from dunnage.testing import fake
from dunnage_cwl import load_tool
from tests.support import write_file

INDEX_TOOL = """
    requirements: {InitialWorkDirRequirement: {listing: [$(inputs.data)]}}
    baseCommand: [sh, -c, 'wc -c <"$0" >"$0.idx"; mkdir "$0.d"; echo part >"$0.d/part"']
    inputs: {data: {type: File, inputBinding: {}}, sample: {type: string, default: s1}}
    outputs: {indexed: {type: File, secondaryFiles: [.idx, .d], outputBinding: {glob: $(inputs.data.basename)}}}
"""
READ_INDEX_TOOL = """
    arguments: [cat, $(inputs.data.path).idx, $(inputs.data.path).d/part]
    inputs: {data: {type: File, secondaryFiles: [.idx, .d]}}
    outputs: {text: stdout}
"""


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_future_carries_secondary_files_to_next_tool(make_tool, cache):
    index, read_index = make_tool(INDEX_TOOL, cache=cache), make_tool(READ_INDEX_TOOL, cache=cache)
    path = write_file("a.txt", "abc")
    for _ in range(2):
        future = read_index.submit(index.submit(path))
        assert future.result().read_text().split() == ["3", "part"]
    assert future.record.cached == (cache == "auto")
    assert read_index(index(path).path).read_text().split() == ["3", "part"]


def test_cache_key_covers_imports_secondary_files_formats_and_resources(make_tool):
    fields = """
        requirements:
          InlineJavascriptRequirement: {expressionLib: [$include: lib.js]}
          InitialWorkDirRequirement: {listing: [{class: File, location: staged}]}
        arguments: [echo, $(word), $(runtime.cores)]
        inputs: {a: {type: File, secondaryFiles: .idx}}
        outputs: {o: stdout}
    """
    for name in ("lib.js", "a", "a.idx", "staged"):
        write_file(name, "var word = 1;")

    def is_cached(file_format="", **options):
        return make_tool(fields, **{"cache": "auto", **options}).run({"a": File("a", format=file_format)}).cached

    assert [is_cached(), is_cached()] == [False, True]
    for name in ("lib.js", "a.idx", "staged"):
        write_file(name, "var word = 2;")
        assert [is_cached(), is_cached()] == [False, True]
    assert not is_cached("urn:other")
    assert not is_cached(resources=Resources(cpu=2))
    policy = Cache("auto", ignored_resources="cpu")
    assert [is_cached(cache=policy, resources=Resources(cpu=count)) for count in (1, 2)] == [False, True]


def test_copy_of_description_in_other_directory_hits(write_tool):
    paths = [write_tool("baseCommand: 'true'", name=f"{directory}/tool.cwl") for directory in "ab"]
    assert [load_tool(path, backend="host", cache="auto").run({}).cached for path in paths] == [False, True]


def test_work_reuse_disables_cache(make_tool):
    fields = "baseCommand: 'true'\ninputs: {reuse: boolean}\nhints: {WorkReuse: {enableReuse: $(inputs.reuse)}}"
    tool = make_tool(fields, cache="auto")
    assert [tool.run({"reuse": reuse}).cached for reuse in (True, True, False, False)] == [False, True, False, False]


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_publish_writes_file_with_its_secondary_files(make_tool, tmp_path, cache):
    tool = make_tool(INDEX_TOOL, cache=cache, publish={"indexed": "results/{{.inputs.sample}}/"})
    path = write_file("a.txt", "abc")
    for _ in range(2):
        assert tool(path).path == str(tmp_path / "results/s1/a.txt")
        assert sorted(path.name for path in Path("results/s1").rglob("*")) == ["a.txt", "a.txt.d", "a.txt.idx", "part"]
        Path("results/s1/a.txt.idx").unlink()


def test_publish_under_other_name_renames_secondary_files(make_tool):
    output = make_tool(INDEX_TOOL, publish={"indexed": "results/b.dat"})(write_file("a.txt", "abc"))
    assert sorted(path.name for path in Path("results").iterdir()) == ["b.dat", "b.dat.d", "b.dat.idx"]
    assert [file.name for file in output.secondary_files] == ["b.dat.idx", "b.dat.d"]


def test_publish_writes_array_into_directory(make_tool):
    fields = "baseCommand: [touch, a, b]\noutputs: {o: {type: 'File[]', outputBinding: {glob: '*'}}, n: int?}"
    make_tool(fields, publish={"o": "results"})()
    assert sorted(path.name for path in Path("results").iterdir()) == ["a", "b"]
    with pytest.raises(DefinitionError, match="output n of a CWL tool is a value"):
        make_tool(fields, publish={"n": "n.txt"})


def test_profile_overrides_description(write_tool, monkeypatch):
    monkeypatch.setenv(
        "DUNNAGE_CONFIG", str(write_file("a.toml", "[tasks.tool]\nimage = 'site'\nresources = {cpu = 8}"))
    )
    tool = load_tool(
        write_tool(
            "arguments: [$(runtime.cores), $(runtime.ram)]\nhints: {ResourceRequirement: {coresMin: 2, ramMin: 9}}"
        )
    )
    assert (str(tool.image), tool.preview({}).argv) == ("site", ["8", "9"])


def test_map_and_temporary_outputs_run_the_description(make_tool):
    tool = make_tool("baseCommand: echo\ninputs: {n: {type: int, inputBinding: {}}}\noutputs: {o: stdout}")
    with temporary_outputs():
        assert [file.read_text() for file in tool.map({"n": n} for n in range(3))] == ["0\n", "1\n", "2\n"]


def test_fake_replaces_tool(write_tool):
    tool = load_tool(write_tool("inputs: {n: int}\noutputs: {o: int}"))
    with fake(tool, lambda n: n + 1):
        assert tool(1) == 2
