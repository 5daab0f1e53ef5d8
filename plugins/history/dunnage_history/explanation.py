"""Explain a cache miss by comparing a call with the nearest earlier call of its task."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
lazy import difflib

from dunnage.errors import StorageError
from dunnage.storage import get_home
from dunnage_history.files import RecordedFile, decode_files
from dunnage_history.formatting import format_timestamp
from dunnage_history.provenance import HOST_IMAGE_PREFIX, WITHHELD_DIGEST, capture_provenance, get_redactor
from dunnage_history.search import list_candidates, list_search_keys
from dunnage_history.store import CallRow, History
lazy from dunnage.hookspecs import CacheSession, ResolvedCall

_MAX_LISTED_NAMES = 3
_MAX_VALUE_LENGTH = 60
_MISS_REASONS = {
    "expired": "its cache entry expired",
    "unusable": "the content of its cache entry was evicted, or is damaged or no longer fits the output types",
}
_COMPONENT_NAMES = {
    "outputs": "the declared outputs",
    "salt": "the cache's `salt`",
    "version": "the cache's `version_override`",
    "options.resources": "option `resources`: the accelerator",
    "options.mounts": "option `mounts`: a target or the content of a source",
}
_EQUAL_CALL_REASONS = {
    "failed": "an equal call failed",
    "cancelled": "an equal call was cancelled",
    "killed": "the process of an equal call was killed",
}


class Explanation(NamedTuple):
    """Why a call is no cache hit.

    Attributes:
        reasons: One line for each difference from the earlier call, or for another cause.
        earlier_call_id: The id of the nearest earlier call, if the reasons refer to one.
        details: Texts that elaborate on the reasons, such as a diff of the script.
    """

    reasons: list[str]
    earlier_call_id: str | None = None
    details: Sequence[str] = ()

    @property
    def summary(self) -> str:
        """The reasons on one line."""
        return "; ".join(self.reasons)


class _Subject(NamedTuple):
    """What is compared of a call, which need not be recorded."""

    identity: dict[str, str]
    inputs: dict[str, Any]
    files: Sequence[RecordedFile]
    image: str
    image_id: str | None

    @classmethod
    def from_row(cls, row: CallRow) -> _Subject:
        identity = json.loads(row.identity or "{}")
        return cls(identity, json.loads(row.inputs), decode_files(row.input_files), row.image, row.image_id)

    def list_files(self, name: str) -> list[RecordedFile]:
        return [file for file in self.files if file.name == name]


def explain_miss(call: ResolvedCall, session: CacheSession | None, label: str = "") -> Explanation:
    """Explain why the lookup of `session` has missed, for a call that is not recorded. This writes nothing.

    `label` is the label of the call's record. It identifies the earlier call if all the inputs have changed.
    """
    provenance = capture_provenance(call, session, is_hit=False)
    if (identity := provenance.identity) is None:
        return Explanation(["the task is not cached"])
    if provenance.miss_reason:
        return Explanation([_MISS_REASONS[provenance.miss_reason]])
    inputs = json.loads(json.dumps(call.inputs.describe(get_redactor(call)), default=str))
    subject = _Subject(identity, inputs, provenance.input_files, str(call.task.image), call.image.id)
    definition = json.loads(provenance.definition.text)
    try:
        return _explain_subject(_open_history(get_home()), subject, definition, call.task.name, label, None)
    except StorageError as error:
        return Explanation([f"it has no cache entry, and the history is unreadable: {error}"])


def explain_row(history: History, call: CallRow) -> Explanation:
    """Explain why the recorded `call` was no cache hit."""
    if call.cached:
        return Explanation([])
    if call.definition_id is None:
        if call.attempts:
            return Explanation(["it was recorded by an earlier version of Dunnage, without its identity"])
        return Explanation(["it has not started" if call.status == "queued" else "it ended before its cache lookup"])
    if call.identity is None:
        return Explanation(["the task is not cached"])
    if call.miss_reason:
        return Explanation([_MISS_REASONS[call.miss_reason]])
    definition = history.load_document(call.definition_id)
    return _explain_subject(history, _Subject.from_row(call), definition, call.task, call.label, call)


def _explain_subject(
    history: History, subject: _Subject, definition: Any, task: str, label: str, row: CallRow | None
) -> Explanation:
    keys = list_search_keys(task, subject.identity, subject.files)
    candidates = list_candidates(history, task, label, keys, row.queued_at if row else math.inf, row.id if row else "")
    if not candidates:
        return Explanation(["no earlier call of this task is recorded"])
    earlier_row = min(
        candidates, key=lambda candidate: _measure_distance(subject, label, row.run if row else None, candidate)
    )
    if earlier_row.identity is None:
        reason = (
            "the earlier call was not cached"
            if earlier_row.definition_id
            else "no earlier call has a recorded cache key"
        )
        return Explanation([f"it has no cache entry, and {reason}"], earlier_row.id)
    earlier = _Subject.from_row(earlier_row)
    if not (names := _list_differences(subject, earlier)):
        return Explanation([_explain_equal_call(subject, earlier_row, row)], earlier_row.id)
    definitions = history.load_document(earlier_row.definition_id), definition
    reasons, details = [], []
    for name in names:
        reason, detail = _describe_difference(name, earlier, subject, *definitions)
        reasons.append(reason)
        details += [detail] if detail else []
    return Explanation(reasons, earlier_row.id, details)


def _list_differences(subject: _Subject, earlier: _Subject) -> list[str]:
    new, old = subject.identity, earlier.identity
    if ("version" in new) != ("version" in old):  # It replaces the command, the image and the options.
        new, old = (
            {name: digest for name, digest in identity.items() if name.startswith(("inputs.", "version"))}
            for identity in (new, old)
        )
    names = [name for name in new | old if new.get(name) != old.get(name)]
    if "options.env_vars" in names and _are_both_on_host(subject, earlier):  # The image id covers that option.
        return [name for name in names if name != "image"]
    return names


def _are_both_on_host(first: _Subject, second: _Subject) -> bool:
    return all((record.image_id or "").startswith(HOST_IMAGE_PREFIX) for record in (first, second))


def _measure_distance(subject: _Subject, label: str, run_id: str | None, candidate: CallRow) -> tuple[float, ...]:
    """Return a sort key. It prefers the same sample's call in an earlier run to another sample's in this run."""
    earlier = _Subject.from_row(candidate)
    names = _list_differences(subject, earlier)
    input_names = [name.removeprefix("inputs.") for name in names if name.startswith("inputs.")]
    # An edited file is the same argument.
    changed_arguments = {name for name in input_names if subject.inputs.get(name) != earlier.inputs.get(name)}
    return (
        bool(names),
        bool(changed_arguments) and candidate.label != label,
        len(changed_arguments.intersection(file.name for file in subject.files)),
        len(changed_arguments),
        len(names),
        bool(names) and candidate.run == run_id,
        -candidate.queued_at,
    )


def _explain_equal_call(subject: _Subject, earlier: CallRow, row: CallRow | None) -> str:
    if earlier.status in _EQUAL_CALL_REASONS:
        return _EQUAL_CALL_REASONS[earlier.status]
    if earlier.finished_at is None or (row and row.started_at and earlier.finished_at > row.started_at):
        return "an equal call had not finished yet"
    if earlier.entry_id is None:
        return "the result of an equal call could not be stored"
    reason = f"its cache entry of {format_timestamp(earlier.entry_created_at or 0)} was evicted or deleted"
    withheld_names = [name for name, digest in subject.identity.items() if digest == WITHHELD_DIGEST]
    others = [f"`{name.rpartition('.')[2]}`" for name in withheld_names if name != "options.secrets"]
    suffix = f" or of {_join_names(others)}" if others else ""
    return f"the value of a secret{suffix} has changed, or else {reason}" if withheld_names else reason


def _describe_difference(
    name: str, old: _Subject, new: _Subject, old_definition: Any, new_definition: Any
) -> tuple[str, str | None]:
    """Return the reason for the component `name`, and its detail."""
    kind, _, key = name.partition(".")
    if kind == "inputs":
        if name not in old.identity or name not in new.identity:
            return f"input `{key}`: {'added to' if name in new.identity else 'removed from'} the cache key", None
        return f"input `{key}`: {', '.join(_describe_input(key, old, new)) or 'its value'}", None
    if name == "image" and _are_both_on_host(old, new):
        return "image: the host, a program that the command names, or an inherited variable", None
    if name == "image":
        return "image", f"image: {old.image} ({old.image_id}) -> {new.image} ({new.image_id})"
    if name in _COMPONENT_NAMES:
        return _COMPONENT_NAMES[name], None
    if not (old_definition and new_definition):
        return f"option `{key}`" if key else name, None
    if name == "command":
        return _describe_command(old_definition, new_definition)
    old_value, new_value = (definition["options"].get(key) for definition in (old_definition, new_definition))
    if old_value == new_value:
        return f"option `{key}`", None
    if key == "env_vars":
        variables = [
            variable for variable in new_value | old_value if old_value.get(variable) != new_value.get(variable)
        ]
        return f"option `{key}`: {_join_names(variables)}", None
    return f"option `{key}`: {old_value or 'unset'} -> {new_value or 'unset'}", None


def _describe_command(old_definition: Any, new_definition: Any) -> tuple[str, str | None]:
    kind = "script" if new_definition["is_script"] else "command"
    old_lines, new_lines = (definition["command"].splitlines() for definition in (old_definition, new_definition))
    if old_lines == new_lines:
        return f"{kind}: its text is equal, but not a `Flag`, a resource that it names, or its generated code", None
    return kind, "\n".join(difflib.unified_diff(old_lines, new_lines, "earlier", "this call", lineterm=""))


def _describe_input(name: str, old: _Subject, new: _Subject) -> Iterator[str]:
    old_files, new_files = old.list_files(name), new.list_files(name)
    if not old_files and not new_files:
        old_text, new_text = (json.dumps(record.inputs.get(name), ensure_ascii=False) for record in (old, new))
        if old_text != new_text:
            yield _describe_values(old_text, new_text)
        return
    old_names, new_names = ([file.base_name for file in files] for files in (old_files, new_files))
    if len(old_files) == len(new_files) == 1 and old_names != new_names:
        yield f"{old_names[0]} -> {new_names[0]}"
        return
    # Names need not be unique, so a file counts as unchanged if any earlier one has its name and its content.
    old_versions, new_versions = ([(file.base_name, file.digest) for file in files] for files in (old_files, new_files))
    old_name_set, new_name_set, old_version_set = set(old_names), set(new_names), set(old_versions)
    unmatched_names = [version[0] for version in new_versions if version not in old_version_set]
    if changed_names := [file_name for file_name in unmatched_names if file_name in old_name_set]:
        yield f"the content of {_join_names(changed_names)}"
    if added_names := [file_name for file_name in new_names if file_name not in old_name_set]:
        yield f"added {_join_names(added_names)}"
    if removed_names := [file_name for file_name in old_names if file_name not in new_name_set]:
        yield f"removed {_join_names(removed_names)}"
    if not unmatched_names and not removed_names and old_versions != new_versions:
        is_reordered = len(old_files) == len(new_files)
        yield "the order of its files" if is_reordered else f"{len(old_files):,} -> {len(new_files):,} files"


def _describe_values(old_text: str, new_text: str) -> str:
    """Return both texts, each limited to the region where they begin to differ."""
    pairs = enumerate(zip(old_text, new_text, strict=False))
    index = next((index for index, (old, new) in pairs if old != new), min(len(old_text), len(new_text)))
    start = max(index - _MAX_VALUE_LENGTH // 2, 0) if max(len(old_text), len(new_text)) > _MAX_VALUE_LENGTH else 0
    end = start + _MAX_VALUE_LENGTH
    return " -> ".join("…" * bool(start) + text[start:end] + "…" * (len(text) > end) for text in (old_text, new_text))


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


_open_history = lru_cache(maxsize=1)(History)
