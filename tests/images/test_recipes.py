"""The behaviour of recipes that needs no engine."""

import inspect
import pickle
import sys

import flyte
import pytest

from dunnage import ContainerTask, Image, Plugins, Secret, Stdout, TypeEngine
from dunnage.backends import Redactor
from dunnage.errors import DefinitionError, PluginError
from dunnage_images.plans import make_build_plans
from tests.support import make_host_task

BASE = Image("base:1")
AUTHENTICATED_URL = "https://me:hunter2@index.example.org/simple"


def test_image_without_steps_has_uri():
    assert Image(uri="a:1").uri == Image.from_base("a:1").with_pip_packages().uri == "a:1"
    assert Image.from_debian_base((3, 12), name="custom").uri == "python:3.12-slim"
    assert Image.from_debian_base() == Image("python:{}.{}-slim".format(*sys.version_info))


def test_recipe_is_immutable_and_compares_by_value():
    def make_image():
        image = BASE.with_pip_packages("a", index_url=AUTHENTICATED_URL, secret_mounts=Secret("k"))
        return image.with_env_vars({"A": "b"})

    unpickled_recipe = pickle.loads(pickle.dumps(make_image()))
    assert len({make_image(), make_image(), unpickled_recipe, make_image().with_workdir("/a"), BASE}) == 3
    assert BASE.steps == ()
    with pytest.raises(AttributeError):
        BASE.steps = make_image().steps
    assert repr(make_image()) == "<Image base:1 + pip(a) + env(A)>"
    assert "hunter2" not in repr(make_image().steps)


def test_recipe_has_preview_id_but_no_uri():
    task = ContainerTask("t", BASE.with_apt_packages("jq", "bc"), ["jq"])
    assert pickle.loads(pickle.dumps(task)).preview({}).image.id == "base:1 + apt(jq, bc)"
    with pytest.raises(DefinitionError, match="no reference until it is built"):
        _ = task.image.uri


@pytest.mark.parametrize("name", [name for name in vars(Image) if name.startswith(("with_", "from_", "clone"))])
def test_method_signature_matches_flyte_sdk(name):
    if name == "with_conda_packages":
        assert not hasattr(flyte.Image, name)
    else:
        actual, expected = (
            [(parameter.name, parameter.kind) for parameter in inspect.signature(method).parameters.values()]
            for method in (getattr(Image, name), getattr(flyte.Image, name))
        )
        assert actual == expected


@pytest.mark.parametrize(
    ("make_image", "message"),
    [
        (lambda: Image.from_debian_base(install_flyte=True), "install_flyte"),
        (lambda: Image.from_debian_base(flyte_version="2"), "flyte_version"),
        (lambda: Image.from_debian_base(registry_secret="s"), "registry_secret"),
        (lambda: Image.from_debian_base(platform=("linux/amd64", "linux/arm64")), "one platform"),
        (lambda: BASE.clone(python_version=(3, 12)), "python_version"),
        (lambda: BASE.clone(extendable=False), "extendable"),
        (lambda: BASE.clone(name="Upper"), "name must be"),
        (lambda: BASE.clone(registry="https://example.org"), "registry must be"),
        (lambda: BASE.with_pip_packages(["a", "b"]), "a separate str"),
        (lambda: BASE.with_pip_packages("--index-url=x"), "no option"),
        (lambda: BASE.with_pip_packages("a", extra_args="'"), "extra_args"),
        (lambda: BASE.with_pip_packages("a", index_url="a\nb"), "control character"),
        (lambda: BASE.with_apt_packages("a\nRUN b"), "line break"),
        (lambda: BASE.with_apt_packages(""), "empty"),
        (lambda: BASE.with_env_vars({"A=b C": "d"}), "not a valid variable name"),
        (lambda: BASE.with_env_vars({"A": 1}), "not as int"),
        (lambda: BASE.with_source_file(["a/x", "b/x"]), "the same name"),
        (lambda: BASE.with_pip_packages(f"a @ {AUTHENTICATED_URL}"), "login"),
        (lambda: BASE.with_pip_packages("a", extra_args=f"-i {AUTHENTICATED_URL}"), "login"),
        (lambda: BASE.with_env_vars({"PIP_INDEX_URL": AUTHENTICATED_URL}), "login"),
        (lambda: BASE.with_commands("git clone https://hunter2@example.org/a"), "login"),
        (lambda: BASE.with_conda_packages("a", channels="https://example.org/t/hunter2-0123456789/c"), "login"),
    ],
)
def test_invalid_argument_is_rejected_at_definition(make_image, message):
    with pytest.raises(DefinitionError, match=message) as exc_info:
        make_image()
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.parametrize("credentials", ["me:hunter2", "hunter2", "hunter2:x", "me:a/hunter2@b"])
def test_index_credentials_are_absent_from_dockerfile_and_log(credentials):
    index_urls = ["https://a.test", f"https://{credentials}@b.test/s"]
    [plan] = make_build_plans(BASE.with_pip_packages("a", extra_index_urls=index_urls))
    assert "PIP_EXTRA_INDEX_URL='https://a.test https://b.test/s'" in plan.render_dockerfile()
    assert "hunter2" not in plan.render_dockerfile() + Redactor(plan.redacted_values).redact_text(credentials)


def test_host_backend_does_not_build_recipe():
    assert make_host_task("echo a", outputs={"o": Stdout}, image=BASE.with_commands("false"))() == "a"


def test_recipe_without_images_plugin_raises_plugin_error():
    plugins = Plugins()
    plugins.loaded = [plugin for plugin in plugins.loaded if plugin.name != "images"]
    with pytest.raises(PluginError, match="requires the package dunnage-images"):
        ContainerTask("t", BASE.with_workdir("/a"), ["true"], backend="host", engine=TypeEngine(plugins))()
