"""Rewrites a script so that any POSIX shell exits at its first failure.

`set -e` detects most failures. The edits add those that it ignores: in a non-final pipeline stage, a substitution in an
argument, the left operand of `&&`, a condition, a background job and a process substitution. They call the functions
of `_prelude.py`, and preserve line numbers.

The generated text is part of stored cache keys: any change to it invalidates the cached results of scripts.
"""

import re

from dunnage.command._classification import (
    CommandClassifier,
    describe_command,
    get_program_name,
    is_comparison,
    is_numeric_comparison,
)
from dunnage.command._conditions import (
    Role,
    assign_roles,
    find_tested_commands,
    has_fallible_condition,
    has_side_effects,
    is_builtin,
    is_builtin_lookup,
)
from dunnage.command._dataflow import Word, find_source_words
from dunnage.command._editor import RESTORE_STATUS, Scope, ScriptContext
from dunnage.command._prelude import build_prelude
from dunnage.command._prelude_conditions import CONDITION_EXTENSION
from dunnage.command._prelude_jobs import build_job_extension, format_exit_trap
from dunnage.command._substitutions import SubstitutionRewriter, get_process_substitutions
from dunnage.command._tree import Block, Command, Pipeline, Statement
from dunnage.errors import DefinitionError

# Readers that may close their input early. With an unlisted one, a writer that is killed by SIGPIPE still succeeds.
_EARLY_EXIT_READER = re.compile(r"\b(?:head|read|exit|cmp)\b|grep\b.*\s-(?:\w*[qml]|-(?:quiet|max))|\bsed\b.*[qQ]\b")
_READS_PIPESTATUS = re.compile(r"(?:\|\||[^|])*?PIPESTATUS")
_EXIT_IN_TRAP_ACTION = re.compile(r"""(?:^['"]?|[;&|{\n]|\bthen\b|\belse\b)\s*(exit)\b""")
# These may call a function that is not named in their first word.
_INDIRECT_CALLERS = frozenset(["eval", ".", "source", "time"])


def rewrite_script(source: str, script: Block) -> str:
    """Return the strict form of `source`, whose syntax tree is `script`."""
    used_descriptors = "".join(re.findall(r"(?<![\w$])\d(?=[<>])|(?<=[<>]&)\d|(?<=/fd/)\d", source))
    free_descriptors = [digit for digit in "9876543" if digit not in used_descriptors]
    if len(free_descriptors) < 3:
        raise DefinitionError("the script must leave three of the file descriptors 3 to 9 unused")
    context = ScriptContext(
        classifier=CommandClassifier(script),
        descriptors=dict(zip(("STATUS_FD", "STDOUT_FD", "PROCESS_FD"), free_descriptors, strict=False)),
        has_jobs=script.has_background_job(),
        checks_conditions=has_fallible_condition(script),
        tested_command_ids={id(command) for command in find_tested_commands(script)},
        has_job_in_function=any(
            command.blocks[0].has_background_job() for command in script.walk_commands() if command.kind == "function"
        ),
        uses_xtrace=bool(re.search(r"\bset +-\w*x|xtrace", source)),
    )
    rewriter = _Rewriter(context, source, script, first_line=1)
    rewriter.rewrite_block(script, is_condition=False)
    extensions = [CONDITION_EXTENSION] * context.checks_conditions
    if context.has_jobs:
        rewriter.append_command(script, '_dn_reap "$?"')
        extensions.append(build_job_extension(source, context.has_job_in_subshell))
    text = rewriter.apply_edits()
    return build_prelude(text, context.descriptors, extensions) + text


