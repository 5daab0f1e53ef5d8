"""Find the Secrets, ConfigMaps and volumes from which the containers of a pod template read data."""

from collections.abc import Collection
from typing import Literal

from dunnage_kubernetes.api import Json

# These volumes start empty, or their content is in the cache key in another way.
_UNLISTED_VOLUME_TYPES = {"emptyDir", "ephemeral", "downwardAPI", "secret", "configMap", "projected"}
_READ_ONLY_VOLUME_TYPES = {"downwardAPI", "secret", "configMap", "projected", "image"}


def collect_object_sources(kind: Literal["secret", "configMap"], container: Json, volumes: list[Json]) -> list[Json]:
    """Return the objects of `kind` that `container` references, as sources of a projected volume."""
    key_refs = [variable.get("valueFrom", {}).get(f"{kind}KeyRef") for variable in container.get("env", ())]
    sources = [
        {"name": key_ref.get("name"), "items": [{"key": key_ref.get("key"), "path": "value"}]}
        for key_ref in key_refs
        if key_ref
    ]
    sources += [source[f"{kind}Ref"] for source in container.get("envFrom", ()) if f"{kind}Ref" in source]
    mounted_volume_names = {mount.get("name") for mount in container.get("volumeMounts", ())}
    for volume in volumes:
        if volume.get("name") in mounted_volume_names:
            if source := volume.get(kind):
                sources.append({"name": source.get("secretName", source.get("name")), "items": source.get("items")})
            projections = volume.get("projected", {}).get("sources", ())
            sources += [projection[kind] for projection in projections if kind in projection]
    return sources


def list_writable_volumes(container: Json, volumes: list[Json]) -> list[str]:
    """Return the names of the volumes that `container` can write to."""
    mounted_names = {mount.get("name") for mount in container.get("volumeMounts", ()) if not mount.get("readOnly")}
    return [
        volume["name"]
        for volume in volumes
        if volume.get("name") in mounted_names
        and _READ_ONLY_VOLUME_TYPES.isdisjoint(volume)
        and not any(isinstance(source, dict) and source.get("readOnly") for source in volume.values())
    ]


def collect_data_mounts(
    container: Json, volumes: list[Json], excluded_names: Collection[str]
) -> list[tuple[Json, str]]:
    """Return each data volume that `container` mounts, with the mount's `subPath` or ""."""
    volumes_by_name = {volume.get("name"): volume for volume in volumes if _UNLISTED_VOLUME_TYPES.isdisjoint(volume)}
    return [
        (volume, mount.get("subPath", ""))
        for mount in container.get("volumeMounts", ())
        if (volume := volumes_by_name.get(mount.get("name"))) and volume["name"] not in excluded_names
    ]
