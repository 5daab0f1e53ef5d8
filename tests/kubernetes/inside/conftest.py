import asyncio
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from dunnage import runtime
from tests.kubernetes import BUSYBOX_IMAGE, Node
from tests.kubernetes.admin import Namespace, Proxy
from tests.support import make_shell_task, wait_until

_UP_LOG_PATTERN = re.compile(r"(\]|\):) up\n")  # The log prefix of a call with inputs ends in `):`.


@pytest.fixture
def node():
    if not (node := Node.find_current()):
        pytest.exit("these tests run only in their cluster's network namespace: run pytest tests/kubernetes", 4)
    return node


@pytest.fixture(autouse=True)
def namespace(node, monkeypatch, home):
    """Create a namespace for the test. On teardown, assert that no Job and no scratch directory remains."""
    namespace = Namespace(node)
    for name, value in {**node.environment, "DUNNAGE_KUBERNETES_NAMESPACE": namespace.name}.items():
        monkeypatch.setenv(name, value)
    yield namespace
    assert namespace.list_objects("jobs") == []
    runtime.shutdown()
    assert list(home.glob("work/*")) == []


@pytest.fixture
def task_options():
    return {"backend": "kubernetes", "image": BUSYBOX_IMAGE}


@pytest.fixture
def make_task(task_options):
    """Return a factory of shell tasks. The default `entrypoint=[]` avoids a probe for the image's ENTRYPOINT."""
    return partial(make_shell_task, entrypoint=[], **task_options)


@pytest.fixture
def registry_image(node):
    return node.publish_busybox_image()


@pytest.fixture
def use_kubeconfig(tmp_path, monkeypatch):
    def use_kubeconfig(text):
        (path := tmp_path / f"kubeconfig-{os.urandom(4).hex()}").write_text(text)
        monkeypatch.setenv("KUBECONFIG", str(path))
        monkeypatch.delenv("DUNNAGE_KUBERNETES_NAMESPACE", raising=False)

    return use_kubeconfig


@pytest.fixture
def proxy(namespace, use_kubeconfig):
    proxy = Proxy(namespace.tls_context)
    use_kubeconfig(namespace.make_kubeconfig(proxy.url))
    yield proxy
    runtime.shutdown()
    proxy.close()


@pytest.fixture
def start_call(namespace, capfd):
    """Return a function that starts a call, waits until it logs `up`, and returns its future and its pod."""
    with ThreadPoolExecutor() as executor:

        def start_call(task, *values):
            future = executor.submit(asyncio.run, task.aio(*values))
            wait_until(
                lambda: _UP_LOG_PATTERN.search(capfd.readouterr().err) or (future.done() and future.result()), 120
            )
            # The pod of an earlier call keeps running briefly after its Job is deleted.
            (job,) = namespace.list_objects("jobs")
            (pod,) = (
                pod
                for pod in namespace.list_objects("pods")
                if pod["metadata"]["labels"]["job-name"] == job["metadata"]["name"]
            )
            return future, pod

        yield start_call
        runtime.shutdown()


@pytest.fixture
def resume_pod(node, namespace):
    """Return a function that unblocks a pod's script at `WAIT_FOR_RESUME`."""

    def resume_pod(pod):
        kubectl = ["kubectl", f"--kubeconfig={node.state_dir}/kubeconfig", f"--cache-dir={node.state_dir}/cache"]
        target = ["-n", namespace.name, pod["metadata"]["name"], "-c", pod["spec"]["containers"][-1]["name"]]
        exit_code = subprocess.run([*kubectl, "exec", *target, "--", "touch", "/var/inputs/go"], check=False).returncode
        assert exit_code in (0, 137)  # The command may exit first, which kills all processes of its container.

    return resume_pod
