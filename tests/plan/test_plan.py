import os
import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import run_cli
from tests.engines import IMAGE
from tests.plan.conftest import list_statuses, run_plan, run_script, snapshot_files, write_script
from tests.support import write_file


def test_plan_lists_statuses_and_reasons_and_records_nothing():
    find_line = write_script("""
        first, second = count.submit(File("a.txt")), double.submit(int(sys.argv[1]))
        try:
            print(double.submit(first).result())
        except Exception:
            double(99)
    """)
    run_script("1")
    write_file("a.txt", "edited")
    history, files = run_cli("runs").stdout.count(b"\n"), snapshot_files()
    result = run_plan("1", "--json")
    assert [(line["task"], line["status"], line["reason"]) for line in result.json_lines] == [
        ("count", "run", "input `file`: the content of a.txt"),
        ("double", "cached", None),
        ("double", "pending", "waits for count(file=a.txt)"),
    ]
    assert result.exit_code == 0
    assert f"1 cached, 1 to run, 1 pending\nThe plan stops at {find_line('print(')}, which needs" in result.stderr
    assert (run_cli("runs").stdout.count(b"\n"), snapshot_files()) == (history, files)


def test_plan_stops_each_kind_of_wait_and_lists_the_remaining_calls():
    find_line = write_script("""
        import threading

        def iterate_map():
            list(double.map(({"n": n} for n in range(100, 200)), concurrency=2, return_exceptions=True))

        def await_calls():
            async def main():
                await asyncio.gather(double.aio(1), double.submit(2), double.aio(3))
            asyncio.run(main())

        def read_exception():
            if double.submit(4).exception():
                double(99)

        def leave_group():
            with dunnage.TaskGroup():  # exit
                double.submit(5)
            double(99)

        double.submit(6).then(lambda n: double.submit(99))
        double.submit(7).then(lambda n: n).then(str)
        dunnage.gather([8]).then(lambda numbers: double(numbers[0]) + double(99))
        skipping = dunnage.gather([double.submit(9), 1], skip_failed=True)
        double.submit(skipping[0])
        for function in iterate_map, await_calls, read_exception, leave_group:
            threading.Thread(target=function).start()
    """)
    result = run_plan()
    statuses = list_statuses(result)
    assert {status for status in statuses if status.startswith("run")} == {
        f"run double(n={n})" for n in [*range(1, 10), *range(100, 200)]
    }
    assert (len(statuses), result.exit_code) == (110, 0)
    for text in "double.map", "asyncio.gather", ".exception()", "# exit", "numbers[0]":
        assert f"The plan stops at {find_line(text)}," in result.stderr
    assert f"`then` function at {find_line('submit(6)')}, which needs the result of double(n=6)" in result.stderr


def test_invalid_calls_and_publish_collisions_are_listed_with_exit_status_1():
    write_script("""
        options = {"publish": {"o0": "results/{{.inputs.name}}.txt"}}
        save = make_task("save", "echo {{.inputs.n}} > {{.outputs.o0}}", {"name": str, "n": int}, File, **options)
        for name, n in [("a", 1), ("a", 2), ("foreign", 1)]:
            try:
                save(name, n)
            except BaseException:
                pass
        save.submit("b", double.submit(1))
        save.submit("b", double.submit(1))
        save.submit("b", double.submit(2))
        double.submit(count.submit(File("missing.txt")))
    """)
    write_file("results/foreign.txt")
    result = run_plan()
    lines = result.json_lines
    statuses = ["run", "invalid", "invalid", "run", "pending", "pending", "pending", "run", "invalid"]
    assert ([line["status"] for line in lines], result.exit_code) == ([*statuses, "invalid", "pending"], 1)
    errors = ["both publish to", "Dunnage did not publish it", "both publish to", "missing.txt"]
    invalid_lines = [line for line in lines if line["status"] == "invalid"]
    assert all(error in line["reason"] for error, line in zip(errors, invalid_lines, strict=True))
    assert os.listdir("results") == ["foreign.txt"]


