"""Write a multi-platform image directly to the storage directory of a test registry."""

import gzip
import json
import os
from hashlib import sha256

from tests.support import write_file

_MEDIA_TYPE_PREFIX = "application/vnd.oci.image"
NATIVE_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
# A value for every field that is part of a portable id.
FULL_CONFIG = {
    "User": "5",
    "Env": ["PATH=/bin"],
    "Entrypoint": ["env"],
    "Cmd": ["true"],
    "WorkingDir": "/tmp/",
    "Volumes": {"/data": {}},
    "ExposedPorts": {"80/tcp": {}},
    "Labels": {"b": "1", "a": "2"},
    "StopSignal": "SIGINT",
}


def make_image_config(architecture, layer, config):
    """Return the OCI configuration of a single-layer image."""
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
    return {"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs, "history": [{}]}


def publish_index(engines, repository, layer, configs, annotations=None, config_architecture=None):
    """Publish an image, and return its reference. `configs` maps each architecture to its Entrypoint, Env and so on.

    `config_architecture` replaces the architecture in each image's config, but not in the index.
    """
    directory = engines.directory / "registry-5000"
    return write_index(directory, repository, layer, configs, annotations, config_architecture)


def write_index(storage_directory, repository, layer, configs, annotations=None, config_architecture=None):
    """Do the same as `publish_index`, for the registry on port 5000 that has `storage_directory`."""
    root = storage_directory / "docker/registry/v2"

    def add_blob(content, media_subtype):
        if isinstance(content, dict):
            content = json.dumps(content).encode()
        digest = sha256(content).hexdigest()
        link_directory = "_manifests/revisions" if media_subtype.startswith(("manifest", "index")) else "_layers"
        write_file(root / f"blobs/sha256/{digest[:2]}/{digest}/data", content)
        write_file(root / f"repositories/{repository}/{link_directory}/sha256/{digest}/link", f"sha256:{digest}")
        return {
            "mediaType": f"{_MEDIA_TYPE_PREFIX}.{media_subtype}",
            "digest": f"sha256:{digest}",
            "size": len(content),
        }

    def add_manifest(media_subtype, **fields):
        return add_blob(
            {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE_PREFIX}.{media_subtype}.v1+json", **fields},
            f"{media_subtype}.v1+json",
        )

    layers = [add_blob(gzip.compress(layer, 1, mtime=0), "layer.v1.tar+gzip")]
    manifests = []
    for architecture, config in configs.items():
        platform = {"os": "linux", "architecture": architecture}
        image_config = make_image_config(config_architecture or architecture, layer, config)
        config_descriptor = add_blob(image_config, "config.v1+json")
        manifests.append(add_manifest("manifest", config=config_descriptor, layers=layers) | {"platform": platform})
    index = add_manifest("index", manifests=manifests, annotations=annotations or {})
    write_file(root / f"repositories/{repository}/_manifests/tags/v/current/link", index["digest"])
    return f"127.0.0.1:5000/{repository}:v"
