import subprocess
import sys

import pytest

from dunnage import ContainerTask, Offer, Plugins, TypeEngine, hookimpl
from dunnage.errors import BackendUnavailable, PluginError
from dunnage.testing.converters import ConverterSuite
from tests.support import make_host_task

PLUGIN_IMPORTS = "from dunnage import Offer, hookimpl\n"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that adds a package with an entry point to `sys.path`."""
    monkeypatch.syspath_prepend(tmp_path)

    def install_plugin(name, code):
        module = f"{name}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(code)
        (info := tmp_path / f"acme_{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: acme-{name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[dunnage]\n{name} = {module}\n")

    return install_plugin


def test_plugins_with_distribution_twice_on_path_loads_it_once(install_plugin, tmp_path, monkeypatch):
    install_plugin("twice", "from dunnage import hookimpl\n@hookimpl\ndef dunnage_converters(): return []")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "absent"), f"{tmp_path}/."])
    assert [plugin.error for plugin in Plugins().loaded if plugin.name == "twice"] == [None]


def make_converter_plugin(*offers):
    class Plugin:
        @hookimpl
        def dunnage_converters(self):
            return offers

    return Plugin()


def run_task(outputs, plugins, backend="host"):
    script = "echo 1 > /var/outputs/o"
    return ContainerTask("t", "i", ["sh", "-c", script], outputs=outputs, backend=backend, engine=TypeEngine(plugins))()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_there", "not_there"),
        ("raise SystemExit('no')", "no"),
        ("def (", "SyntaxError"),
        (PLUGIN_IMPORTS + "@hookimpl\ndef dunnage_bakends(): return []", "dunnage_bakends"),
        (PLUGIN_IMPORTS + "@hookimpl\ndef dunnage_backends(extra): return []", "extra"),
        (PLUGIN_IMPORTS + "def dunnage_backends(): return []", "@hookimpl"),
        (PLUGIN_IMPORTS + "@hookimpl\ndef dunnage_backends(): return 1 / 0", "ZeroDivisionError"),
        (PLUGIN_IMPORTS + "@hookimpl\ndef dunnage_backends(): return [Offer('bad', 'not_there:Backend')]", "not_there"),
    ],
)
def test_broken_plugin_raises_only_when_selected(install_plugin, code, cause):
    install_plugin("bad", code)
    plugins = Plugins()
    assert run_task({"o": int}, plugins) == 1
    with pytest.raises(PluginError, match=f"(?s)'bad'.*{cause}"):
        run_task({}, plugins, backend="bad")


def test_missing_backend_error_lists_failed_plugins(install_plugin):
    install_plugin("bad", "import not_there")
    with pytest.raises(BackendUnavailable, match="'bad' of acme-bad failed to load"):
        run_task({}, Plugins(), backend="other")


def test_failing_predicate_raises_only_without_other_match():
    plugins = Plugins()
    plugins.add("dunnage_transformers", Offer(lambda python_type: 1 / 0, "never:loaded"), "failing")
    assert run_task({"o": int}, plugins) == 1
    with pytest.raises(PluginError, match=r"'failing'.*ZeroDivisionError"):
        TypeEngine(plugins).transformer(Plugins)


def test_offer_with_higher_priority_wins_and_tie_names_both_plugins():
    plugins = Plugins()
    plugins.register(make_converter_plugin(Offer(int, lambda python_type, engine: lambda output: "first")), "first")
    assert run_task({"o": int}, plugins) == "first"
    assert run_task({"o": int}, Plugins()) == 1
    plugins.register(make_converter_plugin(Offer(int, "never:loaded")), "second")
    with pytest.raises(PluginError, match="'first' and 'second'"):
        run_task({"o": int}, plugins)
    plugins.register(
        make_converter_plugin(Offer(int, lambda python_type, engine: lambda output: "third", priority=1)), "third"
    )
    assert run_task({"o": int | None}, plugins) == "third"


def test_call_without_backends_names_package_to_install():
    with pytest.raises(BackendUnavailable, match="docker: it requires the package dunnage-docker"):
        run_task({}, Plugins(installed=False), backend=None)


def test_registry_without_installed_plugins_has_types_commands_cache_and_publish(tmp_path):
    plugins = Plugins(installed=False)
    assert {plugin.name for plugin in plugins.loaded} == {"core", "cache", "command", "publish", "types"}
    plugins.add("dunnage_backends", Offer("host", "dunnage_host.backend:HostBackend"))
    options = {"engine": TypeEngine(plugins), "cache": "auto", "publish": {"o": tmp_path / "published"}}
    task = make_host_task("echo [{{.inputs.n}}] > {{.outputs.o}}", {"n": int}, {"o": list[int]}, **options)
    results = [task.run({"n": 7}) for _ in range(2)]
    assert [(result.cached, result.outputs["o"]) for result in results] == [(False, [7]), (True, [7])]
    assert (tmp_path / "published").read_text() == "[7]\n"


def test_entry_modules_import_no_library():
    code = "import sys, dunnage; assert not (e := dunnage.Plugins().format_load_errors()), e; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    libraries = (
        "docker podman pydantic mashumaro msgspec google.protobuf pyarrow obstore kubernetes cloudpickle asyncio"
    )
    assert "dunnage_docker" in loaded
    assert loaded & set(libraries.split()) == set()


class TestDefaultConverter(ConverterSuite):
    python_type = list[int]
    readable = ((b"[1, 2]\n", [1, 2]), (b"[]", []))
    unreadable = (b"[1.5]", b"")
