"""A command line that is analyzed once and rendered for each call."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dunnage.command._analysis import ECHO_SAFE, ShellScript, analyze_command
from dunnage.command._dataflow import PlaceholderNode, Word
from dunnage.command._embedding import EMBEDDED_CONTEXT, PIPED_CONTEXT
from dunnage.command._guards import Guard
from dunnage.command._placeholders import (
    INPUT_KINDS,
    MARKER,
    PLACEHOLDER,
    check_placeholder_name,
    format_placeholder,
    reject_malformed_placeholders,
)
from dunnage.command._programs import AWK_CONTEXT, OPTION_CONTEXT
from dunnage.errors import DefinitionError, InputError

# Linux's limits. The total assumes the default 8 MiB stack, and reserves 64 KiB for the container's other variables.
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1
_MAX_TOTAL_BYTES = 2 * 1024 * 1024 - 64 * 1024
_STRING_OVERHEAD_BYTES = 9  # Each string also needs a pointer and a NUL.
_CHUNK_LENGTH = 30_000  # This many characters fit in one variable, even at four bytes each.

# These characters are literal in single quotes anywhere in a script, even in backticks or a here-document.
_QUOTABLE = re.compile(r"[\w .,:/@%+=~^*?!#&;|<>()\[\]{}-]*")

# How to pass a value that a context rejects. VALUE is the placeholder, and NAME is its name.
_REMEDIES = frozendict(
    {
        EMBEDDED_CONTEXT: (
            "If the word is a relative path, start it with ./, as in `./VALUE.bam`. Otherwise pass the value as a "
            "separate argument, as in `awk -v x=VALUE` or `python -c CODE VALUE`. If the text is not code, build it "
            """in a script: "$(printf 'Report on %s' VALUE)"."""
        ),
        PIPED_CONTEXT: (
            "Pipe the value alone, or pass it as a separate argument. If the text is not code, build it first, as in "
            """`echo "$(printf 'Report on %s' VALUE)" | tool`."""
        ),
        OPTION_CONTEXT: (
            "Put `--` before it, or write `--option=VALUE` or `./VALUE`. "
            "To pass an option or its value, use {{.flags.NAME}} or {{.args.NAME}}."
        ),
        AWK_CONTEXT: """Pass it in the environment, as in `x=VALUE awk 'BEGIN { print ENVIRON["x"] }'`.""",
    }
)

type PlaceholderKey = tuple[str, str]
"""The kind and the name of a placeholder."""


class RenderedCommand(NamedTuple):
    """A command line whose placeholders have been replaced.

    Attributes:
        argv: The program and its arguments.
        env: The environment variables that its script references.
    """

    argv: list[str]
    env: dict[str, str]


class Placeholder(NamedTuple):
    """One placeholder of a command line.

    Attributes:
        name: The input, output or resource that it names.
        in_code: Whether it is in a shell script, or in other text that a program may evaluate as code.
        kind: One of `inputs`, `paths`, `args`, `flags`, `outputs` and `resources`.
    """

    name: str
    in_code: bool
    kind: str = "inputs"


def find_placeholders(argv: Sequence[str]) -> list[Placeholder]:
    """Return every placeholder in `argv`, in order."""
    words, _ = _parse_command(argv, 0)
    return [Placeholder(node.name, node.in_code, node.kind) for word in words for node in word.placeholders]


def substitute_placeholders(token: str, texts: Mapping[PlaceholderKey, str]) -> str:
    """Replace each placeholder whose `(kind, name)` is in `texts`, without quoting, and leave the others unchanged."""
    return PLACEHOLDER.sub(lambda match: texts.get((match[1].lower(), match[2]), match[0]), token)


class CommandTemplate:
    """A command line with placeholders. An invalid placeholder raises `DefinitionError`.

    Args:
        argv: The complete command line, including the entrypoint.
        inputs: The names of the inputs.
        outputs: The names of the outputs.
        fields: The input of each dotted name that selects a field.
        single_paths: The inputs whose `{{.paths.x}}` is always exactly one word.
        numeric_inputs: The inputs that are always numbers, so that a leading `-` is a sign.
        entrypoint_length: How many tokens come from the image's ENTRYPOINT. Placeholders in them are not replaced.
        input_dir: The container directory that contains the inputs as files, for error messages.

    Attributes:
        placeholder_keys: The `(kind, name)` of every placeholder.
        input_names: The inputs that are used as `{{.inputs.x}}`.
        guarded_keys: The keys whose context rejects some values.
    """

    def __init__(
        self,
        argv: Sequence[str],
        inputs: Collection[str],
        *,
        outputs: Collection[str] = (),
        fields: Mapping[str, str] = frozendict(),
        single_paths: Collection[str] = (),
        numeric_inputs: Collection[str] = (),
        entrypoint_length: int = 0,
        input_dir: str = "/var/inputs",
    ) -> None:
        self._input_dir = input_dir.rstrip("/")
        self._fields = fields
        self._words, self._script = _parse_command(argv, entrypoint_length)
        for word in self._words[entrypoint_length:]:
            reject_malformed_placeholders(word.text, inputs, outputs, input_dir)
        self._guards: dict[PlaceholderKey, dict[Guard, str]] = {}
        self._multiword_keys: set[PlaceholderKey] = set()
        for node in (node for word in self._words for node in word.placeholders):
            if node.name not in fields or node.kind not in INPUT_KINDS:
                check_placeholder_name(node.kind, node.name, inputs, outputs)
            guards = self._guards.setdefault((node.kind, node.name), {})
            is_numeric = node.kind == "inputs" and node.name in numeric_inputs
            guards.update(item for item in node.guards.items() if not (is_numeric and item[1] == OPTION_CONTEXT))
            if node.kind in ("args", "flags") or (node.kind == "paths" and node.name not in single_paths):
                _check_standalone(node)
                self._multiword_keys.add((node.kind, node.name))
        self.placeholder_keys = frozenset(self._guards)
        self.input_names = frozenset(name for kind, name in self.placeholder_keys if kind == "inputs")
        self._variable_names = {key: _make_variable_name(*key) for key in self.placeholder_keys}
        self._echoed_keys = [key for key, guards in self._guards.items() if guards.pop(ECHO_SAFE, None)]
        self.guarded_keys = [key for key, guards in self._guards.items() if guards]
        if not _is_within_size_limits(self._build_command(dict.fromkeys(self.placeholder_keys, ("",)))):
            raise _make_length_error()

    def render(
        self, texts: Mapping[str, str], words: Mapping[PlaceholderKey, Sequence[str]] = frozendict()
    ) -> RenderedCommand:
        """Replace the placeholders, or raise `InputError` for a value that cannot be passed unchanged.

        Args:
            texts: The text of each input in `input_names`.
            words: The words of each other key in `placeholder_keys`.
        """
        values = {key: (texts[key[1]],) if key[0] == "inputs" else words[key] for key in self._guards}
        for key, value_words in values.items():
            for text in value_words:
                self._check_encoding(key, text)
                self.check_value(key, text)
        command = self._build_command(values)
        if values and not _is_within_size_limits(command):
            largest_key = max(values, key=lambda key: sum(map(len, values[key])))
            raise self._make_input_error(
                largest_key, "is too long for a command line: Linux allows 128 KiB per argument and 2 MiB in total"
            )
        return command

    def check_value(self, key: PlaceholderKey, text: str) -> None:
        """Raise `InputError` if a program could interpret `text` in the context of a placeholder with this `key`."""
        for guard, context in self._guards[key].items():
            if len(text) <= _MAX_ARGUMENT_BYTES and not guard.accepts(text):
                reason = f"could be interpreted as {guard.interpretation} in {context}"
                remedy = _REMEDIES.get(context, "").replace("VALUE", format_placeholder(*key))
                remedy = remedy.replace(".NAME}}", f".{key[1]}}}}}")
                raise self._make_input_error(key, f"{reason}, where it must be {guard.description}", remedy)

    def _build_command(self, values: Mapping[PlaceholderKey, Sequence[str]]) -> RenderedCommand:
        argv: list[str] = []
        env: dict[str, str] = {}
        for index, word in enumerate(self._words):
            if self._script and index == self._script.argv_index:
                is_echo_safe = all(ECHO_SAFE.accepts(text) for key in self._echoed_keys for text in values[key])
                text = word.text if is_echo_safe else self._script.literal_echo_text
                argv.append(_split_oversized_script(self._render_token(text, word.placeholders, values, env), env))
            elif word.text == MARKER:
                argv += values[word.placeholders[0].kind, word.placeholders[0].name]
            else:
                argv.append(self._render_token(word.text, word.placeholders, values, env) if word.parts else word.text)
        return RenderedCommand(argv, env)

    def _render_token(
        self,
        text: str,
        nodes: list[PlaceholderNode],
        values: Mapping[PlaceholderKey, Sequence[str]],
        env: dict[str, str],
    ) -> str:
        replacements = [self._render_placeholder(node, values[node.kind, node.name], env) for node in nodes]
        pairs = zip(text.split(MARKER), [*replacements, ""], strict=True)
        return "".join(literal + replacement for literal, replacement in pairs)

    def _render_placeholder(self, node: PlaceholderNode, value_words: Sequence[str], env: dict[str, str]) -> str:
        """Return the text that replaces `node` inside a token, and add the variables that it references to `env`."""
        key = node.kind, node.name
        variable_name = self._variable_names[key]
        if key not in self._multiword_keys:
            [text] = value_words
            if node.reference is None:
                return text
            env[variable_name] = text
            return node.reference.replace("VAR", variable_name)
        if node.in_comment:
            return ""
        # Inline the words where possible: a large environment slows the start of every program in the script.
        words = []
        for index, text in enumerate(value_words):
            if _QUOTABLE.fullmatch(text):
                words.append(f"'{text}'")
            else:
                indexed_name = variable_name.replace("_", f"_{index}_", 1)
                env[indexed_name] = text
                words.append(f'"${{{indexed_name}?}}"')
        return " ".join(words) or node.empty_replacement

    def _check_encoding(self, key: PlaceholderKey, text: str) -> None:
        if "\0" in text:
            raise self._make_input_error(key, "contains a NUL character, which is not allowed in a command line")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise self._make_input_error(key, "cannot be encoded as UTF-8") from None

    def _make_input_error(self, key: PlaceholderKey, reason: str, remedy: str = "") -> InputError:
        kind, name = key
        message = f"{reason}. {remedy}".rstrip()
        if kind in ("outputs", "resources"):
            return InputError(f"{format_placeholder(kind, name)} {message}")
        subject = f"the path of input {name!r}" if kind == "paths" else f"input {name!r}"
        path = f"{self._input_dir}/{self._fields.get(name, name)}"
        return InputError(f"{subject} {message} The command can also read {path} instead.")


def _check_standalone(node: PlaceholderNode) -> None:
    if node.is_standalone or node.in_comment:
        return
    placeholder = format_placeholder(node.kind, node.name)
    hint = (
        f"In a script, `for file in {placeholder}; do ...; done` iterates over the paths"
        if node.kind == "paths"
        else f"For the value as a single string, write {format_placeholder('inputs', node.name)}"
    )
    raise DefinitionError(
        f"{placeholder} expands to zero or more words, so it must be an argument of its own, "
        f"without quotes or adjacent text. {hint}."
    )


def _make_variable_name(kind: str, name: str) -> str:
    """Return the name of the environment variable for a placeholder.

    An escaped `name` has code points for its special characters, and a leading underscore. No unescaped name starts
    with an underscore, so the variable names are unique.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]*", name):
        name = "_" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", name)
    return f"DUNNAGE_{kind[:-1].upper()}_{name}"


