"""Converts values between the Flyte SDK and a Dunnage task."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import flyte.io
import flyte.types
from flyteidl2.core import literals_pb2, types_pb2

from dunnage import ContainerTask, DataFrame, Dir, File
from dunnage.errors import TypeTransformerFailedError
from dunnage.storage import Reference, is_remote, to_local_path
from dunnage.types import Relocation, Sidecars, get_location
from dunnage_flyteidl.literal_types import type_to_proto
from dunnage_flyteidl.literals import literal_from_proto, literal_to_proto

_SDK_CLASSES: dict[Any, Any] = {File: flyte.io.File, Dir: flyte.io.Dir, DataFrame: flyte.io.DataFrame}


class TaskTypeTransformer(flyte.types.TypeTransformer[Any]):
    """`Annotated` metadata that makes the SDK convert one input or output with the task's type engine."""

    def __init__(self, task: ContainerTask[..., Any], python_type: Any) -> None:
        super().__init__("Dunnage", python_type, enable_type_assertions=False)
        self._task = task

    def get_literal_type(self, t: Any) -> types_pb2.LiteralType:
        return type_to_proto(self._task.engine.to_literal_type(self.python_type))

    async def to_literal(self, python_val: Any, python_type: Any, expected: Any) -> literals_pb2.Literal:
        uploader = _SdkUploader(asyncio.get_running_loop())

        def convert_value() -> literals_pb2.Literal:
            with uploader:
                return literal_to_proto(self._task.engine.to_literal(convert_from_sdk(python_val), self.python_type))

        return await asyncio.to_thread(convert_value)

    async def to_python_value(self, lv: literals_pb2.Literal, expected_python_type: Any) -> Any:
        engine = self._task.engine
        return await asyncio.to_thread(
            lambda: convert_to_sdk(engine.to_python_value(literal_from_proto(lv), self.python_type))
        )


class _SdkUploader(Relocation):
    """Uploads local files through the SDK, which has the cluster's credentials and handles local runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._uris_by_path: dict[str, str] = {}

    def move(self, reference: Reference) -> str:
        location = get_location(reference)
        if is_remote(location):
            return location
        path = to_local_path(location)
        if path not in self._uris_by_path:
            self._uris_by_path[path] = asyncio.run_coroutine_threadsafe(_upload_path(path), self._loop).result()
        return self._uris_by_path[path]

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars) -> str:
        uri = self.move(reference)
        # The SDK derives each upload's URI from its content, so it cannot upload two files to one directory.
        location = get_location(reference)
        if not is_remote(location) and uri != (path := to_local_path(location)) and sidecars.find_paths(path):
            raise TypeTransformerFailedError(
                f"the Flyte SDK would upload {path} without its sidecars. Upload them all to a store and pass the URI."
            )
        return uri


async def _upload_path(path: str) -> str:
    sdk_class: Any = flyte.io.Dir if os.path.isdir(path) else flyte.io.File
    engine = flyte.types.TypeEngine
    literal = await engine.to_literal(await sdk_class.from_local(path), sdk_class, engine.to_literal_type(sdk_class))
    return str(literal.scalar.blob.uri)


def convert_to_sdk(value: Any) -> Any:
    """Replace Dunnage's File, Dir and DataFrame in `value` with the SDK's, which other Flyte tasks accept."""
    return _map_leaves(value, _convert_item_to_sdk)


def convert_from_sdk(value: Any) -> Any:
    """Replace the SDK's File, Dir and DataFrame in `value` with Dunnage's."""
    return _map_leaves(value, _convert_item_from_sdk)


def _convert_item_to_sdk(item: Any) -> Any:
    return _SDK_CLASSES[type(item)](**asdict(item)) if type(item) in _SDK_CLASSES else item


def _convert_item_from_sdk(item: Any) -> Any:
    if isinstance(item, flyte.io.DataFrame):
        return DataFrame(item.uri, item.format, item.hash) if item.uri else DataFrame.from_local_sync(item.val)
    if isinstance(item, flyte.io.File | flyte.io.Dir):
        return (File if isinstance(item, flyte.io.File) else Dir)(item.path, item.name, item.format, item.hash)
    return item


def _map_leaves(value: Any, convert_item: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _map_leaves(item, convert_item) for key, item in value.items()}
    return [_map_leaves(item, convert_item) for item in value] if type(value) is list else convert_item(value)
