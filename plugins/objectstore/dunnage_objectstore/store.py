"""A store that transfers single objects with obstore."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

import obstore
from obstore.exceptions import BaseError, PreconditionError

from dunnage.storage import Entry, ProgressCallback, Store, transfer_all
from dunnage_objectstore.clients import Client, clear_client_cache, resolve_uri

if TYPE_CHECKING:  # These names exist only in obstore's type stubs.
    from obstore import GetResult, ObjectMeta

_CHUNK_BYTES = 1 << 20
_PART_BYTES = 8 << 20
_RANGE_BYTES = 64 << 20
_MAX_PART_COUNT = 10_000
_STREAMS_PER_OBJECT = 4
_PAGE_SIZE = 1000
_MARKER_CHECK_THREAD_COUNT = 16


class ObjectStore(Store):
    """Handles S3, Google Cloud Storage and Azure Blob Storage."""

    def __init__(self) -> None:
        # Each multipart upload buffers several parts, so this bounds memory use regardless of the thread count.
        self._multipart_semaphore = threading.Semaphore(2)

    def stat(self, uri: str) -> Entry | None:
        with _use_client(uri) as (client, key):
            metadata = _fetch_metadata(client, key) if key and not key.endswith("/") else None
            return metadata and _make_entry(key.rpartition("/")[2], metadata)

    def list(self, uri: str) -> Iterator[Entry]:
        with _use_client(uri) as (client, key):
            prefix = key.rstrip("/")
            for page in obstore.list(client, prefix or None, chunk_size=_PAGE_SIZE):
                markers = _find_directory_markers(client, prefix, page)
                for metadata in page:
                    path = metadata["path"]
                    name = path[len(prefix) + 1 :] if prefix else path
                    is_marker = not name or (path in markers and not metadata["size"])
                    yield _make_entry(f"{name}/" if is_marker else name, metadata)

    def download(self, uri: str, path: str, on_progress: ProgressCallback) -> str:
        with _use_client(uri) as (client, key), open(path, "wb", buffering=0) as file:
            response = obstore.get(client, key)
            metadata = response.meta
            size, e_tag = metadata["size"], metadata["e_tag"]

            def download_range(start: int, on_progress: ProgressCallback) -> None:
                byte_range = start, min(start + _RANGE_BYTES, size)
                range_response = obstore.get(client, key, options={"range": byte_range, "if_match": e_tag})
                _write_response(range_response, file.fileno(), on_progress)

            if size <= _RANGE_BYTES or e_tag is None:
                _write_response(response, file.fileno(), on_progress)
            else:
                del response
                transfer_all(download_range, range(0, size, _RANGE_BYTES), on_progress, _STREAMS_PER_OBJECT)
        os.utime(path, (metadata["last_modified"].timestamp(),) * 2)
        return _make_entry(key, metadata).version

    def upload(self, path: str, uri: str, on_progress: ProgressCallback) -> None:
        with _use_client(uri) as (client, key), open(path, "rb") as file:
            if not key or key.endswith("/"):
                raise ValueError("the URI refers to a directory, not an object")
            size = os.fstat(file.fileno()).st_size
            if size <= _PART_BYTES:
                obstore.put(client, key, file.read(), use_multipart=False)
                on_progress(size)
                return

            def read_parts() -> Iterator[bytes]:
                while part := file.read(part_size):
                    yield part
                    on_progress(len(part))

            part_size = max(_PART_BYTES, size // _MAX_PART_COUNT + 1)
            with self._multipart_semaphore:
                obstore.put(client, key, read_parts(), chunk_size=part_size, max_concurrency=_STREAMS_PER_OBJECT)

    def delete(self, uri: str) -> None:
        with _use_client(uri) as (client, key), suppress(FileNotFoundError):
            obstore.delete(client, key)

    def read_range(self, uri: str, start: int, end: int) -> bytes:
        with _use_client(uri) as (client, key):
            return bytes(obstore.get_range(client, key, start=start, end=end))

    def sign(self, uri: str, method: str, expiry_seconds: float) -> str:
        with _use_client(uri) as (client, key):
            return obstore.sign(client, cast(Any, method.upper()), key, timedelta(seconds=expiry_seconds))


@contextmanager
def _use_client(uri: str) -> Iterator[tuple[Client, str]]:
    """Yield the client and the object key for `uri`, and convert obstore's exceptions to a concise OSError."""
    try:
        yield resolve_uri(uri)
    except PreconditionError:
        raise OSError("the object was replaced during the download") from None
    except FileNotFoundError as error:
        raise FileNotFoundError(_summarize_error(str(error))) from None
    except (BaseError, ValueError) as error:
        clear_client_cache()
        raise OSError(_summarize_error(str(error))) from None


