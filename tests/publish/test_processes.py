"""Several live processes that publish from one home."""

import pytest

from dunnage import File
from dunnage.errors import InputError
from tests.publish.tasks import make_listing_task, make_writer_task, read_files
from tests.publish.workers import PAUSED, call_task


@pytest.mark.parametrize("request_name", ["exit", "kill"])
def test_publish_to_path_of_live_process_raises_before_run_until_it_ends(start_worker, request_name):
    worker, options = start_worker(), {"publish": {"o": "results/a"}}
    assert worker.call("file", options, "first", "o") is None
    with pytest.raises(InputError, match=r"text='second'.* and .*text='first'.* would both publish to") as caught:
        call_task("file", options, "second", "o")
    assert (caught.value.record.attempts, read_files()) == (0, {"a": "first"})
    worker.stop(request_name)
    call_task("file", options, "second", "o")
    assert read_files() == {"a": "second"}


def test_publish_to_sidecar_of_live_process_raises_input_error(start_worker):
    assert start_worker().call("bam", {"publish": {"o": "results/s.bam"}}, "first", "o.bam o.bam.bai o.csi") is None
    for name in ("s.bam.bai", "s.csi"):
        with pytest.raises(InputError, match=f"would both publish to .*/{name}"):
            make_writer_task(File, publish={"o": f"results/{name}"})("second", "o")
    assert set(read_files().values()) == {"first"}


def test_publish_through_symlink_to_path_of_live_process_raises_input_error(start_worker, tmp_path):
    assert start_worker().call("file", {"publish": {"o": "results/a"}}, "first", "o") is None
    (tmp_path / "alias").symlink_to("results")
    with pytest.raises(InputError, match="would both publish to"):
        call_task("file", {"publish": {"o": "alias/a"}}, "second", "o")


def test_equal_call_never_changes_result_of_live_process(start_worker):
    worker, options = start_worker(), {"publish": {"o": "results/a"}}
    assert worker.call("file", options, "s1", "first", "o") is None
    listing_task = make_listing_task(File, **options)
    assert listing_task("s1", "first", "o").read_text() == "first"
    with pytest.raises(InputError, match="another process that is still running"):
        listing_task("s1", "second", "o")
    assert read_files() == {"a": "first"}


def test_equal_calls_publishing_one_directory_at_once_both_succeed(start_worker, cache):
    first, second, options = start_worker(), start_worker(), {"publish": {"o": "results/d"}, "cache": cache}
    assert first.call("dir", options, "x", "o/a o/b", suspend_at="os.rename") == PAUSED
    second.submit("dir", options, "x", "o/a o/b")
    first.resume()
    assert (first.receive(), second.receive()) == (None, None)
    assert read_files() == {"d/a": "x", "d/b": "x"}


def test_samples_that_planned_the_same_new_subdirectory_both_merge_into_it(start_worker):
    worker, options = start_worker(), {"publish": {"o": "results/"}, "cache": "auto"}
    assert worker.call("dir", options, "a", "o/logs/a", suspend_at="os.mkdir logs") == PAUSED  # while it stages
    call_task("dir", options, "b", "o/logs/b")
    worker.resume()
    assert worker.receive() is None
    assert read_files() == {"logs/a": "a", "logs/b": "b"}


def test_file_created_just_before_its_rename_is_preserved(start_worker, tmp_path):
    worker, options = start_worker(), {"publish": {"o": "results/a"}, "cache": "auto"}
    assert worker.call("file", options, "x", "o", suspend_at="os.link") == PAUSED
    (tmp_path / "results/a").write_text("foreign")
    worker.resume()
    assert "File exists" in worker.receive()
    assert read_files() == {"a": "foreign"}
