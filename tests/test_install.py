"""Installation with pip and uv outside the checkout: from a path, from git and from wheels, in full or in part."""

import json
import shutil
import sys
import tomllib
import zipfile
from pathlib import PurePosixPath

import pytest

from tests.support.packages import (
    MEMBER_DIRECTORIES,
    ROOT,
    SUBPACKAGES,
    VirtualEnvironment,
    build_member_wheels,
    list_libraries,
    run_command,
    run_uv,
)

DEFAULT_PLUGINS = {
    *("core", "cache", "command", "config", "graphs", "publish", "python", "types"),
    *("terminal", "history", "docker", "podman", "host", "downloads", "http", "images"),
    *("records", "dataclass", "pydantic", "enum", "datetime", "formats", "flyteidl"),
}
DEFAULT_MEMBERS = DEFAULT_PLUGINS | {"backends", "cli", "plan", "state", "testing"}
BUILD_BACKENDS = ["flit_core>=4,<5", "setuptools>=77"]
LIST_PLUGINS_SCRIPT = """
import dataclasses, dunnage
Point = dataclasses.make_dataclass("Point", [("x", int)])
command = ["cp", "/var/inputs/p", "/var/outputs/o"]
assert dunnage.ContainerTask("t", "i", command, {"p": Point}, None, {"o": Point}, backend="host")(Point(1)) == Point(1)
assert "site-packages" in dunnage.__file__
print(*(plugin.name for plugin in dunnage.Plugins().loaded if not plugin.error))
"""
ROUND_TRIP_ARRAYS_SCRIPT = """
import dataclasses, numpy, pydantic, dunnage
Holder = dataclasses.make_dataclass("Holder", [("a", numpy.ndarray)])
Model = pydantic.create_model("Model", a=numpy.ndarray, __config__={"arbitrary_types_allowed": True})
array = numpy.arange(6, dtype="int16").reshape(2, 3)
for annotation, value in ((numpy.ndarray, array), (Holder, Holder(array)), (Model, Model(a=array))):
    command = ["cp", "/var/inputs/v", "/var/outputs/o"]
    engine = dunnage.TypeEngine()
    for result in (
        dunnage.ContainerTask("t", "i", command, {"v": annotation}, None, {"o": annotation}, backend="host")(value),
        engine.to_python_value(engine.to_literal(value, annotation), annotation),
    ):
        numpy.testing.assert_array_equal(getattr(result, "a", result), array, strict=True)
"""
PRINT_ERROR_SCRIPT = """
from dunnage import ContainerTask, File, Image, container_task
from dunnage.errors import DunnageError
try:
    {statement}
except (DunnageError, ModuleNotFoundError) as error:
    print(error)
"""

# The tests of this group run in one worker, so that the module's fixtures are built once.
uses_wheels = pytest.mark.xdist_group("wheels")


def list_working_plugins(python):
    """Run a typed task with the interpreter `python`, and return the plugins that loaded without an error."""
    return set(run_command(python, "-c", LIST_PLUGINS_SCRIPT, cwd=python.parent).split())


def capture_error(environment, statement):
    return environment.run_python(PRINT_ERROR_SCRIPT.format(statement=statement))


def make_build_environment(directory, *libraries):
    """Return an environment with the build backends, and the libraries of the default members and `[pickle]`."""
    return VirtualEnvironment(directory, [*BUILD_BACKENDS, *list_libraries(DEFAULT_MEMBERS | {"pickle"}), *libraries])


def run_git(repository, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return run_command("git", "-C", repository, *identity, *arguments).strip()


def break_default_branch(repository):
    """Commit the removal of the core, so that only an install of the pinned commit can succeed."""
    run_git(repository, "rm", "-r", "core")
    run_git(repository, "commit", "-m", "Remove the core")


def list_member_requirements(frozen_requirements):
    return [line for line in frozen_requirements.splitlines() if line.startswith("dunnage")]


def copy_checkout(destination):
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return shutil.copytree(ROOT, destination, ignore=ignore)


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "a checkout")


@pytest.fixture
def repository(tmp_path):
    directory = copy_checkout(tmp_path / "repository")  # `pip freeze` does not escape a space in a git+file URL.
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add everything"]):
        run_git(directory, *arguments)
    return directory


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheels")
    build_member_wheels(directory)
    return directory


@pytest.fixture(scope="module")
def core_environment(wheel_directory, tmp_path_factory):
    environment = VirtualEnvironment(tmp_path_factory.mktemp("core"), list_libraries(["core"]))
    environment.install_members(wheel_directory, "core")
    return environment


