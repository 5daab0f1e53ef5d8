"""A script runs, or its call fails, whatever the entrypoint does. A Python script can start multiprocessing workers."""

import shutil
import sys
from typing import Annotated
from unittest import mock

import pytest

from dunnage import Dir, File, Glob, Stdout, container_task
from dunnage.backends import ResolvedImage
from dunnage.command import build_script_command
from dunnage.errors import ContainerFailed
from dunnage_cache.key import CallKey
from dunnage_host.backend import HostBackend

# Each script prints $FROM_ENTRYPOINT and its last argument, and exits with the status in its input.
SCRIPTS = {
    "sh": 'echo "$FROM_ENTRYPOINT $0"; exit {{.inputs.status}}',
    "bash": '#!/usr/bin/env -S bash -u\necho "$FROM_ENTRYPOINT $0"; exit {{.inputs.status}}',
    "python": f"#!{sys.executable} -S\nimport os, sys\n"
    'if __name__ == "__main__":\n    print(os.environ["FROM_ENTRYPOINT"], sys.argv[1])\n'
    "    sys.exit( {{.inputs.status}} )",
    "node": "#!/usr/bin/env node\nconsole.log(process.env.FROM_ENTRYPOINT, process.argv[1]);\n"
    "process.exitCode = {{.inputs.status}} ;",
    "perl": '#!/usr/bin/perl -l\nprint "$ENV{FROM_ENTRYPOINT} $ARGV[0]"; exit {{.inputs.status}} ;',
}
LANGUAGES = [name for name in SCRIPTS if name != "node" or shutil.which("node")]


def make_wrapper(text):
    return ["bash", "-c", f"export FROM_ENTRYPOINT=yes; {text}", "entrypoint"]


def make_script_task(script, **options):
    @container_task(script=script, **{"image": "unused", "backend": "host", "local_logs": False} | options)
    def run_script(status: int = 0) -> Stdout: ...

    return run_script


@pytest.fixture
def set_image_entrypoint(monkeypatch):
    """A function that gives the host backend's image an ENTRYPOINT, and keeps its ID."""
    return lambda entrypoint: monkeypatch.setattr(
        HostBackend, "resolve", lambda *_: ResolvedImage("constant", tuple(entrypoint))
    )


@pytest.mark.parametrize("language", LANGUAGES)
def test_script_with_exec_wrapper_runs_and_returns_its_status(language, set_image_entrypoint):
    set_image_entrypoint(make_wrapper('exec "$@"'))
    task = make_script_task(SCRIPTS[language], arguments=["a b"])
    assert task() == "yes a b"
    with pytest.raises(ContainerFailed) as exc_info:
        task(3)
    assert exc_info.value.exit_code == 3
    assert "ENTRYPOINT" not in str(exc_info.value)


@pytest.mark.parametrize("language", LANGUAGES)
def test_script_with_wrapper_that_masks_failure_fails(language, set_image_entrypoint):
    set_image_entrypoint(make_wrapper('"$@"; true'))
    with pytest.raises(ContainerFailed, match=r"status 0, and its script failed\. The ENTRYPOINT \['bash'"):
        make_script_task(SCRIPTS[language], arguments=["a"])(3)


@pytest.mark.parametrize(
    "entrypoint",
    [["sh", "-c"], ["true"], ["false"], ["echo"], *map(make_wrapper, ["exec $@", 'eval "$@"', 'sh -c "$*"'])],
    ids=" ".join,
)
def test_script_with_entrypoint_that_skips_it_fails(entrypoint, set_image_entrypoint):
    set_image_entrypoint(entrypoint)
    task = make_script_task("echo hello")
    with pytest.raises(ContainerFailed, match=r"script did not run\. The ENTRYPOINT .* Set entrypoint=\[\]"):
        task()
    assert task.override(entrypoint=[])() == "hello"


def test_script_with_entrypoint_option_that_skips_it_fails():
    with pytest.raises(ContainerFailed, match=r"script did not run\. The ENTRYPOINT \['true'\]"):
        make_script_task("echo hello", entrypoint="true")()


def test_bash_script_inherits_functions_and_reads_bash_env_once(set_image_entrypoint, tmp_path):
    (tmp_path / "profile").write_text("echo profile")
    set_image_entrypoint(make_wrapper(f'f() {{ echo f; }}; export -f f; BASH_ENV={tmp_path}/profile exec "$@"'))
    assert make_script_task("#!/bin/bash\nf")() == "profile\nf"


def test_script_without_entrypoint_has_no_launcher():
    request = make_script_task("echo hello").preview({})
    assert (request.argv, request.check_script) == (build_script_command("echo hello"), None)


@pytest.mark.parametrize("reuse", [False, True])
def test_status_file_in_container_is_per_call_and_absent_from_outputs(engines, backend, reuse):
    entrypoint = ["sh", "-c", 'umask 77; grep -q skip /var/inputs/mode || exec "$@"', "entrypoint"]
    image = engines.add_image(backend, "localhost/conditional-entrypoint:test", Entrypoint=entrypoint, User="1234")

    @container_task(image=image, script="cp -r /var/inputs /var/outputs/o0", backend=backend, reuse=reuse)
    def copy_inputs(mode: str) -> tuple[Dir, Annotated[list[File], Glob("**/.*")]]: ...

    assert copy_inputs("run")[1] == []
    with pytest.raises(ContainerFailed, match="script did not run"):
        copy_inputs("skip")


@pytest.mark.parametrize(
    ("options", "is_key_changed"),
    [
        ({"script": "true"}, True),
        ({"script": "true", "entrypoint": []}, False),
        ({"script": None, "command": ["true"]}, False),
    ],
)
def test_format_2_key_changes_only_for_script_under_image_entrypoint(options, is_key_changed, set_image_entrypoint):
    """A format 2 entry may be from an ENTRYPOINT that skipped the script. Every format 3 entry passed that check."""
    task = make_script_task(**options, cache="auto")
    components = []
    for entrypoint in ([], ["env"]):
        set_image_entrypoint(entrypoint)
        with mock.patch.object(CallKey, "__init__", autospec=True, side_effect=CallKey.__init__) as constructor:
            task()
        components.append(constructor.call_args.args[0].components)
    assert (components[0] != components[1]) == is_key_changed
    assert task.run({}).cached


PYTHON_POOL_SCRIPT = f"""#!{sys.executable}
'''The docstring.'''
from __future__ import annotations
import multiprocessing, os, sys

def square(number):
    return number * number

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(pool.map_async(square, range(4)).get(60), __doc__, repr(sys.path[0]), sys.argv[0])
"""


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_python_script_with_multiprocessing_workers_succeeds(start_method):
    task = make_script_task(PYTHON_POOL_SCRIPT, arguments=[start_method])
    assert task.container_args() == [sys.executable, "-c", PYTHON_POOL_SCRIPT, start_method]  # They are in the key.
    assert task() == "[0, 1, 4, 9] The docstring. '' -c"


def test_python_script_without_memfd_starts_multiprocessing_workers(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('memfd_create', None)")
    task = make_script_task(PYTHON_POOL_SCRIPT, arguments=["spawn"], env_vars={"PYTHONPATH": str(tmp_path)})
    assert task().startswith("[0, 1, 4, 9]")


def test_python_script_without_main_guard_is_not_imported_by_workers():
    script = f"""#!{sys.executable}
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.map_async(abs, [-1]).get(60))
"""
    assert make_script_task(script)() == "[1]"
