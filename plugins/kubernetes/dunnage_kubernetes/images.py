"""Resolve an image's digest, ENTRYPOINT and CMD, from its registry if possible and otherwise with probe Jobs.

Unless the pull policy is Always, a node runs its local image for a tag, which may differ from the registry's. So each
pod's image is verified before the command starts, and the digest in a cache key comes from a node.
"""

import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field, replace
from functools import cache

from dunnage import Options, PodTemplate
from dunnage.backends import Request, ResolvedImage
from dunnage.errors import ImageError
from dunnage_kubernetes.api import POLL_INTERVAL_SECONDS, CancelCheck
from dunnage_kubernetes.cluster import Cluster
from dunnage_kubernetes.portable_ids import PortableIdCache
from dunnage_kubernetes.probes import MARKER_ARGUMENT, ImageProber
from dunnage_kubernetes.registry import ImageConfig, fetch_image_config


@dataclass(frozen=True)
class ClusterImage(ResolvedImage):
    """An image that is resolved for use in a pod.

    Attributes:
        reference: The value of the container's `image` field.
        digests: The digests that the node may report, if `reference` is a tag without a digest.
        has_config: Whether both `entrypoint` and `command` came from the registry.
        template: The task's pod template, already fetched if the task specifies it by name.
    """

    reference: str = ""
    digests: tuple[str, ...] = ()
    has_config: bool = False
    template: PodTemplate = field(default_factory=PodTemplate)


@dataclass
class _CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    image: ClusterImage | None = None
    lookup_start_time: float = 0


