"""Secrets: named in a task, and read only when it runs."""

import os
import re
from dataclasses import dataclass

from dunnage.errors import DefinitionError, InputError

SECRETS_DIRECTORY = "/etc/flyte/secrets"


@dataclass(frozen=True)
class Secret:
    """A value that the container gets as an environment variable or, with `mount`, as a file.

    Attributes:
        key: Its name. `api-token` is read from the caller's variable `API_TOKEN`.
        group: A prefix for that name.
        mount: `/etc/flyte/secrets`, to pass it as a file in that directory.
        as_env_var: The name of its variable in the container, if that differs.
    """

    key: str
    group: str | None = None
    mount: str | os.PathLike[str] | None = None
    as_env_var: str | None = None

    def __post_init__(self) -> None:
        for part in (self.key, self.group or self.key, self.as_env_var or self.key):
            if not isinstance(part, str) or not re.fullmatch(r"\w[\w.-]*", part, re.ASCII):
                raise DefinitionError("a secret is named with letters, digits and '_.-'. Give its name, not its value.")
        if self.mount is not None and os.fspath(self.mount).rstrip("/") != SECRETS_DIRECTORY:
            raise DefinitionError(f"secret {self.key!r} can be mounted only at {SECRETS_DIRECTORY}")

    @property
    def variable(self) -> str | None:
        """Its environment variable in the container, if it has one."""
        return self.as_env_var or (None if self.mount else self._default_variable)

    @property
    def path(self) -> str | None:
        """Its file in the container, if it has one."""
        return "/".join(filter(None, (SECRETS_DIRECTORY, self.group, self.key))) if self.mount else None

    @property
    def _default_variable(self) -> str:
        return "_".join(filter(None, (self.group, self.key))).replace("-", "_").upper()

    def read(self) -> bytes:
        """Return the value of the caller's variable `NAME`, or the content of the file that `NAME_FILE` names."""
        value = self._read_value()
        if self.variable and (b"\0" in value or value.decode(errors="ignore").encode() != value):
            raise InputError(f"secret {self.key!r} is not UTF-8 text, so no variable can hold it. Mount it as a file.")
        return value

    def _read_value(self) -> bytes:
        names = [name for name in (self.as_env_var, self._default_variable) if name]
        for name in names:
            if name in os.environ:
                return os.fsencode(os.environ[name])
            if path := os.environ.get(f"{name}_FILE"):
                try:
                    with open(path, "rb") as file:
                        content = file.read()
                except OSError as error:
                    raise InputError(f"secret {self.key!r}: cannot read {name}_FILE: {error.strerror}") from None
                # An editor's byte-order mark and final line end are not part of a token.
                return content if self.mount else content.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
        raise InputError(f"secret {self.key!r} has no value: set {names[0]}, or name a file in {names[0]}_FILE")
