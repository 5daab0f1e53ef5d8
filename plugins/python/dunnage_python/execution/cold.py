"""Run a group of items in a new container, on any backend."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace

from dunnage.backends import Backend, Handle, OneShotEvent, Outcome, Request
from dunnage.errors import ContainerFailed, OutputError
from dunnage.hookspecs import ContainerFileSystem
from dunnage.storage import Scratch, read_file, walk
from dunnage_python.container.protocol import ITEMS_FILE, REPORT_FILE, Report, pack_frame, unpack_report
from dunnage_python.execution.application import Application, derive_shared_request
from dunnage_python.execution.item_group import ItemGroup
from dunnage_python.execution.items import ItemHandle

type Steps[R] = Generator[OneShotEvent, None, R]
type Ending = tuple[Outcome, Report | None]
"""A container's outcome and, unless it crashed, its report."""


def run_in_new_container(group: ItemGroup, backend: Backend, application: Application) -> Steps[Ending]:
    """Yield the events of `Handle.start`, and return the `Ending`. The items take their output directories."""
    with Scratch() as scratch:
        request = _merge_requests(group.items, backend, application, scratch.allocate_path())
        with closing(backend.prepare(request)) as handle, group.stop_with(handle.stop):
            yield from handle.start(group)
            outcome = handle.run(group)
            if outcome.exit_code or outcome.oom_killed or group.is_stopped():
                return outcome, None
            directory = request.options.output_data_dir
            report = read_report(handle.open_file_system({directory: "outputs"}), request.task, len(group.items))
            for index, (item, result) in enumerate(zip(group.items, report.results if report else (), strict=False)):
                if result.has_files:
                    item.take_output_directory(_fetch_directory(handle, directory, str(index)))
            return outcome, report


def read_report(file_system: ContainerFileSystem, task_name: str, item_count: int) -> Report | None:
    """Return the report in a container's output directory, or None if there is none."""
    try:
        entry = file_system.resolve(file_system.to_absolute_path(REPORT_FILE))
    except OutputError:
        return None
    return parse_report(read_file(file_system.fetch_file(entry), entry.status.st_size), task_name, item_count)


def parse_report(frame: bytes, task_name: str, item_count: int) -> Report:
    try:
        return unpack_report(frame, item_count)
    except ValueError as error:
        raise ContainerFailed(f"task {task_name!r} sent an invalid report: {error}") from None


def _merge_requests(items: Sequence[ItemHandle], backend: Backend, application: Application, scratch: str) -> Request:
    """The files of each item are in a subdirectory that is named after its index."""
    requests = [item.request for item in items]
    files: dict[str, bytes | None] = {
        ITEMS_FILE: pack_frame([request.files["inputs.json"] or b"" for request in requests])
    }
    sources = []
    for index, request in enumerate(requests):
        if directories := [f"{index}/{path}" for path, content in request.files.items() if content is None]:
            files |= dict.fromkeys([str(index), *directories])
        sources += [replace(source, target=f"{index}/{source.target}") for source in request.sources]
    shared_request = replace(derive_shared_request(requests[0], backend, scratch), sources=sources)
    return application.add_to_request(shared_request, "batch", files)


def _fetch_directory(handle: Handle, output_directory: str, name: str) -> str:
    """Download what a cluster backend has left as placeholders, and return the directory's local path."""
    path = f"{handle.workspace.outputs}/{name}"
    if not os.path.islink(path):
        file_names = [relative for relative, entry in walk(path) if entry.is_file(follow_symlinks=False)]
        handle.fetch_files([f"{output_directory}/{name}/{relative}" for relative in file_names])
    return path
