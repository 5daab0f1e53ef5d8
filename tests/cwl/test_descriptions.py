"""Loading: signatures, imports, packed documents and errors."""

import inspect
import pickle
import subprocess
import sys
from typing import Literal, get_type_hints, is_typeddict

import pytest

from dunnage import File, Resources
from dunnage.errors import DefinitionError
from dunnage_cwl import load_tool
from tests.support import write_file

TYPED_TOOL = """
    doc: Aligns reads.
    baseCommand: align
    requirements:
      SchemaDefRequirement:
        types:
          - {name: Strand, type: enum, symbols: ["+", "-", "n/a"]}
          - {name: Sample, type: record, fields: {id: string, strand: Strand?}}
    inputs:
      min-length: {type: int, default: 20, doc: The shortest read.}
      in: File[]
      sample: Sample
      5p: boolean?
    outputs: {log: stderr}
"""


@pytest.mark.parametrize("version", ["v1.0", "v1.1", "v1.2"])
def test_signature_has_types_defaults_and_help(make_tool, version):
    tool = make_tool(TYPED_TOOL, version)
    signature = inspect.signature(tool)
    assert list(signature.parameters) == ["in_", "sample", "min_length", "input_5p"]
    assert [parameter.default for parameter in signature.parameters.values()][2:] == [20, None]
    assert (signature.parameters["in_"].annotation, signature.return_annotation) == (list[File], File)
    assert is_typeddict(sample := signature.parameters["sample"].annotation)
    assert get_type_hints(sample) == {"id": str, "strand": Literal["+", "-", "n/a"] | None}
    assert tool.interface.docstring.short_description == "Aligns reads."
    assert tool.interface.docstring.input_descriptions == {"min_length": "The shortest read."}


def test_pickled_and_overridden_tool_keeps_its_description(make_tool):
    tool = pickle.loads(pickle.dumps(make_tool(TYPED_TOOL).override(retries=1)))
    assert tool.preview({"in_": [], "sample": {"id": "a"}}).arguments == ["align"]


def test_requirements_become_options_that_arguments_replace(write_tool):
    path = write_tool("""
        hints:
          DockerRequirement: {dockerPull: "hinted:1", dockerOutputDirectory: /out}
          ResourceRequirement: {coresMin: 0.5, coresMax: 2, ramMin: 99.5}
          ToolTimeLimit: {timelimit: 5}
          UnknownHint: {}
    """)
    tool = load_tool(path)
    assert (str(tool.image), tool.options.output_data_dir, tool.options.timeout.max_runtime) == ("hinted:1", "/out", 5)
    assert tool.options.resources == Resources(cpu=(0.5, 2), memory="100Mi")
    tool = load_tool(path, image="other", resources=Resources(cpu=3))
    assert (str(tool.image), tool.options.resources) == ("other", Resources(cpu=3))


def test_tool_without_image_names_the_remedies(write_tool):
    with pytest.raises(DefinitionError, match=r"names no image.*image=.*'host'"):
        load_tool(write_tool("baseCommand: 'true'"))()


def test_packed_document_selects_tool_by_fragment():
    write_file(
        "packed.cwl",
        """{"cwlVersion": "v1.0", "$graph": [
          {"id": "#main", "class": "Workflow", "inputs": [], "outputs": [], "steps": []},
          {"id": "#pick.cwl", "class": "CommandLineTool", "baseCommand": "pick", "outputs": [], "inputs": [
            {"id": "#pick.cwl/mode", "inputBinding": {}, "type": {"type": "enum", "symbols": ["#pick.cwl/mode/fast"]}}]}
        ]}""",
    )
    tool = load_tool("packed.cwl#pick.cwl", backend="host")
    assert (tool.name, tool.preview({"mode": "fast"}).argv) == ("pick", ["pick", "fast"])
    with pytest.raises(
        DefinitionError, match=r"packed.cwl:2: class: .*Workflow. Python is Dunnage's workflow language"
    ):
        load_tool("packed.cwl")
    with pytest.raises(DefinitionError, match=r"no process 'other'.*#main, #pick.cwl"):
        load_tool("packed.cwl#other")


def test_imported_file_resolves_paths_from_its_own_directory(make_tool):
    write_file("lib/inputs.yml", "- {id: data, type: File, default: {class: File, path: 'a #1.txt'}, inputBinding: {}}")
    write_file("lib/a #1.txt", "text")
    assert (
        make_tool("baseCommand: cat\ninputs: [$import: lib/inputs.yml]\noutputs: {o: stdout}")().read_text() == "text"
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("inputs:\n  a: int\n  b: Fiel", r"tool.cwl:5: type: there is no type 'Fiel'. Did you mean 'File'"),
        ("inputs:\n  a:\n    type: int\n    inputBindin: {}", r"tool.cwl:6: inputBindin: invalid field"),
        ("baseCommand: 7", r"tool.cwl:3: baseCommand: .* int"),
        ("hints:\n  DockerRequirement:\n    dockerPul: a", r"tool.cwl:5: dockerPul: invalid field"),
        ("requirements:\n  Magic: {}", r"tool.cwl:4: class: Magic is not supported"),
        ("doc: x\nstdout: $(inputs.a", r"tool.cwl:4: stdout: the expression .* has no closing"),
        ("doc: x\ndoc: y", r"tool.cwl:4: invalid YAML: .*duplicate key"),
        ("inputs: {$import: missing.yml}", r"tool.cwl:3: \$import: cannot read .*missing.yml"),
        ("inputs: {$import: tool.cwl}", r"tool.cwl:3: \$import: .* imports itself"),
        ("inputs: {$import: other.yml}", r"other.yml:2: type: there is no type 'nothing'"),
        ("doc: {$include: 'http://127.0.0.1:9/a'}", r"tool.cwl:3: \$include: http://127.0.0.1:9/a is not read"),
        (
            "inputs: {a: {type: File, default: {class: File, location: 'http://127.0.0.1:9/a'}}}",
            "location: .* not read",
        ),
        ("hints: {ResourceRequirement: {ramMin: 9, ramMax: 8}}", r"expected 0 <= ramMin <= ramMax, got 9 and 8"),
    ],
)
def test_invalid_description_names_file_line_and_field(make_tool, fields, expected):
    write_file("other.yml", "a: int\nb: nothing")
    with pytest.raises(DefinitionError, match=expected):
        make_tool(fields)


def test_field_of_later_version_is_rejected(make_tool):
    with pytest.raises(DefinitionError, match=r"(?s)invalid CWL v1.0.*loadListing"):
        make_tool("inputs: {a: {type: Directory, loadListing: no_listing}}", "v1.0")


def test_cache_hit_in_new_process_imports_no_validator_and_no_javascript(make_tool):
    tool = make_tool(
        """
        requirements: {InlineJavascriptRequirement: {}}
        arguments: [touch, $("a" + 1)]
        outputs: {o: {type: File, outputBinding: {glob: $("a" + 1), outputEval: "${return self[0]}"}}}
        """,
        cache="auto",
    )
    assert tool().name == "a1"
    code = """if True:
        import sys, dunnage_cwl
        result = dunnage_cwl.load_tool("tool.cwl", backend="host", cache="auto").run({})
        print(result.cached, result.outputs["o"].name, sys.modules.keys() & {"quickjs", "cwl_utils", "ruamel.yaml"})
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True a1 set()\n"
