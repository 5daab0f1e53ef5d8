"""The Kubernetes backend, which runs each attempt as a Job."""

from collections.abc import Callable, Sequence
from functools import partial

from dunnage import Options, PodTemplate
from dunnage.backends import (
    OWNER_LABEL,
    ClusterBackend,
    Handle,
    JobRecord,
    JobState,
    PullProgress,
    Request,
    ResolvedImage,
)
from dunnage.errors import BackendUnavailable, DefinitionError
from dunnage_kubernetes import inventory
from dunnage_kubernetes.api import CancelCheck, RequestRejectedError
from dunnage_kubernetes.cluster import Cluster
from dunnage_kubernetes.handle import JobHandle
from dunnage_kubernetes.images import ImageResolver
from dunnage_kubernetes.manifest import HELPER_CONTAINER, validate_template
from dunnage_kubernetes.settings import ENVIRONMENT_VARIABLES, Settings

_MIN_MINOR_VERSION = 30  # the first release in which exec can close standard input
_VERSION_RETRY_TIMEOUT_SECONDS = 2


class KubernetesBackend(ClusterBackend):
    """Runs each attempt as a Job in the cluster and namespace that the environment variables select."""

    options = frozenset(
        {"resources", "service_account", "network", "user", "workdir", "entrypoint", "pull", "platform", "sandbox"}
    )
    environment = ENVIRONMENT_VARIABLES
    runs_in_cluster = True
    concurrency = 32

    def __init__(self) -> None:
        super().__init__("kubernetes")
        self._cluster = Cluster(Settings.load())
        self._api = self._cluster.api
        self._image_resolver = ImageResolver(self._cluster)
        try:
            version_info = self._api.call_with_retries(
                lambda: self._api.send_request("GET", "/version"), timeout=_VERSION_RETRY_TIMEOUT_SECONDS
            )
            self._cluster.version = version = version_info["gitVersion"]
            if int(version_info["minor"].rstrip("+")) < _MIN_MINOR_VERSION:
                raise BackendUnavailable(f"Kubernetes 1.{_MIN_MINOR_VERSION} or later is required, got {version}")
        except BaseException:
            self._cluster.close()
            raise

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        if options.network not in (None, "none"):
            raise DefinitionError(f"on Kubernetes the option network must be 'none' or unset, got {options.network!r}")
        check_cancelled = partial(progress, 0, 0)
        template = options.pod_template or PodTemplate()
        if isinstance(template, str):
            template = self._fetch_template(template, check_cancelled)
        validate_template(template, image)
        return self._image_resolver.resolve_image(image, options, template, check_cancelled)

    def prepare(self, request: Request) -> Handle:
        self.jobs.lock_run(request.run_id)
        return JobHandle(request, self._cluster, self._image_resolver, self.jobs)

    def list_records(self) -> list[JobRecord]:
        """Return the home's records, and one for each other Job in the namespace."""
        foreign_records = {record.job_id: record for record in inventory.fetch_records(self._api)}
        records = self.jobs.list_records()
        for record in records:
            foreign_records.pop(record.job_id, None)
        return [*records, *foreign_records.values()]

    def query_jobs(self, records: Sequence[JobRecord]) -> dict[str, JobState]:
        states = inventory.query_states(self._api, records)
        for record in records:  # A call that waits for a quota has not created its Job yet.
            if states[record.key] == "lost" and not record.data.get("may_start") and self.jobs.has_driver(record):
                states[record.key] = "pending"
        return states

    def cancel_jobs(self, records: Sequence[JobRecord]) -> None:
        inventory.delete_jobs(self._cluster, records)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        """Probes, and the Jobs of a process with another home, have no record and are found by their label."""
        try:
            recorded_count = super().remove_orphans(is_orphan)
        finally:  # A record of another cluster raises.
            labelled_count = self._remove_labelled_orphans(is_orphan)
        return recorded_count + labelled_count

    def describe(self) -> str:
        settings = self._cluster.settings
        return f"Kubernetes {self._cluster.version} at {settings.server_url}, namespace {settings.namespace}"

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._cluster.close()

    def _remove_labelled_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        jobs = self._api.send_request("GET", self._api.build_path("jobs"), labelSelector=OWNER_LABEL)["items"]
        orphans = (job["metadata"] for job in jobs if is_orphan(job["metadata"]["labels"][OWNER_LABEL]))
        return sum(self._cluster.delete_job(metadata["name"]) for metadata in orphans)

    def _fetch_template(self, name: str, check_cancelled: CancelCheck) -> PodTemplate:
        """Fetch the PodTemplate object `name`, and discard the image that the API requires of its primary container."""
        path = self._api.build_path("podtemplates", name)
        try:
            response = self._api.call_with_retries(lambda: self._api.send_request("GET", path), check_cancelled)
        except RequestRejectedError as error:
            raise DefinitionError(f"pod_template {name!r} cannot be read: {error}") from None
        spec, metadata = response["template"]["spec"], response["template"].get("metadata", {})
        containers = {
            container["name"]: container for container in spec["containers"] if container["name"] != HELPER_CONTAINER
        }
        primary_name = next(iter(containers)) if len(containers) == 1 else "primary"
        for field in ("image", "imagePullPolicy"):
            containers.get(primary_name, {}).pop(field, None)
        return PodTemplate(spec, primary_name, metadata.get("labels"), metadata.get("annotations"))
