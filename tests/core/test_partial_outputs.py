"""The files that a failed call wrote."""

import pytest

from dunnage import File
from dunnage.errors import ContainerFailed, OutputError, StorageError, TaskTimeout
from tests.support import make_host_task


@pytest.mark.parametrize(
    ("last_command", "error"),
    [("exit 1", ContainerFailed), ("echo n/a > rate", OutputError), ("sleep 3600", TaskTimeout)],
)
def test_failed_call_saves_partial_outputs(home, last_command, error):
    script = f"cd /var/outputs; echo costly > aligned.bam; ln -s /etc/passwd link; mkfifo pipe; {last_command}"
    with pytest.raises(error) as caught:
        make_host_task(script, outputs={"aligned": File, "rate": float}, timeout=2)()
    partial_outputs = caught.value.record.leftovers
    assert f"Partial outputs: {partial_outputs}" in str(caught.value)
    assert (partial_outputs / "aligned.bam").read_text() == "costly\n"
    assert {path.name for path in partial_outputs.iterdir()} <= {"aligned.bam", "rate"}
    assert list(home.glob("outputs/*")) == list(home.glob("work/*")) == []


def test_successful_retry_deletes_partial_outputs(home, tmp_path):
    record = (
        make_host_task(f"touch /var/outputs/x; [ -e {tmp_path}/ok ] || {{ touch {tmp_path}/ok; exit 1; }}", retries=1)
        .run({})
        .record
    )
    assert (record.attempts, record.leftovers, list(home.glob("leftovers/*"))) == (2, None, [])


def test_full_output_dir_saves_partial_outputs_without_retry(engines, tmp_path):
    task = make_host_task(
        "head -c 3000000 /dev/zero > /var/outputs/o", outputs={"o": File}, retries=2, output_dir=tmp_path
    )
    with engines.small_disk(tmp_path), pytest.raises(StorageError, match="No space left") as caught:
        task()
    record = caught.value.record
    assert (record.attempts, (record.leftovers / "o").stat().st_size) == (1, 3_000_000)
