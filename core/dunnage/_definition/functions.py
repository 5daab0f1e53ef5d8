"""Inspect the function and read the script that define a task."""

import dis
import inspect
import linecache
import os
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from dunnage.errors import DefinitionError


class instance_property[T](cached_property[T]):
    """A cached property that raises AttributeError on the class, so that `inspect` does not apply it to the class."""

    def __get__(self, instance: object, owner: type | None = None) -> T:  # type: ignore[override]
        if instance is None:
            raise AttributeError(self.attrname)
        return super().__get__(instance, owner)


def check_function(function: Callable[..., Any]) -> None:
    """Reject a coroutine function, and warn about a body: only the signature and the docstring are used."""
    name = getattr(function, "__name__", repr(function))
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{name}: declare a task with `def`, not `async def`, and await {name}.aio(...)")
    if inspect.isfunction(function) and _has_body(function):
        message = (
            f"{name}: the body of a container task never runs. Leave it as `...`, and call the task from your code."
        )
        warnings.warn(message, stacklevel=3)


def read_script(script: str | os.PathLike[str]) -> str:
    """Return `script` if it is a str, and otherwise the content of that file."""
    if isinstance(script, str):
        return script
    try:
        with open(os.fspath(script), encoding="utf-8-sig") as file:
            return file.read()
    except (OSError, TypeError, ValueError) as error:
        raise DefinitionError(f"script must be text, or the Path of a UTF-8 file: {error}") from None


def make_stub_function(description: str) -> Callable[..., Any]:
    """Return an empty function for which `inspect.getsource` contains `description`."""
    source = f"def task():\n    {description!r}\n"
    name = f"<dunnage task {hash(source):x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope: dict[str, Callable[..., Any]] = {}
    exec(compile(source, name, "exec"), scope)
    return scope["task"]


def _has_body(function: Callable[..., Any]) -> bool:
    """Return False if the body is only a docstring, `...`, `pass` or `raise NotImplementedError`."""
    instructions = list(dis.get_instructions(function))
    names = {
        instruction.argval
        for instruction in instructions
        if instruction.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree)
    }
    values = [
        instruction.argval
        for instruction in instructions
        if instruction.opcode in dis.hasconst or instruction.opname == "LOAD_SMALL_INT"
    ]
    return names != {"NotImplementedError"} and bool(names or any(value not in (None, ...) for value in values))
