"""Input files, the initial work directory and outputs."""

import os
from pathlib import Path

import pytest

from dunnage import Dir, File
from dunnage.errors import InputError, OutputError
from dunnage_cwl import FileGroup, load_tool
from tests.engines import IMAGE
from tests.support import write_file

LIST_SIBLINGS = """
    requirements: {InlineJavascriptRequirement: {}}
    arguments: [ls, $(inputs.bam.dirname)]
    inputs: {bam: {type: File, secondaryFiles: [^.bai, ".csi?", $(self.nameroot + ".d")]}}
    outputs: {names: stdout}
"""


def read_tree(directory):
    root = Path(directory.path)
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def test_secondary_files_are_staged_beside_primary(make_tool):
    tool = make_tool(LIST_SIBLINGS)
    for name in ("a.bam", "a.d/x", "unrelated", "other/index"):
        write_file(name)
    with pytest.raises(InputError, match=r"input bam: a.bam has no a.bai beside it"):
        tool("a.bam")
    assert tool(FileGroup("a.bam", secondary_files=[File("other/index", "a.bai")])).read_text() == "a.bai\na.bam\na.d\n"
    write_file("a.bai")
    assert tool("a.bam").read_text() == "a.bai\na.bam\na.d\n"
    assert tool(File("a.bam", "b.bam")).read_text() == "b.bai\nb.bam\nb.d\n"


def test_expression_sees_size_contents_and_listing(make_tool):
    tool = make_tool("""
        inputs: {file: {type: File, loadContents: true}, tree: {type: Directory, loadListing: deep_listing}}
        arguments: [$(inputs.file.size), $(inputs.file.contents), "$(inputs.tree.listing[0].listing[0].nameext)"]
    """)
    inputs = {"file": write_file("d/e/f.txt", "é"), "tree": "d"}
    assert tool.preview(inputs).argv == ["2", "é", ".txt"]
    write_file("d/e/f.txt", "x" * 65537)
    with pytest.raises(InputError, match=r"f.txt: it is larger than 64 KiB"):
        tool.preview(inputs)


def test_format_is_checked_against_local_ontology_only(make_tool, caplog):
    write_file("formats.ttl", "<urn:f:fasta> <http://www.w3.org/2000/01/rdf-schema#subClassOf> <urn:f:text> .")
    fields = "$namespaces: {f: 'urn:f:'}\ninputs: {a: {type: File, format: 'f:text'}}\narguments: [$(inputs.a.format)]"
    tool, path = make_tool(f"{fields}\n$schemas: [formats.ttl]"), write_file("a")
    assert tool.preview({"a": path}).argv == ["urn:f:text"]
    assert tool.preview({"a": File(path, format="f:fasta")}).argv == ["urn:f:fasta"]
    with pytest.raises(InputError, match="format is urn:f:text, got the format urn:f:bam"):
        tool.preview({"a": File(path, format="f:bam")})
    make_tool(f"{fields}\n$schemas: ['http://127.0.0.1:9/formats.owl']").preview({"a": File(path, format="f:bam")})
    assert "never fetched" in caplog.text


def test_work_directory_has_entries_and_leaves_inputs_unchanged(make_tool):
    write_file("helper.txt", "helper")
    tool = make_tool("""
        requirements:
          InlineJavascriptRequirement: {}
          InitialWorkDirRequirement:
            listing:
              - {entryname: conf/a.json, entry: "$({b: inputs.file.size})"}
              - {entryname: copy, entry: $(inputs.file), writable: true}
              - {class: File, location: helper.txt}
              - $(inputs.tree)
              - {entryname: tree/added, entry: added}
              - {entry: $(null)}
              - "$({class: 'Directory', basename: 'made', listing: [{class: 'File', basename: 'x', contents: 'x'}]})"
        inputs: {file: File, tree: Directory}
        arguments: [sh, -c, 'test "$0" = "$HOME/copy" && echo " changed" >>copy', $(inputs.file.path)]
        outputs: {all: {type: Directory, outputBinding: {glob: $(runtime.outdir)}}}
    """)
    assert read_tree(tool(write_file("tree/original", "text"), "tree")) == {
        "conf/a.json": '{"b": 4}',
        "copy": "text changed\n",
        "helper.txt": "helper",
        "made/x": "x",
        "tree/original": "text",
        "tree/added": "added",
    }
    assert read_tree(Dir("tree")) == {"original": "text"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{entryname: ../a, entry: a}", "outside the output directory"),
        ("{entryname: $(inputs.path), entry: a}", "outside the output directory"),
        ("\"$({class: 'File', location: 'file://' + inputs.path})\"", "is not one of the tool's inputs"),
        ("{entryname: a, entry: a}, {entryname: a, entry: b}", "two different entries"),
    ],
)
def test_invalid_work_directory_entry_is_rejected(make_tool, tmp_path, entry, expected):
    tool = make_tool(f"""
        requirements: {{InlineJavascriptRequirement: {{}}, InitialWorkDirRequirement: {{listing: [{entry}]}}}}
        inputs: {{path: string}}
    """)
    with pytest.raises(InputError, match=expected):
        tool(str(write_file(tmp_path / "private")))


