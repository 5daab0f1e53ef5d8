"""Load the backend's settings from the environment."""

import os
from dataclasses import dataclass

from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.kubeconfig import Kubeconfig

DEFAULT_HELPER_IMAGE = "docker.io/curlimages/curl:8.16.0"
ENVIRONMENT_VARIABLES = (
    "KUBECONFIG",
    "KUBERNETES_SERVICE_HOST",
    *(f"DUNNAGE_KUBERNETES_{name}" for name in ("CONTEXT", "NAMESPACE", "HELPER_IMAGE", "LEASE_SECONDS")),
)


@dataclass(frozen=True)
class Settings:
    kubeconfig: Kubeconfig
    namespace: str
    helper_image: str
    lease_seconds: int
    """How long a Job that is not detached continues to run after the last renewal of its lease."""

    @classmethod
    def load(cls) -> Settings:
        lease = _get_setting("LEASE_SECONDS") or "600"
        if not lease.isdecimal() or int(lease) < 5:
            raise BackendUnavailable(f"DUNNAGE_KUBERNETES_LEASE_SECONDS must be an integer >= 5, got {lease!r}")
        # The paths are absolute, because credentials are reloaded after the current directory may have changed.
        paths = filter(None, (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
        absolute_paths = os.pathsep.join(os.path.abspath(os.path.expanduser(path)) for path in paths)
        kubeconfig = Kubeconfig.load(absolute_paths, _get_setting("CONTEXT") or None)
        namespace = _get_setting("NAMESPACE") or kubeconfig.namespace
        return cls(kubeconfig, namespace, _get_setting("HELPER_IMAGE") or DEFAULT_HELPER_IMAGE, int(lease))

    @property
    def server_url(self) -> str:
        return str(self.kubeconfig.client_config.host)


def _get_setting(name: str) -> str:
    return os.environ.get(f"DUNNAGE_KUBERNETES_{name}", "").strip()