@pytest.fixture(scope="module")
def host_environment(wheel_directory, tmp_path_factory):
    libraries = list_libraries(["core", "backends", "state", "host"])
    environment = VirtualEnvironment(tmp_path_factory.mktemp("host"), libraries)
    environment.install_members(wheel_directory, "host")
    return environment


def test_pip_install_from_path_allows_adding_and_removing_plugins(checkout, tmp_path):
    environment = make_build_environment(tmp_path / "venv", "numpy")
    environment.install_with_pip(checkout)
    assert list_working_plugins(environment.python) == DEFAULT_PLUGINS
    environment.install_with_pip(checkout / "plugins/numpy")
    shutil.rmtree(checkout)
    assert list_working_plugins(environment.python) == DEFAULT_PLUGINS | {"numpy"}
    environment.run_python(ROUND_TRIP_ARRAYS_SCRIPT)
    environment.run_pip("uninstall", "--yes", "dunnage-numpy", "dunnage-podman")
    assert list_working_plugins(environment.python) == DEFAULT_PLUGINS - {"podman"}


@pytest.mark.exhaustive
def test_pip_freeze_after_git_install_reinstalls_same_commit(repository, tmp_path):
    commit = run_git(repository, "rev-parse", "HEAD")
    original = make_build_environment(tmp_path / "original")
    original.install_with_pip(f"dunnage[pickle] @ git+{repository.as_uri()}")
    frozen_requirements = original.run_pip("freeze")
    member_requirements = list_member_requirements(frozen_requirements)
    assert len(member_requirements) == len(DEFAULT_MEMBERS | {"pickle", "dunnage"})
    assert [line for line in member_requirements if " @ git+" not in line or commit not in line] == []

    break_default_branch(repository)
    (tmp_path / "requirements.txt").write_text(frozen_requirements)
    replica = make_build_environment(tmp_path / "replica")
    replica.install_with_pip("--requirement", tmp_path / "requirements.txt")
    shutil.rmtree(repository)
    assert list_working_plugins(original.python) == DEFAULT_PLUGINS | {"pickle"}
    assert list_working_plugins(replica.python) == DEFAULT_PLUGINS | {"pickle"}


@pytest.mark.exhaustive
def test_uv_lock_and_freeze_after_git_install_pin_same_commit(repository, tmp_path):
    commit = run_git(repository, "rev-parse", "HEAD")
    # With `--no-cache`, uv deletes its clone when the command exits.
    project = tmp_path / "project"
    run_uv("init", "--bare", "--no-workspace", "--python", sys.executable, project)
    options = ["--no-cache", "--python", sys.executable, "--project", project]
    run_uv("add", "--no-sync", *options, f"dunnage[pickle] @ git+{repository.as_uri()}")
    packages = tomllib.loads((project / "uv.lock").read_text())["package"]
    sources = [package["source"] for package in packages if package["name"].startswith("dunnage")]
    assert [source for source in sources if not source.get("git", "").endswith(commit)] == []

    break_default_branch(repository)
    run_uv("sync", "--locked", *options)
    assert list_working_plugins(project / ".venv/bin/python") == DEFAULT_PLUGINS | {"pickle"}

    member_requirements = list_member_requirements(run_uv("pip", "freeze", "--python", project / ".venv"))
    replica = make_build_environment(tmp_path / "replica")
    replica.run_uv_pip("install", "--no-cache", "--no-index", "--no-build-isolation", *member_requirements)
    assert list_working_plugins(replica.python) == DEFAULT_PLUGINS | {"pickle"}


@pytest.mark.parametrize(
    ("directory", "origin", "expected_url"),
    [
        ("pip-req-build-abcd_123", "https://example.invalid/a.git", "git+https://example.invalid/a.git"),
        ("pip-wheel-abcd_123/dunnage_1f", "ssh://git@example.invalid/a.git", "git+ssh://git@example.invalid/a.git"),
        ("pip-req-build-abcd_123", "https://token@example.invalid/a.git", None),
        ("user-clone", "https://example.invalid/a.git", None),
    ],
)
def test_setup_uses_git_urls_only_in_pip_clone_without_credentials(directory, origin, expected_url, tmp_path):
    clone = tmp_path / directory
    (clone / "core").mkdir(parents=True)
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Start"], ["remote", "add", "origin", origin]):
        run_git(clone, *arguments)
    code = (
        "import json, runpy, sys, types;"
        "sys.modules['setuptools'] = types.SimpleNamespace(setup=lambda **arguments: print(json.dumps(arguments)));"
        "runpy.run_path('setup.py')"
    )
    setup_arguments = json.loads(run_command(sys.executable, "-c", code, cwd=clone))
    git_location = f"{expected_url}@{run_git(clone, 'rev-parse', 'HEAD')}#subdirectory=core"
    expected_location = git_location if expected_url else (clone / "core").as_uri()
    assert setup_arguments["install_requires"][0] == f"dunnage-core @ {expected_location}"
    all_requirements = setup_arguments["install_requires"] + setup_arguments["extras_require"]["all"]
    assert len(all_requirements) == len(MEMBER_DIRECTORIES)


