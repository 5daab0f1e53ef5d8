"""Get the metadata of an image in containerd's image store, where Docker's image inspection is unreliable.

In that store, an image's id is the digest of its index. All platforms share that id, and a no-op build changes it.
Docker 28.0 to 29.1 may also report an empty config. Inspecting a container of the image has neither problem.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from dunnage.backends import OWNER_LABEL, compute_portable_id, current_owner
from dunnage.backends.engine import EngineError
from dunnage.storage import get_home
from dunnage_state import Database
lazy from dunnage_docker.client import Client

_SCHEMA_V1 = "CREATE TABLE variants (key TEXT PRIMARY KEY, description TEXT) WITHOUT ROWID"
_METADATA_VERSION = 2


class VariantCache:
    """Caches the metadata of each platform's variant of an image, in memory and on disk."""

    def __init__(self, use_client: Callable[[], AbstractContextManager[Client]]) -> None:
        self._use_client = use_client
        self._lock = threading.Lock()
        self._metadata_by_key: dict[str, Mapping[str, Any]] = {}
        # Creating a container takes as long as the rest of a resumed pipeline, so later processes reuse the results.
        self._database = Database(get_home() / "cache" / "docker-variants.sqlite", [_SCHEMA_V1])

    def get_metadata(self, index_metadata: Mapping[str, Any], platform: str | None) -> Mapping[str, Any]:
        """Return the metadata of the variant for `platform`, by default the one that Docker would run."""
        # `index_metadata` contains a timestamp that changes when another variant of the index is pulled.
        key = hashlib.sha256(json.dumps([_METADATA_VERSION, index_metadata, platform]).encode()).hexdigest()
        if key not in self._metadata_by_key:
            with self._lock:
                if key not in self._metadata_by_key:
                    self._metadata_by_key[key] = self._load_metadata(key, index_metadata["Id"], platform)
        return self._metadata_by_key[key]

    def close(self) -> None:
        self._database.close()

    def _load_metadata(self, key: str, image_id: str, platform: str | None) -> Mapping[str, Any]:
        for (metadata_json,) in self._database.query("SELECT description FROM variants WHERE key = ?", key):
            return dict(json.loads(metadata_json))
        metadata = self._inspect_temporary_container(image_id, platform)
        self._database.query("REPLACE INTO variants VALUES (?, ?)", key, json.dumps(metadata))
        return metadata

    def _inspect_temporary_container(self, image_id: str, platform: str | None) -> Mapping[str, Any]:
        config = {"Image": image_id, "Labels": {OWNER_LABEL: current_owner()}}
        overrides: dict[str, Any] = {}
        try:
            response = self._create_container(config, platform)
        except EngineError as error:
            if "no command specified" not in str(error).lower():
                raise
            response = self._create_container(config | {"Cmd": ["true"]}, platform)
            overrides = {"Cmd": None}
        with self._use_client() as client:
            try:
                container = client.inspect_container(response)
            finally:
                client.remove_container(response, v=True, force=True)
        manifest = container["ImageManifestDescriptor"]
        ids = {"Id": image_id, "VariantId": manifest["digest"], "PortableId": self._get_portable_id(image_id, manifest)}
        return {**ids, "Config": container["Config"] | overrides} | {
            name.capitalize(): value for name, value in manifest.get("platform", {}).items()
        }

    def _get_portable_id(self, image_id: str, manifest: Mapping[str, Any]) -> str:
        """Return "" if Docker cannot inspect the variant, as when it has a layer only with another compression."""
        try:
            with self._use_client() as client:
                metadata = client.inspect_image_variant(image_id, manifest.get("platform"))
        except EngineError as error:
            if error.status != 404:
                raise
            return ""
        is_variant = (metadata.get("Descriptor") or {}).get("digest") == manifest["digest"]
        return compute_portable_id(metadata) if is_variant else ""

    def _create_container(self, config: Mapping[str, Any], platform: str | None) -> Any:
        with self._use_client() as client:
            return client.create_container_from_config(config, platform=platform)
