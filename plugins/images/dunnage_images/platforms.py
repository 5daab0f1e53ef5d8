"""The values of a Dockerfile's predefined platform arguments, such as TARGETARCH."""

import json
import re
from weakref import WeakKeyDictionary

from dunnage.backends import ImageMonitor
from dunnage.backends.engine import Engine
from dunnage.errors import ImageError
from dunnage_images.client import EngineCli

_ARGUMENT_NAME = re.compile(r"(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)")
_ARCHITECTURE_ALIASES = frozendict({"x86_64": "amd64", "aarch64": "arm64", "i386": "386"})
_CANONICAL_ARCHITECTURES = frozendict({"amd64/v1": "amd64", "arm64/v8": "arm64", "arm": "arm/v7"})
_platforms_by_engine: WeakKeyDictionary[Engine, str] = WeakKeyDictionary()


class PlatformArguments:
    """The arguments for one build on `engine`. `target_platform` is None for the engine's own platform."""

    def __init__(self, engine: Engine, monitor: ImageMonitor, target_platform: str | None) -> None:
        self._engine = engine
        self._monitor = monitor
        self._target_platform = target_platform

    def get_value(self, name: str) -> str | None:
        """Return the value of the argument `name`, or None if it is not a platform argument."""
        if not (match := _ARGUMENT_NAME.fullmatch(name)):
            return None
        platform = self._target_platform if match[1] == "TARGET" else None
        platform = _normalize_platform(platform or self._get_engine_platform())
        system, architecture, variant, *_ = *platform.split("/"), ""
        return {"PLATFORM": platform, "OS": system, "ARCH": architecture, "VARIANT": variant}[match[2]]

    def _get_engine_platform(self) -> str:
        if self._engine not in _platforms_by_engine:
            lines: list[str] = []
            cli = EngineCli(self._engine, self._monitor)
            cli.run_command("version", "--format={{json .Server}}", on_line=lines.append)
            try:
                server = json.loads(next(line for line in lines if line.startswith("{")))
                # Podman reports OsArch, and Docker reports Os and Arch.
                _platforms_by_engine[self._engine] = server.get("OsArch") or f"{server['Os']}/{server['Arch']}"
            except (StopIteration, ValueError, KeyError) as error:
                raise ImageError(f"the engine's `version` command did not report its platform: {lines}") from error
        return _platforms_by_engine[self._engine]


def _normalize_platform(platform: str) -> str:
    parts = platform.lower().split("/")
    system, architecture, *variant = parts if len(parts) > 1 else ["linux", *parts]
    architecture = "/".join([_ARCHITECTURE_ALIASES.get(architecture, architecture), *variant])
    return f"{system}/{_CANONICAL_ARCHITECTURES.get(architecture, architecture)}"
