"""Recognize the failures that a change to the task's options would fix."""

import re

from dunnage._execution.request import Request
from dunnage.errors import ContainerFailed

_MISSING_PYTHON = r"(?i)\bpython3\W{1,4}(executable file |command )?not found|No such file or directory: 'python3'"


def add_remedies(error: Exception, request: Request) -> None:
    """If `error` is a ContainerFailed, append a line to its message for each option that may have caused it."""
    if not isinstance(error, ContainerFailed):
        return
    lines = list(error.args)
    # A mount point cannot be renamed or deleted, and a file below a read-only one cannot be changed.
    messages = [line for line in error.logs.splitlines() if re.search("(?i)resource busy|read-only file system", line)]
    words = set(re.findall(r"[\w.+-]+", " ".join(messages)))
    targets = [source.target.split("/") for source in request.sources if not source.writable]
    if names := {parts[0].removesuffix(".files") for parts in targets if words & {parts[0], parts[-1]}}:
        lines.append(f"Inputs are read-only. To move, change or delete one, set writable_inputs={sorted(names)}.")
    if (error.exit_code or 0) > 125 and re.search(_MISSING_PYTHON, f"{error.args[0]}\n{error.logs}"):
        lines.append("The image has no python3 on its PATH. Use one that has, such as Image.from_debian_base().")
    for name, value in request.options.env_vars.items():
        if re.search(rf"\$\{{?{re.escape(name)}\b", value):
            lines.append(
                f'env_vars does not expand ${name}. Instead, write `export {name}="...${name}"` in the script.'
            )
    error.args = ("\n".join(lines),)