def test_hits_with_deleted_publications_stay_cached_and_write_nothing():
    write_script("""
        Indexed = Annotated[File, Sidecars(".idx")]
        script = "echo data > {{.outputs.o0}}.dat; echo index > {{.outputs.o0}}.dat.idx"
        indexed = make_task("indexed", script, {}, Indexed, publish={"o0": "results/a.dat"}).submit()
        script = "mkdir -p {{.outputs.o0}}/b; echo data > {{.outputs.o0}}/b/c"
        tree = make_task("tree", script, {}, Dir, publish={"o0": "results/tree"}).submit()
        merge = make_task("merge", "echo > {{.outputs.o0}}", {"a": Indexed, "b": Dir}, File, output_dir="outputs")
        count(merge(indexed.result(), tree.result()))
        assert open(indexed.result().path + ".idx").read() == "index\\n"
    """)
    run_script()
    shutil.rmtree("results")
    files = snapshot_files()
    result = run_plan(DUNNAGE_CACHE_MAX_SIZE="1B")
    assert ([line["status"] for line in result.json_lines], result.exit_code) == (["cached"] * 4, 0), result.stderr
    assert snapshot_files() == files


def test_producer_of_deleted_temporary_file_runs_only_if_it_is_needed():
    find_line = write_script("""
        script = "echo data {{.inputs.n}} > {{.outputs.o0}}"
        produce = make_task("produce", script, {"n": int}, Annotated[File, Temporary])
        consume = make_task("consume", "wc -c < {{.paths.file}} > {{.outputs.o0}}", {"file": File, "n": int}, int)
        n = int(sys.argv[1])
        files = [produce(index) for index in range(4)]
        consume.submit(files[0], 0)
        consume.submit(files[1], n)
        consume.submit(files[2], double.submit(n))
        try:
            n and files[3].path
        except Exception:
            double(99)
    """)
    run_script("0")
    result = run_plan("1")
    statuses = [line["status"] for line in result.json_lines]
    assert statuses == ["cached", "run", "pending", "run", "cached", "run", "run", "pending"]
    assert f"The plan stops at {find_line('[3].path')}," in result.stderr


def test_plan_of_function_takes_flags_and_prints_table():
    write_script("""
        def main(n: int) -> int:
            print("from the script")
            return double.submit(double.submit(n))
    """)
    result = run_cli("plan", "pipeline.py:main", "--n", "3")
    assert [line.split(maxsplit=2) for line in result.stdout.decode().splitlines()] == [
        ["run", "double(n=3)", "no earlier call of this task is recorded"],
        ["pending", "double(n=double(n=3))", "waits for double(n=3)"],
    ]
    assert result.exit_code == 0 and "from the script" in result.stderr


def test_child_process_runs_no_task_and_script_failure_is_reported():
    write_script("""
        import subprocess
        if sys.argv[1:]:
            make_task("touch", f"touch {os.getcwd()}/ran {{{{.outputs.o0}}}}", {}, File)()
        double.submit(1)
        sys.exit(subprocess.run([sys.executable, __file__, "child"], capture_output=True, text=True).stderr[-100:])
    """)
    result = run_plan()
    assert (list_statuses(result), result.exit_code) == (["run double(n=1)"], 1)
    assert "cannot list the calls of a child process" in result.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("backend", ["docker"], indirect=True)
def test_plan_neither_pulls_nor_builds_images(backend):
    write_script(f"""
        recipe = dunnage.Image("{IMAGE}").with_env_vars({{"TEST": "{os.urandom(8).hex()}"}})
        for image, pull in [("{IMAGE}", "always"), (recipe, "missing"), ("absent", "missing"), ("absent", "never")]:
            double.override(image=image, pull=pull).submit(1)
    """)
    lines = run_plan(DUNNAGE_BACKEND=backend).json_lines
    assert [(line["status"], line["reason"]) for line in lines] == [
        ("run", "no earlier call of this task is recorded"),
        ("run", "image: its recipe must be built"),
        ("run", "image: absent must be pulled"),
        ("invalid", "the engine does not have image 'absent', and pull is 'never'"),
    ]


def test_plan_of_shared_hits_fetches_no_file(tmp_path_factory, monkeypatch):
    write_script("""
        for options in {}, {"publish": {"o0": "results/a"}}:
            file = make_task("write", f"echo {len(options)} > {{{{.outputs.o0}}}}", {}, File, **options)()
            copy = make_task("copy", "cp {{.paths.file}} {{.outputs.o0}}", {"file": File, "n": str}, File)
            copy.submit(file, sys.argv[1])
    """)
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", str(tmp_path_factory.mktemp("shared")))
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    run_script("old")
    shutil.rmtree("results")
    monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path_factory.mktemp("other-home")))
    files = snapshot_files()
    assert [line["status"] for line in run_plan("new").json_lines] == ["cached", "run"] * 2
    assert snapshot_files() == files
