"""Write the results of a fake as a container would, and pass them to the task's output destinations."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dunnage._execution.steps import PlannedCall
from dunnage._staging.inputs.placement import validate_file_name
from dunnage._staging.inputs.plan import ScratchRelocation
from dunnage._staging.outputs.destinations import OutputTransaction
from dunnage._staging.outputs.file_system import OUTPUTS, ContainerFileSystem
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage._types.relocation import get_location
from dunnage._types.sidecars import Sidecars, list_renamed_sidecars
from dunnage.errors import NoTransformerError, OutputError
from dunnage.storage import Dir, File, Reference, is_remote, to_local_path
from dunnage.storage._locations import get_base_name, get_sibling_location
from dunnage.types._output_files import OutputFiles


@contextmanager
def begin_transactions(call: PlannedCall, label: str) -> Iterator[list[OutputTransaction]]:
    """Reserve the targets of `call`, and raise if one cannot be written."""
    with ExitStack() as cleanup:
        transactions = []
        for option, targets in call.targets.items():
            transactions.append(transaction := call.task.destinations[option].begin(targets, call.inputs, label, None))
            cleanup.callback(transaction.close)
            transaction.check_writable()
        yield transactions


def publish_outputs(
    call: PlannedCall, outputs: Mapping[str, Any], transactions: Sequence[OutputTransaction]
) -> dict[str, Any]:
    """Write each of `outputs` that has a target or a `FileName`. Return `outputs`, with those files relocated."""
    task, scratch, results = call.task, call.inputs.scratch, dict(outputs)
    file_names = task.command.render_file_names(call.inputs)
    names = [name for name in outputs if any(name in targets for targets in (file_names, *call.targets.values()))]
    if not names:
        return results
    os.makedirs(f"{(root := scratch.allocate_path())}/{OUTPUTS}")
    file_system = ContainerFileSystem(root, {task.options.output_data_dir: OUTPUTS})
    materializer = FileMaterializer(file_system)
    writer = OutputWriter(materializer, task.name, task.options.output_dir, task.engine.storage, transactions)
    with writer, OutputFiles(writer, scratch):
        for name in (name for name in names if outputs[name] is not None):
            output = _WorkspaceOutput(call, name, file_system)
            output.write_value(outputs[name])
            writer.set_alias(output.path, name, file_names.get(name))
            with ExitStack() as stack:
                for transaction in transactions:
                    stack.enter_context(transaction.stage_output(name, output.path, materializer))
                results[name] = output.relocate_value(outputs[name])
    return results


class _WorkspaceOutput(ScratchRelocation):
    """One output in the output directory of `file_system`.

    Attributes:
        path: Its container path.
    """

    def __init__(self, call: PlannedCall, name: str, file_system: ContainerFileSystem) -> None:
        super().__init__(call.inputs.scratch, set())
        self.path = f"{file_system.output_directory}/{name}"
        self._task, self._name, self._file_system = call.task, name, file_system
        self._file_transformer: TypeTransformer[Any] | None = None
        self._data: Any = None
        self._keys: Iterator[str] = iter(())

    def write_value(self, value: Any) -> None:
        local_path = self._to_local_path(self.path)
        try:
            transformer = self._task.engine.transformer(self._task.interface.outputs[self._name]).variant_for(value)
        except NoTransformerError:  # The class is constructed from text, or by a converter.
            local_path.write_text(str(value), "utf-8")
            return
        if transformer.form in (ContainerForm.FILE, ContainerForm.FILES):
            if transformer.form is ContainerForm.FILES:
                local_path.mkdir()
                self._keys = iter(value if isinstance(value, Mapping) else ())
            self._file_transformer = transformer
            with self:
                self._data = transformer.to_json(value)
        elif transformer.form is ContainerForm.BYTES:
            local_path.write_bytes(value)
        else:
            with ScratchRelocation(self._scratch, set()):
                is_text = transformer.form is ContainerForm.TEXT
                text = transformer.to_text(value) if is_text else json.dumps(transformer.to_json(value))
            local_path.write_text(text, "utf-8")

    def relocate_value(self, value: Any) -> Any:
        """Return `value` with its files at the locations that the active relocation chooses."""
        return self._file_transformer.from_json(self._data) if self._file_transformer else value

    def move(self, reference: Reference) -> str:
        return self.move_with_sidecars(reference, None)

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars | None) -> str:
        location = get_location(reference)
        path = self._choose_path(name := get_base_name(location))
        self._copy(reference, self._to_local_path(path))
        for old_name, new_name, _ in list_renamed_sidecars(sidecars, name, get_base_name(path)):
            sidecar = File(get_sibling_location(location, old_name)).bind(reference.storage)
            if sidecar.exists_sync():
                self._copy(sidecar, self._to_local_path(path).with_name(new_name))
        return path

    def _choose_path(self, file_name: str) -> str:
        if self._to_local_path(self.path).is_dir():
            path = f"{self.path}/{validate_file_name(next(self._keys, file_name))}"
            if self._to_local_path(path).exists():
                raise OutputError(f"the fake of task {self._task.name!r} returned two files named {file_name!r}")
            return path
        if self._task.output_reader.declared[self._name].glob:
            self._to_local_path(self.path).mkdir()
            self.path += f"/{file_name}"
        else:
            self.path += "".join(Path(file_name).suffixes)
        return self.path

    def _copy(self, reference: Reference, destination: Path) -> None:
        location = get_location(reference)
        if is_remote(location) and isinstance(reference, File | Dir):
            reference.download_sync(destination)
        elif os.path.isdir(source := to_local_path(location)):
            shutil.copytree(source, destination)
        elif os.path.exists(source):
            shutil.copy2(source, destination)
        else:
            raise OutputError(f"the fake of task {self._task.name!r} returned {location}, which does not exist")

    def _to_local_path(self, path: str) -> Path:
        return Path(self._file_system.root, self._file_system.to_workspace_path(path))
