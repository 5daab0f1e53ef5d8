"""Keep the credentials current: reload them before they expire, and after the API server has rejected them."""

import logging
import ssl
import threading
import time
from typing import NamedTuple

from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.impersonation import Headers
from dunnage_kubernetes.kubeconfig import Kubeconfig

_EXPIRY_MARGIN_SECONDS = 60
_FILE_RELOAD_INTERVAL_SECONDS = 60  # the interval at which client-go reads a token file
_MIN_RELOAD_INTERVAL_SECONDS = 2

logger = logging.getLogger("dunnage")


class Credentials(NamedTuple):
    headers: Headers
    tls_context: ssl.SSLContext


class CredentialCache:
    """Shares one reload among all threads. While reloads fail, it keeps the credentials that it has."""

    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self.reload_error = ""
        """The cause of the last reload's failure, or "" if it succeeded."""
        self._kubeconfig = kubeconfig
        self._credentials = Credentials(kubeconfig.headers, kubeconfig.create_tls_context())
        self._lock = threading.Lock()
        self._rejected_credentials: Credentials | None = None
        self._reload_time = self._compute_reload_time()

    def get_credentials(self) -> Credentials:
        with self._lock:
            if time.time() >= self._reload_time:
                self._reload_credentials()
            return self._credentials

    def mark_rejected(self, credentials: Credentials) -> None:
        """Schedule a reload after HTTP 401, unless `credentials` have already been replaced."""
        with self._lock:
            if credentials == self._credentials:
                delay_seconds = _MIN_RELOAD_INTERVAL_SECONDS if credentials == self._rejected_credentials else 0
                self._reload_time = min(self._reload_time, time.time() + delay_seconds)
                self._rejected_credentials = credentials

    def _reload_credentials(self) -> None:
        try:
            kubeconfig = self._kubeconfig.reload()
            has_same_certificate = kubeconfig.certificate == self._kubeconfig.certificate
            tls_context = self._credentials.tls_context if has_same_certificate else kubeconfig.create_tls_context()
        except BackendUnavailable as error:
            if str(error) != self.reload_error:
                logger.warning("the Kubernetes credentials are not yet renewed: %s", error)
            self.reload_error = str(error)
        else:
            self._kubeconfig, self._credentials = kubeconfig, Credentials(kubeconfig.headers, tls_context)
            self.reload_error = ""
        self._reload_time = self._compute_reload_time()

    def _compute_reload_time(self) -> float:
        now, kubeconfig = time.time(), self._kubeconfig
        remaining_seconds = kubeconfig.expiry_time - now
        delay_seconds = max(remaining_seconds - _EXPIRY_MARGIN_SECONDS, remaining_seconds / 2)
        if not kubeconfig.has_plugin:
            delay_seconds = min(delay_seconds, _FILE_RELOAD_INTERVAL_SECONDS)
        return now + max(delay_seconds, _MIN_RELOAD_INTERVAL_SECONDS)
