"""The implementation of `dunnage plugins` and `dunnage doctor`."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from dunnage import Offer, Plugins, __version__, runtime
from dunnage.backends import Backend
from dunnage.errors import DunnageError
from dunnage.storage import get_home
from dunnage_cli.exit_codes import EXIT_BACKEND_UNAVAILABLE, EXIT_PLUGIN_ERROR
from dunnage_cli.streams import emit


def print_plugins() -> None:
    """Print each plugin with its offers, and exit with `EXIT_PLUGIN_ERROR` if any failed to load."""
    # Keyed by name and package, to merge the several modules that the core registers.
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for plugin in Plugins().loaded:
        entry = entries.setdefault(
            (plugin.name, plugin.package),
            {"name": plugin.name, "package": plugin.package, "version": _get_version(plugin.package), "offers": {}},
        )
        for hook_name, offers in plugin.offers.items():
            offer_names = dict.fromkeys(map(_format_offer, offers))
            entry["offers"].setdefault(hook_name.removeprefix("dunnage_"), []).extend(offer_names)
        if plugin.error:
            entry["error"] = plugin.error
    emit(list(entries.values()))
    if any("error" in entry for entry in entries.values()):
        sys.exit(EXIT_PLUGIN_ERROR)


def check_backends(backend_names: Sequence[str]) -> None:
    """Print which backends respond.

    Exit with `EXIT_BACKEND_UNAVAILABLE` if any of `backend_names` does not, or, if `backend_names` is empty, if no
    default backend does.
    """
    plugins = Plugins()
    reports = query_backends(backend_names, plugins, lambda backend: {"description": backend.describe()})
    available_names = [name for name, report in reports.items() if report["answers"]]
    default_candidates = _get_environment_backends() or runtime.AUTOMATIC_BACKENDS
    default_name = next((name for name in default_candidates if name in available_names), None)
    emit(
        {
            "version": __version__,
            "home": str(get_home()),
            **({} if backend_names else {"default_backend": default_name}),
            "backends": reports,
            "not_asked": [name for name in plugins.list_names("dunnage_backends") if name not in reports],
            "broken_plugins": {plugin.name: plugin.error for plugin in plugins.loaded if plugin.error},
        }
    )
    is_healthy = len(available_names) == len(reports) if backend_names else bool(default_name)
    if not is_healthy:
        sys.exit(EXIT_BACKEND_UNAVAILABLE)


def query_backends(
    backend_names: Sequence[str], plugins: Plugins, query: Callable[[Backend], dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Call `query` on each backend, and return a report by backend name.

    `backend_names` defaults to the local engines and `DUNNAGE_BACKEND`, so a cluster is contacted only if it is named.
    """
    reports = {}
    local_names = [name for name in runtime.AUTOMATIC_BACKENDS if name in plugins.list_names("dunnage_backends")]
    for name in dict.fromkeys(backend_names or [*local_names, *_get_environment_backends()]):
        try:
            with closing(runtime.load_backend_class(name, plugins)()) as backend:
                reports[name] = {"answers": True, **query(backend)}
        except DunnageError as error:
            reports[name] = {"answers": False, "problem": str(error)}
    return reports


def _get_environment_backends() -> list[str]:
    return [name] if (name := os.environ.get("DUNNAGE_BACKEND")) else []


def _format_offer(offer: Offer) -> str:
    if isinstance(offer.key, str | type):
        return getattr(offer.key, "__name__", str(offer.key))
    # The key is a predicate on types, so the target's name is more informative.
    return offer.target.rpartition(":")[2] if isinstance(offer.target, str) else getattr(offer.target, "__name__", "?")


def _get_version(package: str) -> str | None:
    with suppress(PackageNotFoundError, ValueError):
        return version(package)
    return None
