"""The steps of an image's recipe, validated when they are added."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
lazy import shlex

from dunnage._definition.secrets import Secret
from dunnage.errors import DefinitionError

Kind = Literal["pip", "requirements", "apt", "conda", "command", "env", "file", "folder", "workdir"]
Secrets = str | Secret | Sequence[str | Secret] | None

# A login or a conda token in a URL. A reference to a variable is not a credential.
_CREDENTIALS = r"(?i)https?://(?:(?![^/\s@]*\$\{?[A-Za-z_]\w*\}?@)[^/\s]+@|[^/\s]+/t/[\w-]{16,}/)"


@dataclass(frozen=True)
class ImageStep:
    """The build step that one `with_` method of an Image adds.

    Attributes:
        kind: The method that added it.
        values: The packages, or else the one command, value, directory or absolute source path.
        target: The destination of a source, or the name of a variable.
        options: More arguments for the installer.
        index_url: pip's index, or "". It may contain credentials.
        extra_index_urls: pip's other indexes. They may contain credentials.
        secrets: The secrets that the step may read while it runs.
    """

    kind: Kind
    values: tuple[str, ...]
    target: str = ""
    options: tuple[str, ...] = ()
    index_url: str = field(default="", repr=False)
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    secrets: tuple[Secret, ...] = ()

    @classmethod
    def create(
        cls,
        kind: Kind,
        values: Sequence[str],
        *,
        target: str = "",
        options: Sequence[str] = (),
        indexes: Sequence[str] = ("",),
        secrets: Secrets = None,
    ) -> ImageStep:
        """Make a step, or raise DefinitionError if it could not be built as written."""
        for text in to_str_tuple(f"an image's {kind} step", [*values, target, *options]):
            cls.reject_credentials(text, f"an image's {kind} step")
            if re.search(r"\0" if kind == "command" else r"[\0-\x08\n-\x1f]", text):
                raise DefinitionError(
                    f"an image's {kind} step cannot contain a line break or a control character: {text!r}"
                )
        for value in values:
            if (kind != "env" and not value.strip()) or (kind in ("pip", "apt", "conda") and value.startswith("-")):
                raise DefinitionError(f"an image's {kind} step takes no option and no empty string: {value!r}")
        if kind == "env" and not re.fullmatch(r"[A-Za-z_][\w.]*", target, re.ASCII):
            raise DefinitionError(f"with_env_vars: {target!r} is not a valid variable name")
        listed = [secrets] if isinstance(secrets, str | Secret) else secrets or ()
        named = tuple(secret if isinstance(secret, Secret) else Secret(secret) for secret in listed)
        return cls(kind, tuple(values), target, tuple(options), indexes[0], tuple(indexes[1:]), named)

    @staticmethod
    def reject_credentials(text: str, subject: str) -> None:
        """Raise DefinitionError if `text`, which an image would store, contains a URL with credentials."""
        if re.search(_CREDENTIALS, text):
            raise DefinitionError(
                f"{subject} has a URL with a login in it, which the image would keep. Give it as index_url, or name "
                "it in secret_mounts and write ${NAME} in a command or a requirements file."
            )

    def __str__(self) -> str:
        return f"{self.kind}({', '.join([self.target] if self.kind == 'env' else self.values)})"


def make_pip_step(
    kind: Kind,
    values: Sequence[str],
    index_url: str | None,
    extra_index_urls: str | Sequence[str] | None,
    pre: bool,
    extra_args: str | None,
    secrets: Secrets,
) -> ImageStep:
    indexes = to_str_tuple(
        "an index's URL", [index_url or "", *to_str_tuple("extra_index_urls", extra_index_urls or ())]
    )
    if any(re.search(r"[\0- ]", url) for url in indexes):
        raise DefinitionError("an index's URL cannot contain a space or a control character")
    try:
        options = ["--pre"] * pre + shlex.split(extra_args or "")
    except ValueError as error:
        raise DefinitionError(f"extra_args cannot be split into words: {error}") from None
    return ImageStep.create(kind, values, options=options, indexes=indexes, secrets=secrets)


def to_str_tuple(parameter: str, value: str | Sequence[str]) -> tuple[str, ...]:
    """Return one str or a sequence of them as a tuple. `parameter` names the value in errors."""
    items = (value,) if isinstance(value, str) else tuple(value)
    for item in items:
        if not isinstance(item, str):
            raise DefinitionError(f"{parameter} takes each item as a separate str, not as {type(item).__name__}")
    return items
