"""The targets of one task's `publish` option, which may contain `{{.inputs.NAME}}`."""

import hashlib
import json
import os
from collections.abc import Mapping

from dunnage.command import TextTemplate
from dunnage.errors import DefinitionError, suggest_name
from dunnage.hookspecs import InputPlan, OutputDestination, OutputTransaction, TaskDefinition, check_destination
from dunnage.storage import is_remote, to_local_path
from dunnage_publish.claims import CallId
from dunnage_publish.option import RelativeTarget
from dunnage_publish.publication import NamedFileTarget, Target
from dunnage_publish.transaction import PublishedOutput, PublishTransaction, check_distinct


class PublishDestination(OutputDestination):
    """Validates the targets of `task` once, and resolves them for each call."""

    def __init__(self, task: TaskDefinition) -> None:
        options = task.options
        self._storage = task.engine.storage
        self._declared_outputs = task.output_reader.declared
        self._render_file_names = task.command.render_file_names
        self._can_overwrite = options.plugin_options.get("publish_overwrite", False)
        root = options.plugin_options.get("publish_root")
        self._templates = {
            output: _parse_target(task, output, _apply_root(output, text, root))
            for output, text in options.plugin_options["publish"].items()
        }
        mounts = [(str(mount.source), mount.target) for mount in options.mounts]
        self._task_data = [task.name, sorted(options.env_vars.items()), mounts]
        self._version = _hash_json([task.script or task.tokens, str(task.image)])

    def resolve_targets(self, inputs: InputPlan) -> Mapping[str, str]:
        targets, file_names = {}, self._render_file_names(inputs)
        for output, template in self._templates.items():
            targets[output] = template.render_path(inputs)
            if targets[output].endswith("/") and output in file_names:
                location, is_directory = (
                    targets[output] + file_names[output],
                    self._declared_outputs[output].type.is_directory,
                )
                targets[output] = location if is_directory else NamedFileTarget(location)
            check_destination("publish", targets[output].rpartition("/")[0] or "/", self._storage)
        return frozendict(targets)

    def list_known_locations(self, targets: Mapping[str, str]) -> list[str]:
        return [location for output in self._describe_outputs(targets).values() for location in output.known_locations]

    def begin(
        self, targets: Mapping[str, str], inputs: InputPlan, label: str, cache_key: str | None
    ) -> OutputTransaction:
        values = [planned.get_key_data() for planned in inputs.values()]
        arguments = _hash_json([self._task_data, values, [source.location for source in inputs.sources]])
        call = CallId(label, arguments, self._version, cache_key)
        return PublishTransaction(
            self._describe_outputs(targets), call, self._storage, can_overwrite=self._can_overwrite
        )

    def _describe_outputs(self, targets: Mapping[str, str]) -> dict[str, PublishedOutput]:
        outputs = {}
        for name, text in targets.items():
            declared, target = self._declared_outputs[name], Target(text)
            file_name = target.file_name or target.location.rpartition("/")[2]
            if not file_name and declared.glob and not declared.type.is_directory:
                # Without a Glob, the command chooses the extension.
                file_name = declared.glob.pattern.rpartition("/")[2]
                file_name = "" if set(file_name) & set("*?[") else file_name
            names = [file_name] if file_name else []
            if file_name and not declared.type.is_directory:
                sidecars = [sidecar for sidecars in declared.sidecars for sidecar in sidecars.list_names(file_name)]
                names += [sidecar_name for sidecar_name, is_required in sidecars if is_required]
            locations = [f"{target.directory}/{name}" for name in names]
            outputs[name] = PublishedOutput(target, locations, declared.sidecars, declared.type.is_directory)
        check_distinct({name: output.known_locations for name, output in outputs.items()})
        return outputs


def _parse_target(task: TaskDefinition, output: str, text: str) -> TextTemplate:
    if output in task.output_reader.streams:
        raise DefinitionError(f"publish: output {output} is what the command prints. Have it write a File.")
    if output not in task.interface.outputs:
        raise DefinitionError(f"publish: there is no output {output!r}. {suggest_name(output, task.interface.outputs)}")
    if is_remote(text) and (text.count("/") < 3 or "{" in text.split("/")[2]):
        raise DefinitionError(f"publish[{output!r}] needs a fixed bucket and then a key, not {text}")
    if "://" in text and not is_remote(text):
        text = to_local_path(text) + "/" * text.endswith("/")
    return TextTemplate(f"publish[{output!r}]", text, task.transformers)


def _apply_root(output: str, target: str, root: str | None) -> str:
    if root is None or not isinstance(target, RelativeTarget):
        return str(target)
    suffix = "/" if target.endswith("/") else ""
    if not is_remote(root):
        return os.path.normpath(os.path.join(to_local_path(root), target.relative_path)).rstrip("/") + suffix
    if target.relative_path.split("/")[0] == "..":
        raise DefinitionError(f"publish[{output!r}] must be inside publish_root {root}, got {target.relative_path}")
    return f"{root}/{target.relative_path.removeprefix('./')}"


def _hash_json(data: object) -> str:
    return hashlib.sha256(json.dumps(data, default=repr).encode()).hexdigest()
