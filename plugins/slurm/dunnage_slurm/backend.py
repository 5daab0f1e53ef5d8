"""Run each attempt as a Slurm batch job that starts Apptainer, over a shared file system."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from dunnage import Options
from dunnage.backends import (
    ClusterBackend,
    Handle,
    ImageBuilder,
    ImageMonitor,
    JobRecord,
    JobState,
    PullProgress,
    Request,
    ResolvedImage,
)
from dunnage.errors import BackendUnavailable
from dunnage_apptainer.launcher import Launcher
from dunnage_slurm.client import INHERITED_VARIABLES, SlurmClient
from dunnage_slurm.handle import ClusterContext, SlurmHandle
from dunnage_slurm.jobs import parse_job_owner
from dunnage_slurm.records import cancel_records, find_needed_addresses, query_states
from dunnage_slurm.settings import BACKEND_OPTIONS, SETTINGS_VARIABLES, Settings, validate_backend_options
from dunnage_slurm.submitter import JobSubmitter
from dunnage_slurm.watcher import JobWatcher


class SlurmBackend(ClusterBackend):
    """Runs tasks on a Slurm cluster. The caller pulls the images, so the nodes need no network access."""

    options = Launcher.options | {"resources"}
    placement_options = BACKEND_OPTIONS
    environment = (*Launcher.environment, *SETTINGS_VARIABLES, *INHERITED_VARIABLES)

    def __init__(self) -> None:
        super().__init__("slurm")
        settings = Settings.from_environment()
        self.concurrency = settings.max_job_count
        self._launcher = Launcher()
        self._client = SlurmClient(self._launcher.program.environment)
        self._watcher = JobWatcher(self._client, settings.poll_seconds, partial(find_needed_addresses, self.jobs))
        submitter = JobSubmitter(self._client, settings)
        self._context = ClusterContext(settings, self._launcher, self._client, submitter, self._watcher, self.jobs)

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        validate_backend_options(options)

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        return self._launcher.resolve_image(image, options, progress)

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        return self._launcher.resolve_recipe(builder, options, monitor)

    def prepare(self, request: Request) -> Handle:
        self.jobs.lock_run(request.run_id)
        return SlurmHandle(request, self._context)

    def count_calls_per_job(self, options: Options) -> int:
        return int(options.backend_options.get("slurm", {}).get("calls_per_job", 1))

    def query_jobs(self, records: Sequence[JobRecord]) -> dict[str, JobState]:
        return query_states(records, self._client)

    def cancel_jobs(self, records: Sequence[JobRecord]) -> None:
        cancel_records(records, self._client, self.jobs)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        self._launcher.image_resolver.remove_orphans(is_orphan)
        recorded_count = super().remove_orphans(is_orphan)
        job_ids = [  # These were submitted from another home, or their records have been deleted.
            status.id
            for status in self._client.query_queue()
            if not status.has_ended
            and status.state != "COMPLETING"
            and (owner := parse_job_owner(status.name))
            and is_orphan(owner)
        ]
        self._client.cancel_jobs(job_ids)
        return recorded_count + len(job_ids)

    def describe(self) -> str:
        return f"{self._client.describe_cluster()}; {self._launcher.describe_installation()}"

    def close(self) -> None:
        super().close()
        if self._watcher.has_pending_cancellations:
            raise BackendUnavailable(
                "some Slurm jobs could not be cancelled. Run `dunnage clean --backend slurm` later."
            )
