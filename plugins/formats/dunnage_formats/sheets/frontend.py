"""The wording and the output channel of a sheet reader's messages."""

from abc import ABC, abstractmethod


class Frontend(ABC):
    """What differs between `dunnage map` and `read_sheet`.

    Attributes:
        noun: What a column provides, such as `input` or `field`.
        value_sources: What may provide a value, such as `column or flag`.
        section_option: The option that selects a section.
    """

    noun: str
    value_sources: str
    section_option: str

    @abstractmethod
    def notify(self, message: str) -> None:
        """Report a part of the file that is skipped, or the reader's progress."""

    @abstractmethod
    def format_column_option(self, name: str | None = None, heading: str | None = None) -> str:
        """Return the option that maps the column `heading` to `name`. None stands for a metavariable."""

    @abstractmethod
    def format_ignore_option(self, heading: str) -> str:
        """Return the option that ignores the column `heading`."""

    def format_column_hint(self, name: str, heading: str) -> str:
        """Return a hint with the options that map the column `heading` to `name`, or ignore it."""
        return (
            f"Add {self.format_column_option(name, heading)} to use it, "
            f"or {self.format_ignore_option(heading)} to ignore it."
        )


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
