"""`--profile`. A task reads its profile when it is defined, so the option takes effect before TASK is loaded."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import click

from dunnage.errors import DefinitionError, suggest_name
lazy from dunnage_config import PROFILE_VARIABLE, list_profiles

PROFILE_FLAG = "--profile"


def select_profile(profile: str | None) -> None:
    """Make `profile` apply to the tasks that are defined from here on. None changes nothing."""
    if profile is not None:
        os.environ[PROFILE_VARIABLE] = profile


def add_profile_option[F: Callable[..., Any]](command: F) -> F:
    """Decorate `command` with `--profile`."""
    return click.option(
        PROFILE_FLAG,
        metavar="NAME",
        expose_value=False,
        callback=lambda context, parameter, profile: select_profile(profile),
        help="The profile of dunnage.toml to apply. By default DUNNAGE_PROFILE.",
    )(command)


def find_profile(arguments: Sequence[str]) -> str | None:
    """Return the value of the last `--profile` in `arguments`, or None."""
    profile = None
    for index, argument in enumerate(arguments):
        flag, has_value, value = argument.partition("=")
        if flag == PROFILE_FLAG:
            profile = value if has_value else next(iter(arguments[index + 1 :]), None)
    return profile


def select_trailing_profile(arguments: Sequence[str]) -> str | None:
    """Select and return the profile that `arguments` after TASK name, if the file defines it.

    Any other value may be meant for an input named `profile`, which is not known until TASK is loaded.
    """
    profile = find_profile(arguments)
    if profile is None or (profile and profile not in list_profiles()):
        return None
    select_profile(profile)
    return profile


def make_unknown_profile_error(profile: str) -> DefinitionError:
    """Return the error for a `profile` that the file does not define."""
    path = os.environ.get("DUNNAGE_CONFIG") or "dunnage.toml"
    hint = suggest_name(profile, list_profiles()) if os.path.exists(path) else "The file does not exist."
    return DefinitionError(f"{os.path.abspath(path)}: there is no profile {profile!r}. {hint}")
