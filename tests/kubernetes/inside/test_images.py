import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dunnage import PodTemplate, Stderr, Stdout
from dunnage.backends import compute_portable_id
from dunnage.errors import ContainerFailed, ImageError, InputError
from tests.engines import make_busybox_layer
from tests.engines.registry import FULL_CONFIG, NATIVE_ARCHITECTURE, make_image_config, write_index
from tests.kubernetes import BUSYBOX_IMAGE, CURL_IMAGE, WAIT_FOR_RESUME, resolve_cached_image

SHELL_METACHARACTERS = "$(echo ran); `id` $(HOME) $$ 'a'"


@pytest.fixture
def image_name():
    return f"localhost/image-{os.urandom(4).hex()}:1"


@pytest.mark.parametrize("entrypoint", [["sh", "-c"], ["/bin/env", "A=a b", "/bin/sh", "-ec"]])
def test_shell_entrypoint_does_not_execute_input_value(make_task, node, image_name, entrypoint):
    node.add_image(image_name, Entrypoint=entrypoint)
    command = ["printf %s {{.inputs.v}}; echo $A >&2"]
    task = make_task("", {"v": str}, {"out": Stdout, "err": Stderr}, image=image_name, command=command, entrypoint=None)
    assert task(SHELL_METACHARACTERS) == (SHELL_METACHARACTERS, "a b" if len(entrypoint) > 2 else "")


def test_input_that_entrypoint_would_execute_is_rejected(make_task, node, image_name):
    node.add_image(image_name, Entrypoint=["./bin/awk"])
    task = make_task(
        "", {"v": str}, {"o": Stdout}, image=image_name, command=["BEGIN { print {{.inputs.v}} }"], entrypoint=None
    )
    with pytest.raises(InputError, match="could be interpreted as code"):
        task('system("id")')


def test_task_without_command_runs_image_default(make_task, node, image_name):
    node.add_image(image_name, Entrypoint=["printf", "%s,"], Cmd=["a b", "", "$(PATH)"], User="1234")
    assert make_task("", outputs={"o": Stdout}, image=image_name, command=[], entrypoint=None)() == "a b,,$(PATH),"


def test_probe_does_not_run_image_entrypoint(make_task, node, image_name, namespace):
    node.add_image(image_name, Entrypoint=["/bin/sh", "-c", "echo ran > /dev/termination-log"])
    messages = set()
    with ThreadPoolExecutor() as executor:
        future = executor.submit(make_task("", image=image_name, command=["x"], entrypoint=None))
        while not future.done():
            for pod in namespace.list_objects("pods"):
                if pod["metadata"]["labels"]["dunnage.task"] == "probe":
                    for status in pod["status"].get("containerStatuses", ()):
                        messages.add(status["state"].get("terminated", {}).get("message", ""))
            time.sleep(0.1)
        future.result()
    assert messages - {"exec /bin/sh: argument list too long\n"} == {""}


@pytest.mark.parametrize("helper_image", [BUSYBOX_IMAGE, CURL_IMAGE])
def test_image_without_shell_runs(make_task, node, image_name, helper_image, monkeypatch):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", helper_image)
    node.add_image(image_name, make_busybox_layer(shell=False), Entrypoint=["cat"], User="1234")
    task = make_task("", {"n": int}, {"o": Stdout}, image=image_name, command=["/var/inputs/n"], entrypoint=None)
    assert task(7) == "7"


@pytest.mark.parametrize("in_registry", [False, True])
def test_moved_tag_invalidates_cache(make_task, node, image_name, in_registry):
    image_name = image_name.replace("localhost", "localhost:5000") if in_registry else image_name

    def publish_image(version):
        # NAME makes the image unique. If another test pulled an identical one, the node would report a new digest.
        node.add_image(image_name, Env=["PATH=/bin", f"VERSION={version}", f"NAME={image_name}"])
        if in_registry:
            node.run_action("push", image_name)

    script = "echo $VERSION $(cat /proc/sys/kernel/random/uuid)"
    task = make_task(
        script, outputs={"o": Stdout}, image=image_name, cache="auto", pull="always" if in_registry else "missing"
    )
    publish_image("one")
    first_result = task()
    assert first_result.startswith("one ")
    assert task() == first_result
    publish_image("two")
    assert task().startswith("two ")


@pytest.fixture
def publish_platforms(node):
    """A function that publishes a unique image, and returns its reference and the portable id of its native variant."""

    def publish_platforms(*other_architectures):
        layer, repository = make_busybox_layer(), f"image-{os.urandom(4).hex()}"
        config = FULL_CONFIG | {"Labels": {"name": repository}}
        configs = dict.fromkeys([NATIVE_ARCHITECTURE, *other_architectures], config)
        name = write_index(node.state_dir / "registry", repository, layer, configs).replace("127.0.0.1", "localhost")
        return name, compute_portable_id(make_image_config(NATIVE_ARCHITECTURE, layer, config))

    return publish_platforms


