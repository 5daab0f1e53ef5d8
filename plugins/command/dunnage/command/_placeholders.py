"""The syntax of placeholders, and the detection of malformed ones."""

import re
from collections.abc import Collection

from dunnage.errors import DefinitionError, suggest_name

MARKER = "\0"
"""Replaces a placeholder while a token is analyzed. No real argument can contain it."""

PATH_KINDS = frozenset(["paths", "outputs"])
"""The kinds of placeholder that expand to absolute paths."""

INPUT_KINDS = ("inputs", "paths", "args", "flags")
_KINDS = (*INPUT_KINDS, "outputs", "resources")
_RESOURCES = ("cpu", "memory_mib")
PLACEHOLDER = re.compile(r"\{\{\s*[.$]((?ai:" + "|".join(_KINDS) + r"))\.(\w[\w.-]*)\s*\}\}")

# Without a leading dot, only `inputs.x` matches: `{{ input }}` and `{{ outputs.x }}` are valid Jinja.
# The Go templates of other tools use capitalized fields, such as `{{.Path}}` and `{{.Args}}`.
_MALFORMED_PLACEHOLDER = re.compile(
    r"""
    (?: \{\{ [-\s]* (?:
            [.$]{1,2} \s* (?P<kind> (?i: input | output ) | path | arg | flag | resource ) s? \s* [.\[]
          | [.$]{1,2} (?P<unnamed> (?i: input ) | output | path | arg | flag | resource ) s \b
          | (?P<undotted> (?i: input ) ) s? \.
          | (?P<flyte> [.$] (?i: input | inputPrefix | outputPrefix | rawOutputDataPrefix | perRetryUniqueKey
                               | taskTemplatePath | prevCheckpointPrefix | checkpointOutputPrefix ) \s* \}\} )
        ) [^{}\n]{0,80} \}{0,2}
      | \{ \s* \. (?P<single_brace> (?i: input ) | output | path | arg | flag | resource ) s \. [\w.-]+ \s* \}{1,2}
    )
    """,
    re.VERBOSE,
)
_TEMPLATE_FIELD = re.compile(r"\{\{\s*(?P<dot>\.?)(?P<kind>[a-z]+)\.(?P<name>\w[\w.-]*)\s*\}\}")


def format_placeholder(kind: str, name: str) -> str:
    return "{{." + kind + "." + name + "}}"


def reject_malformed_placeholders(
    masked_token: str, inputs: Collection[str], outputs: Collection[str], input_dir: str
) -> None:
    """Raise `DefinitionError` if text resembles a placeholder. In `masked_token`, each valid one is a `MARKER`."""
    if match := _MALFORMED_PLACEHOLDER.search(masked_token):
        kind = (
            match["kind"] or match["unnamed"] or match["undotted"] or match["single_brace"] or "input"
        ).lower() + "s"
        example = format_placeholder(kind, "NAME")
        hint = f"Write {example}"
        if match["flyte"]:
            hint = f"The only supported Flyte placeholder is {example}. The inputs are in {input_dir}"
        elif match["single_brace"]:
            hint += " with two braces on each side; a Python f-string or format() needs four"
        raise _make_syntax_error("".join(match[0].partition("}}")[:2]), hint + ".")
    # Other template fields belong to other tools, unless they name an input, an output or a resource of this task.
    for match in _TEMPLATE_FIELD.finditer(masked_token):
        kind, name = match["kind"], match["name"]
        is_field = kind == "paths" and name.partition(".")[0] in inputs
        if (is_field or name in inputs or name in outputs or name in _RESOURCES) and (match["dot"] or kind in _KINDS):
            if kind in _KINDS:
                suggested_kinds = [kind]
            elif name in inputs:
                suggested_kinds = list(INPUT_KINDS)
            else:
                suggested_kinds = ["outputs" if name in outputs else "resources"]
            raise _make_syntax_error(match[0], f"Write {_format_alternatives(suggested_kinds, name)}.")


def check_placeholder_name(kind: str, name: str, inputs: Collection[str], outputs: Collection[str]) -> None:
    """Raise `DefinitionError` unless `name` is declared for placeholders of `kind`."""
    categories = {"outputs": ("output", outputs), "resources": ("resource", _RESOURCES)}
    category, valid_names = categories.get(kind, ("input", inputs))
    if name in valid_names:
        return
    if name in inputs or name in outputs:
        hint = f"Did you mean {_format_alternatives(['inputs', 'paths'] if name in inputs else ['outputs'], name)}?"
    elif (base_name := name.partition(".")[0]) in valid_names:
        hint = f"A placeholder cannot select a field of the {category}: write {format_placeholder(kind, base_name)}."
    else:
        hint = suggest_name(name, valid_names)
    raise DefinitionError(
        f"the command uses {format_placeholder(kind, name)}, but there is no {category} {name!r}. {hint}"
    )


def _format_alternatives(kinds: list[str], name: str) -> str:
    return " or ".join(format_placeholder(kind, name) for kind in kinds)


def _make_syntax_error(text: str, hint: str) -> DefinitionError:
    return DefinitionError(f"the command contains {text!r}, which is not a placeholder. {hint}")