@uses_wheels
def test_pip_install_from_wheels_works_without_checkout(checkout, wheel_directory, tmp_path):
    run_command(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout)
    shutil.rmtree(checkout)
    environment = VirtualEnvironment(tmp_path / "venv", list_libraries(DEFAULT_MEMBERS))
    environment.install_with_pip("--find-links", wheel_directory, *tmp_path.glob("dist/dunnage-*.whl"))
    assert list_working_plugins(environment.python) == DEFAULT_PLUGINS
    assert "Usage" in run_command(environment.directory / "bin/dunnage", "--help")


@uses_wheels
def test_wheels_contain_py_typed_and_share_no_file(wheel_directory):
    wheels = list(wheel_directory.glob("*.whl"))
    assert len(wheels) == len(MEMBER_DIRECTORIES)
    all_paths = []
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            paths = [PurePosixPath(name) for name in archive.namelist()]
        package_directory = min(path.parent for path in paths if path.name == "__init__.py")
        assert package_directory / "py.typed" in paths
        all_paths += paths
    assert len(all_paths) == len(set(all_paths))


@uses_wheels
@pytest.mark.parametrize(
    ("statement", "package"),
    [
        ("ContainerTask('t', 'i', ['true'], {'x': int})(1)", "dunnage-types"),
        ("ContainerTask('t', 'i', ['true'], outputs={'x': int})()", "dunnage-types"),
        ("from dunnage import DataFrame", "dunnage-types"),
        ("ContainerTask('t', 'i', ['true']).submit()", "dunnage-graphs"),
        ("container_task(image='i', script='true')(lambda: None)()", "dunnage-command"),
        ("ContainerTask('t', 'i', ['echo', '{{.resources.cpu}}'])()", "dunnage-command"),
        ("ContainerTask('t', 'i', ['true'], cache='auto')()", "dunnage-cache"),
        ("from dunnage.runtime import prune_cache; prune_cache()", "dunnage-cache"),
        ("ContainerTask('t', 'i', ['true'], publish='results')()", "dunnage-publish"),
        *[(f"import dunnage.{name}", f"dunnage-{name}") for name in SUBPACKAGES],
        ("ContainerTask('t', 'i', ['true'])()", "dunnage-docker"),
        ("ContainerTask('t', 'i', ['true'], backend='host')()", "dunnage-host"),
        ("File('s3://bucket/key').download_sync()", "dunnage-objectstore"),
        ("File('https://127.0.0.1:1/file').download_sync()", "dunnage-http"),
    ],
)
def test_core_without_plugin_names_missing_package(core_environment, statement, package, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    message = capture_error(core_environment, statement)
    assert package in message
    assert "pip install" not in message


@uses_wheels
def test_core_with_host_backend_runs_plain_command(host_environment, tmp_path):
    command = ["touch", str(tmp_path / "marker")]
    host_environment.run_python(f"import dunnage; dunnage.ContainerTask('t', 'i', {command}, backend='host')()")
    assert (tmp_path / "marker").exists()


@uses_wheels
def test_image_recipe_without_plugin_names_missing_package(host_environment):
    # A call connects to its backend before it resolves its image, so the core alone reports the missing backend.
    statement = "ContainerTask('t', Image.from_base('i').with_apt_packages('jq'), ['true'], backend='host')()"
    assert "dunnage-images" in capture_error(host_environment, statement)


@uses_wheels
@pytest.mark.exhaustive
def test_uninstall_of_subpackage_leaves_other_files_intact(wheel_directory, tmp_path):
    environment = VirtualEnvironment(tmp_path / "venv", list_libraries(SUBPACKAGES))
    environment.install_members(wheel_directory, *SUBPACKAGES)
    [package_directory] = environment.directory.glob("lib/*/site-packages/dunnage")
    for name in ("testing", "command", "backends", "types"):
        environment.run_python(f"import dunnage.{name}")
        expected = {path for path in package_directory.rglob("*.py") if package_directory / name not in path.parents}
        environment.run_pip("uninstall", "--yes", f"dunnage-{name}")
        assert set(package_directory.rglob("*.py")) == expected
        assert f"dunnage-{name}" in capture_error(environment, f"import dunnage.{name}")
