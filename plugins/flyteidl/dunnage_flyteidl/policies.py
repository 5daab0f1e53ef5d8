"""Converts retries, timeouts, caching and secrets to and from FlyteIDL."""

import hashlib
import json
from datetime import timedelta
from typing import Any

from flyteidl2.core import literals_pb2, security_pb2, tasks_pb2
from google.protobuf.duration_pb2 import Duration as DurationMessage

from dunnage import (
    Backoff,
    Cache,
    ContainerTask,
    Duration,
    Options,
    RetryStrategy,
    Secret,
    Timeout,
    __version__,
    to_seconds,
)
from dunnage.backends import SECRETS_DIRECTORY
from dunnage.runtime import registry_uri
from dunnage_flyteidl.portability import render_command_line

_VERSION_SALT_PREFIX = "flyte cache version "


def metadata_to_proto(task: ContainerTask[..., Any]) -> tasks_pb2.TaskMetadata:
    options = task.options
    cache, timeout, backoff = options.cache, options.timeout, options.retries.backoff
    queued_timeout, deadline = _timeout_to_proto(timeout.max_queued_time), _timeout_to_proto(timeout.deadline)
    message = tasks_pb2.TaskMetadata(
        runtime=tasks_pb2.RuntimeMetadata(type="FLYTE_SDK", version=__version__, flavor="python"),
        discoverable=cache.enabled,
        discovery_version=compute_cache_version(task),
        cache_serializable=cache.serialize,
        cache_ignore_input_vars=cache.ignored_inputs if cache.enabled else (),
        cache_max_age=_duration_to_proto(cache.max_age),
        retries=literals_pb2.RetryStrategy(retries=options.retries.count),
        timeout=_timeout_to_proto(timeout.max_runtime),
        interruptible=options.interruptible,
        pod_template_name=options.pod_template if isinstance(options.pod_template, str) else None,
    )
    message.generates_deck.SetInParent()
    if queued_timeout is not None or deadline is not None:
        message.timeouts.CopyFrom(literals_pb2.TimeoutStrategy(queued_timeout=queued_timeout, deadline=deadline))
    if backoff:
        base, cap = _duration_to_proto(backoff.base), _duration_to_proto(backoff.cap)
        message.retries.backoff.CopyFrom(literals_pb2.Backoff(base=base, factor=backoff.factor, cap=cap))
    return message


def policies_from_proto(template: tasks_pb2.TaskTemplate) -> dict[str, Any]:
    """Return the options in the metadata of `template`.

    Its cache version becomes the salt. As a `version_override`, it would exclude the caller's overrides from the key.
    """
    message = template.metadata
    backoff = None
    if message.retries.HasField("backoff"):
        backoff_message = message.retries.backoff
        backoff = Backoff(
            backoff_message.base.ToTimedelta(),
            backoff_message.factor or 1.0,
            _get_duration_field(backoff_message, "cap"),
        )
    cache = Cache(
        "auto" if message.discoverable else "disable",
        serialize=message.cache_serializable,
        ignored_inputs=message.cache_ignore_input_vars,
        salt=_VERSION_SALT_PREFIX + message.discovery_version if message.discovery_version else "",
        max_age=_get_duration_field(message, "cache_max_age"),
    )
    timeouts = message.timeouts
    return {
        "cache": cache,
        "retries": RetryStrategy(message.retries.retries, backoff),
        "timeout": Timeout(
            _get_duration_field(message, "timeout"),
            _get_duration_field(timeouts, "queued_timeout"),
            _get_duration_field(timeouts, "deadline"),
        ),
        "interruptible": message.interruptible,
        "pod_template": message.pod_template_name or None,
    }


def compute_cache_version(task: ContainerTask[..., Any]) -> str:
    """Return the cache version that the Flyte SDK computes for an equal task, so that both share a cluster's cache."""
    options = task.options
    cache = options.cache
    if not cache.enabled:
        return _compute_sha256("")
    if cache.version_override or cache.salt.startswith(_VERSION_SALT_PREFIX):
        return cache.version_override or cache.salt.removeprefix(_VERSION_SALT_PREFIX)
    entrypoint, command, arguments = render_command_line(task)
    hashed_fields: dict[str, Any] = {"image": registry_uri(task.image, options), "command": command, "args": arguments}
    for name in ("input_data_dir", "output_data_dir", "metadata_format", "file_input_layout"):
        hashed_fields[name] = getattr(options, name)
    if options.entrypoint is not None:
        hashed_fields["entrypoint"] = entrypoint
    return _compute_sha256(_compute_sha256(json.dumps(hashed_fields, sort_keys=True) + cache.salt))


def security_to_proto(options: Options) -> security_pb2.SecurityContext | None:
    if not options.secrets and not options.service_account:
        return None
    message = security_pb2.SecurityContext()
    if options.service_account:
        message.run_as.k8s_service_account = options.service_account
    for secret in options.secrets:
        mount = "ENV_VAR" if secret.variable else "FILE"
        message.secrets.add(group=secret.group, key=secret.key, mount_requirement=mount, env_var=secret.variable)
    return message


def security_from_proto(message: security_pb2.SecurityContext) -> dict[str, Any]:
    return {
        "secrets": [_secret_from_proto(secret) for secret in message.secrets],
        "service_account": message.run_as.k8s_service_account or None,
    }


def _secret_from_proto(message: security_pb2.Secret) -> Secret:
    group = message.group or None
    if message.mount_requirement == security_pb2.Secret.FILE:
        return Secret(message.key, group, mount=SECRETS_DIRECTORY)
    # flytekit 1 may omit the variable's name, in which case a cluster uses this default.
    default_variable = "_".join(filter(None, ("_FSEC", group, message.group_version, message.key))).upper()
    return Secret(message.key, group, as_env_var=message.env_var or default_variable)


def to_timedelta(duration: Duration | None) -> timedelta | None:
    return None if duration is None else timedelta(seconds=to_seconds(duration))


def _duration_to_proto(duration: Duration | None) -> DurationMessage | None:
    if (delta := to_timedelta(duration)) is None:
        return None
    message = DurationMessage()
    message.FromTimedelta(delta)
    return message


def _timeout_to_proto(duration: Duration | None) -> DurationMessage | None:
    """Convert a timeout, for which zero means unlimited."""
    return _duration_to_proto(duration or None)


def _get_duration_field(message: Any, field_name: str) -> timedelta | None:
    return getattr(message, field_name).ToTimedelta() if message.HasField(field_name) else None


def _compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
