"""Rewrites the command substitutions and process substitutions of a strict script, so that their failures count."""

import re
from abc import ABC, abstractmethod

from dunnage.command._classification import describe_substitution, get_program_name, is_comparison, is_program_lookup
from dunnage.command._editor import RESTORE_STATUS, Editor
from dunnage.command._tree import Block, Command, Substitution
from dunnage.errors import DefinitionError

_READS_FILE = re.compile(r"\s*<[^;&|]*")  # The body of `$(<file)`, where bash requires the redirection to be alone.


class SubstitutionRewriter(Editor, ABC):
    """Edits the substitutions of a command. Each body is rewritten by a new instance of the subclass."""

    @abstractmethod
    def rewrite_block(self, block: Block, is_condition: bool) -> None:
        """Rewrite each statement of `block`."""

    def hoist_substitutions(self, command: Command, is_condition: bool) -> str:
        """Move each command substitution into an assignment, whose status `set -e` checks. Return the assignments."""
        skipped = {substitution.start for substitution in self._get_short_circuit_substitutions(command)}
        substitutions = [
            substitution
            for substitution in command.substitutions
            if substitution.kind in ("$(", "`") and substitution.start not in skipped
        ]
        if not substitutions:
            return ""
        is_condition = is_condition or is_comparison(command)
        is_assignment = len(substitutions) == 1 and command.assigned_variables and not command.words
        if is_assignment or (is_condition and not self.is_checked()):
            for substitution in substitutions:
                is_tested = id(command) in self.context.tested_command_ids or self._is_test(substitution)
                is_strict = self.is_checked() and not is_tested
                text = self._build_command_substitution(substitution, is_condition, is_strict)
                self.edits.append((substitution.start, substitution.end, text))
                if is_strict:
                    self.insert_text(command.end, '; _dn_abort "$?"')
            return self.build_checkpoint(command, is_condition, keep_status=True)
        assignments = []
        for index, substitution in enumerate(substitutions):
            self._check_hoistable(command, substitution)
            is_strict = self.is_checked() and not _is_lookup(substitution)
            text = self._build_command_substitution(substitution, is_condition, is_strict, has_reader=True)
            for expansion in reversed(substitution.enclosing_expansions):
                text = re.sub("[=?]$", "-", expansion) + text + "}"
            check = '; _dn_abort "$?"' if is_strict else self.format_check("subshell", is_condition)
            if is_condition:  # `set -e` is in effect before a comparison that is a command.
                check = f" && :{check} && :"
            label = self.format_label(substitution.start, describe_substitution(substitution)) + " ." * is_condition
            assignments.append(f"{self.format_checkpoint(label, keep_status=True)}_dn_{index}={text}{check}; ")
            self.edits.append((substitution.start, substitution.end, f"${{_dn_{index}}}"))
        return "".join(assignments) + self.build_checkpoint(command, is_condition, keep_status=True)

    def monitor_substitutions(self, command: Command, is_condition: bool) -> tuple[str, str]:
        """Rewrite the substitutions that report their status to PROCESS_FD. Return the text around `command`."""
        substitutions = get_process_substitutions(command) + self._get_short_circuit_substitutions(command)
        is_monitored = (self.is_checked() or not is_condition) and get_program_name(command) != "exec"
        for substitution in substitutions:
            text = self._build_process_substitution(substitution, is_condition, is_monitored)
            self.edits.append((substitution.start, substitution.end, text))
        if not (substitutions and is_monitored):
            return "", ""
        # A job inside the command may keep a pipe open indefinitely, so in that case do not wait for the readers.
        has_job = any(block.has_background_job() for block in command.blocks)
        readers = [process for process in substitutions if process.kind == ">(" and not process.enclosing_expansions]
        status_check = f'{"_dn_drain" if self.is_checked() else "_dn_subs"} "$?" {0 if has_job else len(readers)}'
        return "{ ", f"; {status_check}; {RESTORE_STATUS}; }} {self.context.descriptors['PROCESS_FD']}<> <(:)"

    def _get_short_circuit_substitutions(self, command: Command) -> list[Substitution]:
        """Return the substitutions that `[[ a && b ]]` may skip, so that they cannot be hoisted."""
        return [
            substitution
            for substitution in command.substitutions
            if self.is_checked()
            and command.kind == "test"
            and substitution.kind in ("$(", "`")
            and re.search(r"&&|\|\|", self.source[command.start : substitution.start])
        ]

    def _is_test(self, substitution: Substitution) -> bool:
        """Return whether status 1 of `substitution` can only mean false."""
        statements = substitution.body.statements
        return len(statements) == 1 and all(
            is_program_lookup(pipeline) or self.context.classifier.is_test(pipeline.stages[-1])
            for pipeline in statements[0].pipelines
        )

    def _check_hoistable(self, command: Command, substitution: Substitution) -> None:
        """Reject a substitution that hoisting would run too early, or only once instead of in each iteration."""
        if (
            command.blocks
            and substitution.start < command.blocks[0].start
            and re.search(r"\bfor\s*\(\(", self.source[command.start : substitution.start])
        ):
            raise DefinitionError(
                f"line {self.get_line_number(command.start)} of the script has a substitution in `for ((...))`, where "
                "its failure cannot be detected. Assign it to a variable before the loop."
            )
        if command.words and substitution.start > command.words[0].start:
            return
        preceding_names = re.findall(r"(\w+)\+?=", self.source[command.start : substitution.start])
        text = self.source[substitution.start : substitution.end]
        for name in [name for name in command.assigned_variables if name in preceding_names][:-1]:
            if re.search(rf"\$\{{?{name}\b", text):
                raise DefinitionError(
                    f"line {self.get_line_number(command.start)} of the script assigns {name} and uses it in a "
                    "substitution of the same command. Assign it in a separate command."
                )

    def _build_command_substitution(
        self, substitution: Substitution, is_condition: bool, is_strict: bool, has_reader: bool = False
    ) -> str:
        original_body = substitution.source[substitution.body.start : substitution.body.end]
        if _READS_FILE.fullmatch(original_body):
            return f"$({original_body})"
        return f"$({self._build_substitution_body(substitution, is_condition, is_strict, has_reader)})"

    def _build_process_substitution(self, substitution: Substitution, is_condition: bool, is_monitored: bool) -> str:
        """Return a process substitution, or a command substitution that is monitored in the same way."""
        is_process, is_writable = substitution.kind in ("<(", ">("), substitution.kind == ">("
        original_body = substitution.source[substitution.body.start : substitution.body.end]
        if substitution.kind == "<(" and "tee" in map(get_program_name, substitution.body.walk_commands()):
            raise DefinitionError(
                f"line {self.get_line_number(substitution.start)} of the script has `tee` in `<(...)`, whose file is "
                "truncated without an error if the reader stops early. Write the file first, and read it afterwards."
            )
        if not is_process and _is_lookup(substitution):
            return self._build_command_substitution(substitution, is_condition=True, is_strict=False)
        body = self._build_substitution_body(substitution, is_condition, self.is_checked(), not is_writable)
        if not is_process and _READS_FILE.fullmatch(original_body):
            body = f"command cat {original_body}"
        if is_monitored:
            label = self.format_label(substitution.start, describe_substitution(substitution))
            descriptor, direction = self.context.descriptors["PROCESS_FD"], ">" if is_writable else "<"
            body = f'set +e; ( {body} ) {descriptor}>&-; echo "$? {direction}" {label} >&{descriptor}'
        return f"{substitution.kind if is_process else '$('}{body})"

    def _build_substitution_body(
        self, substitution: Substitution, is_condition: bool, is_strict: bool, has_reader: bool
    ) -> str:
        """With `is_strict`, the body exits at its first failure even if it runs in a condition."""
        is_backticks, is_condition = substitution.kind == "`", is_condition and not is_strict
        first_line = self.get_line_number(substitution.start) if is_backticks else self.first_line
        rewriter = type(self)(
            self.context, substitution.source, substitution.body, first_line, in_subshell=True, scope=self.scope
        )
        rewriter.rewrite_block(substitution.body, is_condition)
        if has_reader:
            rewriter.append_command(substitution.body, '_dn_soft "$?"')
        text = rewriter.apply_edits()
        # Backticks may end in a comment or a here-document, which would absorb the closing parenthesis.
        terminator = "\n" if is_backticks and re.search("#|<<", substitution.source) else ""
        return "_dn_feed=1; " * has_reader + "_dn_strict; " * is_strict + f"_dn_in && :; {text}{terminator}"


def get_process_substitutions(command: Command) -> list[Substitution]:
    return [substitution for substitution in command.substitutions if substitution.kind in ("<(", ">(")]


def _is_lookup(substitution: Substitution) -> bool:
    """Return whether `substitution` only checks that programs exist, so that its status 1 means "not found"."""
    return all(map(is_program_lookup, substitution.body.walk_pipelines())) and bool(substitution.body.statements)
