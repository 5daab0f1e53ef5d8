"""Kill the driver of a cached pipeline at random times, and check that each command runs once and no Job is left.

As root: python -m tests.kubernetes.random_kills [KILL_COUNT [SEED]]

Each pipeline is started again after each kill until it completes, and then the next one begins. A kill follows a random
number of API requests by a random delay, so its position does not depend on the machine's speed.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import dunnage
from dunnage import File
from tests.kubernetes import Node, get_skip_reason
from tests.kubernetes.admin import Namespace, Proxy
from tests.kubernetes.driver import make_cached_task
from tests.support import wait_until

CALL_NAMES = ("a", "b", "c", "d")
SCRIPT = """name=$(cat /var/inputs/name); echo run >> /shared/$name.runs; sleep 2
    cat /var/inputs/text /var/inputs/name > /var/outputs/file; echo $name"""
EXPECTED_OUTPUT = "[('>ac', 'c'), ('>bd', 'd')]\n"
MAX_REQUEST_COUNT = 24  # An uninterrupted pipeline sends about 40.


def run_pipeline(image, directory):
    """Run two chains of two calls."""
    task, text = make_cached_task(image, directory, SCRIPT, local_logs=False), File(Path(directory, "text"))
    futures = [task.submit(second, task.submit(first, text).file) for first, second in ("ac", "bd")]
    print([(file.read_text(), log) for file, log in dunnage.gather(futures).result()])


def run_driver(image, directory, proxy, kill_delays):
    """Return the driver's output, or None if it was killed. `kill_delays` is a count of requests and then seconds."""
    command = [sys.executable, "-m", "tests.kubernetes.random_kills", "--driver", image, directory]
    proxy.requests.clear()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        if kill_delays:
            wait_until(lambda: len(proxy.requests) >= kill_delays[0] or driver.poll() is not None, 600)
            time.sleep(kill_delays[1])
            driver.kill()
        output = driver.communicate()[0]
    assert driver.returncode in (0, -9), f"the driver exited with status {driver.returncode}"
    return None if driver.returncode else output


def run_kills(node, root, total_kill_count=50, seed=0):
    namespace, generator, image = Namespace(node), random.Random(seed), node.publish_busybox_image()
    proxy = Proxy(namespace.tls_context)
    (root / "kubeconfig").write_text(namespace.make_kubeconfig(proxy.url))
    os.environ.update(node.environment, DUNNAGE_HOME=f"{root}/home", KUBECONFIG=f"{root}/kubeconfig")
    os.environ["DUNNAGE_PROGRESS"] = "off"
    kill_count = 0
    for pipeline_index in count(1):
        (directory := root / str(pipeline_index)).mkdir()
        (directory / "text").write_text(">")
        while True:
            kill_delays = generator.randint(1, MAX_REQUEST_COUNT), generator.expovariate(3)
            if output := run_driver(image, directory, proxy, kill_count < total_kill_count and kill_delays):
                break
            kill_count += 1
        assert output == EXPECTED_OUTPUT, output
        run_counts = Counter({path.stem: path.read_text().count("run") for path in directory.glob("*.runs")})
        assert run_counts == Counter(CALL_NAMES), run_counts
        wait_until(lambda: not namespace.list_objects("jobs") and not list(root.glob("home/jobs/*/*/record.json")))
        print(f"pipeline {pipeline_index}: correct, 1 run of each command, no Job left; {kill_count} kills", flush=True)
        if kill_count == total_kill_count:
            return


if __name__ == "__main__":
    if sys.argv[1:2] == ["--driver"]:
        run_pipeline(*sys.argv[2:])
    elif current_node := Node.find_current():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_dir:
            run_kills(current_node, Path(scratch_dir), *map(int, sys.argv[1:]))
    elif reason := get_skip_reason():
        sys.exit(reason)
    else:
        with Node.start() as new_node:
            sys.exit(new_node.run_python("-m", "tests.kubernetes.random_kills", *sys.argv[1:]).returncode)
