"""The check that every container backend must pass, with an image that contains only Python and BusyBox."""

import sys
import uuid
from pathlib import Path

from dunnage import File
from dunnage.errors import ContainerFailed
from dunnage_python import python_task
from tests.support import write_file

PROCESS_IDS = []


def get_process_id():
    if not PROCESS_IDS:
        PROCESS_IDS.append(uuid.uuid4().hex)
    return PROCESS_IDS[0]


def convert_file(source: File) -> tuple[File, str, str]:
    print("converting", source.name)
    Path(source.name).write_text(Path(source).read_text(encoding="ascii").upper())
    return File(source.name), "{}.{}".format(*sys.version_info), get_process_id()


def convert_files(source: list[File]) -> list[tuple[File, str, str]]:
    return [convert_file(item) for item in source]


def check_single_call(directory, version, **options):
    """Return the id of the process that ran the call."""
    result = python_task(local_logs=False, **options)(convert_file).run(
        {"source": write_file(directory / "a.txt", "a")}
    )
    file, actual_version, process_id = result.outputs.values()
    assert (file.name, Path(file).read_text(), actual_version) == ("a.txt", "A", version)
    assert "converting a.txt\n" in result.record.log.read_text()
    return process_id


def check_batch(directory, version, **options):
    """Three items run in one process, and the one that raises fails alone. It needs `only_full_batches`."""
    task = python_task(batch_size=3, local_logs=False, **options)(convert_files)
    items = [{"source": write_file(directory / f"{index}.txt", text)} for index, text in enumerate("aéc")]
    first, error, last = task.map(items, return_exceptions=True)
    assert isinstance(error, ContainerFailed) and "UnicodeDecodeError" in str(error)
    assert [Path(result[0]).read_text() for result in (first, last)] == ["A", "C"]
    assert first[1:] == last[1:] == (version, first[2])
