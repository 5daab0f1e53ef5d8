"""Transfer files directly between an object store and a pod, with presigned URLs and the helper container's curl."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from dunnage.errors import StorageError
from dunnage.storage import Storage, join_location
from dunnage_kubernetes import scripts
from dunnage_kubernetes.helper import HelperContainer
from dunnage_kubernetes.pod_exec import CommandFailedError

MAX_UPLOAD_BYTES = 5000 * 1024 * 1024  # the lowest limit on a single PUT among S3, GCS and Azure

_BATCH_SIZE = 1000
_URL_EXPIRY_SECONDS = 6 * 3600
_CURL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v"})
_COMMON_CURL_OPTIONS = rb"""
globoff
fail
retry = 3
connect-timeout = 10
speed-limit = 1
speed-time = 120
write-out = "%{exitcode} %{http_code}\n"
"""

logger = logging.getLogger("dunnage")


class Transfer(NamedTuple):
    """One file to transfer. `path` is relative to `scripts.DATA_DIR`. A download must match the ETag `version`."""

    path: str
    uri: str
    version: str = ""


class TransferClient:
    """`download_files` and `upload_files` return False if the caller must relay the files through this process."""

    def __init__(self, helper: HelperContainer, storage: Storage) -> None:
        self.is_enabled = False
        """Whether the pod has curl and a network, and no transfer has failed."""
        self._helper = helper
        self._storage = storage

    def can_presign(self, uri: str, is_dir: bool) -> bool:
        """Return whether the store of `uri` supports presigned URLs."""
        try:
            return bool(self._storage.sign(join_location(uri, "file") if is_dir else uri, "GET", _URL_EXPIRY_SECONDS))
        except StorageError:
            return False

    def download_files(self, transfers: Sequence[Transfer], *, writable: bool) -> bool:
        return self._transfer_files("GET", transfers, umask="0" if writable else "022")

    def upload_files(self, transfers: Sequence[Transfer]) -> bool:
        return self._transfer_files("PUT", transfers, umask="0")

    def _transfer_files(self, method: str, transfers: Sequence[Transfer], umask: str) -> bool:
        if transfers and not self.is_enabled:
            return False
        try:
            for start in range(0, len(transfers), _BATCH_SIZE):
                self._transfer_batch(method, transfers[start : start + _BATCH_SIZE], umask)
        except (CommandFailedError, StorageError) as error:
            logger.warning("a direct transfer between the store and the pod failed, so files are relayed: %s", error)
            self.is_enabled = False
            return False
        return True

    def _transfer_batch(self, method: str, transfers: Sequence[Transfer], umask: str) -> None:
        helper = self._helper
        curl_config = b"next\n".join(self._build_curl_config(method, transfer) for transfer in transfers)
        report = helper.call_with_retries(
            lambda: b"".join(helper.stream_stdout("reach the store", scripts.RUN_CURL, umask, stdin=[curl_config]))
        )
        # Require HTTP 2xx: curl treats a redirect as a success, although its body is not the file.
        if [line[:3] for line in report.splitlines()] != [b"0 2"] * len(transfers):
            raise StorageError(f"curl's exit codes and HTTP statuses were {sorted(set(report.decode().splitlines()))}")

    def _build_curl_config(self, method: str, transfer: Transfer) -> bytes:
        if not (url := self._storage.sign(transfer.uri, method, _URL_EXPIRY_SECONDS)):
            raise StorageError(f"the store of {transfer.uri} does not support presigned URLs")
        if method == "GET":
            lines = [
                # The store rejects the request if the object is no longer the version in the cache key.
                _format_curl_option("header", f"If-Match: {transfer.version}"),
                _format_curl_option("output", transfer.path),
                b"remote-time\n",
            ]
        else:
            lines = [
                _format_curl_option("header", "x-ms-blob-type: BlockBlob"),  # required by Azure
                _format_curl_option("upload-file", transfer.path),
                _format_curl_option("output", "/dev/null"),
            ]
        return b"".join([_COMMON_CURL_OPTIONS, _format_curl_option("url", url), *lines])


def _format_curl_option(name: str, value: str) -> bytes:
    return os.fsencode(f'{name} = "{value.translate(_CURL_ESCAPES)}"\n')
