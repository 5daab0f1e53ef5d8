"""Task options that a plugin declares with `dunnage_options`."""

import pickle

import pytest

from dunnage import Offer, Plugins, TypeEngine, hookimpl
from dunnage.errors import DefinitionError
from dunnage.hookspecs import OptionSpec
from dunnage_host.backend import HostBackend
from tests.support import make_host_task


def parse_label(name, value):
    if not isinstance(value, str):
        raise DefinitionError(f"{name} must be a str, got {value!r}")
    return value.lower()


class PartitionBackend(HostBackend):
    options = HostBackend.options | {"partition"}


class OptionsPlugin:
    @hookimpl
    def dunnage_options(self):
        return [
            Offer("dataset", OptionSpec("latest", parse_label)),
            Offer("team", OptionSpec(None, parse_label, in_cache_key=False, in_container_key=False)),
            Offer("partition", OptionSpec("default", parse_label, is_backend_option=True)),
        ]

    @hookimpl
    def dunnage_backends(self):
        return [Offer("partitioned", PartitionBackend)]


@pytest.fixture
def make_task():
    plugins = Plugins()
    plugins.register(OptionsPlugin())
    engine = TypeEngine(plugins)
    return lambda **options: make_host_task("true", engine=engine, **options)


@pytest.mark.parametrize("options", [{}, {"dataset": None}])
def test_omitted_option_has_default(make_task, options):
    assert make_task(**options).options.dataset == "latest"


def test_option_attribute_returns_parsed_value(make_task):
    options = make_task(dataset="V1").options
    assert (options.dataset, options.plugin_options) == ("v1", {"dataset": "v1"})


def test_undeclared_attribute_raises_attribute_error(make_task):
    with pytest.raises(AttributeError, match="there is no option 'region'"):
        _ = make_task().options.region


def test_parser_error_is_raised_at_definition(make_task):
    with pytest.raises(DefinitionError, match="dataset must be a str, got 5"):
        make_task(dataset=5)


def test_misspelled_option_error_suggests_plugin_option(make_task):
    with pytest.raises(DefinitionError, match=r"there is no option 'datset'\. Did you mean 'dataset'"):
        make_task(datset="v1")


def test_option_of_another_registry_is_rejected(make_task):
    make_task(dataset="v1")
    with pytest.raises(DefinitionError, match="there is no option 'dataset'"):
        make_host_task("true", dataset="v1")


def test_override_keeps_replaces_and_resets_option(make_task):
    task = make_task(dataset="v1")
    overrides = [task.override(retries=1), task.override(dataset="V2"), task.override(dataset=None), task]
    assert [override.options.dataset for override in overrides] == ["v1", "v2", "latest", "v1"]


def test_unpickled_task_keeps_option_and_cache_key(make_task):
    task = make_task(dataset="v1", cache="auto")
    restored = pickle.loads(pickle.dumps(task))
    assert (restored.options.dataset, restored.options.partition) == ("v1", "default")
    assert [task.run({}).cached, restored.run({}).cached] == [False, True]


def test_cache_key_includes_only_key_options_that_differ_from_default(make_task):
    assert not make_host_task("true", cache="auto").run({}).cached
    variants = [{}, {"dataset": "latest"}, {"team": "a"}, {"dataset": "v1"}, {"dataset": "V1"}, {"dataset": "v2"}]
    hits = [make_task(cache="auto", **options).run({}).cached for options in variants]
    assert hits == [True, True, True, False, True, False]


def test_backend_option_is_rejected_unless_backend_lists_it(make_task):
    with pytest.raises(DefinitionError, match="the host backend cannot apply the option partition"):
        make_task(partition="gpu")()
    assert make_task(partition="default").run({}).record.status == "succeeded"
    assert make_task(partition="gpu", backend="partitioned").run({}).record.status == "succeeded"
