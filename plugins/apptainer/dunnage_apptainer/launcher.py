"""Convert a request to an `apptainer exec` command for the local host, or for a host that shares its file system."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dunnage import Options
from dunnage.backends import (
    Bind,
    Command,
    ImageBuilder,
    ImageMonitor,
    PullProgress,
    Request,
    ResolvedImage,
    Workspace,
    plan_mounts,
)
from dunnage.errors import BackendUnavailable, DefinitionError
from dunnage_apptainer import startup
from dunnage_apptainer.flags import format_mount_flag, get_isolation_flags
from dunnage_apptainer.images import STORE_VARIABLE, ApptainerImage, ImageResolver
from dunnage_apptainer.probes import Prober
from dunnage_apptainer.program import Program

__all__ = ["Launcher"]

_OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_GPU_LIBRARY_DIRECTORY = "/.singularity.d/libs"


class Launcher:
    """The part that all Apptainer-based backends share. The constructor raises BackendUnavailable without Apptainer.

    Attributes:
        options: The task options that it applies. The backend applies `resources`.
        environment: The names of the environment variables that it depends on.
    """

    options = frozenset({"network", "workdir", "entrypoint", "mounts", "pull", "platform"})
    environment = ("PATH", STORE_VARIABLE)

    def __init__(self) -> None:
        self.program = Program()
        self.prober = Prober(self.program)
        self.image_resolver = ImageResolver(self.program, self.prober)

    @property
    def variable_prefix(self) -> str:
        """The prefix of the variables that Apptainer passes into the container, with the prefix removed."""
        return f"{self.program.variable_prefix}ENV_"

    def resolve_image(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        """Implement `Backend.resolve`."""
        _validate_options(options)
        return self.image_resolver.resolve_image(image, options, progress)

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        """Implement `Backend.resolve_recipe`."""
        _validate_options(replace(options, platform=builder.image.platform or options.platform))
        return self.image_resolver.resolve_recipe(builder, monitor)

    def prepare_command(self, request: Request, workspace: Workspace, extra_flags: Sequence[str] = ()) -> Command:
        """Populate a new `workspace` and return the command, which contains no input value or secret."""
        image, options = request.image, request.options
        assert isinstance(image, ApptainerImage)
        if not request.argv:
            raise DefinitionError(f"task {request.task!r} has no command, and its image has no ENTRYPOINT or CMD")
        binds = [Bind("/etc/hosts", "/etc/hosts", read_only=True), *plan_mounts(request, workspace, confined=False)]
        workdir = options.workdir or image.workdir
        if self._is_workdir_missing(workdir, image, binds):  # Docker creates it in that case, and Apptainer does not.
            os.mkdir(empty_directory := f"{workspace.root}/workdir")
            binds.insert(0, Bind(empty_directory, workdir, read_only=False))
        binds += _write_startup_scripts(request, workspace)
        # Apptainer creates /tmp and /var/tmp in this directory. They would otherwise be on a small tmpfs.
        os.mkdir(temporary_directory := f"{workspace.root}/temporary")
        argv = [self.program.path, "--silent", "exec", *get_isolation_flags(), *extra_flags]
        argv += [f"--workdir={temporary_directory}", f"--pwd={workdir}", *map(format_mount_flag, binds)]
        if options.network == "none":
            argv += ["--net", "--network=none"]
        if options.resources.accelerator:
            argv.append("--nv")
        argv += [image.reference, startup.UNREACHABLE_COMMAND]
        return Command(
            argv, self.program.environment, workspace.root, mark_prefix=self.variable_prefix, changes_root=True
        )

    def describe_installation(self) -> str:
        """Return Apptainer's version and the directory of the image store."""
        result = self.program.run_command("--version")
        if result.returncode:
            raise BackendUnavailable(f"`{self.program.path} --version` failed: {result.stderr}")
        return f"{result.stdout.strip()}, with images in {self.image_resolver.store.directory}"

    def _is_workdir_missing(self, workdir: str, image: ApptainerImage, binds: Sequence[Bind]) -> bool:
        if workdir == "/" or any(PurePosixPath(workdir).is_relative_to(bind.target) for bind in binds):
            return False
        return self.prober.is_directory_missing(image.reference, image.id, workdir)


def _write_startup_scripts(request: Request, workspace: Workspace) -> list[Bind]:
    image_variables = {name: value for name, _, value in (item.partition("=") for item in request.image.env)}
    task_variables = request.environment
    for name in request.secret_variables:
        if not startup.is_exportable(name):
            raise DefinitionError(f"Apptainer cannot pass secrets in a variable named {name!r}; use another name")
    if request.options.resources.accelerator and "LD_LIBRARY_PATH" in task_variables:
        task_variables["LD_LIBRARY_PATH"] += f":{_GPU_LIBRARY_DIRECTORY}"
    exec_lines = startup.format_exec(request.argv, image_variables | task_variables)
    scripts = {
        startup.FIRST_SCRIPT: startup.format_exports({"HOME": "/root", **image_variables}),
        startup.LAST_SCRIPT: startup.format_exports(task_variables) + exec_lines,
    }
    if image_variables:
        scripts[startup.IMAGE_ENV_SCRIPT] = ""
    return [startup.write_script(workspace.root, name, text) for name, text in scripts.items()]


def _validate_options(options: Options) -> None:
    """Raise DefinitionError for a `network` or `platform` that Apptainer cannot apply."""
    if options.network not in (None, "host", "none"):
        raise DefinitionError(f"Apptainer cannot apply network={options.network!r}: use 'host' or 'none'")
    machine = os.uname().machine
    architecture = _OCI_ARCHITECTURES.get(machine, machine)
    if options.platform and options.platform.removeprefix("linux/").partition("/")[0] not in (machine, architecture):
        raise DefinitionError(
            f"Apptainer cannot apply platform={options.platform!r}: the host's platform is linux/{architecture}"
        )
