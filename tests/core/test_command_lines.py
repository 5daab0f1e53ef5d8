"""Placeholders for paths, argument lists, flags and outputs, on each kind of backend."""

import enum
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest

from dunnage import ContainerTask, Dir, File, Flag, Glob, Resources, Stdout, container_task
from dunnage.errors import ContainerFailed, DefinitionError, InputError
from tests.support import make_host_task

pytestmark = pytest.mark.usefixtures("write_files")

STDOUT_OUTPUT = {"o": Stdout}


class Mode(enum.Enum):
    FAST = 1


@dataclass
class Indexed:
    bam: File
    bai: File


def render_arguments(placeholder, python_type, value, name="x"):
    return ContainerTask("t", "i", ["tool", placeholder], {name: python_type}).preview({name: value}).argv[1:]


@pytest.mark.parametrize(
    ("python_type", "value", "expected"),
    [
        (str, """-k 19 -R '@RG\\tID:a b' "$HOME" * \\\n #x""", ["-k", "19", "-R", "@RG\\tID:a b", "$HOME", "*", "#x"]),
        (str, "  ", []),
        (str | None, None, []),
        (list[str], ["a b", "", "$(x)"], ["a b", "", "$(x)"]),
        (list[float | None], [1.5, None], ["1.5"]),
        (tuple[Mode, int], (Mode.FAST, 2), ["FAST", "2"]),
        (int, 0, ["0"]),
        (Path, Path("a b"), ["a b"]),
    ],
)
def test_args_placeholder_expands_to_arguments(python_type, value, expected):
    assert render_arguments("{{.args.x}}", python_type, value) == expected


@pytest.mark.parametrize(
    ("python_type", "value", "expected"),
    [
        (int, 0, ["--min-length", "0"]),
        (str, "", ["--min-length", ""]),
        (int | None, None, []),
        (bool, False, []),
        (bool, True, ["--min-length"]),
        (Annotated[int | None, Flag("-t")], 4, ["-t", "4"]),
        (Annotated[Mode, Flag("MODE=")] | None, Mode.FAST, ["MODE=FAST"]),
        (Annotated[list[str], Flag("-e")], ["a b", "c"], ["-e", "a b", "-e", "c"]),
        (Annotated[list[int], Flag("-b", join=",")], [1, 2], ["-b", "1,2"]),
        (Annotated[list[int], Flag("-b", join=",")], [], []),
        (Annotated[list[int], Flag("-i", repeat=False)], [1, 2], ["-i", "1", "2"]),
        (Annotated[list[int], Flag("-i", repeat=False)], [], []),
        (Annotated[tuple[int, float] | None, Flag("-s")], (0, 0.5), ["-s", "0", "0.5"]),
        (Annotated[tuple[int, int], Flag("-s", join="x")], (3, 4), ["-s", "3x4"]),
        (Annotated[list[tuple[str, int]], Flag("--arg")], [("a", 1), ("b", 2)], ["--arg", "a", "1", "--arg", "b", "2"]),
        (Annotated[dict[str, str], Flag("-G", attached=True)], {"b": "x y", "a": "=1"}, ["-Gb=x y", "-Ga==1"]),
        (Annotated[dict[str, int], Flag("-o", join=",")], {"a": 1, "b": 2}, ["-o", "a=1,b=2"]),
        (Annotated[File | None, Flag("-f")], __file__, ["-f", f"/var/inputs/min_length.files/0/{Path(__file__).name}"]),
    ],
)
def test_flags_placeholder_expands_to_flag_and_values(python_type, value, expected):
    assert render_arguments("{{.flags.min_length}}", python_type, value, "min_length") == expected


@pytest.mark.parametrize(
    ("placeholder", "python_type", "value", "message"),
    [
        ("{{.args.x}}", str, "it's", "no closing quotation"),
        ("{{.flags.x}}", Annotated[list[str], Flag(join=",")], ["a,b"], "-x would read it as two"),
        ("{{.flags.x}}", dict[str, int], {"a=b": 1}, "a tool would cut it there"),
        ("{{.flags.x}}", Annotated[list[list[int]], Flag("-x=")], [[1, 2]], "takes one word"),
        ("{{.paths.x}}", Any, "a.txt", "no File or Dir"),
    ],
)
def test_placeholder_with_unrepresentable_value_raises_input_error(placeholder, python_type, value, message):
    with pytest.raises(InputError, match=f"input x: .*{message}"):
        render_arguments(placeholder, python_type, value)


def test_resources_placeholders_expand_to_integers():
    command = ["tool", "{{.resources.cpu}}", "-Xmx{{.resources.memory_mib}}m"]
    for cpu, threads in [(None, "1"), ("500m", "1"), (2.5, "2"), ((1, 8), "8")]:
        task = ContainerTask("t", "i", command, resources=Resources(cpu=cpu, memory="1.5Gi"))
        assert task.preview({}).argv == ["tool", threads, "-Xmx1536m"]


def test_paths_placeholder_keeps_file_names_and_siblings(run_twice, write_files):
    files = write_files("b/it's $x.fq", "a/r.fq", "b/r.fq", "a/r.fq.idx")
    script = """for f in {{.paths.files}} {{.paths.none}}; do printf '%s=' "${f##*/}"; cat "$f"; done
        set -- {{.paths.pair}}; cat "$1.idx"; basename {{.paths.directory}}"""
    inputs = {"files": list[File], "none": File | None, "pair": Indexed, "directory": Dir}
    values = {"files": files[:3], "none": None, "pair": Indexed(File("a/r.fq"), File("a/r.fq.idx")), "directory": "a"}
    assert (
        run_twice(script, inputs, STDOUT_OUTPUT, values)
        == "it's $x.fq=b/it's $x.fq;r.fq=a/r.fq;r.fq=b/r.fq;a/r.fq.idx;a"
    )


