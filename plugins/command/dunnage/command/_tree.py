"""The syntax tree of a shell script. Offsets count characters of the script's source."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dunnage.command._dataflow import Word


class Substitution(NamedTuple):
    """`$(...)`, backticks, `<(...)` or `>(...)`.

    Attributes:
        source: The text that the offsets in `body` refer to. For backticks it is their unescaped content.
        enclosing_expansions: The prefixes, such as `${name:-`, of the enclosing expansions that may skip it.
    """

    start: int
    end: int
    kind: str
    source: str
    body: Block
    enclosing_expansions: tuple[str, ...]


@dataclass
class Command:
    """A simple or a compound command, with its redirections.

    Attributes:
        words: The name and the arguments of a simple command, or the name in a function definition.
        assigned_variables: The variables that a simple command assigns.
        substitutions: The substitutions that run once, before the command.
        blocks: The commands inside a compound command.
        writes_file: Whether it redirects output to a file that is not a device.
    """

    start: int
    end: int
    kind: Literal["simple", "compound", "subshell", "test", "function"] = "simple"
    words: list[Word] = field(default_factory=list)
    assigned_variables: list[str] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    has_redirection: bool = False
    writes_file: bool = False
    is_loop: bool = False

    def list_nested_blocks(self) -> list[Block]:
        """Return the bodies of its substitutions, followed by its `blocks`."""
        return [*(substitution.body for substitution in self.substitutions), *self.blocks]

    def is_substitution_assignment(self) -> bool:
        """Return whether it is `name=$(...)`, whose status is that of its only substitution."""
        return len(self.substitutions) == 1 and bool(self.assigned_variables) and not self.words


@dataclass
class Pipeline:
    """Commands joined by `|`.

    Attributes:
        pipe_end_offsets: The offset after each `|`.
        next_operator: The `&&` or `||` that follows the pipeline, if any.
    """

    stages: list[Command]
    is_negated: bool = False
    pipe_end_offsets: list[int] = field(default_factory=list)
    next_operator: str = ""
    next_operator_offset: int = 0


@dataclass
class Statement:
    """Pipelines joined by `&&` and `||`. `ampersand_offset` is None unless the statement is a background job."""

    start: int
    end: int
    pipelines: list[Pipeline]
    ampersand_offset: int | None = None


@dataclass
class Block:
    """A list of statements. `is_condition` is true for the condition of an `if` or a loop."""

    start: int
    end: int = 0
    statements: list[Statement] = field(default_factory=list)
    is_condition: bool = False

    def walk_statements(self) -> Iterator[Statement]:
        """Yield every statement, recursively."""
        for statement in self.statements:
            yield statement
            for pipeline in statement.pipelines:
                for command in pipeline.stages:
                    for block in command.list_nested_blocks():
                        yield from block.walk_statements()

    def walk_pipelines(self) -> Iterator[Pipeline]:
        """Yield every pipeline, recursively."""
        return (pipeline for statement in self.walk_statements() for pipeline in statement.pipelines)

    def walk_commands(self) -> Iterator[Command]:
        """Yield every command, recursively."""
        return (command for pipeline in self.walk_pipelines() for command in pipeline.stages)

    def has_background_job(self) -> bool:
        return any(statement.ampersand_offset is not None for statement in self.walk_statements())
