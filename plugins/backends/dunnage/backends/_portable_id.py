"""An image id that is equal on every backend.

No digest can serve. A manifest's digest depends on the compression of the layers, an index's covers several platforms,
and Docker on containerd's image store does not report the configuration's. So the id is a hash of the fields that every
engine reports. They are part of stored cache keys. The CPU variant is not among them, because Podman omits it.
"""

from collections.abc import Mapping
from typing import Any
lazy import hashlib
lazy import json

_CONFIG_FIELDS = ("user", "env", "entrypoint", "cmd", "workingdir", "volumes", "exposedports", "labels", "stopsignal")


def compute_portable_id(image: Mapping[str, Any]) -> str:
    """Return the value for `ResolvedImage.portable_id`, or "" if `image` lacks its platform or its layers.

    Args:
        image: An OCI image configuration, or an engine's response to an image inspection.
    """
    fields = _lowercase_keys(image)
    rootfs, config = _lowercase_keys(fields.get("rootfs")), _lowercase_keys(fields.get("config"))
    content = [fields.get("os"), fields.get("architecture"), rootfs.get("diff_ids") or rootfs.get("layers")]
    if not all(content):
        return ""
    content += [config.get(field) or None for field in _CONFIG_FIELDS]
    return f"oci {hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}"


def _lowercase_keys(document: Mapping[str, Any] | None) -> dict[str, Any]:
    """Engines match JSON field names in any case."""
    return {name.lower(): value for name, value in (document or {}).items()}