def test_outputs_follow_globs_records_and_secondary_files(make_tool):
    tool = make_tool("""
        baseCommand: [sh, -c, "touch b10.txt b2.txt .b.txt 'a[1]' a.bam a.bai; printf 1.5 >number"]
        outputs:
          texts: {type: "File[]", outputBinding: {glob: ["*.txt", "b2.*", 'a\\[1]']}}
          absent: {type: File?, outputBinding: {glob: missing}}
          bam: {type: File, format: "urn:bam", secondaryFiles: [^.bai, .csi], outputBinding: {glob: a.bam}}
          record:
            type:
              type: record
              fields:
                text:
                  type: string
                  outputBinding: {glob: number, loadContents: true, outputEval: "$(self[0].contents)"}
                size: {type: float, outputBinding: {glob: number, outputEval: "$(self[0].size)"}}
    """)
    texts, absent, bam, record = tool()
    assert ([file.name for file in texts], absent) == (["b10.txt", "b2.txt", "a[1]"], None)
    assert (bam.format, [file.path for file in bam.secondary_files]) == ("urn:bam", [bam.path.replace(".bam", ".bai")])
    assert repr(record) == "{'text': '1.5', 'size': 3.0}"


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_output_object_file_returns_literals_and_renamed_files(make_tool, cache):
    tool = make_tool(
        """
        baseCommand: [sh, -c, 'printf a >a; echo "$0" >cwl.output.json']
        arguments:
          - >-
            {"count": 2, "renamed": {"class": "File", "location": "a", "basename": "b"},
            "tree": {"class": "Directory", "basename": "t", "listing": [
            {"class": "File", "path": "a"}, {"class": "File", "basename": "c", "contents": "c"}]}}
        outputs: {count: int, renamed: File, tree: Directory}
        """,
        cache=cache,
    )
    for _ in range(2):
        count, renamed, tree = tool()
        assert (count, os.path.basename(renamed), renamed.read_text()) == (2, "b", "a")
        assert (tree.name, read_tree(tree)) == ("t", {"a": "a", "c": "c"})


@pytest.mark.parametrize(
    ("script", "pattern", "expected"),
    [
        ("touch other", "a", r"output o: expected File, got null. Its glob is 'a'.*contains 'other'"),
        ("touch a b", "*", r'expected File, got \["File a", "File b"\]'),
        ("mkdir a", "a", 'expected File, got "Directory a"'),
        ("true", "../*", "outside the output directory"),
        ('ln -s "$0" a', "a", "outside the container's input and output directories"),
        (r"echo {\"o\": {\"class\": \"File\", \"path\": \"$0\"}} >cwl.output.json", "a", "outside the container's"),
        ("echo [ >cwl.output.json", "a", "cannot read cwl.output.json"),
    ],
)
def test_missing_or_escaping_output_is_rejected(make_tool, tmp_path, script, pattern, expected):
    tool = make_tool(f"""
        arguments: [sh, -c, $(inputs.script), $(inputs.path)]
        inputs: {{script: string, path: string}}
        outputs: {{o: {{type: File, outputBinding: {{glob: "{pattern}"}}}}}}
    """)
    with pytest.raises(OutputError, match=expected):
        tool(script, str(write_file(tmp_path / "private")))


def test_output_object_file_above_value_limit_is_rejected(make_tool, monkeypatch):
    monkeypatch.setenv("DUNNAGE_MAX_OUTPUT_VALUES", "2000")
    tool = make_tool("""
        baseCommand: [sh, -c, 'echo "{\\"o\\": [$0]}" >cwl.output.json']
        inputs: {numbers: {type: "int[]", inputBinding: {itemSeparator: ","}}}
        outputs: {o: "int[]"}
    """)
    assert tool([1, 2]) == [1, 2]
    with pytest.raises(OutputError, match=r"cwl.output.json.*limit of 2,000 values"):
        tool([0] * 5000)


@pytest.mark.any_engine
@pytest.mark.parametrize("reuse", [False, True])
def test_container_has_staged_files_environment_and_no_network(write_tool, backend, reuse):
    path = write_tool(f"""
        requirements:
          DockerRequirement: {{dockerPull: "{IMAGE}", dockerOutputDirectory: /work}}
          InitialWorkDirRequirement: {{listing: [$(inputs.file), {{entryname: /opt/a/b, entry: absolute}}]}}
        baseCommand: [sh, -c, 'cat - /opt/a/b; echo " $PWD $HOME $TMPDIR"; grep -c eth /proc/net/dev']
        successCodes: [1]
        stdin: $(inputs.file.path)
        inputs: {{file: File}}
        outputs: {{out: stdout, same: {{type: File, outputBinding: {{glob: $(inputs.file.basename)}}}}}}
    """)
    output, same = load_tool(path, backend=backend, reuse=reuse)(write_file("a.txt", "input "))
    assert (output.read_text(), same.read_text()) == ("input absolute /work /work /tmp\n0\n", "input ")
