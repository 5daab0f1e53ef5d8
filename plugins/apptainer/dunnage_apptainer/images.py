"""Resolve an image to a SIF file or a sandbox directory, pulling and converting it only once."""

import filecmp
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dunnage import Cache, Image, Options, runtime
from dunnage.backends import ImageBuilder, ImageMonitor, PullProgress, ResolvedImage, check_image_step, is_lookup_only
from dunnage.errors import ImageError, TaskTimeout
from dunnage.storage import ensure_private_directory, get_home, is_escaping_symlink
from dunnage_apptainer import references
from dunnage_apptainer.oci_config import (
    parse_custom_runscript,
    parse_generated_runscript,
    read_portable_id,
    read_sandbox_runscript,
    read_sif_config,
    read_sif_runscript,
)
from dunnage_apptainer.probes import Prober
from dunnage_apptainer.program import Program
from dunnage_apptainer.store import ImageStore, StoreEntry
lazy from dunnage_apptainer.recipes import RecipeBuild
lazy from dunnage_images.builder import BuildEngineUnavailable
lazy from dunnage_images.plans import StepsPlan

STORE_VARIABLE = "DUNNAGE_APPTAINER_IMAGES"


@dataclass(frozen=True)
class ApptainerImage(ResolvedImage):
    """An image whose `reference` is a SIF file or a directory. It has no `user`, since it always runs as the caller.

    Attributes:
        workdir: The image's WORKDIR.
    """

    workdir: str = "/"


