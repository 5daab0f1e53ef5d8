"""Data-flow analysis that finds the guards which the value of each placeholder must satisfy."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dunnage.command._guards import PLAIN_TEXT, Guard, make_basename_guard
from dunnage.command._placeholders import MARKER

# A strict script assigns each command substitution to such a variable, and reads it once in the next command.
_TEMPORARY_VARIABLE = re.compile(r"_dn_\d+")


class PlaceholderNode:
    """One occurrence of a placeholder, and the results of analyzing its context.

    Attributes:
        in_code: Whether it is in a shell script, or in other text that may be code.
        reference: The shell text that replaces it, with VAR for the variable name. If None, the value is inlined.
        is_standalone: Whether it is a complete word, in a context that accepts any number of words.
        empty_replacement: The shell text that replaces it if it expands to no words.
        in_comment: Whether it is in a shell comment.
        guards: The guards that its value must satisfy, each mapped to a description of the context that requires it.
    """

    def __init__(self, kind: str, name: str) -> None:
        self.kind = kind
        self.name = name
        self.in_code = False
        self.reference: str | None = None
        self.is_standalone = False
        self.empty_replacement = ""
        self.in_comment = False
        self.guards: dict[Guard, str] = {}


class Word:
    """Text with one `MARKER` for each of `parts`, whose values are known only at run time."""

    start = end = 0  # The source offsets. The parser sets them on the words of a script.

    def __init__(self, text: str, parts: Iterable[PlaceholderNode | UnionNode] = ()) -> None:
        self.text = text
        self.parts = list(parts)

    @classmethod
    def join(cls, words: list[Word], separator: str = " ") -> Word:
        return cls(separator.join(word.text for word in words), (part for word in words for part in word.parts))

    def split_at(self, index: int) -> tuple[Word, Word]:
        marker_count = self.text.count(MARKER, 0, index)
        return Word(self.text[:index], self.parts[:marker_count]), Word(self.text[index:], self.parts[marker_count:])

    @property
    def basename(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def placeholders(self) -> list[PlaceholderNode]:
        return [part for part in self.parts if isinstance(part, PlaceholderNode)]


class UnionNode:
    """A variable or a stream, whose value may come from any of `sources`.

    Attributes:
        is_substring: Whether it contains only substrings of its sources.
        is_basename: Whether it contains only the last path component of its sources.
        is_output: Whether it is the output of a command.
    """

    def __init__(
        self,
        sources: Iterable[Node] = (),
        *,
        is_substring: bool = False,
        is_basename: bool = False,
        is_output: bool = False,
    ) -> None:
        self.sources = list(sources)
        self.is_substring = is_substring
        self.is_basename = is_basename
        self.is_output = is_output


type Node = PlaceholderNode | Word | UnionNode


class CommandLine(NamedTuple):
    """The words of a command, and whether it reads a word that starts with `-` as an option."""

    words: list[Word]
    reads_options: bool = True


def find_source_words(node: Node, *, include_output: bool) -> Iterator[Word]:
    """Yield every word whose text may flow into `node`. With `include_output`, also follow the output of commands."""
    pending, visited = [node], {node}
    while pending:
        node = pending.pop()
        sources: Iterable[Node] = ()
        if isinstance(node, Word):
            yield node
            sources = node.parts
        elif isinstance(node, UnionNode) and (include_output or not node.is_output):
            sources = node.sources
        pending += [source for source in sources if source not in visited]
        visited.update(sources)


class FlowGraph:
    """The variables of one command line, and the guards that are required of its nodes.

    The analysis is flow-insensitive: a variable may contain any value that is assigned to it anywhere.

    Attributes:
        associative_arrays: The names of the variables that are declared with `-A`.
        command_lines: Every command, except those that only print, test or evaluate text.
        function_outputs: The standard output of each function that is defined so far.
        program_inputs: The text passed to programs, which is guarded once all assignments are known.
        possible_options: The arguments that a program reads as options if they start with `-`.
        piped_text: The streams that programs read.
        evaluated_code: The text that a shell or a known interpreter evaluates as code.
        echo_commands: For each `echo`, the script offset that its words' offsets are relative to, and its words.
    """

    def __init__(self) -> None:
        self.associative_arrays: set[str] = set()
        self.command_lines: list[CommandLine] = []
        self.function_outputs: dict[str, UnionNode] = {}
        self.program_inputs: list[Node] = []
        self.possible_options: list[Node] = []
        self.piped_text: list[Node] = []
        self.evaluated_code: list[Node] = []
        self.echo_commands: list[tuple[int, list[Word]]] = []
        self._variables: defaultdict[tuple[str, str], UnionNode] = defaultdict(UnionNode)
        self._unread_counts: Counter[str] = Counter()
        self._pending_guards: list[tuple[Node, Guard, str]] = []

    def get_variable(self, name: str, function_name: str = "") -> UnionNode:
        """Return the node of a variable. Positional parameters are local to `function_name`; all others are global."""
        name = "@" if name == "*" else name
        if self._unread_counts[name]:
            self._unread_counts[name] -= 1
        return self._variables[name, function_name if name == "@" or (name.isdigit() and name != "0") else ""]

    def assign_variable(self, name: str, value: Node) -> None:
        """Add `value` to the sources of a variable. A temporary variable loses the sources that have been read."""
        if _TEMPORARY_VARIABLE.fullmatch(name):
            if not self._unread_counts[name]:
                self._variables[name, ""] = UnionNode()
            self._unread_counts[name] += 1
        self._variables[name, ""].sources.append(value)

    def bind_arguments(self, function_name: str, arguments: list[Word]) -> None:
        """Bind `arguments` to the positional parameters of a function, or of the script if `function_name` is empty."""
        self.get_variable("@", function_name).sources += arguments
        for position, word in enumerate(arguments, 1):
            self.get_variable(str(position), function_name).sources.append(word)

    def add_guard(self, node: Node, guard: Guard, context: str) -> None:
        self._pending_guards.append((node, guard, context))

    def propagate_guards(self) -> None:
        """Propagate each guard backwards to the placeholders that flow into its node."""
        visited = set()
        while self._pending_guards:
            node, guard, context = self._pending_guards.pop()
            if (node, guard) in visited:
                continue
            visited.add((node, guard))
            if isinstance(node, PlaceholderNode):
                if node.kind not in guard.exempt_kinds:
                    node.guards[guard] = context
            elif isinstance(node, Word):
                self._pending_guards += [(part, guard, context) for part in node.parts]
            else:
                # A numeric substring may come from text that is not numeric, such as the year of a date.
                guard = PLAIN_TEXT if node.is_substring and guard.is_numeric else guard
                guard = make_basename_guard(guard) if node.is_basename and "paths" in guard.exempt_kinds else guard
                self._pending_guards += [(source, guard, context) for source in node.sources]