class _Rewriter(SubstitutionRewriter):
    """Edits the statements, pipelines and commands of a script, or of one substitution in it."""

    def rewrite_block(self, block: Block, is_condition: bool) -> None:
        """Rewrite each statement. If `is_condition`, a nonzero status means "false", as in the condition of an `if`."""
        for statement in block.statements:
            if statement.ampersand_offset is None:
                self._rewrite_statement(statement, is_condition or block.is_condition)
            else:
                self._rewrite_job(statement, statement.ampersand_offset)

    def _rewrite_job(self, statement: Statement, ampersand_offset: int) -> None:
        first, *others = (command for pipeline in statement.pipelines for command in pipeline.stages)
        self.context.has_job_in_subshell |= self.in_subshell
        # A single program is not wrapped in a subshell, so that `kill $!` signals the program itself.
        is_program = not others and get_program_name(first) and not self.context.classifier.may_call_function(first)
        if is_program and not statement.pipelines[0].is_negated and not get_process_substitutions(first):
            checkpoint = self.build_checkpoint(first, is_condition=False)
            self.insert_text(first.start, checkpoint + self.hoist_substitutions(first, is_condition=False))
        else:
            self.insert_text(statement.start, "{ _dn_jobs= _dn_top=; ")
            with self.enter_subshell():
                self._rewrite_statement(statement, is_condition=False)
            self.insert_text(statement.end, "; }")
        label = self.format_label(first.start, describe_command(first) + ", in the background")
        self.insert_text(ampersand_offset + 1, f" _dn_job {label};")

    def _rewrite_statement(self, statement: Statement, is_condition: bool) -> None:
        roles = assign_roles(statement, self.context.classifier, is_condition)
        for pipeline, role in zip(statement.pipelines, roles, strict=True):
            with self.enter_scope(self._select_scope(role)):
                self._rewrite_pipeline(pipeline, is_condition=role is not Role.COMMAND)
            if role is Role.TEST:
                check = self.format_check("builtin", is_condition=False)
                self.insert_text(pipeline.next_operator_offset, f'&& :; _dn_tested "$?"{check}; _dn_is "$_dn_st" ')
            elif role is Role.COMMAND and pipeline.next_operator:
                # `set -e` applies to the left operand of && once it is a separate statement.
                self.insert_text(pipeline.next_operator_offset, '; _dn_is "$?" ')

    def _select_scope(self, role: Role) -> Scope:
        if role is Role.COMMAND or self.scope is Scope.IGNORED:
            return self.scope
        return Scope.IGNORED if role is Role.IGNORED else Scope.CHECKED

    def _rewrite_pipeline(self, pipeline: Pipeline, is_condition: bool) -> None:
        first, last = pipeline.stages[0], pipeline.stages[-1]
        if first is last and first.kind == "function":
            with self.enter_scope(Scope.CHECKED):
                self.rewrite_block(first.blocks[0], is_condition=False)
            return
        is_exit = first is last and get_program_name(first) == "exit"
        self.insert_text(first.start, "{ " + self.build_checkpoint(first, is_condition, omit_label=is_exit))
        if first is last:
            self._rewrite_command(first, is_condition)
        elif _READS_PIPESTATUS.match(self.source, last.end):
            with self.enter_scope(Scope.IGNORED if is_condition else Scope.PLAIN):  # The script reads each status.
                self._rewrite_native_stages(pipeline, is_condition)
        elif "lastpipe" in self.source:
            self._rewrite_native_stages(pipeline, is_condition)
        else:
            with self.enter_subshell():
                self._rewrite_stages(pipeline, is_condition)
        self.insert_text(last.end, "; }")

    def _rewrite_native_stages(self, pipeline: Pipeline, is_condition: bool) -> None:
        """Leave the pipeline to the shell's own `pipefail`."""
        last = pipeline.stages[-1]
        self.insert_text(pipeline.stages[0].start, "_dn_native; ")
        for stage in pipeline.stages:
            is_subshell = stage is not last or "lastpipe" not in self.source
            self.context.has_job_in_subshell |= is_subshell and self._may_start_job(stage)
            self.insert_text(stage.start, "{ " + "_dn_in && :; " * (is_subshell and self._tracks_subshells()))
            self._rewrite_command(stage, is_condition)
            self.insert_text(stage.end, "; }")
        self.insert_text(last.end, self.format_check("subshell", is_condition))

    def _rewrite_stages(self, pipeline: Pipeline, is_condition: bool) -> None:
        """Wrap the stages in a function. Wrapping them in `$(...)` would leave the body of a here-document outside."""
        stages, classifier = pipeline.stages, self.context.classifier
        self.insert_text(stages[0].start, "_dn_pipe() { ")
        for number, stage in enumerate(stages, 1):
            has_reader, is_grep = number < len(stages), classifier.is_grep(stage)
            self.insert_text(stage.start, f"{{ _dn_feed={1 + is_grep}; " * has_reader + "( _dn_in && :; ")
            self._rewrite_command(stage, is_condition, grep_prefix="_dn_grep " if is_grep and has_reader else "")
            status_filter = '; _dn_soft "$?"' if has_reader and stage.kind != "simple" else ""
            must_finish = has_reader and has_side_effects(stage, classifier)
            status_report = f'; {"_dn_whole" if must_finish else "_dn_stage"} {number} "$?"; }}' * has_reader
            self.insert_text(stage.end, f"{status_filter} ) {self.context.descriptors['STATUS_FD']}>&-{status_report}")
            if has_reader and not must_finish and _EARLY_EXIT_READER.search(self.source, stage.end, stages[-1].end):
                self.insert_text(pipeline.pipe_end_offsets[number - 1], f" _dn_relay {number} |")
        status_check = "_dn_judge " + " ".join(f"'{describe_command(stage)}'" for stage in stages)
        status_check += self.format_check("pipe-test" if classifier.is_test(stages[-1]) else "pipe", is_condition)
        if classifier.is_grep(stages[-1]) and not is_condition:
            status_check = f'_dn_grep {status_check}; _dn_back "$?" && :'
        self.insert_text(stages[-1].end, f'; }}; _dn_run "$@"; {self.suppress_xtrace(status_check)}')

    def _rewrite_command(self, command: Command, is_condition: bool, grep_prefix: str | None = None) -> None:
        """Rewrite a command that the caller has enclosed in braces.

        `grep_prefix` is the text to insert before the program name of a pipeline stage, and None for other commands.
        """
        name = get_program_name(command)
        self.context.has_job_in_subshell |= self.in_subshell and self._may_start_job(command)
        # A comparison tests the output of its substitutions, wherever it is.
        is_plain_comparison = self.scope is Scope.PLAIN and is_comparison(command) and bool(command.substitutions)
        with self.enter_scope(Scope.CHECKED if is_plain_comparison else self.scope):
            prefix = self.hoist_substitutions(command, is_condition)
            call_prefix, grep_prefix, suffix = self._build_wrapper(command, is_condition, grep_prefix)
            monitor_prefix, monitor_suffix = self.monitor_substitutions(command, is_condition)
        self.insert_text(command.start, prefix + call_prefix + monitor_prefix)
        suffix += monitor_suffix
        if grep_prefix:
            self.insert_text(command.words[0].start, grep_prefix)
        if name == "set":
            disables_errexit = re.search(r"\s\+(?:\w*e|o +errexit)", self.source[command.start : command.end])
            suffix += self._extract_pipefail(command) + "; _dn_was=" * bool(disables_errexit and self.is_checked())
        elif name == "trap" and not self.in_subshell:
            suffix += self._rewrite_trap(command)
        self._rewrite_nested_blocks(command, is_condition)
        self.insert_text(command.end, suffix)

    def _build_wrapper(self, command: Command, is_condition: bool, grep_prefix: str | None) -> tuple[str, str, str]:
        """Return the text to insert before `command`, before its program name, and after it."""
        classifier, name = self.context.classifier, get_program_name(command)
        calls_function, is_stage = classifier.may_call_function(command), grep_prefix is not None
        prefix = suffix = ""
        if self.context.has_jobs and (name == "exit" or (name == "exec" and command.words[-1].text != name)):
            prefix = f"_dn_reap 0; _dn_leave {name}; {RESTORE_STATUS}; "
        elif name == "eval" and _search_arguments(command, r"(?<![&|<>\\])&(?:\s|$)"):
            raise DefinitionError(
                f"line {self.get_line_number(command.start)} of the script starts a background job inside `eval`, "
                'where its failure cannot be detected. Put the `&` outside, as in `eval "$command" &`.'
            )
        elif name == "eval" and _search_arguments(command, r"\|"):
            prefix = f"_dn_native; {RESTORE_STATUS}; "
        elif name in (".", "source"):
            path = "".join(self.source[word.start : word.end] for word in command.words[1:2])
            check = ":" if get_process_substitutions(command) else f"{{ _dn_sourced={path}; _dn_no_pipe; }}"
            prefix = f'[ -z "$_dn_pf" ] || command set -o pipefail 2>/dev/null || {check}; {RESTORE_STATUS}; '
        elif is_condition and calls_function:
            prefix, suffix = "_dn_if=$_dn_if.; ", '; _dn_out "$?"'
        elif command.kind == "compound" and command.has_redirection and not is_condition:
            prefix = f"_dn_shut=1; {RESTORE_STATUS}; "
            suffix = f'; _dn_opened "$?"{self.format_check("builtin", is_condition)}; {RESTORE_STATUS}'
        if self.scope is Scope.IGNORED and (calls_function or name in _INDIRECT_CALLERS):
            prefix, suffix = f"{prefix}_dn_lax=$_dn_lax.; ", f'{suffix}; _dn_unlax "$?"'
        is_grep = classifier.is_grep(command)
        if is_builtin_lookup(command):
            suffix += self.format_check("lookup", is_condition)
        elif command.kind == "subshell" or (command.assigned_variables and not command.words):
            suffix += self.format_check("subshell", is_condition)
        elif not is_stage and not is_builtin(command):  # `_dn_judge` checks a stage.
            suffix += self.format_check("grep" if is_grep and not calls_function else "program", is_condition)
        elif not is_stage and is_numeric_comparison(command):
            suffix += self.format_check("number", is_condition)
        elif not is_stage and not is_condition and command.kind != "compound":
            suffix += self.format_check("builtin", is_condition)
        if is_grep and not is_stage and (not is_condition or (self.is_checked() and not calls_function)):
            prefix += f"_dn_early=1; {RESTORE_STATUS}; " * self.is_checked()  # It stays if a redirection fails.
            grep_prefix, suffix = "_dn_grep ", f'{suffix}; _dn_back "$?" && :'
        return prefix, grep_prefix or "", suffix

    def _rewrite_nested_blocks(self, command: Command, is_condition: bool) -> None:
        for block in command.blocks:
            if command.kind == "subshell":
                if self._tracks_subshells() and not self.reads_pipestatus(command):
                    self.insert_text(block.start, " _dn_in && :; ")
                with self.enter_subshell():
                    self.rewrite_block(block, is_condition)
            else:
                self.rewrite_block(block, is_condition)

    def _extract_pipefail(self, command: Command) -> str:
        """Remove `pipefail`, which dash lacks, from a `set` command, and return the command that emulates it."""
        for option, word in zip(command.words[1:], command.words[2:], strict=False):
            if word.text == "pipefail" and re.fullmatch(r"[-+][a-zA-Z]*o[a-zA-Z]*", option.text):
                other_flags = option.text.replace("o", "", 1)
                # Without an option, `set` lists the variables. `+n` is a no-op: `-n` is off in any script that runs.
                self.edits.append((option.start, word.end, other_flags if len(other_flags) > 1 else "+n"))
                return f"; _dn_pipefail {option.text[0]}"
        return ""

    def _rewrite_trap(self, command: Command) -> str:
        """Keep the work of the prelude's EXIT trap, which `command` may replace. Return the text to append."""
        words = [word for word in command.words[1:] if word.text != "--"]
        if not any(word.text.upper() in ("EXIT", "0") for word in words):
            return ""
        action = words[0]
        has_action = len(words) > 1 and not action.text.startswith("-")
        if not self.context.has_jobs:
            if has_action and any(word.text.upper() in ("EXIT", "0") for word in words[1:]):
                self.insert_text(action.start, """'_dn_exit "$?" && :; '""")
            return ""
        if not has_action or action.text.isdigit():
            return "" if action.text in ("-p", "-l") else f"; {format_exit_trap()}"
        # The action may also serve signals, after which the jobs must not be checked.
        self.edits.append((command.words[0].start, action.start, """_dn_action='_dn_exit "$?" && :; '"""))
        for match in _EXIT_IN_TRAP_ACTION.finditer(self.source[action.start : action.end]):
            if not command.substitutions:  # Their edits could overlap with this one.
                self.edits.append((action.start + match.start(1), action.start + match.end(1), "_dn_quit"))
        self.insert_text(action.end, '; trap "$_dn_action"')
        return f"; {format_exit_trap('_dn_action')}"

    def _tracks_subshells(self) -> bool:
        return self.context.has_jobs or self.is_checked()

    def _may_start_job(self, command: Command) -> bool:
        if self.context.classifier.may_call_function(command):
            return self.context.has_job_in_function
        return self.context.has_jobs and any(block.has_background_job() for block in command.blocks)


def _search_arguments(command: Command, pattern: str) -> bool:
    """Return whether `pattern` matches any text that may flow into the words of `command`."""
    sources = find_source_words(Word.join(command.words), include_output=True)
    return any(re.search(pattern, source.text) for source in sources)
