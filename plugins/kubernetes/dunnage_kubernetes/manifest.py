"""Build the Job manifest for a task. Inputs and the command are not in it: they are sent to the helper container."""

import copy
import json
import os
import re
from collections.abc import Mapping
from typing import Self
from zlib import crc32

from dunnage import Options, PodTemplate, Secret, to_seconds
from dunnage.backends import OWNER_LABEL, SECRETS_DIRECTORY, current_owner
from dunnage.errors import DefinitionError
from dunnage_kubernetes import sandbox, scheduling, scripts
from dunnage_kubernetes.api import Json
from dunnage_kubernetes.labels import (
    DETACHED_LABEL,
    JOB_LABEL,
    PRIMARY_ANNOTATION,
    RUN_ANNOTATION,
    SPEC_HASH_LABEL,
    TASK_LABEL,
    UNKEYED_VOLUMES_ANNOTATION,
)
from dunnage_kubernetes.template_sources import collect_data_mounts, collect_object_sources, list_writable_volumes

HELPER_CONTAINER = "dunnage-helper"
CONTROL_VOLUME = "dunnage-control"
GRACE_PERIOD_SECONDS = 1  # with 0, the pod object is deleted before its containers have terminated

_DEFAULT_SECRET_NAME = "dunnage"
_TTL_SECONDS = 60
_PULL_POLICIES = {"missing": "IfNotPresent", "always": "Always", "never": "Never"}
_MINIMAL_REQUESTS = {"cpu": "10m", "memory": "32Mi"}
_MINIMAL_LIMITS = {"cpu": "1", "memory": "256Mi"}
_NO_EVICTION_ANNOTATIONS = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_INHERITED_SECURITY_FIELDS = ("runAsUser", "runAsGroup", "runAsNonRoot", "allowPrivilegeEscalation", "seccompProfile")


