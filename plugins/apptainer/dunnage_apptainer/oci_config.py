"""Read an image's ENTRYPOINT, CMD, ENV and WORKDIR from its OCI configuration and its runscript."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from dunnage.backends import compute_portable_id
from dunnage_apptainer.program import Program

_JSON_OBJECT_ID = re.compile(r"^(\d+) .*\|JSON\.Generic", re.MULTILINE)
_QUOTED_ARGUMENT = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_COMMENT_LINE = re.compile(r"^\s*#.*", re.MULTILINE)
_ARGUMENT_REFERENCE = re.compile(r"\$\{?[@*1]")
_RUNSCRIPT_PATH = "/.singularity.d/runscript"
_GENERATED_RUNSCRIPT_PREFIX = "#!/bin/sh\nOCI_ENTRYPOINT="
_FIELD_BY_RUNSCRIPT_VARIABLE = {"OCI_ENTRYPOINT": "Entrypoint", "OCI_CMD": "Cmd"}


def read_sif_config(program: Program, sif_path: Path) -> dict[str, Any] | None:
    """Return the complete configuration, or None if the SIF was not converted from an OCI image."""
    for object_id in _JSON_OBJECT_ID.findall(program.check_output("sif", "list", str(sif_path))):
        document: dict[str, Any] = json.loads(program.check_output("sif", "dump", object_id, str(sif_path)))
        if "data" not in document:  # The object with that key is Apptainer's metadata.
            return document
    return None


def read_portable_id(layout_directory: Path) -> str:
    """Return the portable id of the only image in an OCI layout, such as Apptainer's blob cache, or else ""."""

    def read_blob(descriptor: dict[str, Any]) -> Any:
        return json.loads((layout_directory / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes())

    try:
        [descriptor] = json.loads((layout_directory / "index.json").read_bytes())["manifests"]
        return compute_portable_id(read_blob(read_blob(descriptor)["config"]))
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return ""


def read_sif_runscript(program: Program, sif_path: Path) -> str:
    """Return the script that `apptainer run` executes."""
    document = json.loads(program.check_output("inspect", "--json", "--runscript", str(sif_path)))
    return str(document["data"]["attributes"].get("runscript", ""))


def read_sandbox_runscript(sandbox_directory: Path) -> str:
    """Return the script that `apptainer run` executes."""
    runscript = sandbox_directory / _RUNSCRIPT_PATH.lstrip("/")
    return runscript.read_text(errors="surrogateescape") if runscript.is_file() else ""


def parse_generated_runscript(text: str) -> dict[str, Any]:
    """Return the ENTRYPOINT and CMD in a runscript that Apptainer generated from an OCI image, or else {}."""
    config = {}
    if text.startswith(_GENERATED_RUNSCRIPT_PREFIX):
        lexer = shlex.shlex(text.partition("\n")[2], posix=True)
        lexer.whitespace_split = True
        for variable, field in _FIELD_BY_RUNSCRIPT_VARIABLE.items():
            value = (lexer.get_token() or "").removeprefix(f"{variable}=")
            config[field] = [re.sub(r"\\(.)", r"\1", argument) for argument in _QUOTED_ARGUMENT.findall(value)]
    return config


def parse_custom_runscript(text: str) -> dict[str, Any]:
    """Return the ENTRYPOINT and CMD that are equivalent to a definition file's %runscript, or {} if there is none.

    It replaces both fields of the base. It is the ENTRYPOINT if it reads its arguments, and otherwise the CMD.
    """
    code = _COMMENT_LINE.sub("", text).strip()
    if not code or text.startswith(_GENERATED_RUNSCRIPT_PREFIX):
        return {}
    if _ARGUMENT_REFERENCE.search(code):
        return {"Entrypoint": [_RUNSCRIPT_PATH], "Cmd": []}
    return {"Entrypoint": [], "Cmd": [_RUNSCRIPT_PATH]}
