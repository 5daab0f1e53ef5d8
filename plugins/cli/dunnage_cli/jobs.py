"""The cluster jobs behind `dunnage cancel`, `dunnage status` and `dunnage clean`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from dunnage import Plugins, runtime
from dunnage.backends import ClusterBackend, JobRecord, JobRegistry
from dunnage.errors import DunnageError, InputError
from dunnage_cli.streams import emit, tell

UNKNOWN_STATE = "unknown"


def cancel_run(run_id: str, backend_names: Sequence[str]) -> None:
    """Cancel the unfinished jobs of a run, keep the results of its finished detached ones, and print the counts."""
    counts, other_runs, has_driver = Counter({"cancelled": 0, "finished": 0}), set[str](), False
    for name in _select_backends(backend_names):
        registry = JobRegistry(name)
        other_runs |= (recorded_runs := {record.run_id for record in registry.list_records()})
        if run_id not in recorded_runs and name not in [*backend_names, os.environ.get("DUNNAGE_BACKEND")]:
            continue  # That cluster may be unreachable from here.
        with _open_backend(name) as backend:
            all_records = backend.list_records()
            other_runs.update(record.run_id for record in all_records)
            records = [record for record in all_records if record.run_id == run_id]
            states = backend.query_jobs(records) if records else {}
            unfinished = [record for record in records if states[record.key] != "finished" or not record.is_detached]
            driven_keys = {record.key for record in unfinished if registry.has_driver(record)}
            if driven_keys:  # Their calls fail, and then delete the records.
                backend.cancel_jobs([record for record in unfinished if record.key in driven_keys])
            backend.remove_jobs([record for record in unfinished if record.key not in driven_keys])
            counts.update(cancelled=len(unfinished), finished=len(records) - len(unfinished))
            has_driver |= bool(driven_keys)
    if not counts.total():
        hint = f"These runs have some: {', '.join(sorted(other_runs))}." if other_runs else "No run has any."
        raise InputError(f"the run {run_id!r} has no cluster jobs. {hint}")
    if has_driver:
        tell("The run's program is still alive, and may submit more jobs.")
    if counts["finished"]:
        tell("The results of finished jobs are kept for the next run. `dunnage clean --cache` deletes them.")
    emit({"run": run_id, **counts})


def count_jobs(backend_names: Sequence[str]) -> dict[str, Counter[str]]:
    """Return the number of cluster jobs by run and state. The state is `UNKNOWN_STATE` if the query fails."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in _select_backends(backend_names):
        records, states = JobRegistry(name).list_records(), {}
        try:
            with _open_backend(name) as backend:
                records = backend.list_records()
                states = backend.query_jobs(records) if records else {}
        except DunnageError as error:
            if records or name in backend_names:
                tell(f"Warning: the states of the jobs on {name} are unknown: {error}")
        for record in records:
            counts[record.run_id][states.get(record.key, UNKNOWN_STATE)] += 1
    return counts


@contextmanager
def select_ended_jobs(
    backend_names: Sequence[str], cutoff_time: float | None, task: str | None
) -> Iterator[dict[ClusterBackend, list[JobRecord]]]:
    """Yield the ended detached jobs that have no driver, and were submitted before `cutoff_time` by `task`."""
    with ExitStack() as stack:
        selection = {}
        for name in _select_backends(backend_names):
            try:
                backend = stack.enter_context(_open_backend(name))
                records = [
                    record
                    for record in backend.list_records()
                    if record.is_detached
                    and task in (None, record.task)
                    # A job of another home is deleted only for its age.
                    and (record.created_at <= cutoff_time if cutoff_time else backend.jobs.read_record(record.key))
                    and not backend.jobs.has_driver(record)
                ]
                states = backend.query_jobs(records) if records else {}
            except DunnageError as error:
                tell(f"Warning: the jobs on {name} are kept, since their states are unknown: {error}")
            else:
                selection[backend] = [record for record in records if states[record.key] in ("finished", "lost")]
        yield selection


def _select_backends(backend_names: Sequence[str]) -> list[str]:
    """Return the clusters among `backend_names`, by default DUNNAGE_BACKEND and those with jobs in the home."""
    if backend_names:
        return list(filter(_is_cluster, dict.fromkeys(backend_names)))
    names = {registry.backend_name for registry in JobRegistry.list_registries() if registry.list_keys()}
    with suppress(DunnageError):
        if (default_name := os.environ.get("DUNNAGE_BACKEND")) and _is_cluster(default_name):
            names.add(default_name)
    return sorted(names)


def _is_cluster(backend_name: str) -> bool:
    return issubclass(runtime.load_backend_class(backend_name, Plugins.default()), ClusterBackend)


def _open_backend(name: str) -> closing[ClusterBackend]:
    backend = runtime.load_backend_class(name, Plugins.default())()
    assert isinstance(backend, ClusterBackend)
    return closing(backend)
