"""Convert a kubeconfig user's impersonation fields, which the kubernetes package ignores, to request headers."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

type Headers = tuple[tuple[str, str], ...]
"""Names and values. A name repeats for each of its values, since the API server does not split a value at commas."""


def build_impersonation_headers(user: Mapping[str, Any]) -> Headers:
    """Return the headers that kubectl sends for `user`. Raise ValueError if a field is invalid."""
    headers = []
    for field, header_name in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(field) not in (None, ""):
            headers.append((header_name, _validate_string(field, user[field])))
    headers += [("Impersonate-Group", group) for group in _validate_list("as-groups", user.get("as-groups"))]
    extra = user.get("as-user-extra")
    if not isinstance(extra, dict | None):
        raise ValueError(f"as-user-extra must be a mapping, got {extra!r}")
    for key, values in (extra or {}).items():
        header_name = f"Impersonate-Extra-{quote(_validate_string('a key of as-user-extra', key), safe='')}"
        headers += [(header_name, value) for value in _validate_list(f"as-user-extra[{key!r}]", values)]
    if (headers or extra) and not user.get("as"):
        raise ValueError("as-uid, as-groups and as-user-extra require `as`, the user to impersonate")
    return tuple(headers)


def _validate_list(field: str, values: object) -> list[str]:
    if not isinstance(values, list | None):
        raise ValueError(f"{field} must be a list, got {values!r}")
    return [_validate_string(f"an item of {field}", value) for value in values or ()]


def _validate_string(field: str, value: object) -> str:
    # The server strips a header's whitespace, and does not impersonate if the user's name is then empty.
    if not isinstance(value, str) or not value.isprintable() or value.isspace():
        raise ValueError(f"{field} must be a string of printable characters that is not blank, got {value!r}")
    return value
