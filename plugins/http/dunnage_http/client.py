"""Send HTTP requests, retry transient failures, and keep URLs out of errors and logs."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import responses
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from requests.utils import get_netrc_auth

_RETRY_DELAYS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 4)
_MAX_RETRY_AFTER_SECONDS = 60
_CANCELLATION_POLL_SECONDS = 0.25
_TIMEOUTS_SECONDS = (15, 120)  # connect timeout, read timeout
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_CONNECTION_ERRORS = (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError)

# urllib3 logs each request with its query string, which may contain a token.
_is_request_active = ContextVar("is_request_active", default=False)
for _logger_name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger_name).addFilter(lambda record: not _is_request_active.get())


class TransientError(OSError):
    """A failure that can be retried after at least `retry_after_seconds`."""

    retry_after_seconds = 0.0


class _Session(requests.Session):
    """A session that uses .netrc only as a fallback. In requests, it overrides other credentials on every request."""

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared_request = super().prepare_request(request)
        if authorization := request.headers.get("Authorization"):
            prepared_request.headers["Authorization"] = authorization
        _apply_userinfo(prepared_request)
        return prepared_request

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        is_other_origin = self.should_strip_auth(response.url, prepared_request.url or "")  # type: ignore[no-untyped-call]
        if is_other_origin or "Authorization" not in prepared_request.headers:
            super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        _apply_userinfo(prepared_request)


def _apply_userinfo(request: requests.PreparedRequest) -> None:
    """Authenticate `request` as the user in its URL, if any. .netrc supplies only a missing password of that user."""
    url = urlsplit(request.url or "")
    if not url.username and not url.password:
        return
    credentials = unquote(url.username or ""), unquote(url.password or "")
    netrc_credentials = get_netrc_auth(url.geturl()) if url.password is None else None
    is_same_user = netrc_credentials is not None and netrc_credentials[0] == credentials[0]
    request.prepare_auth(netrc_credentials if is_same_user else credentials)


@contextmanager
def send_request(method: str, url: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
    """Follow redirects and yield the response with its body unread. No exception raised here contains `url`."""
    # The identity encoding prevents the server from compressing the file in transit.
    headers = {"Accept-Encoding": "identity", "User-Agent": "dunnage", **headers}
    token = _is_request_active.set(True)
    try:
        with (
            _Session() as session,
            session.request(method, url, headers=headers, stream=True, timeout=_TIMEOUTS_SECONDS) as response,
        ):
            yield response
        return
    except requests.exceptions.SSLError as error:
        redacted_error = OSError(_describe_root_cause(error))
    except _CONNECTION_ERRORS as error:
        redacted_error = TransientError(_describe_root_cause(error))
    except requests.TooManyRedirects:
        redacted_error = OSError("the server returned too many redirects")
    except (requests.RequestException, ValueError) as error:
        redacted_error = OSError(f"the URL or a redirect target is not a valid HTTP URL ({type(error).__name__})")
    finally:
        _is_request_active.reset(token)
    raise redacted_error  # Raised outside the handlers, so that the original exception is not chained to it.


def make_status_error(response: requests.Response) -> OSError:
    """Return the exception for a response with an unexpected status: a TransientError if it is retryable."""
    message = f"the server returned {response.status_code} {responses.get(response.status_code, '')}".rstrip()
    if response.status_code not in _RETRYABLE_STATUSES:
        return OSError(message)
    error = TransientError(message)
    error.retry_after_seconds = min(_parse_retry_after(response.headers), _MAX_RETRY_AFTER_SECONDS)
    return error


def parse_http_date(value: str) -> float | None:
    """Return the POSIX timestamp of an HTTP-date, or None if `value` is invalid."""
    try:
        date = parsedate_to_datetime(value)
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()  # The asctime format has no time zone, and means UTC.


def call_with_retries[T](
    function: Callable[[], T],
    check_cancelled: Callable[[], object] = lambda: None,
    get_offset: Callable[[], int] = lambda: 0,
) -> T:
    """Call `function`, and retry after each TransientError. The retry count resets when `get_offset()` increases."""
    failure_count = max_offset = 0
    while True:
        try:
            return function()
        except TransientError as error:
            if get_offset() > max_offset:
                failure_count, max_offset = 0, get_offset()
            if failure_count == len(_RETRY_DELAYS_SECONDS):
                raise
            retry_time = time.monotonic() + max(_RETRY_DELAYS_SECONDS[failure_count], error.retry_after_seconds)
            failure_count += 1
        while (remaining_seconds := retry_time - time.monotonic()) > 0:
            check_cancelled()
            time.sleep(min(remaining_seconds, _CANCELLATION_POLL_SECONDS))


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in Retry-After, which is in seconds or an HTTP-date, or 0 if it is missing or invalid."""
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    if (retry_time := parse_http_date(value)) is None:
        return 0
    # The Date header makes the delay independent of clock skew.
    return max(0, retry_time - (parse_http_date(headers.get("Date", "")) or time.time()))


def _describe_root_cause(error: BaseException) -> str:
    """Return the message of the underlying socket or TLS error. The exceptions that wrap it contain the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    is_low_level = isinstance(error, OSError) and not isinstance(error, requests.RequestException)
    return str(error) if is_low_level else f"the connection failed ({type(error).__name__})"
