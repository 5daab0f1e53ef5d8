"""The state that a process keeps between calls: its backend connections, the cache and substituted tasks."""

lazy from dunnage._execution.attempt import detach_jobs
lazy from dunnage._execution.caching import PruneResult, prune_cache
lazy from dunnage._execution.connections import AUTOMATIC_BACKENDS, connect, load_backend_class
lazy from dunnage._execution.futures import submit_definition
lazy from dunnage._execution.images import registry_uri
lazy from dunnage._execution.shutdown import add_shutdown_callback, shutdown
lazy from dunnage._system.scratch import remove_orphans as remove_orphaned_scratch
lazy from dunnage.task import substitute_task

__all__ = [
    "AUTOMATIC_BACKENDS",
    "PruneResult",
    "add_shutdown_callback",
    "connect",
    "detach_jobs",
    "load_backend_class",
    "prune_cache",
    "registry_uri",
    "remove_orphaned_scratch",
    "shutdown",
    "submit_definition",
    "substitute_task",
]
