"""One large file and many small ones, to and from a loopback S3 server, compared with the Flyte SDK."""

import asyncio
import os
import shutil
import time
from unittest import mock

import flyte
import flyte.io
import flyte.storage

import dunnage
from tests.benchmarks.tables import Speedup
from tests.support import s3

LARGE_FILE_BYTES = 10**9
SMALL_FILE_COUNT, SMALL_FILE_BYTES = 2000, 4096
ROUND_COUNT = 3


def measure_transfers(engines, directory):
    if not shutil.which("minio"):
        raise RuntimeError("the transfer benchmark needs minio on PATH")
    with s3.run_minio(directory) as port:
        settings = {key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "FLYTE_"))}
        with mock.patch.dict(os.environ, {**settings, **s3.make_environment(port)}, clear=True):
            yield from _compare_transfers(directory, port)


def _compare_transfers(directory, port):
    endpoint = s3.make_environment(port)["AWS_ENDPOINT_URL"]
    flyte.init(storage=flyte.storage.S3(endpoint=endpoint, access_key_id=s3.USER, secret_access_key=s3.PASSWORD))
    with open(directory / "large", "wb") as file:
        file.writelines(os.urandom(10**7) for _ in range(LARGE_FILE_BYTES // 10**7))
    (directory / "small").mkdir()
    for number in range(SMALL_FILE_COUNT):
        (directory / "small" / str(number)).write_bytes(os.urandom(SMALL_FILE_BYTES))

    for title, source, classes in [
        ("A 1 GB file", directory / "large", (dunnage.File, flyte.io.File)),
        (f"{SMALL_FILE_COUNT:,} small files", directory / "small", (dunnage.Dir, flyte.io.Dir)),
    ]:
        # The two are interleaved, so that background load affects both equally.
        rounds = [
            [asyncio.run(_time_round_trip(cls, source, directory)) for cls in classes] for _ in range(ROUND_COUNT)
        ]
        for direction_index, direction in enumerate(("upload", "download")):
            dunnage_seconds, sdk_seconds = (
                min(durations[class_index][direction_index] for durations in rounds) for class_index in (0, 1)
            )
            yield Speedup(f"{title}, {direction}", dunnage_seconds, f"The SDK's `{classes[1].__name__}`", sdk_seconds)


async def _time_round_trip(cls, source, directory):
    """Return the upload and download durations of the async methods, which are the SDK's faster ones."""
    download_path = directory / "downloads" / source.name
    download_path.parent.mkdir()
    os.sync()
    start_time = time.perf_counter()
    reference = await cls.from_local(source, f"s3://{s3.BUCKET}/{os.urandom(8).hex()}/{source.name}")
    upload_seconds = time.perf_counter() - start_time
    os.sync()
    start_time = time.perf_counter()
    await reference.download(download_path)
    download_seconds = time.perf_counter() - start_time
    assert _get_total_size(download_path) == _get_total_size(source)
    shutil.rmtree(download_path.parent)
    # Otherwise each round would fill more of the page cache, and slow down the later rounds.
    dunnage.TypeEngine.default().storage.get_store(reference.path).delete(reference.path)
    return upload_seconds, download_seconds


def _get_total_size(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
