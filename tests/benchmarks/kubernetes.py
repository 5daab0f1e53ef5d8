"""Time a bare Job, single calls and maps. Run as root: python -m tests.benchmarks.kubernetes"""

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dunnage import ContainerTask, runtime
from tests.kubernetes import BUSYBOX_IMAGE, Node, get_skip_reason
from tests.kubernetes.admin import Namespace, Proxy
from tests.support import wait_until

ROUND_COUNT = 5


def run_bare_job(namespace):
    name = f"bare-{os.urandom(4).hex()}"
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": BUSYBOX_IMAGE, "command": ["true"]}]}
    namespace.create_object("jobs", name, spec={"template": {"spec": pod}})
    wait_until(
        lambda: namespace.send_request("GET", f"{namespace.build_path('jobs')}/{name}")["status"].get("succeeded")
    )
    namespace.delete_object("jobs", name)


def print_median(title, operation, namespace, set_up=lambda: None):
    durations = []
    for _ in range(ROUND_COUNT):
        set_up()
        wait_until(lambda: not namespace.list_objects("pods"))
        start_time = time.monotonic()
        operation()
        durations.append(time.monotonic() - start_time)
    print(f"{title}: {statistics.median(durations):.1f} s ({min(durations):.1f} to {max(durations):.1f})", flush=True)


def run_measurements(node, directory):
    namespace = Namespace(node)
    os.environ.update(node.environment, DUNNAGE_HOME=directory, DUNNAGE_KUBERNETES_NAMESPACE=namespace.name)
    command = ["sh", "-c", "echo $(( {{.inputs.n}} * 2 )) > /var/outputs/o"]
    settings = {"inputs": {"n": int}, "outputs": {"o": int}, "backend": "kubernetes", "local_logs": False}
    task = ContainerTask("double", BUSYBOX_IMAGE, command, **settings)
    entrypoint_image = node.add_image("localhost/entrypoint:1", Entrypoint=["env"])
    entrypoint_task = ContainerTask("double", entrypoint_image, command, **settings)

    print_median("a bare Job", lambda: run_bare_job(namespace), namespace)
    print_median("the first call", lambda: task(1), namespace, runtime.shutdown)
    print_median("a later call", lambda: task(1), namespace)
    print_median(
        "the first call, on an image with an ENTRYPOINT", lambda: entrypoint_task(1), namespace, runtime.shutdown
    )

    proxy = Proxy(namespace.tls_context)
    Path(directory, "kubeconfig").write_text(namespace.make_kubeconfig(proxy.url))
    os.environ["KUBECONFIG"] = f"{directory}/kubeconfig"
    for item_count in (50, 100):
        runtime.shutdown()
        wait_until(lambda: not namespace.list_objects("pods"))
        proxy.requests.clear()
        start_time = time.monotonic()
        assert list(task.map([{"n": n} for n in range(item_count)])) == [2 * n for n in range(item_count)]
        request_counts = Counter(f"{line.split()[0]} {_classify_request(line)}" for line in proxy.requests)
        seconds = time.monotonic() - start_time
        print(f"a map of {item_count}: {seconds:.0f} s, {len(proxy.requests)} requests {dict(request_counts)}")
    runtime.shutdown()


def _classify_request(line):
    return next(kind for kind in ("exec", "watch", "events", "jobs", "pods", "version") if kind in line)


if __name__ == "__main__":
    if current_node := Node.find_current():
        with tempfile.TemporaryDirectory() as scratch_dir:
            run_measurements(current_node, scratch_dir)
    elif reason := get_skip_reason():
        sys.exit(reason)
    else:
        with Node.start() as new_node:
            sys.exit(new_node.run_python("-m", "tests.benchmarks.kubernetes").returncode)
