"""`dunnage.toml`: defaults, task patterns and profiles that set the options of tasks from outside the code."""

import os
from collections.abc import Mapping
from typing import Any

from dunnage import Offer, Plugins, hookimpl
from dunnage.errors import DefinitionError
lazy from dunnage import Image
lazy from dunnage_config.configuration import TaskConfiguration
lazy from dunnage_config.document import Document, read_document

__all__ = ["PROFILE_VARIABLE", "TaskConfiguration", "list_profiles"]

PROFILE_VARIABLE = "DUNNAGE_PROFILE"
_FILE_NAME = "dunnage.toml"


@hookimpl
def dunnage_configurations() -> list[Offer]:
    return [Offer("config", _load_configuration)]


def list_profiles() -> list[str]:
    """Return the names of the profiles in the configuration file, or an empty list if there is no file."""
    document = _find_document(Plugins.default())
    return list(document.profiles) if document else []


def _load_configuration(
    name: str, image: str | Image, options: Mapping[str, Any], plugins: Plugins
) -> TaskConfiguration | None:
    document, profile = _find_document(plugins), os.environ.get(PROFILE_VARIABLE) or None
    if document:
        return TaskConfiguration.create(document.select_tables(profile), name, {**options, "image": image}, plugins)
    if profile:
        raise DefinitionError(
            f"the profile {profile!r} is selected, but there is no {_FILE_NAME} in {os.getcwd()}. "
            f"Set DUNNAGE_CONFIG to the file's path, or unset {PROFILE_VARIABLE}."
        )
    return None


def _find_document(plugins: Plugins) -> Document | None:
    if path := os.environ.get("DUNNAGE_CONFIG"):
        return read_document(os.path.expanduser(path), plugins, is_explicit=True)
    # A dangling symlink is an error, not an absent file.
    return read_document(_FILE_NAME, plugins, is_explicit=False) if os.path.lexists(_FILE_NAME) else None
