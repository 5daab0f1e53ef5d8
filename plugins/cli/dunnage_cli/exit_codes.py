"""Convert exceptions and signals into error messages and exit codes."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception

import click

from dunnage import errors, runtime
from dunnage_cli.streams import tell

EXIT_FAILURE = 1
EXIT_BACKEND_UNAVAILABLE = 7
EXIT_PLUGIN_ERROR = 9
EXIT_INTERNAL_ERROR = 70

_EXIT_CODES: dict[type[Exception], int] = {
    errors.ContainerFailed: EXIT_FAILURE,
    errors.InputError: click.UsageError.exit_code,
    errors.DefinitionError: 3,
    errors.TypeTransformerFailedError: 3,
    errors.OutputError: 4,
    errors.TaskTimeout: 5,
    errors.ImageError: 6,
    errors.BackendUnavailable: EXIT_BACKEND_UNAVAILABLE,
    OSError: 8,
    errors.PluginError: EXIT_PLUGIN_ERROR,
}


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, to run the same cleanup as on SIGINT, except that detached jobs go on running."""


@contextmanager
def handle_errors(*, traceback: bool) -> Iterator[None]:
    """Convert an exception or a signal inside the block into a message and an exit code."""
    signal.signal(signal.SIGTERM, _raise_terminated)
    warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
    try:
        yield
    except click.ClickException, click.Abort, click.exceptions.Exit:
        raise
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as interrupt:
        tell("Interrupted.")
        sys.last_value = interrupt  # As for an unhandled interrupt, so that submitted calls are cancelled at exit.
        sys.exit(128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT))
    except Exception as raised_error:
        error = _find_root_error(raised_error)
        exit_code = _get_exit_code(error)
        if traceback:
            tell("".join(format_exception(raised_error)).rstrip())
        elif exit_code == EXIT_INTERNAL_ERROR:
            tell(f"Error: {type(error).__name__}: {error}\nFor the traceback, use `dunnage --traceback ...`.")
        else:
            tell(f"Error: {error}")
        sys.exit(exit_code)


def _find_root_error(error: BaseException) -> BaseException:
    """Return the failure behind a call that did not run, or the first one in a group."""
    if isinstance(error, BaseExceptionGroup):
        return _find_root_error(error.exceptions[0])
    return (
        _find_root_error(error.__cause__) if isinstance(error, errors.DependencyFailed) and error.__cause__ else error
    )


def _get_exit_code(error: BaseException) -> int:
    for error_class, exit_code in _EXIT_CODES.items():
        if isinstance(error, error_class):
            return exit_code
    return EXIT_INTERNAL_ERROR


def _raise_terminated(*_: object) -> None:
    runtime.detach_jobs()
    raise Terminated
