"""Build the image of a recipe with Apptainer, on a host that has neither Docker nor Podman.

The definition file is constant but for its stages. It runs a script from a mounted directory, which also holds the
sources and the secrets, so Apptainer never parses a user's text, and stores none of that directory in the image.
"""

import hashlib
import os
import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import assert_never

from dunnage import Progress
from dunnage.backends import Bind, ImageMonitor, Redactor, ResolvedImage
from dunnage.errors import DefinitionError, ImageError
from dunnage.storage import Scratch
from dunnage_apptainer import startup
from dunnage_apptainer.flags import format_mount_flag
from dunnage_apptainer.program import Program
from dunnage_images.instructions import Copy, CopyFromMicromamba, Env, Instruction, Run, Workdir
from dunnage_images.plans import StepsPlan

_MOUNT_POINT = "/.dunnage-build"
_ENVIRONMENT_SCRIPT = "/.singularity.d/env/91-environment.sh"
_STEP_MARKER = "dunnage-build-step "
_MAX_LOG_LINES = 2000
# `command -p` finds a utility whatever PATH the recipe has set.
_SCRIPT_PREAMBLE = f"""umask 022
export APT_CONFIG={_MOUNT_POINT}/apt.conf
make_parent() {{ command -p mkdir -p "${{1%/*}}/"; }}
mount_secret() {{ make_parent "$2"; [ ! -e "$2" ] || command -p mv "$2" "$2.dunnage"; command -p ln -s "$1" "$2"; }}
unmount_secret() {{ command -p rm -f "$1"; [ ! -e "$1.dunnage" ] || command -p mv "$1.dunnage" "$1"; }}
"""
# Without subordinate ids, root is the only user of the build, so apt cannot switch to its download user.
_APT_CONFIG = 'APT::Sandbox::User "root";\n'


