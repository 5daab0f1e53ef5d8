"""Fill in a command's placeholders for display."""

import shlex

from dunnage._definition.options import Options
from dunnage._execution.definition import TaskDefinition
from dunnage._staging.inputs.plan import InputPlan
from dunnage.command._compiler import TemplateCommand
from dunnage.command._placeholders import PLACEHOLDER
from dunnage.command._template import substitute_placeholders


def expand_command(task: TaskDefinition, inputs: InputPlan, options: Options) -> str:
    """Return the script or command of `task` with the values of its placeholders, for reading and not for a shell."""
    words = task.command.list_words(inputs, options) if isinstance(task.command, TemplateCommand) else {}
    texts = {key: shlex.join(key_words) for key, key_words in words.items()}
    if task.script:
        return substitute_placeholders(task.script.strip(), texts)
    tokens = (*(options.entrypoint or ()), *task.tokens)
    expanded_tokens = {token: substitute_placeholders(token, texts) for token in tokens}
    return " ".join(
        expanded_tokens[token] if PLACEHOLDER.fullmatch(token) else shlex.quote(expanded_tokens[token])
        for token in tokens
    )