def _split_oversized_script(script: str, env: dict[str, str]) -> str:
    """Return `script` if it fits in one argument. Otherwise add it to `env` in chunks, and return an `eval` of them.

    The `eval` unsets the variables, so that child processes do not inherit them.
    """
    if _count_bytes(script) <= _MAX_ARGUMENT_BYTES:
        return script
    chunks = {
        f"DUNNAGE_SCRIPT_{index}": script[offset : offset + _CHUNK_LENGTH]
        for index, offset in enumerate(range(0, len(script), _CHUNK_LENGTH))
    }
    env.update(chunks)
    return f'eval "unset {" ".join(chunks)}; {"".join(f"${{{name}?}}" for name in chunks)}"'


def _count_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _is_within_size_limits(command: RenderedCommand) -> bool:
    sizes = [
        *map(_count_bytes, command.argv),
        *(len(name) + 1 + _count_bytes(text) for name, text in command.env.items()),
    ]
    total_size = sum(sizes) + _STRING_OVERHEAD_BYTES * len(sizes)
    return max(sizes, default=0) <= _MAX_ARGUMENT_BYTES and total_size <= _MAX_TOTAL_BYTES


def _make_length_error() -> DefinitionError:
    return DefinitionError("the command is too long for Linux. Pass its script as a File input instead.")


def validate_token(token: str) -> None:
    """Raise `DefinitionError` if no command line can contain `token`."""
    if "\0" in token:
        raise DefinitionError("the command contains a NUL character, which is not allowed in a command line")
    if len(token) > _MAX_TOTAL_BYTES:
        raise _make_length_error()


def _mask_placeholders(token: str) -> Word:
    """Return `token` as a word with a `MARKER` for each placeholder."""
    validate_token(token)
    nodes = (PlaceholderNode(kind.lower(), name) for kind, name in PLACEHOLDER.findall(token))
    return Word(PLACEHOLDER.sub(MARKER, token), nodes)


def _parse_command(argv: Sequence[str], entrypoint_length: int) -> tuple[list[Word], ShellScript | None]:
    """Return the words of `argv`, and its shell script if it has one that needs rendering."""
    words = [*map(Word, argv[:entrypoint_length]), *map(_mask_placeholders, argv[entrypoint_length:])]
    needs_analysis = any(word.parts or _count_bytes(word.text) > _MAX_ARGUMENT_BYTES for word in words)
    return words, analyze_command(words, entrypoint_length) if needs_analysis else None
