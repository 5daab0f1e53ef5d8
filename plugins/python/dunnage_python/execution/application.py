"""Build the zip application that a container runs, and the request that starts it."""

import io
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
lazy import zipfile
lazy from importlib.resources import files

from dunnage import Options
from dunnage.backends import Backend, Request
from dunnage_python.container.protocol import Settings

APPLICATION_FILE = ".dunnage.pyz"
MARKER_TOKEN = os.urandom(8).hex()

# Any version of Python can compile this.
_MAIN_SOURCE = """\
import sys
if sys.version_info < (3, 10):
    sys.exit("The image's python3 is %d.%d. A Python task needs an image with 3.10 or later." % sys.version_info[:2])
from _dunnage.main import main
main(__loader__.get_data("payload"))
"""


class Application:
    """The shipped code of one task, together with the package that runs it in the container.

    Attributes:
        payload: The shipped code.
        is_batched: Whether the function takes and returns lists.
    """

    def __init__(self, payload: bytes, options: Options, *, is_batched: bool) -> None:
        self.payload = payload
        self.is_batched = is_batched
        self._options = options

    def add_to_request(
        self, request: Request, mode: str, input_files: Mapping[str, bytes | None], *, has_own_cgroup: bool = False
    ) -> Request:
        """Return `request` with `input_files` and the application as its files. `mode` is as in `Settings`."""
        options = request.options
        settings = Settings(
            mode=mode,
            inputs=options.input_data_dir,
            outputs=options.output_data_dir,
            # On the host, the paths in the `inputs.json` of a single call are the actual ones.
            declared_inputs=(options if mode == "call" else self._options).input_data_dir,
            declared_outputs=self._options.output_data_dir,
            is_batched=self.is_batched,
            has_workdir=options.workdir is not None,
            has_own_cgroup=has_own_cgroup,
            log_level=logging.root.level,
            marker_token=MARKER_TOKEN,
        )
        *interpreter, _, digest = request.arguments
        arguments = [*interpreter, f"{options.input_data_dir}/{APPLICATION_FILE}", digest, json.dumps(settings)]
        return replace(request, arguments=arguments, files={**input_files, APPLICATION_FILE: self._archive})

    @cached_property
    def _archive(self) -> bytes:
        """It is not compressed, since an image's Python may lack zlib."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("__main__.py", _MAIN_SOURCE)
            archive.writestr("payload", self.payload)
            for module in files("dunnage_python.container").iterdir():
                if module.name.endswith(".py"):
                    archive.writestr(f"_dunnage/{module.name}", module.read_bytes())
        return buffer.getvalue()


def derive_shared_request(request: Request, backend: Backend, scratch: str) -> Request:
    """Return a request like `request` for a container that serves several calls, with no inputs and no job key."""
    options = request.options
    if directories := backend.get_data_directories(scratch):
        workdir = options.workdir
        for declared, actual in zip((options.input_data_dir, options.output_data_dir), directories, strict=True):
            if options.workdir and f"{options.workdir}/".startswith(f"{declared}/"):
                workdir = actual + options.workdir.removeprefix(declared)
        options = replace(options, input_data_dir=directories[0], output_data_dir=directories[1], workdir=workdir)
    return replace(
        request,
        options=options,
        scratch=scratch,
        files={},
        sources=(),
        remote=None,
        job_key="",
        check_inputs=lambda: None,
    )
