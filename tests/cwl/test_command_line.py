"""Bindings, streams, exit codes and the environment."""

import pytest

from dunnage import Resources
from dunnage.errors import ContainerFailed, InputError, TaskTimeout
from dunnage_cwl import load_tool
from tests.support import write_file


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("type: int, inputBinding: {prefix: -n}", 0, "-n 0"),
        ("type: double, inputBinding: {prefix: -e, separate: false}", 1e-7, "-e0.0000001"),
        ("type: boolean, inputBinding: {prefix: -v}", True, "-v"),
        ("type: boolean, inputBinding: {prefix: -v}", False, ""),
        ("type: 'int?', inputBinding: {valueFrom: constant}", None, ""),
        ("type: 'int?', default: 4, inputBinding: {}", None, "4"),
        ("type: 'int[]', inputBinding: {prefix: -n}", [], ""),
        ("type: 'int[]', inputBinding: {prefix: -n}", list(range(11)), "-n 0 1 2 3 4 5 6 7 8 9 10"),
        ("type: 'int[]', inputBinding: {prefix: -n, itemSeparator: ','}", [1, 2], "-n 1,2"),
        ("type: 'int[]', inputBinding: {valueFrom: $(self.length)}", [7, 7], "2"),
        (
            "type: {type: array, items: int, inputBinding: {prefix: -i}}, inputBinding: {prefix: -a}",
            [1, 2],
            "-a -i 1 -i 2",
        ),
        ("type: {type: enum, symbols: [a], inputBinding: {prefix: -m}}", "a", "-m a"),
        ("type: [File, string], inputBinding: {}", "text", "text"),
        ("type: Any, inputBinding: {prefix: -a}", [1, ["b"]], "-a 1 b"),
    ],
)
def test_binding_formats_value_by_type(make_tool, parameter, value, expected):
    tool = make_tool(f"baseCommand: run\ninputs: {{x: {{{parameter}}}}}")
    assert tool.preview({"x": value}).argv == ["run", *expected.split()]


def test_arguments_sort_by_position_then_index_then_name(make_tool):
    tool = make_tool("""
        arguments: [first, {valueFrom: last, position: 10}, second]
        inputs:
          b: {type: string, default: b, inputBinding: {}}
          a: {type: string, default: a, inputBinding: {}}
          n: {type: int, default: 9, inputBinding: {position: $(self)}}
          record:
            inputBinding: {position: 2, prefix: -r}
            type:
              - {type: record, fields: {other: {type: "int?", inputBinding: {}}}}
              - type: record
                fields: {x: {type: string, inputBinding: {position: 99}}, y: {type: string, inputBinding: {}}}
    """)
    argv = tool.preview({"record": {"x": "x", "y": "y"}}).argv
    assert argv == ["first", "second", "a", "b", "-r", "y", "x", "9", "last"]


def test_integer_beyond_32_bits_is_rejected_for_int(make_tool):
    with pytest.raises(InputError, match=r"input n: expected int \(32 bits\), got 2147483648"):
        make_tool("inputs: {n: int}")(2**31)


@pytest.mark.parametrize("requirement", ["ShellCommandRequirement", "InlineJavascriptRequirement"])
def test_value_stays_text_in_arguments_variables_and_file_names(make_tool, requirement):
    tool = make_tool(f"""
        requirements:
          {requirement}: {{}}
          EnvVarRequirement: {{envDef: {{VALUE: $(inputs.text)}}}}
        baseCommand: [sh, -c, 'printf "%s|%s" "$0" "$VALUE"']
        inputs: {{text: {{type: string, inputBinding: {{}}}}, name: string}}
        stdout: $(inputs.name)
        outputs: {{o: stdout}}
    """)
    name = "a'; $(inputs.name) ${HOME} `id` * \\\\ {{.inputs.text}}\n"
    text = f"{name} /var/outputs"
    output = tool(text, name)
    assert (output.name, output.read_text()) == (name, f"{text}|{text}")


def test_streams_cover_every_command_of_shell_line(make_tool):
    tool = make_tool("""
        requirements: {ShellCommandRequirement: {}}
        arguments: [{valueFrom: "rev; echo b; echo c >&2", shellQuote: false}]
        inputs: {text: stdin}
        outputs: {out: stdout, err: stderr}
    """)
    assert [file.read_text() for file in tool(write_file("a.txt", "12\n"))] == ["21\nb\n", "c\n"]


def test_stream_name_with_slash_is_rejected(make_tool):
    with pytest.raises(InputError, match="stdout: expected a file name with no slash"):
        make_tool("baseCommand: echo\ninputs: {name: string}\nstdout: $(inputs.name)")("../a")


def test_exit_codes_decide_success_and_reach_output_eval(make_tool):
    tool = make_tool("""
        baseCommand: [sh, -c, 'echo cause >&2; exit $0']
        inputs: {code: {type: int, inputBinding: {}}}
        stderr: log
        successCodes: [3]
        permanentFailCodes: [0]
        outputs:
          code: {type: int, outputBinding: {outputEval: $(runtime.exitCode)}}
          all: {type: Directory, outputBinding: {glob: .}}
    """)
    code, directory = tool(3)
    assert (code, [file.name for file in directory.walk_sync()]) == (3, ["log"])
    with pytest.raises(ContainerFailed, match=r"(?s)status 4.*cause"):
        tool(4)
    with pytest.raises(ContainerFailed, match="exit code 0 is a failure"):
        tool(0)


def test_computed_time_limit_stops_command(make_tool):
    tool = make_tool("baseCommand: [sleep, '600']\ninputs: {s: int}\nhints: {ToolTimeLimit: {timelimit: $(inputs.s)}}")
    assert tool.preview({"s": 0}).options.timeout.max_runtime is None
    with pytest.raises(TaskTimeout, match="time limit of 1 s"):
        tool(1)


def test_runtime_reports_computed_or_overridden_resources(make_tool):
    tool = make_tool("""
        hints: {ResourceRequirement: {coresMin: $(inputs.cores)}}
        inputs: {cores: float}
        arguments: [$(runtime.cores), $(runtime.ram), $(runtime.tmpdirSize)]
    """)
    request = tool.preview({"cores": 1.25})
    assert (request.argv, request.options.resources.cpu) == (["2", "256", "1024"], 1.25)
    assert tool.override(resources=lambda: Resources(memory="1Gi")).preview({"cores": 3}).argv[:2] == ["3", "1024"]


@pytest.mark.parametrize(
    ("version", "hints", "options", "expected"),
    [
        ("v1.2", "{}", {}, "none"),
        ("v1.2", "{NetworkAccess: {networkAccess: true}}", {}, None),
        ("v1.2", "{}", {"network": "bridge"}, "bridge"),
        ("v1.2", "{}", {"backend": "host"}, None),
        ("v1.0", "{}", {}, None),
    ],
)
def test_network_is_disabled_unless_declared(write_tool, version, hints, options, expected):
    tool = load_tool(write_tool(f"hints: {hints}", version), image="unused", **options)
    assert tool.preview({}).options.network == expected