class RecipeBuild:
    """A recipe's steps, bound to resolved base images and to the current digests of its sources.

    Args:
        bases: The recipe's base, and then the micromamba image if a step needs it.
        base_workdir: The working directory of the recipe's base.

    Attributes:
        digest: A hash of everything that determines the image's content.
        workdir: The working directory of the built image.
    """

    def __init__(self, plan: StepsPlan, bases: Sequence[ResolvedImage], base_workdir: str) -> None:
        self._plan = plan
        self._bases = bases
        self._base_workdir = base_workdir
        self._source_digests = plan.compute_source_digests()
        identity = repr([plan.render_dockerfile([base.id for base in bases]), self._source_digests])
        self.digest = hashlib.sha256(identity.encode()).hexdigest()
        self.workdir = base_workdir
        for instruction, _ in plan.instructions:
            if isinstance(instruction, Workdir):
                self.workdir = os.path.normpath(os.path.join(self.workdir, instruction.path))
            elif isinstance(instruction, Env) and not startup.is_exportable(instruction.name):
                raise DefinitionError(f"Apptainer cannot build an image that sets the variable {instruction.name!r}")

    def build_sif(self, program: Program, sif_path: Path, monitor: ImageMonitor, title: str) -> None:
        """Write the image to `sif_path`. If a step fails, raise ImageError with the build's output in `logs`."""
        self._plan.validate_sources()
        secrets = {secret.id: secret.read_value() for secret in self._plan.secrets}
        redactor = Redactor([*secrets.values(), *self._plan.redacted_values])
        log_lines: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        current_step = ""

        def handle_log_line(raw_line: bytes) -> None:
            nonlocal current_step
            line = redactor.redact(raw_line).decode(errors="replace").rstrip().rpartition("\r")[2]
            line, marker, index = line.partition(_STEP_MARKER)
            if marker and index.isdecimal():
                current_step = str(self._plan.instructions[int(index)][1])
            if line:
                log_lines.append(line)
                monitor.log_message(line)

        monitor.log_message(title)
        with Scratch() as scratch, Progress(title, None, monitor.plugins):
            (directory := Path(scratch.allocate_path())).mkdir()
            mount_flags = list(map(format_mount_flag, self._write_inputs(directory, secrets, program)))
            # Apptainer runs the steps under the host's `fakeroot`, which cannot start in a base with another libc.
            for fakeroot_flags in ([], ["--ignore-fakeroot-command"]):
                arguments = ["build", *fakeroot_flags, *mount_flags, str(sif_path), "image.def"]
                exit_code = program.stream_output(arguments, directory, handle_log_line, monitor.check)
                if not exit_code:
                    return
                if current_step or not any("fakeroot" in line.lower() for line in log_lines):
                    break
        error = ImageError(f"the step {current_step} failed" if current_step else "`apptainer build` failed")
        error.logs = "\n".join(log_lines)
        raise error

    def _write_inputs(self, directory: Path, secrets: Mapping[str, bytes], program: Program) -> list[Bind]:
        """Write the definition file and all that it reads to `directory`, and return the mounts of the build.

        All are writable, because `apptainer build` rejects mounts that differ in their number of fields.
        """
        context = directory / "context"
        self._plan.copy_sources(str(context), self._source_digests)
        for secret_id, value in secrets.items():
            (context / secret_id).write_bytes(value)
        (context / "apt.conf").write_text(_APT_CONFIG)
        (context / "build.sh").write_bytes(os.fsencode("\n".join(self._render_script(context))))
        for index, base in enumerate(self._bases):
            (directory / f"base-{index}").symlink_to(base.reference)
        (directory / "image.def").write_text(self._render_definition(program))
        binds = [Bind(str(context), _MOUNT_POINT, read_only=False)]
        # Apptainer mounts the host's temporary directories, in which a step such as `rm -rf /tmp/*` would delete files.
        for index, target in enumerate(("/tmp", "/var/tmp")):
            (temporary_directory := directory / f"temporary-{index}").mkdir()
            binds.append(Bind(str(temporary_directory), target, read_only=False))
        if base_variables := dict(item.partition("=")[::2] for item in self._bases[0].env):
            exports = startup.format_exports(base_variables)
            bind = startup.write_script(str(directory), startup.IMAGE_ENV_SCRIPT, exports)
            binds.append(Bind(bind.source, bind.target, read_only=False))
        return binds

    def _render_definition(self, program: Program) -> str:
        lines = ["Bootstrap: localimage", "From: base-0"]
        if copies := {item for item, _ in self._plan.instructions if isinstance(item, CopyFromMicromamba)}:
            lines = ["Bootstrap: localimage", "From: base-1", "Stage: micromamba", "", *lines, "Stage: final"]
            lines.append("%files from micromamba")
            lines += [f"{path} {copy.target}/{os.path.basename(path)}" for copy in copies for path in copy.paths]
        lines += ["%setup", f'mkdir -p "${program.variable_prefix}_ROOTFS{_MOUNT_POINT}"']
        return "\n".join([*lines, "%post", f"/bin/sh -e {_MOUNT_POINT}/build.sh", ""])

    def _render_script(self, context: Path) -> Iterator[str]:
        yield _SCRIPT_PREAMBLE
        yield from _render_instruction(Workdir(self._base_workdir), context)
        for index, (instruction, _) in enumerate(self._plan.instructions):
            yield f"echo {_STEP_MARKER}{index}"
            yield from _render_instruction(instruction, context)


def _render_instruction(instruction: Instruction, context: Path) -> Iterator[str]:
    """Yield the shell commands that do what `instruction` does in a Dockerfile."""
    match instruction:
        case Run(script, secrets):
            yield from (f"mount_secret {_MOUNT_POINT}/{secret.id} {_quote_path(secret.path)}" for secret in secrets)
            yield shlex.join(["/bin/sh", "-ec", script])
            yield from (f"unmount_secret {_quote_path(secret.path)}" for secret in secrets)
        case Copy(directory, target, is_single_file):
            name = os.listdir(context / directory)[0] if is_single_file else "."
            yield f"make_parent {_quote_path(target)}"
            yield f"command -p cp -RPfp {shlex.quote(f'{_MOUNT_POINT}/{directory}/{name}')} {_quote_path(target)}"
        case Env(name, literal_parts):
            yield f"export {name}=" + f'"${name}"'.join(map(shlex.quote, literal_parts))
            statement = f"export {name}=" + f'"${name}"'.join(map(startup.quote_word, literal_parts))
            yield f"printf '\\n%s\\n' {shlex.quote(statement)} >>{_ENVIRONMENT_SCRIPT}"
        case Workdir(path):
            yield f"command -p mkdir -p {_quote_path(path)}"
            yield f"cd {_quote_path(path)}"
        case CopyFromMicromamba():
            pass  # The definition file copies these files.
        case _:
            assert_never(instruction)


def _quote_path(path: str) -> str:
    """Quote `path` so that it contains a slash, and is never an option."""
    return shlex.quote(os.path.join(".", path))
