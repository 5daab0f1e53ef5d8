"""Collects the edits that make a script strict, and formats the calls that they insert."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from dunnage.command._classification import CommandClassifier, describe_command, describe_substitution
from dunnage.command._tree import Block, Command

# Restores `$?`. On the left of `&& :`, a nonzero status does not trigger `set -e`.
RESTORE_STATUS = '_dn_is "$_dn_st" && :'


class Scope(Enum):
    """Whether the commands at the current offset are followed by the checks of `_prelude_conditions.py`."""

    PLAIN = auto()
    """`set -e` applies, or the script has no condition that needs checks."""
    CHECKED = auto()
    """In a condition, or in a function, which may be called as one."""
    IGNORED = auto()
    """On the left of `|| true`."""


@dataclass
class ScriptContext:
    """The state that the rewriters of a script and of its substitutions share."""

    classifier: CommandClassifier
    descriptors: dict[str, str]
    has_jobs: bool
    checks_conditions: bool
    tested_command_ids: set[int]
    has_job_in_function: bool
    uses_xtrace: bool
    has_job_in_subshell: bool = False


@dataclass
class Editor:
    """Collects the edits of a script, or of one substitution in it. Insertions at one offset keep their order.

    Attributes:
        edits: The start offset, end offset and replacement text of each edit.
    """

    context: ScriptContext
    source: str
    body: Block
    first_line: int
    in_subshell: bool = False
    scope: Scope = Scope.PLAIN
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def apply_edits(self) -> str:
        segments, offset = [], self.body.start
        for start, end, text in sorted(self.edits, key=lambda edit: edit[:2]):
            segments += [self.source[offset:start], text]
            offset = end
        return "".join(segments) + self.source[offset : self.body.end]

    def insert_text(self, offset: int, text: str) -> None:
        self.edits.append((offset, offset, text))

    def append_command(self, block: Block, command: str) -> None:
        """Append `command` to `block`. Call this after all other edits of the block."""
        for last in block.statements[-1:]:
            if last.ampersand_offset is None:
                self.insert_text(last.end, f"; {command}")
            else:
                self.insert_text(last.ampersand_offset + 1, f" {command}")

    def build_checkpoint(
        self, command: Command, is_condition: bool, keep_status: bool = False, omit_label: bool = False
    ) -> str:
        """Return the `_dn_at` call that records that `command` is about to run.

        With `keep_status`, the call restores the status that the previous checkpoint saved.
        """
        if self.reads_pipestatus(command):
            return ""
        name = describe_command(command)
        if command.is_substitution_assignment():
            name = describe_substitution(command.substitutions[0])
        label = "''" if omit_label else self.format_label(command.start, name)
        return self.format_checkpoint(label + " ." * is_condition, keep_status)

    def format_checkpoint(self, arguments: str, keep_status: bool) -> str:
        status_variable = "_dn_st" if keep_status else "?"
        return self.suppress_xtrace(f'_dn_at "${status_variable}" {arguments} && :') + "; "

    def format_check(self, kind: str, is_condition: bool) -> str:
        """Return the `_dn_check` call that follows a command of that `kind`, if the current scope has checks."""
        return f'; _dn_check "$?" {kind}{" ." * is_condition}' if self.is_checked() else ""

    def suppress_xtrace(self, command: str) -> str:
        """Return a generated command in a form that is omitted from the output of `set -x`."""
        return f"{{ {command}; }} 2>/dev/null" if self.context.uses_xtrace else command

    def format_label(self, offset: int, name: str) -> str:
        return f"'line {self.get_line_number(offset)}" + (f" ({name})'" if name != "command" else "'")

    def get_line_number(self, offset: int) -> int:
        return self.first_line + self.source.count("\n", 0, offset)

    def reads_pipestatus(self, command: Command) -> bool:
        """Return whether `command` reads PIPESTATUS, which a command inserted before it would overwrite."""
        return "PIPESTATUS" in self.source[command.start : command.end]

    def is_checked(self) -> bool:
        return self.scope is Scope.CHECKED

    @contextmanager
    def enter_subshell(self) -> Iterator[None]:
        was_in_subshell, self.in_subshell = self.in_subshell, True
        yield
        self.in_subshell = was_in_subshell

    @contextmanager
    def enter_scope(self, scope: Scope) -> Iterator[None]:
        outer_scope, self.scope = self.scope, scope if self.context.checks_conditions else Scope.PLAIN
        yield
        self.scope = outer_scope
