"""The implementation of `dunnage shell`: recreate a recorded call's container, with a shell as its command."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dunnage import Mount, Options, Resources, Secret, TypeEngine, runtime
from dunnage.backends import Backend, RemoteInputs, Request, ResolvedImage, Source
from dunnage.errors import ImageError, InputError
from dunnage.storage import Scratch, get_home, is_remote
from dunnage_cli import tell
from dunnage_history.containers import get_fingerprint
from dunnage_history.store import CallRow, History

_MAX_VARIABLE_LENGTH = 30_000  # Linux allows 128 KiB, and a character may take four bytes.
_SHELL_COMMAND = ["sh", "-c", "if command -v bash >/dev/null; then exec bash; fi; exec sh"]


def open_shell(call_id: str, command: Sequence[str], backend_name: str | None) -> int:
    """Run `command`, or a shell if it is empty, with the configuration of a recorded call. Return its exit code."""
    call = History(get_home()).get_call(call_id)
    if call.container is None:
        reason = "it was a cache hit" if call.cached else "it never started"
        raise InputError(f"call {call.id} had no container, because {reason}. Select a call that ran.")
    config, type_engine = json.loads(call.container), TypeEngine.default()
    backend = runtime.connect(backend_name or call.backend, type_engine.plugins).backend
    with Scratch() as scratch, RemoteInputs(type_engine.storage) as remote_inputs:
        workspace = scratch.allocate_path()
        if data_directories := backend.get_data_directories(workspace):
            config = _replace_data_directories(config, data_directories)
        secrets = _read_secrets(config)
        options = Options(
            **config["options"],
            env_vars=frozendict(config["variables"]),
            secrets=tuple(secrets),
            mounts=tuple(Mount(*mount) for mount in config["mounts"]),
            resources=Resources(cpu=call.cpu, memory=call.memory, gpu=config["gpu"], shm=config["shm"]),
        )
        request = Request(
            task=call.task,
            image=_resolve_image(call, backend, options),
            options=options,
            entrypoint=(),
            arguments=command or _SHELL_COMMAND,
            variables={"DUNNAGE_COMMAND": config["command"]} if len(config["command"]) < _MAX_VARIABLE_LENGTH else {},
            files={path: None if text is None else os.fsencode(text) for path, text in config["files"].items()},
            sources=[
                source for fields in config["sources"] if (source := _restore_source(call, fields, remote_inputs))
            ],
            scratch=workspace,
            storage=type_engine.storage,
            secrets=secrets,
        )
        for path, reason in config["left_out"].items():
            tell(f"Warning: input {path} is missing. It was not recorded, because {reason}.")
        if not command:
            tell(f"This is {call.label} in {call.image}, which ran:\n\n{(call.command or '').strip()}\n")
            tell(f"Its inputs are in {options.input_data_dir}. Files that you write are deleted on exit.")
            if request.variables:
                tell('To run it again: eval "$DUNNAGE_COMMAND"')
        return backend.open_shell(request)


def _replace_data_directories(config: dict[str, Any], data_directories: tuple[str, str]) -> Any:
    """Replace the input and output directories throughout `config`.

    A backend without containers uses new ones for each call.
    """
    text = json.dumps(config)
    for option_name, directory in zip(("input_data_dir", "output_data_dir"), data_directories, strict=True):
        text = text.replace(json.dumps(config["options"][option_name])[1:-1], json.dumps(directory)[1:-1])
    return json.loads(text)


def _read_secrets(config: dict[str, Any]) -> dict[Secret, bytes]:
    """Read the current value of each secret, because the history does not store values."""
    secrets = {}
    for fields in config["secrets"]:
        secret = Secret(*fields)
        try:
            secrets[secret] = secret.read()
        except InputError as error:
            tell(f"Warning: {error}")
    return secrets


def _resolve_image(call: CallRow, backend: Backend, options: Options) -> ResolvedImage:
    """Resolve the call's image by id if it still exists, because its tag may now refer to another image."""
    if call.image_id:
        with suppress(ImageError):
            return backend.resolve(call.image_id, replace(options, pull="never"), lambda *_: None)
    image = backend.resolve(call.image, options, lambda *_: None)
    if image.id != call.image_id:
        tell(f"Warning: the call's image no longer exists. Using the current image of {call.image}.")
    return image


def _restore_source(call: CallRow, fields: list[Any], remote_inputs: RemoteInputs) -> Source | None:
    """Return a recorded input file or directory, or None if it is unavailable. Warn if it may have changed."""
    *source_fields, fingerprint = fields
    source = Source(*source_fields)
    try:
        if is_remote(source.location):
            tell(f"Warning: input {source.target} is downloaded again from {source.location}, and may have changed.")
            return replace(source, location=remote_inputs.download([source])[source.location])
        source.validate()
    except InputError as error:
        tell(f"Warning: input {source.target} is unavailable, so it is omitted: {error}")
        return None
    if get_fingerprint(source.location) != fingerprint or _has_newer_entries(source.location, call.started_at or 0):
        tell(f"Warning: input {source.target} has changed since the call: {source.location}")
    return source


def _has_newer_entries(directory: str, timestamp: float) -> bool:
    return any(
        os.lstat(f"{parent}/{name}").st_mtime > timestamp
        for parent, directory_names, file_names in os.walk(directory)
        for name in directory_names + file_names
    )
