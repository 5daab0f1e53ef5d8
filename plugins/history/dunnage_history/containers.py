"""Serialize the configuration of a call's container, so that `dunnage shell` can recreate it."""

import json
import os
import shlex
from contextlib import suppress
from typing import Any

from dunnage.errors import InputError
from dunnage.storage import redact_credentials
lazy from dunnage.backends import Request

_MAX_INPUT_BYTES = 1024 * 1024
"""The maximum total size of the recorded input files that Dunnage generated from values."""

_SCALAR_OPTIONS = ("input_data_dir", "output_data_dir", "network", "user", "workdir", "platform")

type Fingerprint = list[int] | None


def get_fingerprint(path: str) -> Fingerprint:
    """Return the inode, size and modification time of `path`, or None if it is not an accessible local path."""
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return [stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns]


def serialize_request(request: Request, fingerprints: list[Fingerprint]) -> dict[str, Any]:
    """Return `request` as JSON data with its secrets redacted. `fingerprints` has one item for each source.

    The keys and the layout of the result are part of the database format.
    """
    options = request.options
    secret_strings = _list_secret_strings(request)

    def redact_secrets(text: str) -> str:
        for secret_string in secret_strings:
            text = text.replace(secret_string, "***")
        return text

    # An input that contains a secret is also in the file of all inputs, with an escaping that depends on that file's
    # format. So if any file contains a secret, all are omitted.
    contents = [content for content in request.files.values() if content]
    contains_secret = any(os.fsencode(secret) in content for secret in secret_strings for content in contents)
    files: dict[str, str | None] = {}
    omission_reasons, remaining_bytes = {}, _MAX_INPUT_BYTES
    for path, content in request.files.items():
        if content and (contains_secret or len(content) > remaining_bytes):
            omission_reasons[path] = "an input held a secret" if contains_secret else "it was too large"
        else:
            files[path] = None if content is None else os.fsdecode(content)
            remaining_bytes -= len(content or b"")
    return {
        "options": {name: value for name in _SCALAR_OPTIONS if (value := getattr(options, name)) is not None},
        "variables": {name: redact_secrets(value) for name, value in {**options.env_vars, **request.variables}.items()},
        "command": shlex.join(map(redact_secrets, request.argv)),
        "secrets": [
            [secret.key, secret.group, secret.mount and os.fspath(secret.mount), secret.as_env_var]
            for secret in options.secrets
        ],
        "mounts": [[os.fspath(mount.source), mount.target, mount.read_only] for mount in options.mounts],
        "gpu": (gpu := options.resources.accelerator) and gpu.quantity,
        "shm": options.resources.shm,
        "files": files,
        "left_out": omission_reasons,
        "sources": [
            [redact_credentials(source.location), source.target, source.is_dir, source.writable, fingerprint]
            for source, fingerprint in zip(request.sources, fingerprints, strict=True)
        ],
    }


def _list_secret_strings(request: Request) -> list[str]:
    """Return the value of each secret, both raw and JSON-escaped, by descending length."""
    values = list(request.secrets.values())
    if not values:  # A request for a cluster backend does not contain the values.
        for secret in request.options.secrets:
            with suppress(InputError):
                values.append(secret.read())
    texts = [os.fsdecode(value) for value in values if value]
    escaped_texts = [json.dumps(text, ensure_ascii=ascii_only)[1:-1] for text in texts for ascii_only in (True, False)]
    return sorted({*texts, *escaped_texts}, key=len, reverse=True)
