"""The entry point of the container's process."""

import json
import os
import sys
from pathlib import Path

from .protocol import ITEMS_FILE, REPORT_FILE, ItemResult, Report, Settings, pack_report, unpack_frame
from .runner import Runner, flush_streams
from .server import serve_requests


def main(payload: bytes) -> None:
    """Run the program in `payload`, as the `Settings` in the last argument specify."""
    settings = Settings(*json.loads(sys.argv[-1]))
    del sys.argv[1:]
    sys.path.append(os.getcwd())  # The image's WORKDIR often contains its application's modules.
    runner = Runner(payload, settings)
    if settings.mode == "serve":
        serve_requests(runner, settings)
        os._exit(0)
    results = _run_call(runner, settings) if settings.mode == "call" else _run_batch(runner, settings)
    flush_streams()
    Path(settings.outputs, REPORT_FILE).write_bytes(pack_report(Report(results)))


def _run_call(runner: Runner, settings: Settings) -> list[ItemResult]:
    """Write each output to its file, as any other command does. The report has only the failure, if there is one."""
    inputs_json = Path(settings.inputs, "inputs.json").read_bytes()
    [result] = runner.run_items([runner.make_item(0, None, inputs_json)])
    for name, content in result.contents.items():
        Path(settings.outputs, name).write_bytes(content)
    if not (result.failure and runner.has_work_files()):
        runner.remove_work_directory()
    return [result._replace(contents={})]


def _run_batch(runner: Runner, settings: Settings) -> list[ItemResult]:
    parts = unpack_frame(Path(settings.inputs, ITEMS_FILE).read_bytes())
    results = runner.run_items([runner.make_item(index, str(index), data) for index, data in enumerate(parts)])
    runner.remove_work_directory()
    return results