def test_input_is_also_at_default_path_if_command_refers_to_it(write_files):
    assert make_host_task("cat {{.paths.f}} /var/inputs/f", {"f": File}, STDOUT_OUTPUT)(*write_files("a")) == "a;a;"


def test_cache_key_includes_file_name_and_flag_that_command_sees(write_files):
    for name in ("a.rst", "b.md"):
        Path(name).write_text("same")
    named = make_host_task("basename {{.paths.f}}", {"f": File}, STDOUT_OUTPUT, cache="auto")
    assert [named("a.rst"), named("b.md")] == ["a.rst", "b.md"]
    flagged = [
        make_host_task("echo {{.flags.x}}", {"x": Annotated[int, Flag(flag)]}, STDOUT_OUTPUT, cache="auto")
        for flag in ("-a", "-b")
    ]
    assert [task(1) for task in flagged] == ["-a 1", "-b 1"]


def test_output_directory_exists_and_unused_optional_one_is_none():
    outputs = {"d": Dir, "l": list[File], "maybe": Dir | None, "f": File}
    script = "touch {{.outputs.d}}/a {{.outputs.f}}; test -d {{.outputs.l}} -a -d {{.outputs.maybe}}"
    result = make_host_task(script, outputs=outputs)()
    assert ([file.name for file in result.d.list_files_sync()], result.l, result.maybe) == (["a"], [], None)


def test_none_input_has_no_file(run_twice):
    script = "cd /var/inputs; echo $(ls) '<{{.inputs.n}}>'; cat inputs.json"
    expected = 'inputs.json <>\n{"f": null, "n": null}'
    assert run_twice(script, {"f": File | None, "n": int | None}, STDOUT_OUTPUT, {"f": None, "n": None}) == expected


def test_file_list_keeps_order(run_twice, write_files):
    files = write_files(*"lkjihgfedcba")
    script = "mkdir /var/outputs/o; n=0; for f in /var/inputs/l/*; do cp $f /var/outputs/o/part$((n += 1)); done"
    texts = run_twice(
        script,
        {"l": list[File]},
        {"o": list[File]},
        {"l": files},
        lambda outputs: [Path(file).read_text() for file in outputs],
    )
    assert texts == [f"{name};" for name in files]


def test_input_name_with_dot_is_accepted():
    Path("job").write_text("echo ran")
    assert (
        make_host_task("sh /var/inputs/job.sh; echo {{.inputs.a.b}}", {"job.sh": File, "a.b": int}, STDOUT_OUTPUT)(
            "job", 1
        )
        == "ran\n1"
    )


def test_script_file_is_keyed_by_content():
    for token in ("one", "two"):
        Path("job.sh").write_bytes(f"\ufeffecho {token}\r\necho {{{{.inputs.n}}}}\r\n".encode())

        @container_task(image="i", script=Path("job.sh"), backend="host", cache="auto", local_logs=False)
        def job(n: int) -> Stdout: ...

        assert job(1) == f"{token}\n1"
    with pytest.raises(DefinitionError, match=r"absent\.sh"):
        container_task(image="i", script=Path("absent.sh"))


@pytest.mark.parametrize(
    ("token", "inputs", "outputs", "message"),
    [
        ("{{.inputs.f}}", {"f": File}, {}, r"Write \{\{\.paths\.f\}\}"),
        ("{{.args.f}}", {"f": list[File]}, {}, r"Write \{\{\.paths\.f\}\}"),
        ("{{.paths.s}}", {"s": str}, {}, r"Write \{\{\.inputs\.s\}\}"),
        ("{{.flags.d}}", {"d": make_dataclass("D", [("a", int)])}, {}, "a single value, a list or a dict"),
        ("--in={{.paths.f}}", {"f": File | None}, {}, "an argument of its own"),
        ("{{.outputs.o}}", {}, STDOUT_OUTPUT, "it has no file"),
        ("{{.resources.memory_mib}}", {}, {}, "needs the task's memory"),
        ("x", {"n": Annotated[int, Flag]}, {}, "Flag must be instantiated"),
        ("x", {"f": Annotated[File, Glob("*")]}, {}, "means nothing on an input"),
        ("x", {}, {"o": Annotated[int, Flag("-n")]}, "means nothing on an output"),
        ("x", {"inputs.json": File}, {}, "reserved in the input directory"),
    ],
)
def test_invalid_placeholder_or_annotation_raises_definition_error(token, inputs, outputs, message):
    with pytest.raises(DefinitionError, match=message):
        ContainerTask("t", "i", ["tool", token], inputs, outputs=outputs)


@pytest.mark.parametrize(
    "make_annotation", [lambda: Flag("-a b"), lambda: Glob("/x"), lambda: Glob("../*"), lambda: Glob("*.{a,b}")]
)
def test_invalid_flag_or_glob_raises_definition_error(make_annotation):
    with pytest.raises(DefinitionError):
        make_annotation()


def test_container_failed_with_long_log_includes_first_lines():
    with pytest.raises(ContainerFailed) as caught:
        make_host_task("echo unknown option; seq 100; exit 2")()
    assert str(caught.value).splitlines()[2:9] == ["  unknown option", "  1", "  2", "  3", "  4", "  …", "  86"]
