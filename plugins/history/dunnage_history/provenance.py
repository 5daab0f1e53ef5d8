"""Capture what determined a call's result: its definition, its identity and its files. Nothing here hashes a file."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary
lazy import shlex

from dunnage.errors import InputError
from dunnage.storage import redact_credentials
from dunnage_history.files import RecordedFile, record_file, resolve_location
lazy from dunnage import CallRecord
lazy from dunnage.backends import Redactor, Request
lazy from dunnage.command import expand_command
lazy from dunnage.hookspecs import CacheSession, PlannedInput, ResolvedCall, TaskDefinition
lazy from dunnage_state import CacheLookup, DescribableSession, EntryDescription

WITHHELD_DIGEST = "secret"
"""Replaces the digest of a component that contains a secret, since a digest would allow guessing a weak one."""

HOST_IMAGE_PREFIX = "host "
"""Starts an image id of the host backend: `host NAME DIGEST`. The digest covers programs and `env_vars`."""

_DIGEST_LENGTH = 16
_MAX_SCANNED_FILE_BYTES = 64 * 1024
_MAX_COMMAND_LENGTH = 8000
_CREDENTIAL_NAME = re.compile(r"secret|token|passw|credential|key\b|auth\b", re.IGNORECASE)
_MIN_CREDENTIAL_LENGTH = 6


class Document(NamedTuple):
    """JSON text that many calls share, and that is stored once."""

    id: str
    text: str

    @classmethod
    def create(cls, data: object) -> Document:
        """Return a document whose id is a digest of `data`."""
        text = json.dumps(data)
        return cls(_hash_text(text), text)


class Provenance(NamedTuple):
    """Plain data about a resolved call. It keeps no lazy file alive. What the history stores is derived on demand.

    Attributes:
        definition: The task's `command` and those of its `options` that are text.
        input_files: The files and directories among its inputs.
        lookup: The state of its cache session, or None if it is not cached.
        withheld_names: The components of its cache key that depend on a secret.
        is_hit: Whether it was a cache hit.
    """

    definition: Document
    input_files: Sequence[RecordedFile]
    lookup: CacheLookup | None
    withheld_names: Collection[str]
    is_hit: bool

    @property
    def identity(self) -> dict[str, str] | None:
        """A digest for each component of the cache key, or None if the call is not cached."""
        if self.lookup is None:
            return None
        return {
            name: WITHHELD_DIGEST if name in self.withheld_names else digest[:_DIGEST_LENGTH]
            for name, digest in self.lookup.components.items()
        }

    @property
    def miss_reason(self) -> str | None:
        """`expired` or `unusable` if the cache had an entry, and the call was no hit."""
        if self.is_hit or not (self.lookup and self.lookup.found):
            return None
        return "expired" if self.lookup.is_expired else "unusable"

    @property
    def entry(self) -> EntryDescription | None:
        """The cache entry that it hit or stored."""
        return self.lookup and (self.lookup.stored or (self.lookup.found if self.is_hit else None))


def capture_provenance(call: ResolvedCall, cache: CacheSession | None, *, is_hit: bool) -> Provenance:
    """Return the provenance of `call`, from what its session `cache` has already computed."""
    lookup = cache.describe_lookup() if cache and isinstance(cache, DescribableSession) else None
    withheld_names = _list_secret_components(call) if lookup and call.task.options.secrets else ()
    input_files = _list_input_files(call, lookup, withheld_names) if call.inputs.sources else ()
    return Provenance(_get_definition(call), input_files, lookup, withheld_names, is_hit)


def capture_output_files(record: CallRecord, entry: EntryDescription | None) -> list[RecordedFile]:
    """Return the current state of the files that a finished call returned or published."""
    files = {}
    for name, locations in record.output_locations.items():
        for location in locations:
            digest = entry.get_file_digest(location) if entry else None
            file = record_file(name, location if digest else resolve_location(location), digest, is_lazy=bool(digest))
            files[file.location] = file
    return list(files.values())


def format_expanded_command(call: ResolvedCall, request: Request) -> str:
    """Return the command with the values of its placeholders, for display."""
    options = call.task.options  # Those of `request` have the host backend's temporary directories.
    if request.options.resources is not options.resources:
        options = replace(options, resources=request.options.resources)
    text = get_redactor(call).redact_text(expand_command(call.task, call.inputs, options) or shlex.join(request.argv))
    return text[:_MAX_COMMAND_LENGTH] + "…" * (len(text) > _MAX_COMMAND_LENGTH)


def get_redactor(call: ResolvedCall) -> Redactor:
    """Return a redactor for the secrets of `call`."""
    return _create_redactor(read_secret_values(call))


def read_secret_values(call: ResolvedCall) -> tuple[bytes, ...]:
    """Return the values of the secrets of `call` that this process can read."""
    values = list(call.secrets.values())
    for secret in () if values else call.task.options.secrets:  # A call on a cluster backend lacks the values.
        with suppress(InputError):
            values.append(secret.read())
    return tuple(values)


def list_program_arguments(secret_values: Iterable[bytes]) -> list[str]:
    """Return `sys.argv` without `secret_values`, and without the values of flags and variables named as credentials."""
    credentials = [
        os.fsencode(value)
        for name, value in os.environ.items()
        if _CREDENTIAL_NAME.search(name) and len(value) >= _MIN_CREDENTIAL_LENGTH
    ]
    redactor, arguments, follows_credential_flag = Redactor([*secret_values, *credentials]), [], False
    for argument in sys.argv:
        name, separator, _ = argument.partition("=")
        is_credential = bool(_CREDENTIAL_NAME.search(name))
        text = "***" if follows_credential_flag else f"{name}=***" if separator and is_credential else argument
        arguments.append(redact_credentials(redactor.redact_text(text)))
        follows_credential_flag = is_credential and not separator and argument.startswith("-")
    return arguments


def _list_input_files(
    call: ResolvedCall, lookup: CacheLookup | None, withheld_names: Iterable[str]
) -> list[RecordedFile]:
    tracker = call.inputs.tracker
    scratch_paths = set(map(os.path.realpath, tracker.scratch_paths))  # These hold in-memory values.
    files = {}
    for name, planned in call.inputs.items():
        digests = lookup.file_digests if lookup and f"inputs.{name}" not in withheld_names else {}
        for source in planned.sources:
            if (location := source.location) in scratch_paths:
                continue
            digest = digests.get(source.target)
            if not (digest is None or isinstance(digest, str)):
                digest = _hash_text(json.dumps(digest, default=str))
            version = None if source.is_dir or source.content else tracker.versions.get((location, source.writable))
            if version:
                file = RecordedFile(name, location, version.status.st_size, version.status.st_mtime_ns, digest)
            else:
                file = record_file(name, location, digest, is_lazy=bool(source.content))
            files[name, location] = file
    return list(files.values())


def _list_secret_components(call: ResolvedCall) -> set[str]:
    """Return the names of the components whose digests depend on the value of a secret."""
    redactor, task = get_redactor(call), call.task
    data: dict[str, Any] = {f"options.{name}": value for name, value in task.options.cache_key.items()}
    data |= {"command": task.tokens, "options.backend_options": call.backend_options, "salt": task.options.cache.salt}
    texts = {name: json.dumps(value, default=repr) for name, value in data.items()}
    names = {name for name, text in texts.items() if redactor.redact_text(text) != text}
    names |= {f"inputs.{name}" for name, planned in call.inputs.items() if _contains_secret(planned, redactor)}
    if any(_file_contains_secret(os.fspath(mount.source), redactor) for mount in task.options.mounts):
        names.add("options.mounts")
    if "options.env_vars" in names and call.image.id.startswith(HOST_IMAGE_PREFIX):
        names.add("image")
    return names | {"options.secrets"}


def _contains_secret(planned: PlannedInput, redactor: Redactor) -> bool:
    return any(content and redactor.redact(content) != content for content in planned.files.values()) or any(
        _file_contains_secret(source.location, redactor) for source in planned.sources
    )


def _file_contains_secret(path: str, redactor: Redactor) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_SCANNED_FILE_BYTES:
            with open(path, "rb") as file:
                return redactor.redact(content := file.read()) != content
    return False


def _get_definition(call: ResolvedCall) -> Document:
    task = call.task
    if (definition := _definitions.get(task)) is None:
        redactor = get_redactor(call)
        options: dict[str, str | Mapping[str, str]] = {
            name: redactor.redact_text(str(value))
            for name, value in task.options.cache_key.items()
            if isinstance(value, str | int | float)
        }
        options["env_vars"] = {name: redactor.redact_text(value) for name, value in task.options.env_vars.items()}
        command = redactor.redact_text(task.script.strip() if task.script else shlex.join(task.tokens))
        definition = Document.create({"command": command, "is_script": bool(task.script), "options": options})
        _definitions[task] = definition
    return definition


@lru_cache(maxsize=16)
def _create_redactor(secret_values: tuple[bytes, ...]) -> Redactor:
    return Redactor(secret_values)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


_definitions: WeakKeyDictionary[TaskDefinition, Document] = WeakKeyDictionary()
