"""Qualify image references, and find their registry credentials.

podman-py sends no credentials, and the service may run as a user who does not have the caller's.
"""

import base64
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_DOCKER_HUB = "docker.io"
_DOCKER_HUB_CONFIG_KEY = "https://index.docker.io/v1/"
_HELPER_TIMEOUT_SECONDS = 30


def qualify_reference(reference: str) -> str:
    """Resolve a short name to Docker Hub, as Docker does. Podman would prompt or fail."""
    first_component, slash, _ = reference.partition("/")
    if slash and ("." in first_component or ":" in first_component or first_component == "localhost"):
        return reference
    return f"{_DOCKER_HUB}/{reference}" if slash else f"{_DOCKER_HUB}/library/{reference}"


def build_auth_header(image: str) -> dict[str, str]:
    for config in _read_auth_configs():
        if credentials := _find_credentials(config, image):
            return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(credentials).encode()).decode()}
    return {}


def _read_auth_configs() -> Iterator[dict[str, Any]]:
    """Yield the parsed files that `podman pull` reads, in its order of precedence."""
    runtime_directory = os.getenv("XDG_RUNTIME_DIR")
    for path in (
        os.getenv("REGISTRY_AUTH_FILE")
        or (f"{runtime_directory}/containers" if runtime_directory else f"/run/containers/{os.getuid()}")
        + "/auth.json",
        f"{os.getenv('XDG_CONFIG_HOME') or '~/.config'}/containers/auth.json",
        f"{os.getenv('DOCKER_CONFIG') or '~/.docker'}/config.json",
    ):
        with suppress(OSError, ValueError):
            yield json.loads(Path(path).expanduser().read_bytes())


def _find_credentials(config: dict[str, Any], image: str) -> dict[str, str] | None:
    parts = image.partition("@")[0].split("/")
    parts[-1] = parts[-1].partition(":")[0]
    registry = parts[0]
    server = _DOCKER_HUB_CONFIG_KEY if registry == _DOCKER_HUB else registry
    helper = config.get("credHelpers", {}).get(registry) or config.get("credsStore")
    if helper and (credentials := _query_credential_helper(helper, server)):
        return credentials
    # A login may be for one namespace of a registry, and the longest match wins.
    for key in ("/".join(parts[:length]) for length in range(len(parts), 0, -1)):
        for name in (key, *((server, f"https://{key}") if key == registry else ())):
            if auth := (entry := config.get("auths", {}).get(name, {})).get("auth"):
                username, _, password = base64.b64decode(auth).decode().partition(":")
                return {"username": username, "password": password, "identitytoken": entry.get("identitytoken", "")}
    return None


def _query_credential_helper(helper: str, server: str) -> dict[str, str] | None:
    command = [f"docker-credential-{helper}", "get"]
    try:
        process = subprocess.run(
            command, input=server, capture_output=True, text=True, timeout=_HELPER_TIMEOUT_SECONDS, check=True
        )
        credentials = json.loads(process.stdout)
    except OSError, subprocess.SubprocessError, ValueError:
        return None  # The image may be public.
    if credentials["Username"] == "<token>":
        return {"identitytoken": credentials["Secret"]}
    return {"username": credentials["Username"], "password": credentials["Secret"]}
