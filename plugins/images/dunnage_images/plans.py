"""The input of one `docker build`: a user's Dockerfile, or one that is generated from a recipe's steps."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from dunnage import Image, ImageStep
from dunnage.errors import DefinitionError, ImageError
from dunnage_images.dockerfile import BaseReference, DockerfileParser
from dunnage_images.expansion import VariableLookup
from dunnage_images.instructions import BuildSecret
from dunnage_images.sources import Source
from dunnage_images.steps import MICROMAMBA_IMAGE, StepRenderer

__all__ = ["StepsPlan"]


class BuildPlan(ABC):
    """A Dockerfile and its inputs.

    Attributes:
        sources: The local files, keyed by the directory of the build context that they are copied to.
        secrets: The secrets that its instructions mount.
        redacted_values: Further values to remove from the build log.
    """

    sources: Mapping[str, Source]
    secrets: Sequence[BuildSecret] = ()
    redacted_values: Sequence[bytes] = ()

    @abstractmethod
    def get_base_references(self, get_platform_argument: VariableLookup) -> list[BaseReference]:
        """Return the references of the images that the Dockerfile reads."""

    @abstractmethod
    def render_dockerfile(self, pinned_references: Sequence[str] = (), base_user: str = "") -> str:
        """Return the Dockerfile. It may use `pinned_references` for its bases. `base_user` is the first base's USER."""

    def expand_dockerfile(self, text: str, get_platform_argument: VariableLookup) -> tuple[str, bool]:
        """Return the rendered `text` as the engine gets it, and whether it uses an argument such as TARGETARCH."""
        return text, False

    def compute_source_digests(self) -> dict[str, str]:
        """Return the current digest of each of `sources`."""
        return {directory: source.compute_digest() for directory, source in self.sources.items()}

    def copy_sources(self, context_directory: str, expected_digests: Mapping[str, str]) -> None:
        """Create `context_directory` with a copy of `sources`. Raise ImageError if one no longer has its digest."""
        for directory, source in self.sources.items():
            if source.copy_to(os.path.join(context_directory, directory)) != expected_digests[directory]:
                raise ImageError(f"the image's source {source.path} changed while it was being read. Retry the call.")
        os.makedirs(context_directory, exist_ok=True)

    def validate_sources(self) -> None:
        """Raise ImageError if a source must not be copied into the image."""
        return

    def describe_step(self, instruction: str) -> str:
        """Return the user's step that generated `instruction`, which is given as it appears in the build log."""
        return instruction


class DockerfilePlan(BuildPlan):
    """A user's Dockerfile, with its directory as the build context."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self.sources = {"": Source(os.path.dirname(path), is_directory=True, dockerfile=path)}

    def render_dockerfile(self, pinned_references: Sequence[str] = (), base_user: str = "") -> str:
        return self._path.read_text("utf-8-sig", "surrogateescape")

    def get_base_references(self, get_platform_argument: VariableLookup) -> list[BaseReference]:
        try:
            return DockerfileParser(self.render_dockerfile(), get_platform_argument).find_base_references()
        except ValueError as error:
            raise ImageError(f"cannot determine the base images of {self._path}: {error}") from None

    def expand_dockerfile(self, text: str, get_platform_argument: VariableLookup) -> tuple[str, bool]:
        parser = DockerfileParser(text, get_platform_argument)
        return parser.render_expanded(), parser.uses_platform_arguments


class StepsPlan(BuildPlan):
    """A recipe's steps on top of one base image.

    Attributes:
        base_references: The base, and then the micromamba image if a step needs it.
        instructions: Each instruction, with the step that it belongs to.
    """

    def __init__(self, base: str, steps: Sequence[ImageStep]) -> None:
        renderers = [StepRenderer(step, step_number) for step_number, step in enumerate(steps, 1)]
        self._steps = steps
        self.base_references = [base, MICROMAMBA_IMAGE] if any(step.kind == "conda" for step in steps) else [base]
        self.instructions = [
            (instruction, renderer.step) for renderer in renderers for instruction in renderer.render_instructions()
        ]
        self.sources = {renderer.source_directory: renderer.source for renderer in renderers if renderer.source}
        self.secrets = [secret for renderer in renderers for secret in renderer.secrets]
        self.redacted_values = [value for renderer in renderers for value in renderer.iter_credential_encodings()]

    def get_base_references(self, get_platform_argument: VariableLookup) -> list[BaseReference]:
        return [BaseReference(name) for name in self.base_references]

    def render_dockerfile(self, pinned_references: Sequence[str] = (), base_user: str = "") -> str:
        base, *micromamba_references = pinned_references or self.base_references
        stages = [f"FROM {reference} AS micromamba" for reference in micromamba_references]
        instructions = [instruction.render_dockerfile() for instruction, _ in self.instructions]
        if base_user:
            instructions = ["USER 0:0", *instructions, f"USER {base_user}"]
        return "\n".join([*stages, f"FROM {base}", *instructions, ""])

    def validate_sources(self) -> None:
        for path in (step.values[0] for step in self._steps if step.kind == "requirements"):
            try:
                ImageStep.reject_credentials(Path(path).read_text(errors="replace").replace("\0", ""), path)
            except DefinitionError as error:
                raise ImageError(str(error)) from None

    def describe_step(self, instruction: str) -> str:
        tokens = re.findall(r"\w+", instruction)  # BuildKit logs an instruction without its quotes and escapes.
        steps = (step for item, step in self.instructions if re.findall(r"\w+", item.render_dockerfile()) == tokens)
        return str(next(steps, instruction))


def make_build_plans(image: Image) -> list[BuildPlan]:
    """Return the plans that produce `image`. If there are two, the first produces the base of the second."""
    if not image.dockerfile:
        return [StepsPlan(image.base, image.steps)]
    dockerfile_plan = DockerfilePlan(image.dockerfile)
    return [dockerfile_plan, StepsPlan("the-image-above", image.steps)] if image.steps else [dockerfile_plan]
