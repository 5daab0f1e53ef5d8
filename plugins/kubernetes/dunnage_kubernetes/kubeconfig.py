"""Read the API server's address and the user's credentials from a kubeconfig, or from the service account of a pod."""

# The configuration loaders of the kubernetes package have no type annotations.
# mypy: allow-untyped-calls

import math
import os
import shutil
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.impersonation import Headers, build_impersonation_headers

_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Kubeconfig:
    """A snapshot of one context.

    Attributes:
        paths: The kubeconfig files, in the format of KUBECONFIG.
        context_name: The context, or None for in-cluster credentials.
        headers: The token and the impersonation headers, which every request must carry.
        certificate: The content of the client certificate, if there is one.
        expiry_time: When the credentials expire, in seconds since the epoch.
    """

    paths: str
    context_name: str | None
    namespace: str
    client_config: Configuration
    headers: Headers = field(repr=False)
    certificate: bytes = field(repr=False)
    expiry_time: float
    has_plugin: bool

    @classmethod
    def load(cls, paths: str, context_name: str | None) -> Kubeconfig:
        """Read the files, and run any credential plugin. As in kubectl, files take precedence over a pod's account."""
        client_config = Configuration()
        user: Mapping[str, Any] = {}
        expiry_time = math.inf
        has_file = any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep))
        if not has_file and (context_name or not os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise BackendUnavailable(f"there is no kubeconfig at {paths}. Set KUBECONFIG, or run in a pod.")
        try:
            if has_file:
                loader = _create_loader(paths, context_name)
                loader.load_and_set(client_config)
                context_name = loader.current_context["name"]
                namespace = str(loader.current_context["context"].get("namespace") or "default")
                user, expiry_time = loader.get_user_fields(), loader.get_expiry_time()
            else:
                load_incluster_config(client_config)
                namespace = _POD_NAMESPACE_FILE.read_text().strip()
            client_config.refresh_api_key_hook = None  # It would run the plugin for each request near the expiry.
            auth_methods: Mapping[str, Any] = client_config.auth_settings()
            headers = tuple((method["key"], method["value"].strip()) for method in auth_methods.values())
            headers += build_impersonation_headers(user)
            certificate = Path(client_config.cert_file).read_bytes() if client_config.cert_file else b""
        except Exception as error:  # an invalid kubeconfig can raise any type of exception
            reason = str(error).partition("\n")[0]  # the later lines of a YAML error may quote a token
            raise BackendUnavailable(f"cannot load Kubernetes credentials (kubeconfig: {paths}): {reason}") from None
        return cls(paths, context_name, namespace, client_config, headers, certificate, expiry_time, "exec" in user)

    def reload(self) -> Kubeconfig:
        """Read the same context again. Raise if it names another server, whose credentials must not be sent here."""
        kubeconfig, host = self.load(self.paths, self.context_name), self.client_config.host
        if kubeconfig.client_config.host != host:
            raise BackendUnavailable(f"the context {self.context_name!r} of {self.paths} no longer refers to {host}")
        return kubeconfig

    def create_tls_context(self) -> ssl.SSLContext:
        config = self.client_config
        try:
            context = ssl.create_default_context(cafile=config.ssl_ca_cert)
            if config.cert_file:
                context.load_cert_chain(config.cert_file, config.key_file)
        except OSError as error:
            raise BackendUnavailable(f"a certificate or key of the kubeconfig cannot be loaded: {error}") from None
        # Strict verification requires X.509 extensions that older clusters' certificates lack. kubectl accepts those.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not config.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class _StrictConfigLoader(KubeConfigLoader):
    """Raises if a credential plugin fails. The base class only logs the failure and continues without credentials."""

    def get_user_fields(self) -> Mapping[str, Any]:
        """Return the kubeconfig's entry for the user of the active context."""
        return self._user.value if self._user else {}

    def get_expiry_time(self) -> float:
        expiry = vars(self).get("expiry")
        return expiry.timestamp() if expiry else math.inf

    def _load_from_exec_plugin(self) -> bool:
        if not self._user or "exec" not in self._user:
            return False
        if super()._load_from_exec_plugin():
            return True
        plugin = self._user["exec"]
        command = plugin["command"]
        if "/" in command or shutil.which(command):
            raise BackendUnavailable(f"the credential plugin {command} failed. Run `kubectl get pods` for details.")
        hint = " ".join((plugin.safe_get("installHint") or "").split())
        raise BackendUnavailable(f"the credential plugin {command} is not installed, or not on PATH. {hint}".rstrip())


def _create_loader(paths: str, context_name: str | None) -> _StrictConfigLoader:
    merger = KubeConfigMerger(paths)
    # kubectl takes the current context from the first file that sets one. The library takes it from the last.
    current_contexts = (config.get("current-context") for config in merger.config_files.values())
    context_name = context_name or next(filter(None, current_contexts), None)
    return _StrictConfigLoader(merger.config, context_name, config_base_path=None, config_persister=merger.save_changes)
