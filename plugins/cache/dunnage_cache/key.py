"""Read the state of a call, and compute its format 2 key. Every string and order in that is part of the format."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from dunnage.errors import InputError
from dunnage.hookspecs import RemoteInputs, ResolvedCall, TaskDefinition
from dunnage.storage import LazyContent, is_remote
lazy from dunnage_state import compute_digest, format_digest


class CallKey:
    """The state, at the time of its creation, of everything that a call's container can observe.

    With `uses_versions`, a small input file is not read again, and has the digest from when the call was made.

    Attributes:
        file_versions: One for each file that was read. It changes with every write, even of the same bytes.
    """

    def __init__(
        self,
        call: ResolvedCall,
        remote: RemoteInputs,
        get_lazy_digest: Callable[[LazyContent], str],
        *,
        uses_versions: bool = False,
    ) -> None:
        task, cache = call.task, call.task.options.cache
        self.call = call
        self._versions = call.inputs.tracker.versions if uses_versions else {}
        self.file_versions: list[str] = []
        self.backend_options = {
            name: value for name, value in call.backend_options.items() if name not in call.backend.placement_options
        }
        self.inputs = {name: planned for name, planned in call.inputs.items() if name not in cache.ignored_inputs}
        self.file_digests = self._hash_sources(remote, get_lazy_digest) if call.inputs.sources else {}
        mounts = () if cache.version_override else task.options.mounts
        self.mount_digests = [self._hash_mount(str(mount.source)) for mount in mounts if mount.in_cache_key]

    @cached_property
    def components(self) -> dict[str, Any]:
        """The data of its format 2 key. `hash_output_variants` fills in the outputs."""
        task, cache = self.call.task, self.call.task.options.cache
        return {
            "task": [task.name, cache.version_override] if cache.version_override else self._describe_task(),
            "salt": cache.salt,
            "inputs": {name: planned.get_key_data() for name, planned in self.inputs.items()},
            "files": self.file_digests,
            "outputs": None,
        }

    def describe_secrets(self) -> list[Any]:
        return [
            [secret.group, secret.key, secret.variable, secret.path, self.call.secrets.get(secret, b"").hex()]
            for secret in self.call.task.options.secrets
        ]

    def _describe_task(self) -> list[Any]:
        task = self.call.task
        options = [task.options.cache_key, self.backend_options, self.describe_secrets(), self.mount_digests]
        entrypoint = self.call.image.entrypoint if task.options.entrypoint is None else task.options.entrypoint
        if task.script is not None and entrypoint:
            options.append("script status")  # Entries without this may be from an ENTRYPOINT that skipped the script.
        return [self.call.image.id, task.tokens, task.command.cache_key, *options]

    def _hash_sources(self, remote: RemoteInputs, get_lazy_digest: Callable[[LazyContent], str]) -> dict[str, object]:
        sources = [source for planned in self.inputs.values() for source in planned.sources]
        digests = remote.get_versions(sources) if sources else {}
        for source in sources:
            if not source.content and not is_remote(source.location) and source.location not in digests:
                digests[source.location] = self._hash_source(source.location, follow_links=source.writable)
        return {
            source.target: get_lazy_digest(source.content) if source.content else digests[source.location]
            for source in sources
        }

    def _hash_source(self, path: str, *, follow_links: bool) -> str:
        if (version := self._versions.get((path, follow_links))) and version.digest:
            return format_digest(version.status.st_mode, version.digest)
        return self._hash_path(path, follow_links=follow_links)

    def _hash_mount(self, source: str) -> str:
        if not os.path.exists(source):
            raise InputError(f"the cache cannot detect changes to mount {source}: it is not on this machine")
        return self._hash_path(source)

    def _hash_path(self, path: str, *, follow_links: bool = False) -> str:
        digest, version = compute_digest(path, follow_links=follow_links)
        self.file_versions.append(version)
        return digest


def format_output_key(task: TaskDefinition, type_reprs: Iterable[str]) -> list[str]:
    """Return the outputs' part of the key, from the repr of each type. It has no address or Dunnage module path."""
    declared = task.output_reader.declared
    texts = (
        f"[{name!r}, {type_repr}, {declared[name].sidecars if name in declared else []}]"
        for name, type_repr in zip(task.interface.outputs, type_reprs, strict=True)
    )
    return [re.sub(r" at 0x[0-9a-f]+|\bdunnage(\.[a-z_]+)*\.", "", text) for text in texts]


def hash_output_variants(
    components: Mapping[str, Any], variants: Iterable[str], *, sort_keys: bool = False
) -> Iterator[str]:
    """Yield the digest of `components` with each JSON text in `variants` as its `outputs`."""
    marker = os.urandom(16).hex()
    prefix, _, suffix = _serialize({**components, "outputs": marker}, sort_keys=sort_keys).partition(
        f'"{marker}"'.encode()
    )
    prefix_hash = hashlib.sha256(prefix)
    for variant in variants:
        (variant_hash := prefix_hash.copy()).update(variant.encode() + suffix)
        yield variant_hash.hexdigest()


def _serialize(components: Mapping[str, Any], *, sort_keys: bool = False) -> bytes:
    """By default the order of a dict is significant, since the container observes it."""
    return json.dumps(components, sort_keys=sort_keys, default=repr).encode()
