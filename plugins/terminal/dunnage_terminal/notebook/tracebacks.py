"""Shorten the traceback of a Dunnage error to the user's own frames."""

import linecache
import traceback
from typing import Any

from dunnage.errors import DunnageError

_HIDDEN_MODULE_PREFIXES = ("dunnage.", "dunnage_", "IPython.", "concurrent.futures.", "asyncio.")


def register_traceback_renderer(shell: Any) -> None:
    """Make the IPython `shell` show short tracebacks, except under `%xmode Verbose`."""

    def render_traceback(error: DunnageError) -> list[str]:
        if shell.InteractiveTB.mode == "Verbose":
            return list(shell.InteractiveTB.structured_traceback(type(error), error, error.__traceback__))
        return _format_error(shell, error)

    # IPython looks up this method on an exception. `set_custom_exc` would replace the handler of another library.
    DunnageError._render_traceback_ = render_traceback  # type: ignore[attr-defined]


def _format_error(shell: Any, error: BaseException) -> list[str]:
    lines = []
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if not str(frame.f_globals.get("__name__")).startswith(_HIDDEN_MODULE_PREFIXES):
            path = frame.f_code.co_filename
            location = " ".join(shell.compile.format_code_name(path) or ("File", path))
            lines.append(f"{location}, line {line_number}\n    {linecache.getline(path, line_number).strip()}")
    lines += [f"\x1b[31m{type(error).__name__}\x1b[0m: {error}", *getattr(error, "__notes__", ())]
    if (cause := error.__cause__) and str(cause) not in str(error):
        lines.append(f"Caused by {type(cause).__name__}: {cause}")
    return lines
