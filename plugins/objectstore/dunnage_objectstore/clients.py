"""A cache of obstore clients, one per bucket, configured by environment variables."""

import os
import threading
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, cast

from obstore.store import AzureStore, GCSStore, S3Store, from_url

from dunnage.storage import get_variable
from dunnage_objectstore.aws import resolve_s3_settings

if TYPE_CHECKING:  # These names exist only in obstore's type stubs.
    from obstore.store import ClientConfig, RetryConfig

Client = S3Store | GCSStore | AzureStore

_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_VARIABLE_PREFIXES = {"s3": b"AWS_", "gs": b"GOOGLE_", "az": b"AZURE_"}
_RETRY_CONFIG: RetryConfig = {"max_retries": 8, "backoff": {"max_backoff": timedelta(seconds=5)}}
_get_initial_pid = cache(os.getpid)
_client_lock = threading.Lock()  # Authentication may be slow or interactive, so only one thread may start it.


def resolve_uri(uri: str) -> tuple[Client, str]:
    """Return the client for the bucket of `uri`, and the object key. The key is not percent-decoded."""
    if _get_initial_pid() != os.getpid():
        # obstore's threads do not exist in a forked child, so a request would block forever.
        raise ValueError("obstore cannot be used in a fork of a process that used it. Start workers with 'spawn'.")
    scheme, _, path = uri.partition("://")
    bucket, _, key = path.partition("/")
    if not bucket:
        raise ValueError("the URI has no bucket")
    if key.startswith("/"):
        raise ValueError("a key that starts with a slash is not supported")  # obstore would drop the slash.
    scheme = scheme.lower()
    provider = scheme if scheme in _ENDPOINT_VARIABLES else "az"
    endpoint = next(filter(None, map(get_variable, _ENDPOINT_VARIABLES[provider])), "")
    # Decoding every variable, as iterating over `os.environ` does, is slow enough to show in many small transfers.
    encoded_variables: dict[bytes, bytes] = os.environ._data.copy()  # type: ignore[attr-defined]
    variables = tuple([item for item in encoded_variables.items() if item[0].startswith(_VARIABLE_PREFIXES[provider])])
    with _client_lock:
        return _get_client(scheme, bucket, endpoint, variables), key


def clear_client_cache() -> None:
    """Make the next request resolve its credentials and region again. Call this after a failure."""
    _get_client.cache_clear()


@cache
def _get_client(scheme: str, bucket: str, endpoint: str, variables: object) -> Client:
    """Return a cached client. obstore reads the environment itself, so `variables` only serves as a cache key."""
    settings = resolve_s3_settings(bucket, endpoint) if scheme == "s3" else {}
    # The default 30 s request timeout would abort any long download. Only a stalled one should time out.
    options: ClientConfig = {"timeout": timedelta(days=1), "read_timeout": timedelta(minutes=3)}
    options |= settings.pop("client_options", {})
    if settings.get("endpoint", endpoint).startswith("http://"):
        options["allow_http"] = True
    client = from_url(f"{scheme}://{bucket}", client_options=options, retry_config=_RETRY_CONFIG, **settings)
    return cast(Client, client)
