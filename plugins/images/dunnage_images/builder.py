"""Find, build, push and save the image of a recipe."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import NamedTuple

from dunnage import Image, Options, Progress, runtime
from dunnage.backends import Backend, ImageBuilder, ImageMonitor, ResolvedImage, check_image_step, is_lookup_only
from dunnage.backends.engine import EngineBackend
from dunnage.errors import BackendUnavailable, DefinitionError, DunnageError, ImageError
from dunnage.storage import ensure_private_directory
from dunnage_images.builds import Build
from dunnage_images.client import EngineCli, format_image_id
from dunnage_images.dockerfile import BaseReference
from dunnage_images.plans import make_build_plans
from dunnage_images.platforms import PlatformArguments
from dunnage_state import hold_lock

__all__ = ["BuildEngineUnavailable"]

_ENGINE_BACKEND_NAMES = ("docker", "podman")
_references_in_registry: set[str] = set()  # A tag is a content hash, so each is looked up only once.


class BuildEngineUnavailable(ImageError):
    """This machine has neither Docker nor Podman."""


class _Base(NamedTuple):
    name: str
    platform: str | None
    image: ResolvedImage


class EngineBuilder(ImageBuilder):
    """Builds images on Docker or Podman."""

    def __init__(self, image: Image, options: Options) -> None:
        super().__init__(image, options)
        if image.platform and options.platform not in (None, image.platform):
            raise DefinitionError(f"the task's platform is {options.platform}, but its image's is {image.platform}")
        self._plans = make_build_plans(image)
        self._base_options = replace(options, platform=image.platform or options.platform)
        self._no_pull_options = replace(self._base_options, pull="never")

    def build(self, monitor: ImageMonitor, backend: Backend | None = None) -> ResolvedImage:
        if not isinstance(backend, EngineBackend):
            backend = self._connect_engine(monitor)
        with self._wrap_os_errors():
            return self._ensure_built(self._prepare_final_build(backend, monitor), backend, monitor)

    def save(self, monitor: ImageMonitor, built: ResolvedImage, path: str) -> None:
        cli = EngineCli(self._connect_engine(monitor).engine, monitor)
        cli.run_command("save", f"--output={path}", format_image_id(built))

    def push(self, monitor: ImageMonitor) -> str:
        if not self.image.registry:
            raise ImageError(
                f"the image {self.image} has to be in a registry, so that other machines can pull it. "
                'Set one that you can push to, as in image.clone(registry="registry.example.org/team").'
            )
        backend = self._connect_engine(monitor)
        with self._wrap_os_errors():
            build = self._prepare_final_build(backend, monitor)
            reference = f"{self.image.registry}/{self.image.name}:{build.tag}"
            if reference not in _references_in_registry and not is_lookup_only.get():
                with _lock_image(reference, monitor):
                    # The registry may be reachable only from the engine, and a pull is the only registry lookup that
                    # both Docker and Podman support.
                    if not _find_image(backend, reference, replace(self._base_options, pull="always"), monitor):
                        _push_image(self._ensure_built(build, backend, monitor), reference, backend, monitor)
                _references_in_registry.add(reference)
        return reference

    def _prepare_final_build(self, backend: EngineBackend, monitor: ImageMonitor) -> Build:
        """Return the build of the last plan. Resolve its bases, which includes building any earlier plan."""
        build: Build | None = None
        platform_arguments = PlatformArguments(backend.engine, monitor, self._base_options.platform)
        for plan in self._plans:
            bases = [self._ensure_built(build, backend, monitor)] if build else []
            references = plan.get_base_references(platform_arguments.get_value)[len(bases) :]
            bases += self._resolve_bases(references, backend, monitor)
            build = Build(plan, bases, self.image.name, self._base_options.platform)
        assert build
        return build

    def _resolve_bases(
        self, references: list[BaseReference], backend: EngineBackend, monitor: ImageMonitor
    ) -> list[ResolvedImage]:
        """Return the images that determine the result of a build, each for its own platform."""

        def resolve_reference(reference: BaseReference) -> _Base:
            platform = reference.platform or self._base_options.platform
            options = replace(self._base_options, platform=platform) if reference.platform else self._base_options
            return _Base(reference.name, platform, monitor.resolve(backend, reference.name, options))

        bases = [resolve_reference(reference) for reference in references if reference.is_required]
        if len(bases) < len(references) and any(_has_trigger_with_source(base, backend) for base in bases):
            bases = [resolve_reference(reference) for reference in references]
        return list({(base.name, base.image.id): base.image for base in bases}.values())

    def _ensure_built(self, build: Build, backend: EngineBackend, monitor: ImageMonitor) -> ResolvedImage:
        if existing_image := _find_image(backend, build.reference, self._no_pull_options, monitor):
            return existing_image
        check_image_step("its recipe must be built")
        with _lock_image(build.reference, monitor):
            if not _find_image(backend, build.reference, self._no_pull_options, monitor):
                build.build_image(backend.engine, monitor)
        return monitor.resolve(backend, build.reference, self._no_pull_options)

    def _connect_engine(self, monitor: ImageMonitor) -> EngineBackend:
        """Return the task's backend if it is Docker or Podman, else the first of the two that is available."""
        task_backend_name = self.options.backend or os.environ.get("DUNNAGE_BACKEND")
        error_lines = ""
        for name in [task_backend_name] if task_backend_name in _ENGINE_BACKEND_NAMES else _ENGINE_BACKEND_NAMES:
            try:
                if isinstance(backend := runtime.connect(name, monitor.plugins).backend, EngineBackend):
                    return backend
            except BackendUnavailable as error:
                error_lines += f"\n  {name}: {error}"
        raise BuildEngineUnavailable(
            f"the image {self.image} needs Docker or Podman on this machine:{error_lines}\n"
            "Or run `dunnage build --push` on a machine that has one, and give the task the reference that it prints."
        )

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except DunnageError:
            raise
        except OSError as error:
            raise ImageError(f"cannot build the image {self.image}: {error}") from error


def _has_trigger_with_source(base: _Base, backend: EngineBackend) -> bool:
    """Return whether `base` has an ONBUILD instruction that can make the build depend on any other stage."""
    config = backend.engine.inspect_image(format_image_id(base.image), base.platform).get("Config") or {}
    return any("from=" in trigger.lower() for trigger in config.get("OnBuild") or ())


def _lock_image(reference: str, monitor: ImageMonitor) -> AbstractContextManager[None]:
    """Return a lock that excludes other threads and processes from building or pushing `reference`."""
    has_logged = False

    def on_wait() -> None:
        nonlocal has_logged
        if not has_logged:
            has_logged = True
            monitor.log_message(f"Waiting for another build of {reference}")
        monitor.check()

    return hold_lock(ensure_private_directory("locks") / "images", reference, on_wait)


def _find_image(
    backend: EngineBackend, reference: str, options: Options, monitor: ImageMonitor
) -> ResolvedImage | None:
    try:
        return backend.resolve(reference, options, lambda done, total: monitor.check())
    except ImageError:
        return None


def _push_image(image: ResolvedImage, reference: str, backend: EngineBackend, monitor: ImageMonitor) -> None:
    cli = EngineCli(backend.engine, monitor)
    monitor.log_message(f"Pushing {reference}")
    with Progress(f"Pushing {reference}", None, monitor.plugins):
        cli.run_command("tag", format_image_id(image), reference)
        cli.run_command("push", reference, format_error=lambda: f"cannot push {reference}")