class ImageResolver:
    """Resolves one user's images: those in `store`, which other users may share, and local SIF files and sandboxes."""

    def __init__(self, program: Program, prober: Prober) -> None:
        self._program = program
        self._prober = prober
        self._private_store = ImageStore(get_home() / "apptainer")
        shared_path = os.environ.get(STORE_VARIABLE)
        self.store = ImageStore(Path(shared_path).expanduser().absolute()) if shared_path else self._private_store

    def resolve_image(self, image: str, options: Options, progress: PullProgress) -> ApptainerImage:
        """Resolve a reference or a path, and pull it according to `options.pull`."""
        check_cancelled = partial(progress, 0, 0)
        with _wrap_image_errors(image):
            if (path := references.resolve_local_path(image)) is None:
                source_uri = references.get_source_uri(image)
                entry = self._find_or_pull_image(source_uri, options.pull, progress)
                sif_path = self.store.get_sif_path(entry.id)
                if references.is_sif_source(source_uri):
                    entry = self._inspect_sif(sif_path, check_cancelled)
            elif os.path.isdir(path):
                # Only the cache needs an id that changes with the content, and walking a large directory is slow.
                return _inspect_sandbox(Path(path), _hash_directory(path) if options.cache.enabled else path)
            else:
                sif_path = Path(path)
                entry = self._inspect_sif(sif_path, check_cancelled)
            runnable_path = self._ensure_runnable(sif_path, entry.id, check_cancelled)
            return _make_image(entry.id, runnable_path, entry.config or {}, entry.portable_id)

    def resolve_recipe(self, builder: ImageBuilder, monitor: ImageMonitor) -> ApptainerImage:
        """Build an image with Docker or Podman and convert it or, if there is neither, build it with Apptainer."""
        try:
            built_image = builder.build(monitor)
        except BuildEngineUnavailable:
            if builder.image.dockerfile:
                raise
            built_image = None
        if not built_image:
            return self._build_recipe(builder.image, builder.options, monitor)

        def convert_image(staging_directory: Path) -> StoreEntry:
            monitor.log_message(f"Converting {builder.image} for Apptainer")
            builder.save(monitor, built_image, archive := f"{staging_directory}/image.tar")
            return self._pull_image(f"docker-archive:{archive}", None, staging_directory, monitor.check)

        with _wrap_image_errors(str(builder.image)):
            key = f"built {built_image.id}"
            return self._find_or_create_image(key, convert_image, "it must be converted for Apptainer", monitor)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> None:
        """Delete the staging directories whose owner satisfies `is_orphan`."""
        for store in {self.store, self._private_store}:
            store.remove_orphans(is_orphan)

    def _build_recipe(self, image: Image, options: Options, monitor: ImageMonitor) -> ApptainerImage:
        plan = StepsPlan(image.base, image.steps)
        backend = runtime.connect("apptainer", monitor.plugins).backend
        options = replace(options, cache=Cache("auto"))  # A sandbox's id follows its content only for a cached task.
        bases = [monitor.resolve(backend, reference, options) for reference in plan.base_references]
        base = bases[0]
        assert isinstance(base, ApptainerImage)

        def build_image(staging_directory: Path) -> StoreEntry:
            sif_path = staging_directory / "image.sif"
            build.build_sif(self._program, sif_path, monitor, f"Building {image} with Apptainer")
            config = {"Entrypoint": base.entrypoint, "Cmd": base.command, "Env": base.env, "WorkingDir": build.workdir}
            entry = StoreEntry(_hash_file(sif_path), config)
            self.store.commit_file(sif_path, self.store.get_sif_path(entry.id))
            return entry

        with _wrap_image_errors(str(image)):
            build = RecipeBuild(plan, bases, base.workdir)
            return self._find_or_create_image(
                f"recipe {build.digest}", build_image, "its recipe must be built", monitor
            )

    def _find_or_create_image(
        self, key: str, create_image: Callable[[Path], StoreEntry], step_description: str, monitor: ImageMonitor
    ) -> ApptainerImage:
        """Return the image that is stored under `key`. If there is none, call `create_image(staging_directory)`."""
        if not (entry := self._find_usable_entry(key)):
            check_image_step(step_description)
            with self._lock_entry(self.store, key, monitor.check) as staging_directory:
                if not (entry := self._find_usable_entry(key)):
                    entry = self.store.add_entry(key, create_image(staging_directory), staging_directory)
        path = self._ensure_runnable(self.store.get_sif_path(entry.id), entry.id, monitor.check)
        return _make_image(entry.id, path, entry.config or {}, entry.portable_id)

    def _find_or_pull_image(self, source_uri: str, pull_policy: str, progress: PullProgress) -> StoreEntry:
        key = references.get_store_key(source_uri)
        previous_entry = self._find_usable_entry(key)
        if previous_entry and pull_policy != "always":
            return previous_entry
        if pull_policy == "never":
            raise ImageError(f"it is not in {self.store.directory}, and pull is 'never'")
        check_cancelled = partial(progress, 0, None)
        with self._lock_entry(self.store, key, check_cancelled) as staging_directory:
            if (entry := self._find_usable_entry(key)) and entry != previous_entry:
                return entry  # Another caller pulled the image while this one waited for the lock.
            entry = self._pull_image(source_uri, previous_entry, staging_directory, check_cancelled)
            return self.store.add_entry(key, entry, staging_directory)

    def _find_usable_entry(self, key: str) -> StoreEntry | None:
        entry = self.store.find_entry(key)
        return entry if entry and self.store.get_sif_path(entry.id).exists() else None

    def _pull_image(
        self,
        source_uri: str,
        previous_entry: StoreEntry | None,
        staging_directory: Path,
        check_cancelled: Callable[[], object],
    ) -> StoreEntry:
        """Pull and convert `source_uri`, and move the SIF into the store.

        Apptainer's cache is in `staging_directory`, so that no second copy counts against the user's disk quota. In
        that cache a converted image is named by the digest of its source, which serves as the image id. A symlink to
        the SIF of `previous_entry` under that name makes Apptainer skip the conversion if the tag is unchanged.
        """
        flags = references.get_pull_flags(source_uri)
        sif_path = staging_directory / "image.sif"
        conversion_cache = staging_directory / "cache/oci-tmp"
        check_cancelled()
        conversion_cache.mkdir(parents=True)
        if previous_entry and previous_entry.portable_id is not None:
            (conversion_cache / previous_entry.id).symlink_to(self.store.get_sif_path(previous_entry.id))
        env = self._program.get_pull_environment(staging_directory)
        self._program.check_output("pull", *flags, str(sif_path), source_uri, env=env, on_wait=check_cancelled)
        portable_id = read_portable_id(staging_directory / "cache/blob")
        if previous_entry and filecmp.cmp(sif_path, self.store.get_sif_path(previous_entry.id), shallow=False):
            return previous_entry._replace(portable_id=previous_entry.portable_id or portable_id)
        digests = [path.name for path in conversion_cache.iterdir() if not path.is_symlink()]
        entry = StoreEntry(digests[0] if digests else _hash_file(sif_path), read_sif_config(self._program, sif_path))
        if not (destination := self.store.get_sif_path(entry.id)).exists():  # An existing SIF may be in use.
            self.store.commit_file(sif_path, destination)
        return entry._replace(portable_id=portable_id)

    def _inspect_sif(self, sif_path: Path, check_cancelled: Callable[[], object]) -> StoreEntry:
        """Return the entry for a SIF that may have its own runscript. It is reread only after it changes."""
        key = f"inspected {sif_path} {references.get_fingerprint(str(sif_path))}"
        if entry := self._private_store.find_entry(key):
            return entry
        with self._lock_entry(self._private_store, key, check_cancelled) as staging_directory:
            entry = StoreEntry(_hash_file(sif_path), read_sif_config(self._program, sif_path))
            entry = _apply_runscript(entry, read_sif_runscript(self._program, sif_path))
            return self._private_store.add_entry(key, entry, staging_directory)

    def _ensure_runnable(self, sif_path: Path, image_id: str, check_cancelled: Callable[[], object]) -> Path:
        """Return `sif_path`, or a sandbox unpacked from it once if this user cannot mount a SIF, as without FUSE."""
        sandbox_directory = self._private_store.directory / image_id
        if sandbox_directory.is_dir():
            return sandbox_directory
        if is_lookup_only.get() or not (startup_error := self._prober.find_startup_error(str(sif_path))):
            return sif_path
        with self._lock_entry(self._private_store, image_id, check_cancelled) as staging_directory:
            if not sandbox_directory.is_dir():
                root = f"{staging_directory}/root"
                result = self._program.run_command("build", "--sandbox", root, str(sif_path), on_wait=check_cancelled)
                if result.returncode:
                    raise ImageError(f"Apptainer can neither mount nor unpack it: {startup_error}\n{result.stderr}")
                if self._prober.find_startup_error(root):
                    raise ImageError(f"Apptainer cannot run it on this host: {startup_error}")
                os.rename(root, sandbox_directory)
        return sandbox_directory

    @contextmanager
    def _lock_entry(self, store: ImageStore, key: str, check_cancelled: Callable[[], object]) -> Iterator[Path]:
        if store is self._private_store:
            ensure_private_directory(store.directory.name)
        with store.lock_entry(key, check_cancelled) as staging_directory:
            yield staging_directory


