"""Compile a task's command: validate its placeholders against the types once, and render them for each call."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from types import NoneType
from typing import Any

from dunnage._definition.annotations import Flag, find_metadata
from dunnage._definition.options import Options
from dunnage._definition.resources import ComputedResources
from dunnage._execution.commands import CommandCompiler, CommandSpec, CompiledCommand
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.request import Request
from dunnage._staging.inputs.plan import InputPlan, PlannedInput, wrap_input_errors
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage.command._fields import FILE_FORMS, PlannedField, Selector, find_selector
from dunnage.command._file_names import compile_file_names
from dunnage.command._placeholders import INPUT_KINDS, PLACEHOLDER, format_placeholder
from dunnage.command._template import CommandTemplate, RenderedCommand
from dunnage.errors import DefinitionError, FileTemplateError, InputError
lazy from dunnage.command._arguments import build_argument_words, build_flag_words
lazy from dunnage.command._launchers import wrap_script
lazy from dunnage.command._resources import ResourceFunction
lazy from dunnage.command._strict import build_script_command
lazy from dunnage.command._text import TextTemplate

_PROGRAM_NAME = re.compile(r"[\w./][\w./+-]*")


class TemplateCompiler(CommandCompiler):
    """Compiles `{{.KIND.NAME}}` placeholders, and makes shell scripts strict."""

    def compile_script(self, script: str) -> list[str]:
        return build_script_command(script)

    def compile_command(self, spec: CommandSpec) -> CompiledCommand:
        return TemplateCommand(spec)


class TemplateCommand(CompiledCommand):
    """A command with placeholders."""

    def __init__(self, spec: CommandSpec) -> None:
        super().__init__(spec)
        self._selectors = _find_selectors(spec)
        self._fields = {name: selector for name, selector in self._selectors.items() if selector.is_field}
        self.field_planners = frozendict({selector.input_name: self._plan_fields for selector in self._fields.values()})
        self._file_names = compile_file_names(spec)
        label, resources = spec.options.label, spec.options.resources
        self._label = TextTemplate("label", label, spec.transformers, accepts_files=True) if label else None
        if isinstance(resources, ComputedResources):
            self._resource_function = ResourceFunction(resources.function, spec.transformers)
        self._templates: dict[tuple[str, ...], CommandTemplate] = {}
        self._placeholder_keys = sorted(self._get_template(()).placeholder_keys)
        # Other commands, such as `["-c", script]`, have a meaning only after the image's ENTRYPOINT.
        self._starts_with_program = spec.options.entrypoint is not None or any(
            map(_PROGRAM_NAME.fullmatch, spec.tokens[:1])
        )
        flags = {name: find_metadata(python_type, Flag) for name, python_type in spec.input_types.items()}
        flags |= {name: _find_field_flag(selector) for name, selector in self._fields.items()}
        self._flags = {
            name: _adapt_flag(flags[name] or Flag(), self._selectors[name].transformer)
            for name in self.list_placeholder_names("flags")
        }
        for kind, name in self._placeholder_keys:
            self._check_placeholder(kind, name)
        self.cache_key = [
            [
                [name, flag.format_flag(name), flag.join, flag.repeat, flag.attached]
                for name, flag in self._flags.items()
            ],
            [
                None
                if name in spec.options.cache.ignored_resources
                else str(spec.options.resources.template_values[name])
                for name in self.list_placeholder_names("resources")
            ],
        ]

    def list_placeholder_names(self, *kinds: str) -> list[str]:
        return [name for kind, name in self._placeholder_keys if kind in kinds]

    def check_inputs(self, inputs: InputPlan, image_entrypoint: tuple[str, ...] | None = None) -> None:
        is_first_check = image_entrypoint is None
        for file_name in self._file_names.values() if is_first_check else ():
            with suppress(KeyError):  # It waits for a future.
                file_name.render_path(inputs)
        if not image_entrypoint and is_first_check != self._starts_with_program:
            return  # Without an ENTRYPOINT, one of the two checks is sufficient.
        template = self._get_template(image_entrypoint or ())
        for kind, name in template.guarded_keys:
            if kind in INPUT_KINDS and self._selectors[name].input_name not in inputs:  # It waits for a future.
                continue
            for text in self._build_words(kind, name, inputs, self.spec.options):
                template.check_value((kind, name), text)

    def render(
        self,
        inputs: InputPlan,
        options: Options,
        image_entrypoint: tuple[str, ...],
        rewrite: Callable[[str], str] | None,
    ) -> RenderedCommand:
        template = (
            self._compile_template(image_entrypoint, rewrite) if rewrite else self._get_template(image_entrypoint)
        )
        texts = {name: self._get_planned(name, inputs).get_template_text() for name in template.input_names}
        words = {
            (kind, name): self._build_words(kind, name, inputs, options)
            for kind, name in self._placeholder_keys
            if kind != "inputs"
        }
        return template.render(texts, words)

    def list_words(self, inputs: InputPlan, options: Options) -> dict[tuple[str, str], Sequence[str]]:
        """Return the words of each placeholder, by its kind and name."""
        return {key: self._build_words(*key, inputs, options) for key in self._placeholder_keys}

    def render_file_names(self, inputs: InputPlan) -> Mapping[str, str]:
        return {output: template.render_path(inputs) for output, template in self._file_names.items()}

    def render_label(self, arguments: Mapping[str, Any]) -> str | None:
        return self._label.render_label(arguments) if self._label else None

    def apply_resources(self, task: TaskDefinition, inputs: InputPlan) -> TaskDefinition:
        return self._resource_function.apply_resources(task, inputs)

    def wrap_script(self, request: Request, script: str) -> Request:
        return wrap_script(request, script)

    def _get_template(self, image_entrypoint: tuple[str, ...]) -> CommandTemplate:
        """The image's ENTRYPOINT matters, since it may make a script of the first argument."""
        if image_entrypoint not in self._templates:
            self._templates[image_entrypoint] = self._compile_template(image_entrypoint, str)
        return self._templates[image_entrypoint]

    def _compile_template(self, image_entrypoint: tuple[str, ...], rewrite: Callable[[str], str]) -> CommandTemplate:
        prefix = image_entrypoint if self.spec.options.entrypoint is None else ()
        return CommandTemplate(
            [*prefix, *map(rewrite, self.spec.tokens)],
            self.spec.transformers,
            outputs=self.spec.output_types,
            fields={name: selector.input_name for name, selector in self._fields.items()},
            single_paths=[name for name, selector in self._selectors.items() if _is_one_file(selector)],
            numeric_inputs=[name for name, selector in self._selectors.items() if _is_number(selector.transformer)],
            entrypoint_length=len(prefix),
            input_dir=self.spec.options.input_data_dir,
        )

    def _plan_fields(self, input_name: str, planned: PlannedInput) -> dict[str, PlannedField]:
        return {
            name: field.plan_field(planned) for name, field in self._fields.items() if field.input_name == input_name
        }

    def _get_planned(self, name: str, inputs: InputPlan) -> PlannedInput | PlannedField:
        if name not in self._fields:
            return inputs[name]
        field: PlannedField = inputs[self._fields[name].input_name].fields[name]
        return field

    def _build_words(self, kind: str, name: str, inputs: InputPlan, options: Options) -> Sequence[str]:
        if kind == "outputs":
            return [f"{options.output_data_dir}/{name}"]
        if kind == "resources":
            return [str(options.resources.template_values[name])]
        planned = self._get_planned(name, inputs)
        if kind == "inputs":
            return [planned.get_template_text()]
        with wrap_input_errors(name):
            if kind == "paths" and planned.form is ContainerForm.TEXT and planned.data is not None:
                raise InputError(f"it is no File or Dir, so {format_placeholder(kind, name)} has no path to give")
            if kind == "paths":
                return planned.named_paths
            return (
                build_flag_words(planned, name, self._flags[name]) if kind == "flags" else build_argument_words(planned)
            )

    def _check_placeholder(self, kind: str, name: str) -> None:
        placeholder = format_placeholder(kind, name)
        resources = self.spec.options.resources
        if (kind, name) == ("resources", "memory_mib") and not (
            resources.memory or isinstance(resources, ComputedResources)
        ):
            raise DefinitionError(f"{placeholder} needs the task's memory, as in resources=Resources(memory='2Gi')")
        if kind in ("outputs", "resources"):
            return
        declared = self._selectors[name].transformer
        forms = {variant.form for variant in declared.variants}
        path = f"{self.spec.options.input_data_dir}/{self._selectors[name].input_name}"
        if kind in ("inputs", "args") and not forms.isdisjoint(FILE_FORMS):
            raise FileTemplateError(
                f"input {name} is staged as a file, so {placeholder} has no text. "
                f"Write {format_placeholder('paths', name)} for its path, or read {path}."
            )
        if ContainerForm.BYTES in forms:
            raise FileTemplateError(f"input {name} is staged as a file, so {placeholder} has no text. Read {path}.")
        if kind == "paths" and not declared.may_contain_files:
            raise DefinitionError(
                f"input {name} holds no File, Dir or table, so it has no {placeholder}. "
                f"Write {format_placeholder('inputs', name)} for its text, or declare a File."
            )
        if kind in ("args", "flags") and any(map(_is_record, declared.variants)):
            raise DefinitionError(
                f"{placeholder} takes a single value, a list or a dict, and input {name} is a {declared.name}. "
                f"Write {format_placeholder('inputs', name)} for its JSON."
            )


