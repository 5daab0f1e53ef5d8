"""Parse the `DUNNAGE_SLURM_` variables and a task's `backend_options`, and convert them to `sbatch` flags."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dunnage import to_seconds
from dunnage.backends import Request
from dunnage.errors import DefinitionError, suggest_name

_STRING_OPTIONS = ("partition", "account", "qos")
BACKEND_OPTIONS = frozenset({*_STRING_OPTIONS, "args", "calls_per_job"})
SETTINGS_VARIABLES = tuple(f"DUNNAGE_SLURM_{name}" for name in ("ARGS", "JOBS", "POLL_SECONDS", "FILE_WAIT_SECONDS"))

# These would prevent Dunnage from tracking a job, run it more than once, or export the caller's environment.
_RESERVED_FLAGS = (
    *("--array", "--chdir", "--clusters", "--error", "--export", "--export-file", "--get-user-env", "--job-name"),
    *("--output", "--quiet", "--requeue", "--test-only", "--wait", "--wrap"),
)
# sbatch rejects two options of one group, where it would otherwise let the later one override the earlier one.
_EXCLUSIVE_FLAGS = (("--mem", "--mem-per-cpu", "--mem-per-gpu"), ("--cpus-per-task", "--cpus-per-gpu"))
MAX_CALLS_PER_SUBMISSION = 10_000  # The script lists their workspaces, and Slurm limits it to 4 MiB by default.
_LONG_OPTION = re.compile(r"(--[a-z][a-z-]*)(=[^\0]*)?")


@dataclass(frozen=True)
class Settings:
    """The values of the `DUNNAGE_SLURM_` variables.

    Attributes:
        sbatch_args: Options for every `sbatch`.
        max_job_count: The maximum number of jobs in Slurm's queue.
        poll_seconds: The average interval between status queries while jobs keep ending.
        file_wait_seconds: The timeout for a file that one host wrote to propagate to another.
    """

    sbatch_args: Sequence[str]
    max_job_count: int
    poll_seconds: float
    file_wait_seconds: float

    @classmethod
    def from_environment(cls) -> Settings:
        """Parse the variables. Raise DefinitionError for an invalid value."""
        try:
            sbatch_args = shlex.split(os.environ.get("DUNNAGE_SLURM_ARGS", ""))
        except ValueError as error:
            raise DefinitionError(f"DUNNAGE_SLURM_ARGS cannot be parsed as shell arguments: {error}") from None
        _validate_sbatch_args("DUNNAGE_SLURM_ARGS", sbatch_args)
        return cls(
            sbatch_args,
            max_job_count=math.ceil(_read_positive_number("DUNNAGE_SLURM_JOBS", 100)),
            poll_seconds=_read_positive_number("DUNNAGE_SLURM_POLL_SECONDS", 5),
            file_wait_seconds=_read_positive_number("DUNNAGE_SLURM_FILE_WAIT_SECONDS", 90),
        )


def validate_backend_options(options: Mapping[str, Any]) -> None:
    """Raise DefinitionError if a task's `backend_options` for Slurm are invalid."""
    for name, value in options.items():
        if name not in BACKEND_OPTIONS:
            suggestion = suggest_name(name, sorted(BACKEND_OPTIONS))
            raise DefinitionError(f"slurm has no backend option {name!r}. {suggestion}")
        if name == "args":
            _validate_sbatch_args("the slurm option args", value)
        elif name == "calls_per_job":
            if type(value) is not int or not 1 <= value <= MAX_CALLS_PER_SUBMISSION:
                raise DefinitionError(
                    f"the slurm option calls_per_job must be an int from 1 to {MAX_CALLS_PER_SUBMISSION}, got {value!r}"
                )
        elif not isinstance(value, str) or not value or "\0" in value:
            raise DefinitionError(f"the slurm option {name} must be a non-empty str without NUL, got {value!r}")


def get_sbatch_flags(request: Request, settings: Settings, call_count: int = 1) -> tuple[str, ...]:
    """Return the flags for a job that runs `call_count` such calls in sequence. Later flags take precedence."""
    resources, backend_options = request.options.resources, request.backend_options
    flags = ["--nodes=1", "--ntasks=1", *settings.sbatch_args]
    if resources.cpu_limit:
        flags.append(f"--cpus-per-task={math.ceil(resources.cpu_limit)}")
    if resources.memory_limit:
        flags.append(f"--mem={math.ceil(resources.memory_limit / 2**20)}M")
    if gpu := resources.accelerator:
        if gpu.partition:
            raise DefinitionError("slurm cannot apply a GPU's partition in the option resources; name it as the device")
        flags.append("--gres=" + ":".join(filter(None, ["gpu", gpu.device, str(gpu.quantity)])))
    if max_runtime_seconds := to_seconds(request.options.timeout.max_runtime):
        flags.append(f"--time={math.ceil(call_count * max_runtime_seconds / 60)}")
    flags += [f"--{name}={backend_options[name]}" for name in _STRING_OPTIONS if name in backend_options]
    flags += backend_options.get("args", ())
    for group in _EXCLUSIVE_FLAGS:
        overridden = [index for index, flag in enumerate(flags) if _is_in_group(flag, group)][:-1]
        flags = [flag for index, flag in enumerate(flags) if index not in overridden]
    return tuple(flags)


def _is_in_group(flag: str, group: Sequence[str]) -> bool:
    """Return whether `flag` names an option of `group`, in full or by an abbreviation."""
    name = flag.partition("=")[0]
    return any(option.startswith(name) for option in group)


def _validate_sbatch_args(setting_name: str, args: object) -> None:
    if not isinstance(args, list | tuple):
        raise DefinitionError(f"{setting_name} must be a list such as ['--constraint=avx2'], got {args!r}")
    for arg in args:
        if not isinstance(arg, str) or not (match := _LONG_OPTION.fullmatch(arg)):
            raise DefinitionError(f"{setting_name}: each sbatch option must be --name or --name=value, got {arg!r}")
        # sbatch accepts any prefix of an option's name as an abbreviation.
        if any(flag.startswith(match[1]) for flag in _RESERVED_FLAGS):
            raise DefinitionError(f"{setting_name} cannot contain {match[1]}, since Dunnage could not track the job")


def _read_positive_number(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text) or not float(text):
        raise DefinitionError(f"{variable} must be a number > 0, got {text!r}")
    return float(text)
