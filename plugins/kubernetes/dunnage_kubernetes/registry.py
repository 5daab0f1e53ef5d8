"""Fetch an image's configuration from its registry, with the credentials in the local Docker configuration."""

# oras has no py.typed marker.
# mypy: disable-error-code="import-untyped"

import hashlib
import logging
import os
from typing import Any, NamedTuple

import requests
from oras.auth import get_auth_backend
from oras.container import Container

from dunnage.backends import compute_portable_id
from dunnage_kubernetes.api import Json

_CONNECT_TIMEOUT_SECONDS = 3
_READ_TIMEOUT_SECONDS = 10
_DEFAULT_ARCHITECTURES = ("amd64", "arm64")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1")
_DOCKER_HUB_HOSTS = ("docker.io", "index.docker.io")
_DOCKER_HUB_API_HOST = "registry-1.docker.io"
_DOCKER_HUB_AUTH_KEY = "https://index.docker.io/v1/"
_MANIFEST_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)

logger = logging.getLogger("dunnage")


class ImageConfig(NamedTuple):
    """An image's ENTRYPOINT and CMD. A node may report any of `digests` for the image; the first is the one to pull.

    `portable_id` is "" if it depends on the architecture of the pod's node.
    """

    entrypoint: tuple[str, ...]
    command: tuple[str, ...]
    digests: tuple[str, ...]
    portable_id: str = ""


def fetch_image_config(reference: str, platform: str | None) -> ImageConfig | None:
    """Return the configuration of `reference`, or None on any failure, since the caller can fall back to a probe."""
    if reference.startswith("localhost/"):  # Podman's prefix for an image that is in no registry
        return None
    try:
        with _RegistrySession(reference) as session:
            return session.fetch_config(platform)
    except Exception as error:
        logger.debug("cannot fetch the configuration of %s from its registry: %s", reference, error)
        return None


class _RegistrySession(requests.Session):
    """Uses oras only to parse the reference and to authenticate: its requests have no timeout and retry for minutes."""

    def __init__(self, reference: str) -> None:
        super().__init__()
        self._image = image = Container(reference, registry=_DOCKER_HUB_HOSTS[0])
        host = image.registry
        if host in _DOCKER_HUB_HOSTS:
            host = _DOCKER_HUB_API_HOST
            image.registry, image.namespace = _DOCKER_HUB_AUTH_KEY, image.namespace or "library"
        scheme = "http" if host.partition(":")[0] in _LOOPBACK_HOSTS else "https"
        self._repository_url = f"{scheme}://{host}/v2/{image.api_prefix}"
        self._headers = {"Accept": ", ".join(_MANIFEST_MEDIA_TYPES)}

    def fetch_config(self, platform: str | None) -> ImageConfig | None:
        root_digest, root_manifest = self._fetch_document("manifests", self._image.digest or self._image.tag)
        architectures = platform.split("/")[1:2] if platform else _DEFAULT_ARCHITECTURES
        descriptors = [item for item in root_manifest.get("manifests", ()) if item["platform"]["os"] == "linux"]
        manifests = [
            self._fetch_document("manifests", descriptor["digest"])
            for descriptor in descriptors
            if descriptor["platform"]["architecture"] in architectures
        ] or [(root_digest, root_manifest)]
        configs = [self._fetch_document("blobs", manifest["config"]["digest"]) for _, manifest in manifests]
        distinct_commands = {
            tuple(tuple(config["config"].get(field) or ()) for field in ("Entrypoint", "Cmd")) for _, config in configs
        }
        if len(distinct_commands) > 1:  # The result depends on the architecture of the pod's node.
            return None
        entrypoint, command = distinct_commands.pop()
        digests = root_digest, *(digest for digest, _ in manifests + configs)
        is_unambiguous = len(configs) == 1 and (platform or len(descriptors) <= 1)
        return ImageConfig(entrypoint, command, digests, compute_portable_id(configs[0][1]) if is_unambiguous else "")

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        return super().request(*arguments, **{**options, "timeout": (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)})

    def _fetch_document(self, endpoint: str, tag_or_digest: str) -> tuple[str, Json]:
        """Return the digest and the content of a manifest or a blob."""
        url = f"{self._repository_url}/{endpoint}/{tag_or_digest}"
        response = self.get(url, headers=self._headers)
        if response.status_code == 401:
            self._authenticate(response)
            response = self.get(url, headers=self._headers)
        response.raise_for_status()
        digest = f"sha256:{hashlib.sha256(response.content).hexdigest()}"
        if ":" in tag_or_digest and tag_or_digest != digest:
            raise ValueError(f"digest mismatch: expected {tag_or_digest}, got {digest}")
        return digest, response.json()

    def _authenticate(self, challenge: requests.Response) -> None:
        is_basic = challenge.headers.get("WWW-Authenticate", "").lower().startswith("basic")
        auth_backend = get_auth_backend("basic" if is_basic else "token", self)
        config_path = os.path.join(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
        if os.path.exists(config_path):
            auth_backend.load_configs(self._image, [config_path])
        self._headers |= auth_backend.authenticate_request(challenge, {})[0]
