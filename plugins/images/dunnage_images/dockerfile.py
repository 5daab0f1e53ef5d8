"""Parse a Dockerfile to find the images that it reads."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dunnage_images.expansion import VariableLookup, expand_word

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*", re.IGNORECASE)
_HEREDOC_START = re.compile(r"\d*<<(-?)([^<]*)")


class BaseReference(NamedTuple):
    """An image that a Dockerfile reads.

    Attributes:
        name: Its reference.
        platform: The value of `FROM --platform`, or None for the platform of the build.
        is_required: Whether the final stage depends on it.
    """

    name: str
    platform: str | None = None
    is_required: bool = True


class _Instruction(NamedTuple):
    keyword: str
    words: list[str]  # with their quotes and escapes
    line_indices: range = range(0)


@dataclass(eq=False)
class _Stage:
    name: str
    base: str
    platform: str | None
    from_instruction: _Instruction
    parent: _Stage | None  # the earlier stage that `base` names, if any
    instructions: list[_Instruction]


class DockerfileParser:
    """Parses `text` on construction. It and its methods raise ValueError if an image's name cannot be determined.

    Attributes:
        uses_platform_arguments: Whether the text has read a variable that `get_platform_argument` supplies.
    """

    def __init__(self, text: str, get_platform_argument: VariableLookup) -> None:
        self._all_lines = text.split("\n")
        self._lines = deque(self._all_lines)  # those that are not read yet
        self._escape_character = "\\"
        while self._lines and (directive := _DIRECTIVE.fullmatch(self._lines[0])):
            self._lines.popleft()
            if directive[1].lower() == "escape":
                self._escape_character = directive[2]
        escape = re.escape(self._escape_character)
        self._continuation_regex = re.compile(rf"(?<!{escape}){escape}[ \t]*$")
        self._word_regex = re.compile(rf"""(?:{escape}.|"(?:{escape}.|[^"])*+"|'[^']*'|\S)+""")
        self._get_platform_argument = get_platform_argument
        self._global_arguments: dict[str, str] = {}
        self.uses_platform_arguments = False
        self._stages = self._read_stages()
        self._default_platform = self._get_default_platform()
        for stage in self._stages:
            stage.platform = stage.platform or (stage.parent.platform if stage.parent else self._default_platform)

    def find_base_references(self) -> list[BaseReference]:
        """Return the images that the stages read, in order."""
        stages = self._stages
        stages_by_name = {key: stage for index, stage in enumerate(stages) for key in (str(index), stage.name) if key}
        sources_by_stage = {stage: list(self._iter_source_names(stage.instructions)) for stage in stages}
        required_stages = stages[-1:]
        for stage in required_stages:  # Breadth-first search: the list grows during the iteration.
            for dependency in (stage.parent, *(stages_by_name.get(name.lower()) for name in sources_by_stage[stage])):
                if dependency and dependency not in required_stages:
                    required_stages.append(dependency)
        references = []
        for stage, sources in sources_by_stage.items():
            is_required = stage in required_stages
            if stage.parent is None:
                references.append(BaseReference(stage.base, stage.platform, is_required))
            image_names = [name for name in sources if name.lower() not in stages_by_name and not name.isdecimal()]
            references += [BaseReference(name, self._default_platform, is_required) for name in image_names]
        return [reference for reference in dict.fromkeys(references) if reference.name != "scratch"]

    def render_expanded(self) -> str:
        """Return the text with a literal image and platform in each FROM, and with its line numbers unchanged.

        Builders differ in the syntax and arguments that they support, so one could select an image that is not hashed.
        """
        lines = self._all_lines.copy()
        for stage in self._stages:
            flags, operands = _split_flags(stage.from_instruction.words)
            words = [f"{name}={value}" for name, value in flags if name != "--platform"]
            words += [f"--platform={stage.platform}"] if stage.platform else []
            first_index, *other_indices = stage.from_instruction.line_indices
            lines[first_index] = " ".join(["FROM", *words, stage.base, *operands[1:]])
            for index in other_indices:
                lines[index] = ""
        return "\n".join(lines)

    def _get_default_platform(self) -> str | None:
        """Return the target platform if a stage has another, so that the remaining stages must state theirs.

        An engine may store one platform under each tag, and Podman 4 applies a stage's platform to the later stages.
        """
        if platforms := {stage.platform for stage in self._stages if stage.platform}:
            target_platform = self._get_platform_argument("TARGETPLATFORM")
            return target_platform if platforms != {target_platform} else None
        return None

    def _read_stages(self) -> list[_Stage]:
        stages: list[_Stage] = []
        for instruction in self._read_instructions():
            if instruction.keyword == "FROM":
                stages.append(self._parse_from(instruction, stages))
            elif stages:
                stages[-1].instructions.append(instruction)
            elif instruction.keyword == "ARG":
                self._assign_arguments(instruction.words, self._global_arguments, self._get_global_argument)
        return stages

    def _parse_from(self, instruction: _Instruction, earlier_stages: list[_Stage]) -> _Stage:
        flags, operands = _split_flags(instruction.words)
        if len(operands) not in (1, 3) or not (base := self._expand_global(operands[0])):
            raise ValueError(f"`FROM {' '.join(instruction.words)}` does not name one image")
        parent = next((stage for stage in reversed(earlier_stages) if stage.name == base.lower()), None)
        triggers = [
            _Instruction(trigger[0].upper(), trigger[1:])
            for keyword, trigger, _ in (parent.instructions if parent else ())
            if keyword == "ONBUILD" and trigger
        ]
        platform = self._expand_global(dict(flags).get("--platform", "")) or None
        return _Stage(operands[2].lower() if operands[1:] else "", base, platform, instruction, parent, triggers)

    def _iter_source_names(self, instructions: list[_Instruction]) -> Iterator[str]:
        """Yield the stages and images that one stage's `COPY --from` and `RUN --mount` flags name."""
        arguments: dict[str, str] = {}
        environment_names: set[str] = set()

        def get_variable(name: str) -> str:
            # Only Podman expands these flags. It also reads the environment, which depends on the base image.
            value = arguments[name] if name in arguments else self._get_global_argument(name)
            if value is None or name in environment_names:
                raise ValueError(f"{name} must get its value from an ARG alone, since it selects an image")
            return value

        assignments: list[str] = []
        for keyword, words, _ in instructions:
            if keyword == "ENV":
                environment_names.update(word.partition("=")[0] for word in words)
            elif keyword == "ARG":
                assignments += words
            elif keyword in ("COPY", "RUN"):
                for source in _iter_source_flags(words):
                    if "$" in source:
                        self._assign_arguments(assignments, arguments, get_variable)
                        assignments.clear()
                    yield expand_word(source, get_variable, self._escape_character)

    def _assign_arguments(self, words: list[str], arguments: dict[str, str], get_variable: VariableLookup) -> None:
        for name, separator, value in (word.partition("=") for word in words):
            if separator:
                arguments[name] = expand_word(value, get_variable, self._escape_character)

    def _get_global_argument(self, name: str) -> str | None:
        if name in self._global_arguments:
            return self._global_arguments[name]
        if name == "TARGETSTAGE":
            raise ValueError("the predefined argument TARGETSTAGE is not supported")
        value = self._get_platform_argument(name)
        self.uses_platform_arguments |= value is not None
        return value

    def _expand_global(self, word: str) -> str:
        return expand_word(word, self._get_global_argument, self._escape_character)

    def _read_instructions(self) -> Iterator[_Instruction]:
        text, start_index = "", 0
        while self._lines:
            line_index = len(self._all_lines) - len(self._lines)
            line = self._lines.popleft()
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            line, continuation_count = self._continuation_regex.subn("", line)
            start_index = start_index if text else line_index
            text += line
            if not continuation_count:
                yield self._parse_instruction(text, range(start_index, line_index + 1))
                text = ""
        if text.strip():
            yield self._parse_instruction(text, range(start_index, len(self._all_lines)))

    def _parse_instruction(self, text: str, line_indices: range) -> _Instruction:
        keyword, *words = self._word_regex.findall(text)
        if keyword.upper() in ("ADD", "COPY", "RUN", "ONBUILD"):
            for word, next_word in zip(words, [*words[1:], ""], strict=False):
                if heredoc := _HEREDOC_START.fullmatch(word):
                    self._skip_heredoc(re.sub(r"""["'\\]""", "", heredoc[2] or next_word), strip_tabs=bool(heredoc[1]))
        return _Instruction(keyword.upper(), words, line_indices)

    def _skip_heredoc(self, delimiter: str, *, strip_tabs: bool) -> None:
        """Drop the lines through `delimiter`. If it is absent, `<<` is a shell operator or an error of the build."""
        lines = [line.lstrip("\t") if strip_tabs else line for line in self._lines]
        if delimiter and delimiter in lines:
            for _ in range(lines.index(delimiter) + 1):
                self._lines.popleft()


def _split_flags(words: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the names and values of the leading flags, and the remaining words."""
    flag_count = next((index for index, word in enumerate(words) if not word.startswith("--")), len(words))
    return [word.partition("=")[::2] for word in words[:flag_count]], words[flag_count:]


def _iter_source_flags(words: list[str]) -> Iterator[str]:
    for name, value in _split_flags(words)[0]:
        if name == "--from":
            yield value
        elif name == "--mount":
            yield from re.findall(r"(?i)(?:^|,)from=([^,]+)", re.sub(r"""["']""", "", value))
