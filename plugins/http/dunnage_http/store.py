"""A read-only store for HTTP and HTTPS URLs."""

import os
import re
from contextlib import suppress
from typing import BinaryIO
from urllib.parse import urlsplit

from requests import Response

from dunnage.storage import Entry, ProgressCallback, Store, get_base_name, redact_credentials
from dunnage_http.client import TransientError, call_with_retries, make_status_error, parse_http_date, send_request

_CHUNK_BYTES = 256 * 1024
_NOT_FOUND_STATUSES = (404, 410)


class HttpStore(Store):
    """Handles http:// and https:// URLs. It saves the raw response body, and never decodes its Content-Encoding."""

    read_only = True
    has_folders = False

    def stat(self, uri: str) -> Entry | None:
        return _try_head(uri) or call_with_retries(lambda: _fetch_entry("GET", uri))

    def list(self, uri: str) -> tuple[()]:
        return ()

    def download(self, uri: str, path: str, on_progress: ProgressCallback) -> str:
        with open(path, "wb") as file:
            download = _ResumableDownload(uri, file, on_progress)
            call_with_retries(download.run_attempt, check_cancelled=lambda: on_progress(0), get_offset=file.tell)
        if (modification_time := parse_http_date(download.last_modified)) is not None:
            os.utime(path, (modification_time,) * 2)
        return download.version

    def upload(self, path: str, uri: str, on_progress: ProgressCallback) -> None:
        raise PermissionError("an HTTP URL is read-only")

    def delete(self, uri: str) -> None:
        raise PermissionError("an HTTP URL is read-only")


class _ResumableDownload:
    """The state of a resumable download, which may span several requests."""

    def __init__(self, url: str, file: BinaryIO, on_progress: ProgressCallback) -> None:
        self.version = self.last_modified = ""
        self._url, self._file, self._on_progress = url, file, on_progress
        self._initial_response: Response | None = None  # The response with which the content of `file` starts.

    def run_attempt(self) -> None:
        """Resume the download if the resource is known to be unchanged, and otherwise restart it."""
        if self._initial_response is None or not self._try_resume(self._initial_response):
            self._restart_download()

    def _restart_download(self) -> None:
        self._initial_response = None
        with send_request("GET", self._url, {}) as response:
            if response.status_code != 200:
                raise make_status_error(response)
            self._on_progress(-self._file.tell())
            self._file.seek(0)
            self._file.truncate()
            self._initial_response = response
            self.version = _get_version(response)
            self.last_modified = response.headers.get("Last-Modified", "")
            self._write_body(response)
            is_length_verified = response.raw.length_remaining is not None  # urllib3 enforces Content-Length.
            is_chunked = response.raw.chunked
        # Otherwise a dropped connection may look like the end of the body. The GET raises if the server is down.
        if not is_length_verified and (entry := _try_head(self._url) or _fetch_entry("GET", self._url)):
            self._check_size(entry.size or (0 if is_chunked else self._measure_body()))

    def _measure_body(self) -> int:
        """Download the body again, and return its size. Two dropped connections rarely end at the same offset."""
        size = 0
        with send_request("GET", self._url, {}) as response:
            if response.status_code != 200:
                raise make_status_error(response)
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                size += len(chunk)
                self._on_progress(0)
        if size < self._file.tell():
            raise TransientError(f"the server reports no size, and sent {self._file.tell():,} and then {size:,} bytes")
        return size

    def _try_resume(self, initial_response: Response) -> bool:
        """Append the rest of the body of `initial_response`. Return False if the download must be restarted."""
        offset, etag = self._file.tell(), _get_strong_etag(initial_response)
        if not offset or not etag:
            return False
        url, headers = self._url, {"Range": f"bytes={offset}-", "If-Range": etag}
        if _has_redirect_query(initial_response):
            # A signed redirect has another query each time, so repeat the request for the same target.
            url, sent_headers = initial_response.url, initial_response.request.headers
            headers |= {name: sent_headers[name] for name in ("Authorization", "Cookie") if name in sent_headers}
        with send_request("GET", url, headers) as response:
            if isinstance(error := make_status_error(response), TransientError):
                raise error
            content_range = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", response.headers.get("Content-Range", ""))
            # Some servers ignore If-Range, so the ETag is compared here too.
            is_unchanged = response.url == initial_response.url and _get_strong_etag(response) == etag
            if response.status_code != 206 or not content_range or not is_unchanged:
                return False
            self._write_body(response)
        self._check_size(int(content_range[1]))
        return True

    def _check_size(self, expected_size: int) -> None:
        if (size := self._file.tell()) < expected_size:
            raise TransientError(f"the server sent only {size:,} of {expected_size:,} bytes")

    def _write_body(self, response: Response) -> None:
        for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
            self._on_progress(self._file.write(chunk))


def _try_head(url: str) -> Entry | None:
    """Return the entry from a HEAD request, or None. A presigned URL allows only GET, and some servers drop HEAD."""
    with suppress(OSError):
        return _fetch_entry("HEAD", url)
    return None


def _fetch_entry(method: str, url: str) -> Entry | None:
    with send_request(method, url, {}) as response:
        if response.status_code in _NOT_FOUND_STATUSES:
            return None
        if response.status_code != 200:
            raise make_status_error(response)
        content_length = response.headers.get("Content-Length", "")
        size = int(content_length) if content_length.isdecimal() else 0
        return Entry(get_base_name(url), size, _get_version(response))


def _get_version(response: Response) -> str:
    """Return a string that identifies the content of `response` for the requested URL, or "" if there is none."""
    etag = _get_strong_etag(response)
    # A query may select the resource, so it cannot be omitted from a version. It may also be a signature, which is
    # secret and differs for each request, so it cannot be included.
    if not etag or _has_redirect_query(response):
        return ""
    # An ETag is unique only within one resource, and a redirect may lead to another resource next time.
    return f"{etag} {redact_credentials(response.url)}" if response.history else etag


def _get_strong_etag(response: Response) -> str:
    """Return the strong ETag, or "". A weak ETag or a Last-Modified time can stay the same when the content changes."""
    etag = response.headers.get("ETag", "")
    return etag if re.fullmatch(r'"[^"]+"', etag) else ""


def _has_redirect_query(response: Response) -> bool:
    return bool(response.history and urlsplit(response.url).query)