class JobBuilder:
    """Builds the manifest of a task's Job or a probe Job. The constructor sets scheduling, identity and image."""

    def __init__(self, name: str, image: str, options: Options, template: PodTemplate, *, is_gke: bool) -> None:
        self._name, self._options, self._template = name, options, template
        self.is_detached = False
        self._run_id = ""
        self._pod_spec = spec = template.spec()
        self.primary = _find_by_name(spec["containers"], template.primary_container_name)
        self.has_queue_timeout = bool(to_seconds(options.timeout.max_queued_time))
        self._template_secrets = collect_object_sources("secret", self.primary, spec.get("volumes") or [])
        self.has_secrets = bool(options.secrets or self._template_secrets)
        self._helper_overrides = _find_by_name(spec["containers"], HELPER_CONTAINER)
        spec["containers"] = [container for container in spec["containers"] if container is not self._helper_overrides]

        spec.update(restartPolicy="Never", terminationGracePeriodSeconds=GRACE_PERIOD_SECONDS)
        spec.setdefault("enableServiceLinks", False)
        if options.service_account:
            spec["serviceAccountName"] = options.service_account
        # As on Docker, the command has no access to the cluster's API unless the task names a service account.
        spec.setdefault("automountServiceAccountToken", "serviceAccountName" in spec)
        self.primary["image"] = image
        if options.pull != "missing" or "imagePullPolicy" not in self.primary:
            self.primary["imagePullPolicy"] = _PULL_POLICIES[options.pull]
        self.primary.setdefault("securityContext", {}).update(_parse_user(options.user))
        scheduling.add_node_constraints(spec, options, is_gke=is_gke)
        scheduling.set_resources(self.primary, options.resources, is_gke=is_gke)

    def configure_task(self, helper_image: str, run_id: str = "", *, is_detached: bool = False) -> Self:
        """Configure the pod to run the task's command."""
        self._run_id, self.is_detached = run_id, is_detached
        options, primary = self._options, self.primary
        is_offline = sandbox.is_offline(options)
        script = sandbox.RECORD_STATE + scripts.PRIMARY_MAIN if is_offline else scripts.PRIMARY_MAIN
        primary["command"] = [*scripts.INJECTED_SHELL, "-c", _escape_dollars(script), "dunnage"]
        primary["terminationMessagePolicy"] = "FallbackToLogsOnError"
        if options.workdir:
            primary["workingDir"] = options.workdir
        task_variables: Json = {name: {"value": _escape_dollars(value)} for name, value in options.env_vars.items()}
        task_variables |= {
            secret.variable: {"valueFrom": {"secretKeyRef": _make_secret_key_ref(secret)}}
            for secret in options.secrets
            if secret.variable
        }
        template_env = [variable for variable in primary.get("env", ()) if variable.get("name") not in task_variables]
        primary["env"] = [{"name": name, **source} for name, source in task_variables.items()] + template_env

        writable_volumes = list_writable_volumes(primary, self._pod_spec.get("volumes") or [])
        helper = self.add_helper(helper_image)
        helper["volumeMounts"] += [
            {"name": name, "mountPath": f"{scripts.VOLUMES_DIR}/{name}", "readOnly": True} for name in writable_volumes
        ]
        for role, directory in (("inputs", options.input_data_dir), ("outputs", options.output_data_dir)):
            helper_directory = f"{scripts.DATA_DIR}/{role}"
            self._add_volume(f"dunnage-{role}", {"emptyDir": {}}, (primary, directory), (helper, helper_directory))
        secret_files = {
            secret.path.removeprefix(f"{SECRETS_DIRECTORY}/"): secret for secret in options.secrets if secret.path
        }
        if secret_files:
            self._add_volume("dunnage-secret-files", _make_secret_volume(secret_files), (primary, SECRETS_DIRECTORY))
        if shm := options.resources.shm:
            size_limit = {} if shm == "auto" else {"sizeLimit": str(shm)}
            self._add_volume("dunnage-shm", {"emptyDir": {"medium": "Memory", **size_limit}}, (primary, "/dev/shm"))
        if is_offline:
            sandbox.disable_network(self._pod_spec, helper)
        if options.sandbox:
            sandbox.set_security_contexts(self._pod_spec, primary, helper)
            self._add_volume("dunnage-tmp", {"emptyDir": {"medium": "Memory"}}, (primary, "/tmp"))
            _find_by_name(self._pod_spec["volumes"], CONTROL_VOLUME)["emptyDir"] = {"medium": "Memory"}
        return self

    def configure_probe(self, **container_fields: object) -> Self:
        """Reduce the pod to a minimal primary container with `container_fields`, and no volumes or API token."""
        retained_fields = {key: self.primary[key] for key in ("name", "image", "imagePullPolicy", "securityContext")}
        self.primary = {**retained_fields, "resources": self._make_minimal_resources(), **container_fields}
        self._pod_spec.update(
            containers=[self.primary], initContainers=[], volumes=[], automountServiceAccountToken=False
        )
        self._pod_spec.pop("resourceClaims", None)
        return self

    def add_helper(self, image: str) -> Json:
        """Add and return the helper container. A container of the same name in the template overrides its fields."""
        helper: Json = {
            "name": HELPER_CONTAINER,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "resources": self._make_minimal_resources(),
            "securityContext": self._make_helper_security_context(),
            **copy.deepcopy(self._helper_overrides),
            "command": ["sh", "-c", _escape_dollars(scripts.HELPER_MAIN)],
            "lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", scripts.WAIT_FOR_HELPER]}}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        self._pod_spec["containers"].insert(0, helper)
        self._add_volume(
            CONTROL_VOLUME, {"emptyDir": {}}, (helper, scripts.CONTROL_DIR), (self.primary, scripts.CONTROL_DIR)
        )
        self._add_volume("dunnage-data", {"emptyDir": {}}, (helper, scripts.DATA_DIR))
        if secret_files := {str(index): secret for index, secret in enumerate(self._options.secrets)}:
            self._add_volume("dunnage-secrets", _make_secret_volume(secret_files), (helper, scripts.SECRETS_DIR))
        for index, source in enumerate(self._template_secrets):
            volume = {"projected": {"sources": [{"secret": {**source, "optional": True}}]}}
            self._add_volume(f"dunnage-secrets-{index}", volume, (helper, f"{scripts.SECRETS_DIR}-{index}"))
        return helper

    def mount_template_data(self) -> bool:
        """Mount the template's ConfigMaps and data volumes in the helper, and return whether there are any."""
        spec, helper = self._template.spec(), _find_by_name(self._pod_spec["containers"], HELPER_CONTAINER)
        volumes, mounts = spec.get("volumes") or [], list[Json]()
        annotation = (self._template.annotations or {}).get(UNKEYED_VOLUMES_ANNOTATION, "")
        excluded_names = annotation.replace(",", " ").split()
        for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
            for source in collect_object_sources("configMap", container, volumes):
                name = f"dunnage-config-{len(mounts)}"
                projection = {"sources": [{"configMap": {**source, "optional": True}}]}
                self._add_volume(name, {"projected": projection})
                mounts.append({"name": name, "mountPath": f"{scripts.TEMPLATE_DATA_DIR}/config/{len(mounts)}"})
            for volume, sub_path in collect_data_mounts(container, volumes, excluded_names):
                if volume not in self._pod_spec["volumes"]:
                    self._pod_spec["volumes"].append(volume)
                path = f"{scripts.TEMPLATE_DATA_DIR}/volumes/{len(mounts)}"
                mounts.append({"name": volume["name"], "mountPath": path, "subPath": sub_path, "readOnly": True})
        helper["volumeMounts"] += mounts
        return bool(mounts)

    def build_manifest(self, lease_seconds: int) -> Json:
        try:
            spec_hash = f"{crc32(json.dumps(self._pod_spec, sort_keys=True).encode()):08x}"
        except TypeError as error:
            raise DefinitionError(f"pod_template must be JSON-serializable: {error}") from None
        if self._options.sandbox:  # after `spec_hash`, which must be equal for all calls of a map
            sandbox.assign_random_uid(self.primary)
        slug = re.sub("[^a-z0-9]+", "-", self._name.lower())[:32].strip("-") or "task"
        name = f"dunnage-{slug}-{os.urandom(6).hex()}"
        labels = {**(self._template.labels or {}), SPEC_HASH_LABEL: spec_hash, TASK_LABEL: slug, JOB_LABEL: name}
        labels |= {DETACHED_LABEL: "true"} if self.is_detached else {OWNER_LABEL: current_owner()}
        job_annotations = {PRIMARY_ANNOTATION: self.primary["name"], RUN_ANNOTATION: self._run_id}
        annotations = {"kubectl.kubernetes.io/default-container": self.primary["name"]}
        if not self._options.interruptible:
            annotations |= _NO_EVICTION_ANNOTATIONS
        pod_metadata = {"labels": labels, "annotations": {**annotations, **(self._template.annotations or {})}}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels, "annotations": job_annotations},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": lease_seconds,
                "ttlSecondsAfterFinished": _TTL_SECONDS,
                "template": {"metadata": pod_metadata, "spec": self._pod_spec},
            },
        }

    def _add_volume(self, name: str, source: Json, *mounts: tuple[Json, str]) -> None:
        self._pod_spec.setdefault("volumes", []).append({"name": name, **source})
        for container, path in mounts:
            container.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})
            container["volumeMounts"].sort(key=lambda mount: len(mount.get("mountPath", "")))  # parents first

    def _make_minimal_resources(self) -> Json:
        """Limit the same resources as the primary container does: a quota requires its limits of all containers."""
        primary_limits = self.primary.get("resources", {}).get("limits", {})
        limits = {name: quantity for name, quantity in _MINIMAL_LIMITS.items() if name in primary_limits}
        return {"requests": _MINIMAL_REQUESTS, "limits": limits}

    def _make_helper_security_context(self) -> Json:
        """Run the helper as the command's user if that is known, and otherwise as root, so it can read all outputs."""
        primary_context = self.primary["securityContext"]
        context = {key: primary_context[key] for key in _INHERITED_SECURITY_FIELDS if key in primary_context}
        if dropped_capabilities := primary_context.get("capabilities", {}).get("drop"):
            context["capabilities"] = {"drop": dropped_capabilities}
        effective_context = {**self._pod_spec.get("securityContext", {}), **context}
        default_uid = sandbox.NOBODY_UID if effective_context.get("runAsNonRoot") else 0
        return {"runAsUser": effective_context.get("runAsUser", default_uid), **context}


