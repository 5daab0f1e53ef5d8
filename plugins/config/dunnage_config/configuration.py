"""Combine the file's tables with the options that the code gives one task."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from dunnage import Image, Plugins
from dunnage.errors import DefinitionError
from dunnage_config.conversion import suggest_valid_name
from dunnage_config.document import Table
from dunnage_config.merging import PartialValue, build_value, merge_values, to_mergeable
from dunnage_config.options import find_spec, to_image

_CODE = "code"


class TaskConfiguration:
    """The result of applying the configuration file to one task. It never reads the file again, and can be pickled.

    Attributes:
        image: The task's image.
        options: The task's options, by name.
        origins: For `image` and each option that is set, the layers that supplied its value, weakest first.
    """

    def __init__(
        self, tables: tuple[Table, ...], name: str, declared: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        self._tables, self._name, self._declared, self._overrides = tables, name, declared, overrides
        layers = [
            *(table for table in tables if table.pattern is None),
            Table(_CODE, declared),
            *(table for table in tables if table.pattern is not None and fnmatchcase(name, table.pattern)),
            Table(_CODE, overrides),
        ]
        self.origins: dict[str, list[str]] = {}
        merged: dict[str, Any] = {}
        for layer in layers:
            for option, value in layer.values.items():
                merged[option] = merge_values(merged.get(option), value)
                is_merged = _get_content(merged[option]) != _get_content(value)
                self.origins[option] = [*(self.origins.get(option, ()) if is_merged else ()), layer.origin]
        image = merged.pop("image")
        self.image: Image = image["reference"].clone(registry=image.get("registry"), name=image.get("name"))
        with self.annotate_errors():
            self.options: dict[str, Any] = {option: build_value(value) for option, value in merged.items()}

    @classmethod
    def create(
        cls, tables: tuple[Table, ...], name: str, arguments: Mapping[str, Any], plugins: Plugins
    ) -> TaskConfiguration:
        """Apply `tables` to the task `name`, whose declaration has `arguments`: its `image` and its options."""
        backend = os.environ.get("DUNNAGE_BACKEND")
        # Without a default to outrank, the variable is left to the core, which reads it at each call.
        if backend and any(table.pattern is None and table.values.get("backend") for table in tables):
            tables = (*tables, Table("DUNNAGE_BACKEND", {"backend": backend}))
        declared = _parse_arguments({key: value for key, value in arguments.items() if value is not None}, plugins)
        configuration = cls(tables, name, declared, {})
        configuration._check_backend(plugins)
        return configuration

    def override(
        self, name: str, image: str | Image | None, options: Mapping[str, Any], plugins: Plugins
    ) -> TaskConfiguration:
        """Return the configuration for `task.override`. An option replaces the declared one, and outranks the file."""
        changes = _parse_arguments({**options, **({"image": image} if image else {})}, plugins)
        declared = {option: value for option, value in self._declared.items() if option not in changes}
        return TaskConfiguration(self._tables, name, declared, {**self._overrides, **changes})

    @contextmanager
    def annotate_errors(self) -> Iterator[None]:
        """Add to a DefinitionError inside the block the tables that set the options which it mentions."""
        try:
            yield
        except DefinitionError as error:
            words = re.findall(r"\w+", str(error))
            notes = [
                f"\n{option} of the task {self._name!r} is set in {origin}"
                for option, origins in self.origins.items()
                for origin in origins
                if origin != _CODE and (option in words or option.removesuffix("s") in words)
            ]
            if not notes:
                raise
            raise DefinitionError(f"{error}{''.join(notes)}") from None

    def _check_backend(self, plugins: Plugins) -> None:
        backend, installed = self.options.get("backend"), plugins.list_names("dunnage_backends")
        if backend and backend not in installed and self.origins["backend"][-1] not in (_CODE, "DUNNAGE_BACKEND"):
            raise DefinitionError(
                f"{self.origins['backend'][-1]}: the backend {backend!r} is not installed; if there is one, its "
                f"package is dunnage-{backend}. {suggest_valid_name(backend, installed)}"
                f"{plugins.format_load_errors()}"
            )


def _parse_arguments(arguments: Mapping[str, Any], plugins: Plugins) -> dict[str, Any]:
    """Parse each option separately, since the file may supply another option that one requires."""
    values = {}
    for name, value in arguments.items():
        if name == "image":
            values[name] = to_mergeable(to_image(value))
        elif name != "engine":  # The core keeps it, as it cannot be pickled.
            spec = find_spec(name, plugins)  # The core reports an unknown name.
            values[name] = to_mergeable(spec.parse(name, value)) if spec and value is not None else value
    return values


def _get_content(value: Any) -> Any:
    return value.changes if isinstance(value, PartialValue) else value