class ImageResolver:
    """Resolves images, and caches the results in memory."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cache_entries: dict[object, _CacheEntry] = {}
        self._probed_argvs: dict[tuple[str, bool], tuple[str, ...]] = {}
        self._fetch_cached_config = cache(fetch_image_config)
        self._portable_ids = PortableIdCache()

    def resolve_image(
        self, name: str, options: Options, template: PodTemplate, check_cancelled: CancelCheck
    ) -> ClusterImage:
        is_in_cache_key, is_pinned = options.cache.behavior == "auto", "@" in name
        image = ClusterImage(name, reference=name, template=template)
        if options.entrypoint is None or (is_in_cache_key and not is_pinned):
            refresh = (is_in_cache_key or options.pull == "always") and not is_pinned
            image = self._look_up_image(image, options, check_cancelled, refresh=refresh)
        if not is_in_cache_key:
            return image
        # These values can affect the outputs but are unknown to the core, so they enter the cache key in the image id.
        settings = self._cluster.settings
        prober = self._make_prober(image, options, check_cancelled)
        secrets, data_digest = prober.read_cluster_data()
        key_parts = [template.spec(), [value.hex() for value in secrets], *filter(None, [data_digest])]
        if options.service_account or options.pod_template:
            key_parts += [settings.server_url, settings.namespace]
        digest = hashlib.sha256(json.dumps(key_parts, sort_keys=True, default=repr).encode()).hexdigest()
        portable_id = self._get_portable_id(image, options)
        if portable_id and (options.service_account or options.pod_template or options.secrets):
            portable_id += f" {digest}"
        return replace(image, id=f"{image.id} {digest}", portable_id=portable_id)

    def get_default_argv(self, image: ClusterImage, options: Options, check_cancelled: CancelCheck) -> tuple[str, ...]:
        """Return the image's ENTRYPOINT followed by its CMD."""
        if image.has_config:
            return image.entrypoint + image.command
        return self._probe_argv(image, options, check_cancelled, [])

    def verify_node_image(
        self, image: ClusterImage, request: Request, image_id: str, check_cancelled: CancelCheck
    ) -> None:
        """Raise ImageError if the node's `image_id` invalidates the command line or the cache key of `request`."""
        options, digest = request.options, image_id.rpartition("@")[2]
        if not image.digests or (digest in image.digests and not image.has_config):
            return
        node_image = self._find_in_registry(image, options, image_id) if image.has_config else None
        if node_image:
            self._get_cache_entry(image, options).image = node_image
        else:
            node_image = self._look_up_image(image, options, check_cancelled, refresh=True)
        has_same_command = request.arguments or (node_image.has_config and node_image.command == image.command)
        is_compatible = (node_image.id, node_image.entrypoint) == (digest, image.entrypoint) and has_same_command
        if digest not in image.digests and (options.cache.behavior == "auto" or not is_compatible):
            raise ImageError(
                f"{image.reference} has changed since it was resolved, or differs between the nodes and the registry. "
                "Retry the call, or pin the image by digest. pull='always' runs the registry's image, and pull='never' "
                "runs the node's."
            )

    def _get_portable_id(self, image: ClusterImage, options: Options) -> str:
        name, _, pinned_digest = image.reference.partition("@")
        digest = pinned_digest or image.id

        def fetch_portable_id() -> str:
            references = () if options.pull == "never" else (f"{name}@{digest}", name)
            configs = (self._fetch_cached_config(reference, options.platform) for reference in references)
            return next((config.portable_id for config in configs if config and digest in config.digests), "")

        return self._portable_ids.get_portable_id(digest, options.platform, image.portable_id, fetch_portable_id)

    def _look_up_image(
        self, image: ClusterImage, options: Options, check_cancelled: CancelCheck, *, refresh: bool
    ) -> ClusterImage:
        """Return the cached image, or inspect it. Concurrent callers share one inspection, even with `refresh`."""
        entry, request_time = self._get_cache_entry(image, options), time.monotonic()
        while not entry.lock.acquire(timeout=POLL_INTERVAL_SECONDS):
            check_cancelled()
        try:
            if entry.image is None or (refresh and entry.lookup_start_time < request_time):
                start_time = time.monotonic()
                unresolved_image = ClusterImage(image.reference, reference=image.reference, template=image.template)
                entry.image = self._inspect_image(unresolved_image, options, check_cancelled, query_node=refresh)
                entry.lookup_start_time = start_time
            return replace(entry.image, template=image.template)
        finally:
            entry.lock.release()

    def _get_cache_entry(self, image: ClusterImage, options: Options) -> _CacheEntry:
        key = image.reference, options.platform, options.pull, options.entrypoint is None
        return self._cache_entries.setdefault(key, _CacheEntry())

    def _inspect_image(
        self, image: ClusterImage, options: Options, check_cancelled: CancelCheck, *, query_node: bool
    ) -> ClusterImage:
        name, prober = image.reference, self._make_prober(image, options, check_cancelled)
        matches_registry = "@" in name or options.pull == "always"
        may_pull = options.pull != "never"
        if matches_registry and may_pull and (config := fetch_image_config(name, options.platform)):
            return _apply_config(_apply_image_id(image, options, f"{_strip_tag(name)}@{config.digests[0]}"), config)
        if options.entrypoint is not None:
            return _apply_image_id(image, options, prober.probe_image_id())
        if not matches_registry and may_pull and (config := self._fetch_cached_config(name, options.platform)):
            if not query_node:
                return _apply_config(replace(image, id=config.digests[0], digests=config.digests), config)
            if node_image := self._find_in_registry(image, options, prober.probe_image_id()):
                return node_image
        image_id, start_error = prober.probe_start_error([MARKER_ARGUMENT])
        node_image = _apply_image_id(image, options, image_id)
        argv = self._probe_argv(node_image, options, check_cancelled, [MARKER_ARGUMENT], start_error)
        return replace(node_image, entrypoint=argv[:-1])

    def _find_in_registry(self, image: ClusterImage, options: Options, image_id: str) -> ClusterImage | None:
        """Return the image that a node reported as `image_id`, if the registry has it by tag or by digest."""
        node_image = _apply_image_id(image, options, image_id)
        for name in (image.reference, f"{image.reference}@{node_image.id}"):
            if (config := self._fetch_cached_config(name, options.platform)) and node_image.id in config.digests:
                return _apply_config(node_image, config)
        return None

    def _probe_argv(
        self,
        image: ClusterImage,
        options: Options,
        check_cancelled: CancelCheck,
        arguments: list[str],
        start_error: str | None = None,
    ) -> tuple[str, ...]:
        digest, prober = image.id.partition(" ")[0], self._make_prober(image, options, check_cancelled)
        if (key := (digest, bool(arguments))) not in self._probed_argvs:
            if start_error is None:
                _, start_error = prober.probe_start_error(arguments)
            self._probed_argvs[key] = prober.probe_argv(start_error, arguments, digest)
        return self._probed_argvs[key]

    def _make_prober(self, image: ClusterImage, options: Options, check_cancelled: CancelCheck) -> ImageProber:
        return ImageProber(self._cluster, image.reference, options, image.template, check_cancelled)


def _apply_image_id(image: ClusterImage, options: Options, image_id: str) -> ClusterImage:
    """Return `image` with the digest of `image_id`. Pin its reference too, if other nodes can pull that digest."""
    name, (repository, _, digest) = image.reference, image_id.rpartition("@")
    if "@" in name:
        return image
    # An image that was imported directly into the nodes has no digest under its repository name.
    if f"/{repository}".endswith(f"/{_strip_tag(name)}") and options.pull != "never":
        return replace(image, id=digest, reference=f"{name}@{digest}", digests=())
    return replace(image, id=digest, digests=(digest,))


def _apply_config(image: ClusterImage, config: ImageConfig) -> ClusterImage:
    image = replace(image, portable_id=config.portable_id)
    return replace(image, entrypoint=config.entrypoint, command=config.command, has_config=True)


def _strip_tag(name: str) -> str:
    return re.sub(r":[^/]*$", "", name)
