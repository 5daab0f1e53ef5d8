"""Translate the requirements of a description into a task's image and options."""

import hashlib
import math
import os
from dataclasses import replace
from typing import Any

from dunnage import Image, Options, Resources
from dunnage.errors import DefinitionError
from dunnage_cwl.description.loading import store_text
from dunnage_cwl.description.model import Description, Json, UnsupportedFeatureError
from dunnage_cwl.description.urls import format_url
from dunnage_cwl.expressions import Evaluator
from dunnage_cwl.scanner import has_expression

NO_IMAGE = "no-image"
"""The image of a tool that names none. Only the host backend can run it."""
_NUMBER_OR_NULL = int, float, type(None)


def select_image(description: Description) -> str | Image:
    requirement = description.requirements.get("DockerRequirement", {})
    if reference := requirement.get("dockerPull"):
        return str(reference).strip()
    if dockerfile := requirement.get("dockerFile"):
        return Image.from_dockerfile(
            store_text(f"{hashlib.sha256(dockerfile.encode()).hexdigest()}/Dockerfile", dockerfile)
        )
    if reference := requirement.get("dockerImageId"):
        return str(reference)
    if "DockerRequirement" in description.required_classes and requirement.keys() & {"dockerLoad", "dockerImport"}:
        raise UnsupportedFeatureError(
            f"{format_url(description.url)}: DockerRequirement: the archive of dockerLoad or dockerImport is not "
            "fetched. Load it into your engine, and pass its name as image=."
        )
    return NO_IMAGE


def is_constant(description: Description, requirement_class: str) -> bool:
    """Return whether a requirement has no expression, so that it is the same for every call."""
    return not any(map(has_expression, description.requirements.get(requirement_class, {}).values()))


def get_declared_options(description: Description) -> dict[str, Any]:
    """Return the options that the description sets for every call."""
    evaluator = Evaluator(description, dict, {}, DefinitionError)
    options = {"output_data_dir": description.get_setting("DockerRequirement", "dockerOutputDirectory")}
    if is_constant(description, "ResourceRequirement"):
        options["resources"] = fill_resources(Resources(), evaluator)
    if is_constant(description, "ToolTimeLimit"):
        options["timeout"] = evaluate_timeout(evaluator)
    return {name: value for name, value in options.items() if value not in (None, Resources())}


def fill_resources(resources: Resources, evaluator: Evaluator) -> Resources:
    """Return `resources` with the ResourceRequirement in the fields that are not set."""
    cores, ram = _evaluate_range("cores", evaluator), _evaluate_range("ram", evaluator)
    disk_mib = sum(_evaluate_range(name, evaluator)[0] for name in ("tmpdir", "outdir"))
    memory = tuple(f"{size}Mi" for size in ram)
    return replace(
        resources,
        cpu=resources.cpu or (cores if cores[0] != cores[1] else cores[0] or None),
        memory=resources.memory or (memory if ram[0] != ram[1] else memory[0] if ram[0] else None),  # type: ignore[arg-type]
        disk=resources.disk or (f"{disk_mib}Mi" if disk_mib else None),
    )


def _evaluate_range(resource: str, evaluator: Evaluator) -> tuple[float, float]:
    """Return the minimum and the maximum, which are 0 if neither is set."""
    requirement = evaluator.description.requirements.get("ResourceRequirement", {})
    minimum, maximum = (
        evaluator.evaluate_as(requirement.get(field), field, _NUMBER_OR_NULL)
        for field in (f"{resource}Min", f"{resource}Max")
    )
    minimum, maximum = minimum or maximum or 0, maximum or minimum or 0
    if not 0 <= minimum <= maximum:
        reason = f"expected 0 <= {resource}Min <= {resource}Max, got {minimum} and {maximum}"
        raise evaluator.make_error("ResourceRequirement", reason)
    return (minimum, maximum) if resource == "cores" else (math.ceil(minimum), math.ceil(maximum))


def get_reserved_resources(resources: Resources) -> Json:
    """Return the fields `cores` and `ram` of `runtime`."""
    return {
        "cores": math.ceil(resources.cpu_request or 1),
        "ram": math.ceil((resources.memory_request or 2**28) / 2**20),
    }


def evaluate_disk_sizes(evaluator: Evaluator) -> Json:
    """Return the fields `tmpdirSize` and `outdirSize` of `runtime`."""
    return {f"{name}Size": _evaluate_range(name, evaluator)[0] or 1024 for name in ("tmpdir", "outdir")}


def evaluate_timeout(evaluator: Evaluator) -> int | None:
    declared = evaluator.description.get_setting("ToolTimeLimit", "timelimit")
    seconds: int = evaluator.evaluate_as(declared or 0, "timelimit", (int,))
    if seconds < 0:
        raise evaluator.make_error("timelimit", f"expected a number of seconds >= 0, got {seconds}")
    return seconds or None


def allows_reuse(evaluator: Evaluator) -> bool:
    declared = evaluator.description.get_setting("WorkReuse", "enableReuse")
    return declared is None or bool(evaluator.evaluate_as(declared, "enableReuse", (bool,)))


def get_backend_name(options: Options) -> str | None:
    """Return None if the backend is selected automatically, and so is a local container engine."""
    return options.backend or os.environ.get("DUNNAGE_BACKEND") or None


def select_network(options: Options, evaluator: Evaluator) -> str | None:
    """Return `none` for a tool that declares no network access, unless that needs privileges on a cluster."""
    if options.network or evaluator.description.version == "v1.0":  # That version has no way to declare it.
        return options.network
    if name := get_backend_name(options):
        backend_class = options.plugins.load_by_name("dunnage_backends", name)
        if backend_class is None or backend_class.runs_in_cluster or "network" not in backend_class.options:
            return None
    declared = evaluator.description.get_setting("NetworkAccess", "networkAccess")
    return None if evaluator.evaluate_as(declared or False, "networkAccess", (bool,)) else "none"