@contextmanager
def _wrap_image_errors(image: str) -> Iterator[None]:
    try:
        yield
    except TaskTimeout:  # It is an OSError too, and a progress callback may raise it.
        raise
    except (ImageError, OSError) as error:
        image_error = ImageError(f"cannot get image {image!r}: {error}")
        image_error.logs = getattr(error, "logs", "")
        raise image_error from error


def _apply_runscript(entry: StoreEntry, runscript: str) -> StoreEntry:
    """Return `entry` with the ENTRYPOINT and CMD of a custom `runscript`. Its id then covers those too."""
    if not (overrides := parse_custom_runscript(runscript)):
        return entry
    image_id = hashlib.sha256(os.fsencode(f"{entry.id} {overrides}")).hexdigest()
    return StoreEntry(image_id, (entry.config or {}) | overrides)


def _inspect_sandbox(directory: Path, content_id: str) -> ApptainerImage:
    """Return the image of a sandbox. Its startup scripts set its ENV."""
    runscript = read_sandbox_runscript(directory)
    entry = _apply_runscript(StoreEntry(content_id, parse_generated_runscript(runscript)), runscript)
    return _make_image(entry.id, directory, entry.config or {})


def _make_image(image_id: str, path: Path, config: Mapping[str, Any], portable_id: str | None = "") -> ApptainerImage:
    entrypoint, command, env = (tuple(config.get(field) or ()) for field in ("Entrypoint", "Cmd", "Env"))
    workdir = os.path.normpath(os.path.join("/", config.get("WorkingDir") or ""))
    return ApptainerImage(
        image_id, entrypoint, command, env=env, reference=str(path), portable_id=portable_id or "", workdir=workdir
    )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_directory(directory: str) -> str:
    digest = hashlib.sha256()
    for parent, directory_names, file_names in os.walk(directory):
        directory_names.sort()
        for path in (f"{parent}/{name}" for name in sorted(directory_names + file_names)):
            # The host's file at the target of a symlink such as /dev/fd is not part of the image.
            is_host_target = os.path.islink(path) and is_escaping_symlink(path, directory)
            digest.update(os.fsencode(f"{path}\0{references.get_fingerprint(path, not is_host_target)}\0"))
    return digest.hexdigest()
