"""The identity of a call. Every name, and the data behind every digest, is part of cache format 3."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from dunnage.hookspecs import TaskDefinition
from dunnage_cache.canonical import describe_type, hash_data
from dunnage_cache.key import CallKey


class CallIdentity(NamedTuple):
    """What makes two calls the same.

    Attributes:
        components: The SHA-256 of each of `image`, `command`, `options.NAME`, `inputs.NAME`, `outputs` and `salt`.
            With a `version_override`, `version` replaces the first three.
    """

    components: Mapping[str, str]

    @property
    def key(self) -> str:
        """The SHA-256 of all the components, in their order."""
        return hashlib.sha256("\0".join(map("=".join, self.components.items())).encode()).hexdigest()


class IdentityBuilder:
    """Computes the identities of one task's calls, and hashes what they have in common only once."""

    def __init__(self, task: TaskDefinition) -> None:
        cache, declared = task.options.cache, task.output_reader.declared
        data: dict[str, Any] = {"version": [task.name, cache.version_override]}
        if not cache.version_override:
            data = {"command": [task.tokens, task.command.cache_key]}
            data |= {f"options.{name}": value for name, value in sorted(task.options.cache_key.items())}
        data["outputs"] = [
            [name, describe_type(hint), declared[name].sidecars if name in declared else []]
            for name, hint in task.interface.outputs.items()
        ]
        if cache.salt:
            data["salt"] = cache.salt
        self._task_components = {name: hash_data(value) for name, value in data.items()}

    def build_identity(self, key: CallKey) -> CallIdentity:
        call, components = key.call, dict(self._task_components)
        if not call.task.options.cache.version_override:
            components["image"] = _hash_image(call.image.identity)
            if call.image.portable_id:  # It covers the platform, which one backend needs named and another does not.
                components.pop("options.platform", None)
            if key.backend_options or key.mount_digests or call.task.options.secrets:
                _add_observed_options(components, key)
        for name, planned in key.inputs.items():
            files = [[source.target, key.file_digests[source.target]] for source in planned.sources]
            components[f"inputs.{name}"] = hash_data([planned.get_key_data(), files])
        return CallIdentity(components)


def _add_observed_options(components: dict[str, str], key: CallKey) -> None:
    """Add the options whose content may differ between the calls of a task."""
    for name, data in (
        ("options.backend_options", key.backend_options),
        ("options.secrets", key.describe_secrets()),
        ("options.mounts", key.mount_digests),
    ):
        if data:
            components[name] = hash_data([components.get(name), data])


@lru_cache(maxsize=64)
def _hash_image(identity: str) -> str:
    return hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()
