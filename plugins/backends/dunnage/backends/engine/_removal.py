"""Terminate and remove a container by name. Another process may have created it."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from dunnage.backends.engine._api import Engine, EngineError
from dunnage.backends.engine._ownership import take_ownership

_RETRY_DELAYS_SECONDS = (0.05, 0.5)


def terminate_container(engine: Engine, name: str, shared_directories: Mapping[str, str]) -> None:
    """Kill the container if it is running, and take ownership of the files in `shared_directories`."""
    with suppress(EngineError):  # It may have exited already.
        engine.kill_container(name)
    with suppress(EngineError, OSError):
        if engine.inspect_container(name)["State"].get("Running"):
            engine.wait_for_exit(name)
        take_ownership(engine, name, shared_directories)


def remove_container(engine: Engine, name: str, shared_directories: Mapping[str, str], *, is_running: bool) -> bool:
    """Remove the container, and return whether it existed."""
    if is_running and shared_directories and os.geteuid():
        terminate_container(engine, name, shared_directories)
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        with suppress(EngineError):  # Podman fails if the container exits while it is being killed.
            return _remove_if_exists(engine, name)
        time.sleep(delay_seconds)
    return _remove_if_exists(engine, name)


def _remove_if_exists(engine: Engine, name: str) -> bool:
    try:
        engine.remove_container(name)
    except EngineError as error:
        if error.status not in (404, 409):  # 409 means that its removal is already in progress.
            raise
        return error.status == 409
    return True
