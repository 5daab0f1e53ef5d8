"""Text with `{{.inputs.NAME}}` placeholders that no program evaluates: a label, a file's name or a publish target."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from dunnage._staging.inputs.plan import InputPlan, wrap_input_errors
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage.command._fields import Selector, find_selector, list_variants
from dunnage.command._placeholders import PLACEHOLDER
from dunnage.errors import DefinitionError, InputError, suggest_name
from dunnage.storage import Dir, File

_MAX_FILE_NAME_BYTES = 255


class TextTemplate:
    """Text whose placeholders name single values among the inputs. An invalid one raises `DefinitionError`.

    Args:
        subject: The option or annotation that contains `text`, for error messages.
        text: The text.
        transformers: The transformer of each input.
        accepts_files: Whether a placeholder may also name a File or a Dir.
    """

    def __init__(
        self, subject: str, text: str, transformers: Mapping[str, TypeTransformer[Any]], *, accepts_files: bool = False
    ) -> None:
        self._subject = subject
        self._text = text
        self._selectors: dict[str, Selector] = {}
        placeholders = PLACEHOLDER.findall(text)
        if {"{", "}"} & set(PLACEHOLDER.sub("", text)) or any(kind.lower() != "inputs" for kind, _ in placeholders):
            raise DefinitionError(f"{subject} takes only placeholders like {{{{.inputs.NAME}}}}, not {text}")
        forms = {ContainerForm.TEXT, ContainerForm.FILE} if accepts_files else {ContainerForm.TEXT}
        for _, name in placeholders:
            try:
                selector = find_selector(name, transformers)
            except DefinitionError as error:
                raise DefinitionError(f"{subject}: {error}") from None
            if selector is None:
                raise DefinitionError(f"{subject}: there is no input {name!r}. {suggest_name(name, transformers)}")
            if any(variant.form not in forms for variant in list_variants(selector.transformer)):
                raise DefinitionError(f"{subject}: input {name} is not a single value, so it cannot be part of a name")
            self._selectors[name] = selector

    def render_path(self, inputs: InputPlan) -> str:
        """Return the text as a path. A value is part of one file name, and so cannot select another directory.

        Raises:
            InputError: A value cannot be part of a file name.
            KeyError: `inputs` lacks an input, which waits for a future.
        """

        def get_text(selector: Selector) -> str:
            planned = inputs[selector.input_name]
            with wrap_input_errors(selector.input_name):
                source = selector.plan_field(planned) if selector.is_field else planned
            if not (text := source.get_template_text()).strip(".") or "/" in text or not text.isprintable():
                raise InputError(f"input {selector.name}: {text!r} cannot be part of a file's name in {self._subject}")
            return text

        path = self._substitute(get_text)
        if max(len(name.encode(errors="replace")) for name in path.split("/")) > _MAX_FILE_NAME_BYTES:
            raise InputError(f"{self._subject}: a name in {path} is too long for a file")
        return path

    def render_label(self, arguments: Mapping[str, Any]) -> str | None:
        """Return the text for unvalidated `arguments`, or None if a value in it is missing, pending or invalid."""

        def get_text(selector: Selector) -> str:
            if (value := selector.get_value(arguments[selector.input_name])) is None:
                return ""
            transformer = selector.transformer.variant_for(value)
            if transformer.form is ContainerForm.FILE:
                return str((value if isinstance(value, File | Dir) else File(os.fspath(value))).name)
            return transformer.to_text(value)

        try:
            return self._substitute(get_text)
        except Exception:  # An argument may be any object. Validation reports it, under the default label.
            return None

    def _substitute(self, get_text: Callable[[Selector], str]) -> str:
        return PLACEHOLDER.sub(lambda match: get_text(self._selectors[match[2]]), self._text)
