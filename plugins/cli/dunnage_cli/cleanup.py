"""The implementation of `dunnage clean`."""

import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from dunnage import Plugins
from dunnage.backends import ClusterBackend, JobRecord, is_owner_dead
from dunnage.errors import PluginError, StorageError
from dunnage.runtime import prune_cache, remove_orphaned_scratch
from dunnage.storage import get_home, remove_path
from dunnage_cli.diagnostics import query_backends
from dunnage_cli.exit_codes import EXIT_BACKEND_UNAVAILABLE
from dunnage_cli.jobs import select_ended_jobs
from dunnage_cli.streams import emit, format_count, tell
from dunnage_state import measure_freeable_bytes


@dataclass(frozen=True)
class DeletionFilter:
    """Selects the stored results to delete. Each field is the command-line option of the same name."""

    cache: bool
    outputs: bool
    older_than: int | None
    max_size: int | None
    task: str | None

    def __post_init__(self) -> None:
        if self.outputs and (self.max_size, self.task) != (None, None):
            raise click.UsageError("--max-size and --task filter only the cache, and cannot be combined with --outputs")

    @property
    def includes_cache(self) -> bool:
        """Whether cache entries are selected. Without `--outputs`, any filter option implies `--cache`."""
        return self.cache or (not self.outputs and (self.older_than, self.max_size, self.task) != (None, None, None))

    @property
    def includes_jobs(self) -> bool:
        """Whether the results of detached jobs are selected. They are not part of the cache's size."""
        return self.includes_cache and (self.max_size is None or self.older_than is not None)

    def list_paths(self) -> dict[str, list[Path]]:
        """Return the per-call directories to delete, keyed by the name of their parent in `DUNNAGE_HOME`."""
        is_age_filter = self.older_than is not None and self.task is None
        cutoff_time = time.time() - self.older_than if self.older_than else float("inf")
        selection = {"outputs": self.outputs, "leftovers": self.outputs or is_age_filter}
        return {
            name: [path for path in (get_home() / name).glob("*") if path.lstat().st_mtime <= cutoff_time]
            for name, is_selected in selection.items()
            if is_selected
        }


def clean_up(backend_names: Sequence[str], deletion_filter: DeletionFilter, *, dry_run: bool, confirm: bool) -> None:
    """Remove orphaned containers and scratch directories, delete the selected results, and print a report.

    If `confirm` is true, prompt before deleting any result.
    """
    cutoff_time = None if deletion_filter.older_than is None else time.time() - deletion_filter.older_than
    with ExitStack() as stack:
        job_selection = select_ended_jobs(backend_names, cutoff_time, deletion_filter.task)
        ended_jobs = stack.enter_context(job_selection) if deletion_filter.includes_jobs else {}
        _clean_up(backend_names, deletion_filter, ended_jobs, dry_run=dry_run, confirm=confirm)


def _clean_up(
    backend_names: Sequence[str],
    deletion_filter: DeletionFilter,
    ended_jobs: Mapping[ClusterBackend, Sequence[JobRecord]],
    *,
    dry_run: bool,
    confirm: bool,
) -> None:
    # List the paths once, so that a result that is written during the prompt is not deleted without confirmation.
    paths_to_delete = deletion_filter.list_paths()
    prune_selected_entries = partial(
        prune_cache, older_than=deletion_filter.older_than, max_size=deletion_filter.max_size, task=deletion_filter.task
    )
    report: dict[str, Any] = {
        name: {
            "bytes": measure_freeable_bytes(paths_to_delete.get(name, [get_home() / name])),
            "deleted": name in paths_to_delete and not dry_run,
        }
        for name in ("outputs", "leftovers")
    }
    deletions = [
        f"the files of {format_count(len(paths), 'call')}: {_format_megabytes(report[name]['bytes'])} "
        f"in {get_home() / name}"
        for name, paths in paths_to_delete.items()
        if paths
    ]
    if deletion_filter.includes_cache:
        estimate = prune_selected_entries(dry_run=True)
        report["cache"] = {**asdict(estimate), "deleted": False}
        if estimate.entries:
            deletions.append(f"{format_count(estimate.entries, 'cached result')}: {_format_megabytes(estimate.bytes)}")
    else:
        report["cache"] = {"bytes": measure_freeable_bytes([get_home() / "cache"]), "deleted": False}
    if job_count := sum(map(len, ended_jobs.values())):
        report["jobs"] = {"count": job_count, "deleted": not dry_run}
        deletions.append(f"{format_count(job_count, 'ended cluster job')} that no run has adopted")
    for deletion in deletions:
        tell(f"This {'would delete' if dry_run else 'deletes'} {deletion}.")
    if dry_run:
        emit(report)
        return
    if deletions and confirm and not _confirm_deletion():
        raise click.UsageError("nothing was deleted. To skip the confirmation prompt, add --yes.")

    for cluster, records in ended_jobs.items():
        cluster.remove_jobs(records)
    backend_reports = query_backends(
        backend_names, Plugins(), lambda backend: {"orphans": backend.remove_orphans(is_owner_dead)}
    )
    scratch_directory_count = remove_orphaned_scratch(is_owner_dead)
    if deletion_filter.includes_cache:
        report["cache"] = {**asdict(prune_selected_entries()), "deleted": True}
    elif orphaned_bytes := _remove_cache_orphans():
        tell(f"Deleted {_format_megabytes(orphaned_bytes)} in the cache that belonged to no result.")
        report["cache"]["bytes"] = measure_freeable_bytes([get_home() / "cache"])
    for name, paths in paths_to_delete.items():  # The cache may have held the other link to a file.
        report[name]["bytes"] = measure_freeable_bytes(paths)
    _delete_paths([path for paths in paths_to_delete.values() for path in paths])
    emit({"backends": backend_reports, "scratch_folders": scratch_directory_count, **report})
    if backend_names and not all(backend_report["answers"] for backend_report in backend_reports.values()):
        sys.exit(EXIT_BACKEND_UNAVAILABLE)


def _remove_cache_orphans() -> int:
    """Delete what killed processes left in the cache, and return the bytes freed. No entry is infinitely old."""
    with suppress(PluginError):  # No cache plugin is installed.
        return prune_cache(older_than=math.inf).bytes if (get_home() / "cache").is_dir() else 0
    return 0


def _delete_paths(paths: Sequence[Path]) -> None:
    """Try to delete all of `paths`, then raise StorageError if any still exists."""
    for path in paths:
        remove_path(str(path))
    for path in paths:
        if os.path.lexists(path):
            raise StorageError(f"{path} could not be deleted")


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.1f} MB"


def _confirm_deletion() -> bool:
    with suppress(click.Abort):  # Raised at EOF on standard input.
        return click.confirm("Continue?", err=True)
    return False
