"""One build on one engine: compute its tag, and run it if the engine has no image with that tag."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from dunnage import Progress
from dunnage.backends import ImageMonitor, ResolvedImage
from dunnage.backends.engine import Engine
from dunnage.errors import ImageError
from dunnage.storage import Scratch
from dunnage_images.client import EngineCli, format_image_id
from dunnage_images.dockerignore import DOCKERIGNORE_NAME
from dunnage_images.plans import BuildPlan
from dunnage_images.platforms import PlatformArguments

_LOCAL_REGISTRY = "localhost"  # No engine searches a remote registry for a reference with this host.
_DOCKERFILE_NAME = ".dunnage.Dockerfile"
# The prefix with which Docker's legacy builder, Podman and BuildKit log an instruction.
_STEP_PREFIX = re.compile(r"Step \d+/\d+ : |(\[\d+/\d+\] )?STEP \d+/\d+: |#\d+ \[[^]]*\d+/\d+\] ")
# Under load, older Podman 4 services kill a step at random: https://github.com/containers/podman/issues/17918
_PODMAN_SPURIOUS_KILL_ERROR = "while running runtime: signal: killed"
_MAX_ATTEMPTS = 3


class Build:
    """A plan, bound to resolved base images and to the current digests of its sources.

    Attributes:
        tag: A hash of everything that determines the image's content.
        reference: The image's reference in the engine.
    """

    def __init__(self, plan: BuildPlan, bases: Sequence[ResolvedImage], name: str, platform: str | None) -> None:
        self._plan = plan
        self._bases = bases
        self._platform = platform
        self._source_digests = plan.compute_source_digests()
        self._pinned_references = [f"{_LOCAL_REGISTRY}/dunnage-base:{base.id[:32]}" for base in bases]
        self._dockerfile = plan.render_dockerfile(self._pinned_references, bases[0].user if bases else "")
        identity = repr([self._dockerfile, self._pinned_references, self._source_digests, platform])
        self.tag = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self.reference = f"{_LOCAL_REGISTRY}/{name}:{self.tag}"
        self._current_step = ""

    def build_image(self, engine: Engine, monitor: ImageMonitor) -> None:
        """Build the image and tag it as `reference`."""

        def handle_log_line(line: str) -> None:
            if prefix := _STEP_PREFIX.match(line):
                self._current_step = self._plan.describe_step(line[prefix.end() :])
            monitor.log_message(line)

        def format_error() -> str:
            step = self._current_step
            return f"cannot build {self.reference}" + (f": the step {step} failed" if step else "")

        self._plan.validate_sources()
        get_platform_argument = PlatformArguments(engine, monitor, self._platform).get_value
        dockerfile, uses_platform_arguments = self._plan.expand_dockerfile(self._dockerfile, get_platform_argument)
        secrets = {secret.id: secret.read_value() for secret in self._plan.secrets}
        cli = EngineCli(engine, monitor, [*secrets.values(), *self._plan.redacted_values])
        title = f"Building {self.reference}"
        monitor.log_message(title)
        with Scratch() as scratch, Progress(title, None, monitor.plugins):
            # Pin the bases to the images that `tag` was computed from, in case their original tags change.
            for base, pinned_reference in zip(self._bases, self._pinned_references, strict=True):
                cli.run_command("tag", format_image_id(base), pinned_reference)
            os.mkdir(directory := scratch.allocate_path())
            self._write_context(f"{directory}/context", dockerfile)
            arguments = ["--force-rm", f"--file=context/{_DOCKERFILE_NAME}", f"--tag={self.reference}"]
            arguments += [f"--platform={self._platform}"] if self._platform else []
            for secret_id, value in secrets.items():
                Path(directory, secret_id).write_bytes(value)
                arguments.append(f"--secret=id={secret_id},src={secret_id}")
            arguments.append("context")
            env = {"BUILDKIT_PROGRESS": "plain"}
            # Docker's legacy builder works without buildx, but has no mounts and no platform arguments.
            if "--mount=" in self._dockerfile or uses_platform_arguments:
                env["DOCKER_BUILDKIT"] = "1"
            for attempt in range(1, _MAX_ATTEMPTS + 1):
                try:
                    cli.run_command(
                        "build",
                        *arguments,
                        format_error=format_error,
                        on_line=handle_log_line,
                        cwd=directory,
                        extra_env=env,
                    )
                    return
                except ImageError as error:
                    if attempt == _MAX_ATTEMPTS or not error.logs.endswith(_PODMAN_SPURIOUS_KILL_ERROR):
                        raise
                    monitor.log_message("Podman spuriously killed that step; retrying the build from it")

    def _write_context(self, context_directory: str, dockerfile: str) -> None:
        self._plan.copy_sources(context_directory, self._source_digests)
        # Podman would add an external Dockerfile to the context, so it is written inside and ignored. The user's
        # ignore patterns were already applied to the copy.
        files = {_DOCKERFILE_NAME: dockerfile, DOCKERIGNORE_NAME: f"{_DOCKERFILE_NAME}\n{DOCKERIGNORE_NAME}\n"}
        for name, text in files.items():
            Path(context_directory, name).unlink(missing_ok=True)  # It may be a symlink to the user's file.
            Path(context_directory, name).write_text(text, "utf-8", "surrogateescape")