@pytest.mark.parametrize("entrypoint", [None, []])
def test_portable_id_comes_from_registry_and_outlasts_it(publish_platforms, entrypoint, monkeypatch):
    name, expected_id = publish_platforms()
    image = resolve_cached_image(name, entrypoint=entrypoint)
    assert image.identity == expected_id
    monkeypatch.setattr("dunnage_kubernetes.images.fetch_image_config", lambda reference, platform: None)
    assert resolve_cached_image(image.reference, entrypoint=[]).identity == expected_id


def test_portable_id_requires_one_platform_and_covers_pod_template(publish_platforms):
    name, expected_id = publish_platforms("s390x")
    assert resolve_cached_image(name, pull="always").portable_id == ""
    options = {"pull": "always", "platform": f"linux/{NATIVE_ARCHITECTURE}"}
    assert resolve_cached_image(name, **options).identity == expected_id
    assert resolve_cached_image(name, pod_template=PodTemplate(), **options).identity.startswith(f"{expected_id} ")


def test_later_pods_are_pinned_to_digest_of_first(make_task, node, image_name, start_call, resume_pod):
    image_name = node.add_image(image_name.replace("localhost", "localhost:5000"), User="7")
    node.run_action("push", image_name)
    make_task("true", image=image_name, entrypoint=None)()
    future, pod = start_call(make_task(WAIT_FOR_RESUME, image=image_name, entrypoint=None))
    assert pod["spec"]["containers"][-1]["image"].startswith(f"{image_name}@sha256:")
    resume_pod(pod)
    future.result()


@pytest.mark.parametrize(
    ("pull", "cache", "probe_count"), [("missing", "disable", 0), ("always", "auto", 0), ("missing", "auto", 1)]
)
def test_image_in_registry_needs_no_entrypoint_probe(make_task, node, image_name, proxy, pull, cache, probe_count):
    """The single probe reads the node's digest."""
    image_name = node.add_image(
        image_name.replace("localhost", "localhost:5000"), Entrypoint=["echo", image_name], Cmd=["b"]
    )
    node.run_action("push", image_name)
    task = make_task("", outputs={"o": Stdout}, image=image_name, command=[], entrypoint=None, pull=pull, cache=cache)
    assert task() == f"{image_name.replace(':5000', '')} b"
    assert sum(line.startswith("POST") for line in proxy.requests) == 1 + probe_count


@pytest.mark.parametrize("cache", ["disable", "auto"])
def test_node_image_takes_precedence_over_registry_tag(make_task, node, image_name, cache):
    image_name = node.add_image(image_name.replace("localhost", "localhost:5000"), Env=["PATH=/bin", "FROM=registry"])
    node.run_action("push", image_name)
    node.add_image(image_name, Env=["PATH=/bin", "FROM=node"])
    assert make_task("echo $FROM", outputs={"o": Stdout}, image=image_name, entrypoint=None, cache=cache)() == "node"


def test_node_image_with_different_entrypoint_than_registry_fails_once(make_task, node, image_name):
    image_name = node.add_image(image_name.replace("localhost", "localhost:5000"), Entrypoint=["echo", "registry"])
    node.run_action("push", image_name)
    node.add_image(image_name, Entrypoint=["echo", "node"])
    task = make_task("", outputs={"o": Stdout}, image=image_name, command=["x"], entrypoint=None)
    with pytest.raises(ImageError, match="differs between the nodes and the registry"):
        task()
    assert task() == "node x"


def test_tag_moved_to_different_entrypoint_fails_once(make_task, node, image_name):
    task = make_task("", outputs={"o": Stdout}, image=image_name, command=["echo", "x"], entrypoint=None)
    node.add_image(image_name, User="1")
    assert task() == "x"
    node.add_image(image_name, Entrypoint=["echo"])
    with pytest.raises(ImageError, match="has changed"):
        task()
    assert task() == "echo x"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"image": "localhost:5000/absent:1", "entrypoint": None}, "absent:1.*not found"),
        ({"image": "localhost:5000/absent:1", "pull": "never"}, "ErrImageNeverPull"),
        ({"image": "localhost:5000/UPPER:1"}, "InvalidImageName"),
    ],
)
def test_failed_pull_raises_image_error(make_task, options, expected_message):
    with pytest.raises(ImageError, match=expected_message):
        make_task("true", **options)()


def test_missing_helper_image_raises_image_error(make_task, monkeypatch):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", "localhost:5000/no-helper:1")
    with pytest.raises(ImageError, match="no-helper"):
        make_task("true")()


def test_helper_image_without_shell_raises_container_failed(make_task, node, image_name, monkeypatch):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", node.add_image(image_name, make_busybox_layer(shell=False)))
    with pytest.raises(ContainerFailed, match=r'dunnage-helper.*"sh": executable file not found'):
        make_task("true")()
