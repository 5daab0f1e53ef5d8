"""Validate the options in one table of the file."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, get_type_hints

from dunnage import Image, Options, Plugins
from dunnage.hookspecs import OptionArguments, OptionSpec, parse_location
from dunnage_config.conversion import (
    InvalidKeyError,
    check_keys,
    convert_fields,
    convert_value,
    join_key,
    list_members,
    prefix_errors,
    suggest_valid_name,
)
from dunnage_config.merging import PartialValue, build_value, to_mergeable

_CORE_SPECS: dict[str, OptionSpec] = {
    field.name: field.metadata[OptionSpec] for field in fields(Options) if field.metadata
}
_ARCHIVE_PREFIXES = ("docker-archive:", "oci-archive:")


def find_spec(name: str, plugins: Plugins) -> OptionSpec | None:
    """Return the declaration of the option `name`, by the core or by an installed plugin."""
    return _CORE_SPECS.get(name) or plugins.load_by_name("dunnage_options", name)


class TableParser:
    """Converts a table of options to values that `merge_values` takes. Relative paths start at `directory`."""

    def __init__(self, directory: str, plugins: Plugins) -> None:
        self._directory = directory
        self._plugins = plugins
        self._names = list(dict.fromkeys(["image", *_get_option_hints(), *plugins.list_names("dunnage_options")]))

    def parse_table(self, key: str, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options of the table `key` by name. Those that its `unset` lists are None."""
        check_keys(key, table, [*self._names, "unset"])
        values: dict[str, Any] = {}
        for name in convert_value(f"{key}.unset", table.get("unset", []), list[str]):
            if name == "image" or name not in self._names:
                hint = suggest_valid_name(name, self._names[1:])
                raise InvalidKeyError(f"{key}.unset", f"there is no option {name!r}. {hint}")
            if name in table:
                raise InvalidKeyError(f"{key}.unset", f"the same table sets {name!r}. Remove one of the two.")
            values[name] = None
        for name, data in table.items():
            if name != "unset":
                with prefix_errors(option_key := join_key(key, name)):
                    values[name] = self._parse_option(option_key, name, data)
        return values

    def _parse_option(self, key: str, name: str, data: Any) -> Any:
        if name == "image":
            return self._parse_image(key, data)
        if (spec := find_spec(name, self._plugins)) is None:
            return data  # The plugin is not installed. The core reports that for a task to which the table applies.
        if data == "" and (name == "backend" or spec.parse is parse_location):
            raise InvalidKeyError(key, f'the value is empty. Remove the key, or write unset = ["{name}"].')
        hint = _get_option_hints().get(name, Any)
        if isinstance(data, dict) and (base := _find_base_instance(spec, hint)) is not None:
            partial = PartialValue(base, convert_fields(key, data, type(base)))
            spec.parse(name, build_value(partial))
            return partial
        if name == "mounts":
            data = self._resolve_mount_sources(data)
        elif spec.parse is parse_location and isinstance(data, str):
            data = data if "://" in data else self._resolve_path(data)
        value = spec.parse(name, convert_value(key, data, hint))
        self._check_plugin_names(key, name, value)
        return to_mergeable(value)

    def _parse_image(self, key: str, data: Any) -> Any:
        if isinstance(data := convert_value(key, data, str | dict[str, str]), dict):
            check_keys(key, data, ["registry", "name"])
            Image("scratch").clone(**data)  # This validates the values.
            return data
        if data.startswith(_ARCHIVE_PREFIXES):
            transport, _, path = data.partition(":")
            data = f"{transport}:{self._resolve_path(path)}"
        elif data.startswith(("./", "../")) or (data.endswith(".sif") and ":" not in data):
            data = self._resolve_path(data)
        return to_mergeable(to_image(data))

    def _resolve_mount_sources(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self._resolve_path(source): target for source, target in data.items()}
        if not isinstance(data, list):
            return data
        return [
            mount | {"source": self._resolve_path(mount["source"])}
            if isinstance(mount, dict) and isinstance(mount.get("source"), str)
            else mount
            for mount in data
        ]

    def _resolve_path(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._directory, os.path.expanduser(path)))

    def _check_plugin_names(self, key: str, name: str, value: Any) -> None:
        if name == "metadata_format" and value not in (formats := self._plugins.list_names("dunnage_input_formats")):
            raise InvalidKeyError(key, f"invalid value {value!r}. {suggest_valid_name(value.upper(), formats)}")
        if name == "backend":
            self._check_backend_name(key, value)
        if name == "backend_options":
            for backend, options in value.items():
                self._check_backend_name(backend_key := join_key(key, backend), backend)
                # An instance method requires a connection, so the first call runs it instead.
                check = getattr(self._plugins.load_by_name("dunnage_backends", backend), "check_options", None)
                if inspect.ismethod(check):
                    with prefix_errors(backend_key):
                        check(options)

    def _check_backend_name(self, key: str, name: str) -> None:
        """Reject only a misspelling, since the file may name a backend that is installed on another machine."""
        installed = self._plugins.list_names("dunnage_backends")
        if name not in installed and get_close_matches(name.lower(), installed, cutoff=0.75):
            raise InvalidKeyError(key, f"unknown backend {name!r}. {suggest_valid_name(name, installed)}")


def to_image(image: str | Image) -> Image:
    """Return the Image that a task's `image` argument denotes."""
    return image if isinstance(image, Image) else Image.from_debian_base() if image == "auto" else Image(image)


@cache
def _get_option_hints() -> dict[str, Any]:
    return dict.fromkeys(_CORE_SPECS, Any) | get_type_hints(OptionArguments)


def _find_base_instance(spec: OptionSpec, hint: Any) -> Any | None:
    """Return the default instance of the dataclass whose fields a table sets, or None if the option takes none."""
    if is_dataclass(spec.default):
        return spec.default
    if spec.default is None:
        return next(
            (member() for member in list_members(hint) if isinstance(member, type) and is_dataclass(member)), None
        )
    return None