def validate_template(template: PodTemplate, image: str) -> None:
    spec = template.spec()
    primary = _find_by_name(spec["containers"], template.primary_container_name)
    unsupported_fields = [name for name in ("hostPID", "shareProcessNamespace") if spec.get(name)]
    unsupported_fields += [f"{name} of the primary container" for name in ("command", "args") if primary.get(name)]
    if primary.get("image", image) != image:
        unsupported_fields.append("an image for the primary container that differs from the task's")
    if unsupported_fields:
        raise DefinitionError(
            f"pod_template sets fields that the kubernetes backend does not support: {', '.join(unsupported_fields)}"
        )


def _escape_dollars(text: str) -> str:
    """Escape `$` as `$$`, because Kubernetes expands `$(NAME)` in commands and environment values."""
    return text.replace("$", "$$")


def _find_by_name(objects: list[Json], name: str) -> Json:
    return next((candidate for candidate in objects if candidate.get("name") == name), {})


def _parse_user(user: str | None) -> dict[str, int]:
    """Convert the option `user` to fields of a security context."""
    if user is None:
        return {}
    if not re.fullmatch(r"[0-9]+(:[0-9]+)?", user):
        raise DefinitionError(f"on Kubernetes the option user must be numeric, as in '1000:100', got {user!r}")
    return dict(zip(("runAsUser", "runAsGroup"), map(int, user.split(":")), strict=False))


def _make_secret_key_ref(secret: Secret) -> dict[str, str]:
    return {"name": secret.group or _DEFAULT_SECRET_NAME, "key": secret.key}


def _make_secret_volume(secrets_by_path: Mapping[str, Secret]) -> Json:
    key_refs = {path: _make_secret_key_ref(secret) for path, secret in secrets_by_path.items()}
    sources = [
        {"secret": {"name": key_ref["name"], "items": [{"key": key_ref["key"], "path": path}]}}
        for path, key_ref in key_refs.items()
    ]
    return {"projected": {"sources": sources}}
