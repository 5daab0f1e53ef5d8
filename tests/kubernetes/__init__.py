"""A private one-node cluster. Its clients, such as the tests in `inside`, must run in its network namespace."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from dunnage import Options
from tests.engines import make_busybox_layer, make_image_archive
from tests.engines.registry import NATIVE_ARCHITECTURE, write_index
lazy from dunnage_kubernetes.backend import KubernetesBackend

CLUSTER_DIR_VARIABLE = "DUNNAGE_TEST_CLUSTER"
REPORT_PATH_VARIABLE = "DUNNAGE_TEST_REPORTS"
BUSYBOX_IMAGE = "localhost/busybox:local"
CURL_IMAGE = "localhost/curl:local"
NODE_SCRIPT = Path(__file__).with_name("kube-node.sh")
REPOSITORY_ROOT = Path(__file__).parents[2]
REQUIRED_PROGRAMS = [
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "minio"),
    *("containerd", "ctr", "runc", "/usr/lib/cni/bridge", "docker-registry"),
    *("busybox", "dash", "curl", "ip", "iptables", "nsenter", "openssl"),
]

# A script blocks at this line until the fixture `resume_pod` is called with its pod.
WAIT_FOR_RESUME = "echo up >&2; until [ -e /var/inputs/go ]; do sleep 0.05; done"


def get_skip_reason():
    """Return why a cluster cannot be started on this machine, or None if it can."""
    if sys.platform != "linux" or os.geteuid():
        return "a private Kubernetes cluster needs root on Linux"
    missing_programs = [
        name for name in REQUIRED_PROGRAMS if not shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    ]
    if missing_programs:
        return f"a private cluster needs {', '.join(missing_programs)}; .ci/install-tools installs them"
    return None


def resolve_cached_image(name, **options):
    with closing(KubernetesBackend()) as backend:
        return backend.resolve(name, Options.parse({"cache": "auto", **options}), lambda done, total: None)


class Node:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.state_dir = self.directory / "state"

    @classmethod
    @contextmanager
    def start(cls):
        """Start a cluster, and stop it when the context exits."""
        with tempfile.TemporaryDirectory(prefix="kube-", dir="/tmp") as directory:  # socket paths must be short
            node = cls(directory)
            try:
                node.run_action("up")
                node.add_image(CURL_IMAGE, _make_curl_layer(), User="100", Entrypoint=["curl"])
                yield node
            finally:
                node.run_action("down")

    @classmethod
    def find_current(cls):
        """Return the cluster in whose network namespace this process runs, or None."""
        node = cls(os.environ.get(CLUSTER_DIR_VARIABLE, "/nonexistent"))
        namespace = node.state_dir / "netns"
        return node if namespace.exists() and namespace.samefile("/proc/self/ns/net") else None

    @property
    def environment(self):
        """The environment variables for clients. The S3 server has the same address for clients and for pods."""
        return {
            "KUBECONFIG": str(self.state_dir / "kubeconfig"),
            "DUNNAGE_KUBERNETES_HELPER_IMAGE": BUSYBOX_IMAGE,
            "AWS_ENDPOINT_URL": "http://10.244.0.1:9000",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing-secret",
            "AWS_REGION": "us-east-1",
        }

    def run_action(self, action, *arguments, **options):
        subprocess.run([NODE_SCRIPT, action, self.directory, *arguments], check=True, **options)

    def add_image(self, name, layer=None, **config):
        self.run_action(
            "load", input=make_image_archive(name, layer or make_busybox_layer(), **{"Env": ["PATH=/bin"], **config})
        )
        return name

    def publish_busybox_image(self):
        """Add an image to the registry, and return its reference. It is unique, so a node reports that reference."""
        repository = f"image-{os.urandom(4).hex()}"
        configs = {NATIVE_ARCHITECTURE: {"Env": ["PATH=/bin"], "Labels": {"name": repository}}}
        reference = write_index(self.state_dir / "registry", repository, make_busybox_layer(), configs)
        return reference.replace("127.0.0.1", "localhost")

    def run_python(self, *arguments, report_path=None, **options):
        """Run Python in the cluster's network namespace, without this machine's proxy and cloud settings."""
        excluded_names = re.compile(r"(?i).*_proxy|AWS_.*|KUBE.*|DUNNAGE_.*|PYTEST_.*")
        environment = {name: value for name, value in os.environ.items() if not excluded_names.fullmatch(name)}
        environment |= {CLUSTER_DIR_VARIABLE: str(self.directory), "DUNNAGE_TEST_ENGINES": "/nonexistent"}
        environment |= {REPORT_PATH_VARIABLE: str(report_path)} if report_path else {}
        command = ["nsenter", f"--net={self.state_dir}/netns", sys.executable, *arguments]
        return subprocess.run(command, env=environment, cwd=REPOSITORY_ROOT, check=False, **options)


def _make_curl_layer():
    """Return a layer like the default helper image: curl, busybox's tools and a dynamically linked shell."""
    programs = {"bin/curl": shutil.which("curl"), "bin/sh": shutil.which("dash")}
    libraries = set(re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs.values()], text=True)))
    layer = io.BytesIO(make_busybox_layer(shell=False))
    with tarfile.open(fileobj=layer, mode="a", dereference=True) as tar:
        for name, path in (programs | {path.lstrip("/"): path for path in libraries}).items():
            tar.add(path, name)
    return layer.getvalue()
