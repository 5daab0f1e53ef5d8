"""The definition of a tool's task, which derives each call's files, command and outputs from the description."""

import copy
import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from dunnage import Cache, Options
from dunnage.backends import Request
from dunnage.errors import DefinitionError
from dunnage.hookspecs import InputPlan, TaskDefinition
from dunnage_cwl.description.model import Description, to_list
from dunnage_cwl.expressions import Evaluator
from dunnage_cwl.inputs import InputObject
from dunnage_cwl.invocation import Invocation
from dunnage_cwl.outputs.reader import ToolOutputReader
from dunnage_cwl.requirements import (
    NO_IMAGE,
    allows_reuse,
    fill_resources,
    get_backend_name,
    get_reserved_resources,
    is_constant,
)
from dunnage_cwl.schema import may_contain_files

_KEY_VERSION = 1  # Increment it when the same description and inputs may give another result.
_RESOURCE_REFERENCE = re.compile(r"\bruntime\b(?!\.(outdir|tmpdir|exitCode))")


class ToolDefinition(TaskDefinition):
    """Extends the definition `base` with `description`. `bind_inputs` returns a copy that serves one call."""

    _inputs: InputObject
    _reader: ToolOutputReader

    def __init__(self, description: Description, base: TaskDefinition, options: Options | None = None) -> None:
        super().__init__(base.name, base.image, base.tokens, base.interface, options or base.options, parent=base)
        self._description = description
        self._base = base
        self._reads_resources = bool(_RESOURCE_REFERENCE.search(description.source_code))
        self.tokens = _list_code(description)
        self.layout = self.layout._replace(by_name=frozenset(self.transformers), is_mentioned=False)
        published_names = self.options.plugin_options.get("publish", ())
        for output in description.process["outputs"]:
            if output["python_name"] in published_names and not may_contain_files(output["type"]):
                raise DefinitionError(f"publish: output {output['name']} of a CWL tool is a value, and has no file")

    @cached_property
    def temporary_variant(self) -> TaskDefinition:
        return ToolDefinition(self._description, self._base, self._base.temporary_variant.options)

    def bind_inputs(self, inputs: InputPlan) -> TaskDefinition:
        description, options = self._description, self.options
        if str(self.image) == NO_IMAGE and get_backend_name(options) != "host" and not self.find_substitute():
            raise DefinitionError(
                f"tool {self.name!r} names no image in a DockerRequirement. Pass image= to load_tool, set the image "
                "in dunnage.toml, or select the backend 'host' to run it with this machine's programs."
            )
        bound = copy.copy(self)
        bound._inputs = self._build_input_object(inputs)
        with Evaluator(description, bound._inputs.load_values, {}) as evaluator:
            if not is_constant(description, "ResourceRequirement"):
                options = replace(options, resources=fill_resources(options.resources, evaluator))
            if options.cache.enabled and not allows_reuse(evaluator):
                options = replace(options, cache=Cache("disable"))
        bound.options = options
        bound.command = copy.copy(self.command)
        bound.command.cache_key = [_KEY_VERSION, description.digest, *bound._list_key_data()]
        bound._reader = ToolOutputReader(description, self)
        bound.output_reader = bound._reader  # type: ignore[assignment]
        return bound

    def finish_request(self, request: Request, inputs: InputPlan) -> Request:
        is_isolated = request.options.input_data_dir == self.options.input_data_dir
        # An attempt changes the paths in its input object, so it builds a new one.
        self._reader.invocation = Invocation(self._build_input_object(inputs), request, is_isolated=is_isolated)
        return self._reader.invocation.request

    def _build_input_object(self, plan: InputPlan) -> InputObject:
        inputs = InputObject(self._description, self, plan)
        runtime = {"outdir": self.options.output_data_dir, "tmpdir": "/tmp"}
        with Evaluator(self._description, inputs.load_values, runtime) as evaluator:
            inputs.add_secondary_files(evaluator)
        return inputs

    def _list_key_data(self) -> list[Any]:
        """Return what expressions can read, and neither the description nor the core's key covers."""
        reserved = get_reserved_resources(self.options.resources) if self._reads_resources else {}
        ignored = {{"cpu": "cores", "memory_mib": "ram"}[name] for name in self.options.cache.ignored_resources}
        return [
            {name: amount for name, amount in reserved.items() if name not in ignored},
            self._inputs.list_key_data(),
        ]


def _list_code(description: Description) -> tuple[str, ...]:
    """Return the texts that may name a program. The host backend puts the versions of those in the cache key."""
    process, listing = description.process, description.get_setting("InitialWorkDirRequirement", "listing")
    bindings = [*process["arguments"], *(parameter.get("inputBinding", {}) for parameter in process["inputs"])]
    texts = [binding.get("valueFrom") for binding in bindings]
    texts += [item.get("entry") if isinstance(item, dict) else item for item in to_list(listing)]
    return *process["baseCommand"], *(text for text in texts if isinstance(text, str))
