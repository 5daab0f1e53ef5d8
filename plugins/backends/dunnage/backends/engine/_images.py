"""Resolve image references on an engine. Concurrent calls that need the same image share one pull."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from dunnage._definition.options import Options
from dunnage._execution.backend import PullProgress
from dunnage._execution.request import ResolvedImage
from dunnage.backends._portable_id import compute_portable_id
from dunnage.backends.engine._api import Engine, EngineError
from dunnage.errors import ImageError

_ARCHITECTURE_ALIASES = frozendict({"x86_64": "amd64", "aarch64": "arm64"})


class _PullState:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.finished_at = float("-inf")


class EngineImageResolver:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pull_states: dict[tuple[str, str | None], _PullState] = defaultdict(_PullState)
        self._last_results: dict[str, tuple[Mapping[str, Any], ResolvedImage]] = {}
        self._portable_ids: dict[str, str] = {}

    def resolve_image(self, reference: str, options: Options, progress: PullProgress) -> ResolvedImage:
        """Find or pull an image. The result is not cached, because a tag may be reassigned between calls."""
        requested_at = time.monotonic()
        if options.pull != "always" and (image := self._find_local_image(reference, options.platform)):
            return image
        description = f"image {reference!r}" + (f" for {options.platform}" if options.platform else "")
        if options.pull == "never":
            raise ImageError(f"the engine does not have {description}, and pull is 'never'")
        pull_state = self._pull_states[reference, options.platform]
        with pull_state.lock:
            if pull_state.finished_at < requested_at:
                try:
                    self._pull_image(reference, options.platform, progress)
                except EngineError as error:
                    raise ImageError(f"cannot pull {description}: {error}") from error
                pull_state.finished_at = time.monotonic()
        if image := self._find_local_image(reference, options.platform):
            return image
        raise ImageError(f"the registry has no {description}")

    def _find_local_image(self, reference: str, platform: str | None) -> ResolvedImage | None:
        try:
            metadata = self._engine.inspect_image(reference, platform)
        except EngineError as error:
            if error.status == 404:
                return None
            raise ImageError(f"cannot inspect image {reference!r}: {error}") from error
        if platform and not (
            _matches_platform(metadata, platform) or self._engine.accepts_platform(metadata, platform)
        ):
            return None
        result = self._last_results.get(reference)
        if result is None or result[0] is not metadata:  # The socket client returns one object for equal responses.
            result = self._last_results[reference] = metadata, self._convert_metadata(metadata)
        return result[1]

    def _convert_metadata(self, metadata: Mapping[str, Any]) -> ResolvedImage:
        config = metadata.get("Config") or {}
        image_id = metadata["Id"].removeprefix("sha256:")
        variant_id = metadata.get("VariantId", "").removeprefix("sha256:")
        return ResolvedImage(
            id=variant_id or image_id,
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
            user=config.get("User") or "",
            env=tuple(config.get("Env") or ()),
            volumes=tuple(config.get("Volumes") or ()),
            reference=image_id if variant_id else "",
            portable_id=self._get_portable_id(variant_id or image_id, metadata),
        )

    def _get_portable_id(self, image_id: str, metadata: Mapping[str, Any]) -> str:
        if not self._portable_ids.get(image_id):
            self._portable_ids[image_id] = metadata.get("PortableId") or compute_portable_id(metadata)
        return self._portable_ids[image_id]

    def _pull_image(self, reference: str, platform: str | None, progress: PullProgress) -> None:
        bytes_by_layer: dict[str, tuple[int, int]] = {}
        progress(0, None)
        for record in self._engine.pull_image(reference, platform):
            # The response already has a success status, so a later failure arrives as a record.
            if error_message := record.get("error") or record.get("errorDetail", {}).get("message"):
                raise EngineError(error_message)
            if record.get("status") == "Downloading":
                detail = record.get("progressDetail") or {}
                bytes_by_layer[record.get("id", "")] = detail.get("current", 0), detail.get("total", 0)
            downloaded_bytes = sum(current for current, _ in bytes_by_layer.values())
            total_bytes = sum(total for _, total in bytes_by_layer.values())
            progress(downloaded_bytes, total_bytes or None)


def _matches_platform(metadata: Mapping[str, Any], platform: str) -> bool:
    parts = platform.lower().split("/")
    system, architecture, *variant = parts if len(parts) > 1 else ["linux", *parts]
    architecture = _ARCHITECTURE_ALIASES.get(architecture, architecture)
    if (metadata.get("Os"), metadata.get("Architecture")) != (system, architecture):
        return False
    return not variant or metadata.get("Variant") in (None, "", *variant)
