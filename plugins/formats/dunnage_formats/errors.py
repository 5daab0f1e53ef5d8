"""Add a position in a file to an error message."""

from dunnage.errors import TypeTransformerFailedError


def make_line_error(line_number: int, reason: object, column: int | str | None = None) -> TypeTransformerFailedError:
    """Return an error for `reason` at `line_number`. `column` is a column number, or a column name in a table."""
    position = f"line {line_number}" if column is None else f"line {line_number}, column {column!r}"
    return TypeTransformerFailedError(f"{position}: {reason}")