def _find_selectors(spec: CommandSpec) -> dict[str, Selector]:
    """Return what each placeholder of an input selects. `CommandTemplate` reports an unknown input."""
    selectors = {}
    for kind, name in (match for token in spec.tokens for match in PLACEHOLDER.findall(token)):
        try:
            if kind.lower() in INPUT_KINDS and (selector := find_selector(name, spec.transformers)):
                selectors[name] = selector
        except DefinitionError as error:
            raise DefinitionError(f"the command uses {format_placeholder(kind, name)}, but {error}") from None
    return selectors


def _find_field_flag(selector: Selector) -> Flag:
    """By default a field's flag has the name of the field alone."""
    flag = find_metadata(selector.python_type, Flag) or Flag()
    return replace(flag, spelling=flag.format_flag(selector.name.rpartition(".")[2]))


def _is_one_file(selector: Selector) -> bool:
    variants = selector.transformer.variants
    return not selector.may_be_absent and all(variant.form is ContainerForm.FILE for variant in variants)


def _is_number(declared: TypeTransformer[Any]) -> bool:
    return all(
        variant.classes and all(issubclass(cls, Number | NoneType) for cls in variant.classes)
        for variant in declared.variants
    )


def _is_record(variant: TypeTransformer[Any]) -> bool:
    is_object = variant.form is ContainerForm.JSON and variant.json_schema().get("type") == "object"
    return is_object and not any(issubclass(cls, Mapping) for cls in variant.classes)


def _adapt_flag(flag: Flag, declared: TypeTransformer[Any]) -> Flag:
    """The items of a tuple of fixed length are the parts of one value, such as the corners of a box."""
    is_tuple = any(
        "prefixItems" in variant.json_schema() for variant in declared.variants if variant.form is ContainerForm.JSON
    )
    return replace(flag, repeat=False) if is_tuple else flag
