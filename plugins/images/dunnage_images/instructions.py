"""The instructions that a recipe's steps consist of, and their Dockerfile form, in which every value is literal."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

__all__ = ["BuildSecret", "Copy", "CopyFromMicromamba", "Env", "Instruction", "Run", "Workdir"]


@dataclass(frozen=True)
class BuildSecret:
    """A value that one instruction can read, and that is stored in no layer.

    Attributes:
        id: The secret's id in the build.
        read_value: Returns the value.
        path: The path at which the value is mounted.
    """

    id: str
    read_value: Callable[[], bytes] = field(repr=False)
    path: str


@dataclass(frozen=True)
class Run:
    """Run `script` with `/bin/sh -e`, with `secrets` mounted."""

    script: str
    secrets: tuple[BuildSecret, ...] = ()

    def render_dockerfile(self) -> str:
        mount_flags = "".join(f"--mount=type=secret,id={secret.id},target={secret.path} " for secret in self.secrets)
        return f"RUN {mount_flags}{_format_json_array('/bin/sh', '-ec', self.script)}"


@dataclass(frozen=True)
class Copy:
    """Copy the contents of `directory`, which is in the build context, into `target`.

    If `is_single_file`, the file is copied to `target` itself, unless that is an existing directory.
    """

    directory: str
    target: str
    is_single_file: bool = False

    def render_dockerfile(self) -> str:
        source = f"{self.directory}/{'*' * self.is_single_file}"
        return "COPY " + _format_json_array(source, re.sub(r"""[\\"'$]""", r"\\\g<0>", self.target))


@dataclass(frozen=True)
class CopyFromMicromamba:
    """Copy the files `paths` from the micromamba image into the directory `target`. All paths are plain words."""

    paths: tuple[str, ...]
    target: str

    def render_dockerfile(self) -> str:
        return f"COPY --from=micromamba {' '.join(self.paths)} {self.target}/"


@dataclass(frozen=True)
class Env:
    """Set the variable `name` to `literal_parts`, joined by its previous value."""

    name: str
    literal_parts: tuple[str, ...]

    def render_dockerfile(self) -> str:
        return f'ENV {self.name}="' + f"${{{self.name}}}".join(map(_escape_double_quoted, self.literal_parts)) + '"'


@dataclass(frozen=True)
class Workdir:
    """Create the directory `path`, and make it the working directory."""

    path: str

    def render_dockerfile(self) -> str:
        return f'WORKDIR "{_escape_double_quoted(self.path)}"'


type Instruction = Run | Copy | CopyFromMicromamba | Env | Workdir


def _escape_double_quoted(text: str) -> str:
    """Escape `text` for a double-quoted Dockerfile argument, in which the engine would expand variables."""
    return re.sub(r'[\\"$]', r"\\\g<0>", text)


def _format_json_array(*arguments: str) -> str:
    return json.dumps(arguments, ensure_ascii=False)
