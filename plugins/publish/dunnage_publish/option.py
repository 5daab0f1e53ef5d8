"""The declarations of the options `publish`, `publish_root` and `publish_overwrite`."""

import os
from collections.abc import Mapping
from typing import Any

from dunnage.errors import DefinitionError
from dunnage.hookspecs import OptionSpec, parse_location


class RelativeTarget(str):
    """The absolute form of a target that was written as `relative_path`, to which `publish_root` applies."""

    relative_path: str


def _parse_targets(name: str, value: Any) -> frozendict[str, str]:
    if not isinstance(value, Mapping):
        raise DefinitionError(f"{name} maps outputs to paths, as in {{'o0': 'results/a.bam'}}, not {value!r}")
    return frozendict((output, _parse_target(f"{name}[{output!r}]", path)) for output, path in value.items())


def _parse_target(name: str, path: Any) -> str:
    """A final slash is preserved, since it makes the target a directory to publish into."""
    if isinstance(path, RelativeTarget):
        return path
    location, text = parse_location(name, path), os.fspath(path)
    suffix = "/" if text.rpartition("/")[2] in ("", ".", "..") else ""
    if "://" in text or os.path.isabs(os.path.expanduser(text)):
        return location.rstrip("/") + suffix
    target = RelativeTarget(location.rstrip("/") + suffix)
    target.relative_path = os.path.normpath(text) + suffix
    return target


def _parse_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise DefinitionError(f"{name} must be True or False, got {value!r}")
    return value


PUBLISH_OPTION = OptionSpec(frozendict(), _parse_targets, in_cache_key=False, in_container_key=False)
ROOT_OPTION = OptionSpec(None, parse_location, in_cache_key=False, in_container_key=False)
OVERWRITE_OPTION = OptionSpec(False, _parse_bool, in_cache_key=False, in_container_key=False)
