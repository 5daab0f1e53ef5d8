"""The keys of cache format 1, by which its entries are found and then moved to their current keys.

Those keys sorted dicts, and their scripts continued after a failed command. An entry is therefore used only if the
container would observe and do the same now. Inputs that are staged differently, such as None, change the key anyway.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from dunnage import PodTemplate
from dunnage.command import build_script_command, is_unaffected_by_strict_mode
from dunnage.hookspecs import PlannedInput
from dunnage_cache.key import CallKey, hash_output_variants

_OPTION_NAMES = (
    *("input_data_dir", "output_data_dir", "metadata_format", "file_input_layout", "env_vars", "service_account"),
    *("network", "user", "workdir", "entrypoint", "platform", "writable_inputs"),
)
_CLASS_PATHS = {"File": "file.File", "Dir": "folder.Dir", "DataFrame": "dataframe.DataFrame"}


def list_format1_keys(key: CallKey, repr_variants: Iterable[list[str]]) -> list[str]:
    """Return the call's format 1 key for each variant of its output types, or none if its result could differ."""
    task, cache = key.call.task, key.call.task.options.cache
    if any(_has_order_dependent_dict(key, name, planned) for name, planned in key.inputs.items()):
        return []
    task_data = [task.name, cache.version_override] if cache.version_override else _describe_task(key)
    if not task_data:
        return []
    variants = (
        json.dumps(dict(zip(task.interface.outputs, map(_format_type, reprs), strict=True)), sort_keys=True)
        for reprs in repr_variants
    )
    return list(hash_output_variants({**key.components, "task": task_data}, variants, sort_keys=True))


def _describe_task(key: CallKey) -> dict[str, Any] | None:
    task, options = key.call.task, key.call.task.options
    tokens = list(task.tokens)
    if task.script is not None:
        entrypoint = key.call.image.entrypoint if options.entrypoint is None else options.entrypoint
        if entrypoint or not is_unaffected_by_strict_mode(task.script):
            return None
        tokens = ["sh", "-c", task.script, *tokens[len(build_script_command(task.script)) :]]
    # The `echo` of some shells interpreted backslashes and options in a value, which now stay literal.
    texts = [
        key.inputs[name].text or "" for name in task.command.list_placeholder_names("inputs") if name in key.inputs
    ]
    was_misread = task.mentions("echo") and any(re.search(r"\\|^-[neE]+$", text) for text in texts)
    has_plugin_options = not options.plugin_options.keys().isdisjoint(options.cache_key)
    if was_misread or options.sandbox or key.backend_options or has_plugin_options:
        return None
    if not all(mount.in_cache_key for mount in options.mounts):
        return None
    resources, pod = options.resources, options.pod_template
    return {
        "image": key.call.image.id,
        "command": tokens,
        "options": {name: getattr(options, name) for name in _OPTION_NAMES},
        "resources": [resources.cpu_limit, resources.memory_limit, repr(resources.accelerator)],
        "pod": pod.spec() if isinstance(pod, PodTemplate) else pod,
        "secrets": key.describe_secrets(),
        "mounts": [
            [mount.target, mount.read_only, digest]
            for mount, digest in zip(options.mounts, key.mount_digests, strict=True)
        ],
    }


def _has_order_dependent_dict(key: CallKey, name: str, planned: PlannedInput) -> bool:
    """A record's fields have a fixed order, but the stored call may have had a dict's keys in any order."""
    record_keys = [
        {alias for field in fields for alias in (field.name, *field.aliases)}
        for part in key.call.task.transformers[name].reachable
        if (fields := getattr(part, "fields", None))
    ]
    pending = [planned.data]
    while pending:
        data = pending.pop()
        if isinstance(data, dict):
            is_file = data.get("path", data.get("uri")) in planned.named_paths
            if len(data) > 1 and not is_file and not any(data.keys() <= keys for keys in record_keys):
                return True
            pending += data.values()
        elif isinstance(data, list):
            pending += data
    return False


def _format_type(type_repr: str) -> str:
    text = re.sub(" at 0x[0-9a-f]+", "", type_repr)
    return re.sub(
        r"dunnage\.[\w.]+\.(File|Dir|DataFrame)\b", lambda match: f"dunnage.files.{_CLASS_PATHS[match[1]]}", text
    )
