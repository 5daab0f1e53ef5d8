"""Persist a call's output files before its workspace is removed."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from dunnage._staging.outputs.destinations import OutputTransaction, WriteErrorWrapper
from dunnage._staging.outputs.file_system import OUTPUTS, ContainerEntry
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage._system.home import ensure_result_directory
from dunnage._system.scratch import remove_path
from dunnage.storage import LazyContent, Storage, is_remote, to_local_path

type DeferFile = Callable[[str, ContainerEntry, str | None, bool, str | None], LazyContent | None]


class OutputWriter:
    """Writes each output file through the first transaction that accepts it, or `defer_file`, or to a new directory.

    All the files are at their final locations once its `with` block has succeeded. If the block fails, none is.

    Attributes:
        file_names: The name of each output that has a `FileName`.
    """

    def __init__(
        self,
        materializer: FileMaterializer,
        task_name: str,
        output_dir: str | None,
        storage: Storage,
        transactions: Sequence[OutputTransaction] = (),
        defer_file: DeferFile | None = None,
    ) -> None:
        self._defer_file = None if output_dir else defer_file
        self.file_names: Mapping[str, str] = {}
        self._aliases: Mapping[str, str] = {}
        self.materializer = materializer
        self.transactions = transactions
        self.locations: dict[str, list[str]] = {}  # by output
        self._file_system = materializer.file_system
        self._task_name = task_name
        self._output_dir = output_dir
        self._storage = storage
        self._directory = ""
        # By URI. Sidecars are uploaded second, since tools reject an index that is older than its data.
        self._main_uploads: dict[str, ContainerEntry] = {}
        self._sidecar_uploads: dict[str, ContainerEntry] = {}

    def set_alias(self, path: str, output: str, file_name: str | None) -> None:
        """Return container path `path` as `file_name`, in a separate directory so that it collides with no output."""
        self._aliases = {path: f"{OUTPUTS}/{output}.files/{file_name}"} if file_name else {}

    def write(
        self, path: str, entry: ContainerEntry, sidecar: tuple[str, str] | None, *, may_defer: bool, is_temporary: bool
    ) -> str | LazyContent:
        """Write the file at container path `path`, or a `sidecar` by its old and new names. Return its location."""
        old_name, sidecar_name = sidecar or (None, None)
        path = entry.path if ".." in path.split("/") and not sidecar_name else posixpath.normpath(path)
        for transaction in self.transactions:
            if location := transaction.stage_file(path, entry, sidecar_name):
                return location
        alias = self._aliases.get(path)
        alias = f"{posixpath.dirname(alias)}/{sidecar_name}" if alias and sidecar_name else alias
        if may_defer and self._defer_file and (content := self._defer_file(path, entry, old_name, is_temporary, alias)):
            return content
        relative = alias or self._file_system.to_workspace_path(path)
        # An output's name cannot start with a dot, so `.inputs` collides with none.
        relative = relative.removeprefix(OUTPUTS) if relative.startswith(OUTPUTS) else f"/.{relative}"
        if sidecar_name:
            relative = posixpath.join(posixpath.dirname(relative), sidecar_name)
        with WriteErrorWrapper(self._output_dir or "the home directory"):
            self._directory = self._directory or self._create_directory()
            if is_remote(destination := self._directory + relative):
                uploads = self._sidecar_uploads if sidecar_name else self._main_uploads
                uploads.update(self.materializer.list_entries(entry, destination, keep_links=False))
            else:
                self.materializer.materialize(entry, destination, "returned", may_move=True)
        return destination

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        is_committed = False
        try:
            if not error_type:
                self._commit()
                is_committed = True
        finally:
            if not is_committed:
                self._file_system.undo_moves()
            for transaction in self.transactions:
                transaction.reset()
            if not is_committed and self._directory and not is_remote(self._directory):
                remove_path(self._directory)

    def _commit(self) -> None:
        for transaction in self.transactions:
            transaction.prepare()
        for uploads in filter(None, (self._main_uploads, self._sidecar_uploads)):
            self._upload(uploads)
        for transaction in self.transactions:
            transaction.commit()
            self.locations |= transaction.committed_locations

    def _create_directory(self) -> str:
        prefix = re.sub(r"[^\w-]+", "-", self._task_name, flags=re.ASCII)[:60]
        name = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(6).hex()}"
        if self._output_dir and is_remote(self._output_dir):
            return f"{self._output_dir}/{name}"
        parent = to_local_path(self._output_dir) if self._output_dir else ensure_result_directory("outputs")
        self.materializer.ensure_directory(directory := f"{parent}/{name}")
        self.materializer.result_directories.append(directory)
        return directory

    def _upload(self, entries: Mapping[str, ContainerEntry]) -> None:
        remote = self._file_system.remote
        files = {uri: entry for uri, entry in entries.items() if not entry.is_dir}
        empty_directories = {
            uri: entry for uri, entry in entries.items() if entry.is_dir and not self._file_system.list_names(entry)
        }
        if files and remote.upload_files([(entry.path, uri) for uri, entry in files.items()]):
            files = {}
        remote.fetch_files([entry.path for entry in files.values()])
        self._storage.upload([(entry.local_path, uri) for uri, entry in (files | empty_directories).items()])
