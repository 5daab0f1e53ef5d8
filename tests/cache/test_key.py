"""Which parts of a call are in its cache key."""

import time
from dataclasses import make_dataclass

import pytest

from dunnage import Cache, ContainerTask, Dir, File, Options, Resources, Stdout
from dunnage._definition.options import OptionArguments
from dunnage.backends import ResolvedImage
from dunnage.backends.engine import EngineBackend
from dunnage_host.backend import HostBackend
from tests.cache.support import PRINT_NONCE
from tests.engines import IMAGE
from tests.support import make_host_task

STDOUT_OUTPUT = {"o": Stdout}


def test_cache_by_default_is_disabled(make_nonce_task):
    task = make_nonce_task(cache=None)
    assert task() != task()


def test_cache_with_equal_inputs_hits(make_nonce_task):
    task = make_nonce_task({"d": dict[str, int], "v": int | str | float})
    first = task.run({"d": {"a": 1, "b": 2}, "v": 1})
    second = task.run({"v": 1, "d": {"a": 1, "b": 2}})
    assert (first.cached, second.cached, second.outputs) == (False, True, first.outputs)
    assert len({task({}, 1), task({}, "1"), task({}, 1.0), task({"a": 1}, 1)}) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"env_vars": {"A": "1"}},
        {"workdir": "/tmp"},
        {"entrypoint": ["env"]},
        {"input_data_dir": "/in"},
        {"metadata_format": "YAML"},
        {"cache": Cache("auto", salt="pepper")},
    ],
)
def test_cache_with_changed_key_option_misses(make_nonce_task, change):
    assert make_nonce_task()() != make_nonce_task(**change)()


def test_cache_with_changed_non_key_option_hits(make_nonce_task):
    assert make_nonce_task()() == make_nonce_task(timeout=99, retries=2, local_logs=True).override(name="renamed")()


def test_key_includes_command_output_types_and_secrets(make_nonce_task, monkeypatch):
    assert make_host_task(f"{PRINT_NONCE} ", outputs=STDOUT_OUTPUT, cache="auto")() != make_nonce_task()()
    script = "head -c 4 /dev/urandom | od -An -tu4 > /var/outputs/o"
    assert (
        make_host_task(script, outputs={"o": int}, cache="auto")()
        != make_host_task(script, outputs={"o": float}, cache="auto")()
    )
    results = []
    for value in ("a", "b", "a"):
        monkeypatch.setenv("TOKEN", value)
        results.append(make_nonce_task(secrets="token")())
    assert results[0] == results[2] != results[1]


def test_cache_with_moved_tag_or_edited_mount_misses(backend, engines, write_input):
    mount = write_input("reference", "1")
    task = ContainerTask("t", "localhost/moving:test", ["sh", "-c", "echo $V $(cat /ref)"], outputs=STDOUT_OUTPUT)
    task = task.override(backend=backend, cache="auto", mounts={mount: "/ref"})
    for value in ("old", "new"):
        engines.add_image(backend, "localhost/moving:test", Env=[f"V={value}"])
        assert task() == f"{value} 1"
    assert task.run({}).cached
    mount.write_text("2")
    assert task() == "new 2"


@pytest.mark.parametrize(("is_by_id", "expected_counts"), [(True, [1, 1, 2]), (False, [1, 2, 3])])
def test_cached_call_looks_up_image_unless_it_hits_by_id(engines, monkeypatch, is_by_id, expected_counts):
    image = engines.get_client("docker").inspect_image(IMAGE)["Id"] if is_by_id else IMAGE
    task = ContainerTask("t", image, ["true"], {"n": int}, backend="docker", cache="auto")
    lookups, resolve = [], EngineBackend.resolve
    monkeypatch.setattr(EngineBackend, "resolve", lambda *arguments: lookups.append(arguments) or resolve(*arguments))
    observed = [(task.run({"n": n}).cached, len(lookups)) for n in (0, 0, 1)]
    assert observed == list(zip([False, True, False], expected_counts, strict=True))


def test_cache_policy_applies_ignored_inputs_version_and_max_age(make_nonce_task):
    task = make_nonce_task({"n": int, "threads": int}, cache=Cache("auto", ignored_inputs="threads"))
    assert task(1, 1) == task(1, 8) != task(2, 1)
    pinned = Cache("override", "v1")
    assert (
        make_nonce_task(cache=pinned)()
        == make_host_task("false", outputs=STDOUT_OUTPUT, cache=pinned)()
        != make_nonce_task(cache=Cache("override", "v2"))()
    )
    first_result = make_nonce_task()()
    time.sleep(0.02)
    assert (
        make_nonce_task(cache=Cache("auto", max_age=3600))()
        == first_result
        != make_nonce_task(cache=Cache("auto", max_age=0.01))()
    )


def test_format_3_key_is_stable(make_nonce_task, write_input, home, monkeypatch):
    """If this fails, users' stored results would no longer be found."""
    monkeypatch.setattr(HostBackend, "resolve", lambda *arguments: ResolvedImage("id"))
    make_nonce_task({"n": int, "f": File, "d": Dir}, env_vars={"A": "1"})(
        1, write_input("f"), write_input("d/a").parent
    )
    assert [path.name[:16] for path in home.glob("cache/entries/*/*")] == ["67f23b7d17373d51"]


def test_key_includes_dict_order():
    task = make_host_task("cat /var/inputs/by", {"by": dict[str, str]}, STDOUT_OUTPUT, cache="auto")
    assert task({"a": "1", "b": "2"}) == '{"a": "1", "b": "2"}'
    assert task({"b": "2", "a": "1"}) == '{"b": "2", "a": "1"}'


def test_key_includes_resources_only_if_command_uses_them(engines):
    def is_cache_hit(script, memory):
        task = ContainerTask("t", IMAGE, ["sh", "-c", script], resources=Resources(cpu=1, memory=memory), cache="auto")
        return task.run({}).cached

    assert [is_cache_hit("true", "64Mi"), is_cache_hit("true", "128Mi")] == [False, True]
    assert [is_cache_hit("echo {{.resources.memory_mib}}", memory) for memory in ("64Mi", "128Mi", "64Mi")] == [
        False,
        False,
        True,
    ]


def test_options_match_option_arguments_and_key_omits_non_key_options():
    assert OptionArguments.__annotations__.keys() ^ vars(Options()).keys() == {
        "publish",
        "publish_root",
        "publish_overwrite",
        "plugin_options",
    }
    assert Options.parse({"user": 5, "timeout": 3, "resources": Resources(cpu=1)}).cache_key == {"user": "5"}


def test_key_excludes_module_of_output_class():
    results = []
    for module in ("__main__", "pipeline"):
        cls = make_dataclass("Region", [("name", str)], module=module)
        task = make_host_task("""echo '{"name": "a"}' > /var/outputs/o""", outputs={"o": cls}, cache="auto")
        results.append(result := task.run({}))
        assert result.outputs == {"o": cls("a")}
    assert [result.cached for result in results] == [False, True]