def _summarize_error(message: str) -> str:
    """Return the service's error code and message, or else obstore's `message` without its trailing debug output."""
    summary, _, debug_output = message.partition("\n\nDebug source:")
    if service_error := re.search(r"<Code>(.*?)</Code>\s*<Message>([^<\n]*)", summary):
        hint = " Log in again, or replace AWS_SESSION_TOKEN." if service_error[1] == "ExpiredToken" else ""
        return f"{service_error[1]}: {service_error[2]}{hint}"
    # The summary omits the root cause, which is the innermost string or Rust enum variant in the debug output.
    causes = re.findall(r'\b(?:message|error): (?:"(.*)"|(\w+)(?:\(\s*(\w+))?)', debug_output)
    root_cause = ": ".join(filter(None, causes[-1])) if causes else ""
    if "UnknownIssuer" in root_cause:
        root_cause += ". To trust a private CA, set SSL_CERT_FILE, or AWS_CA_BUNDLE for S3."
    return f"{summary.rstrip(': ')}: {root_cause}".removesuffix(": ")


def _fetch_metadata(client: Client, key: str) -> ObjectMeta | None:
    try:
        return obstore.head(client, key)
    except FileNotFoundError:
        return None
    except BaseError as error:
        if "400 Bad Request" not in str(error):
            raise
    # A HEAD response has no body, so only a GET reports the cause, such as an expired token.
    return obstore.get(client, key).meta


def _find_directory_markers(client: Client, prefix: str, page: Sequence[ObjectMeta]) -> set[str]:
    """Return the keys of the empty objects in `page`, from the listing of `prefix`, that are directory markers.

    Web consoles create `name/`, which obstore lists as `name`. A listing of `name/` distinguishes it from an empty
    file. A HEAD of `name` would not, since a policy that allows `name/*` may reject it with 403.
    """
    empty_keys = {metadata["path"] for metadata in page if not metadata["size"]}
    markers = empty_keys & {prefix, *(metadata["path"].rpartition("/")[0] for metadata in page)}

    def check_key(key: str, on_progress: ProgressCallback) -> None:
        if any(obstore.list(client, key, chunk_size=1)):
            markers.add(key)

    transfer_all(check_key, sorted(empty_keys - markers), lambda byte_count: None, _MARKER_CHECK_THREAD_COUNT)
    return markers


def _write_response(response: GetResult, descriptor: int, on_progress: ProgressCallback) -> None:
    offset, end = response.range
    # A stream takes a second round trip to obstore's threads, to find its end.
    for chunk in [response.bytes()] if end - offset <= _CHUNK_BYTES else response.stream(min_chunk_size=_CHUNK_BYTES):
        unwritten = memoryview(chunk)
        while unwritten:
            written_count = os.pwrite(descriptor, unwritten, offset)
            unwritten = unwritten[written_count:]
            offset += written_count
        on_progress(len(chunk))
    if offset != end:
        raise OSError(f"the transfer ended at byte {offset:,} of {end:,}")


def _make_entry(key: str, metadata: ObjectMeta) -> Entry:
    version = metadata["e_tag"] or metadata["version"] or metadata["last_modified"].isoformat()
    return Entry(key, metadata["size"], version)
