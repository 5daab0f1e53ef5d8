"""Python tasks on Apptainer and Slurm."""

import pytest

from tests.hpc import write_image_archive
from tests.python.backend_cases import check_batch, check_single_call
from tests.python.conftest import only_full_batches  # noqa: F401
from tests.python.images import CONFIG, make_python_layer


@pytest.fixture(scope="session")
def python_archive(image_directory):
    return write_image_archive(image_directory / "python.tar", make_python_layer("3.10"), **CONFIG)


@pytest.mark.usefixtures("only_full_batches")
def test_python_task_runs_single_calls_and_batches(task_options, python_archive, tmp_path):
    options = task_options | {"image": python_archive, "reuse": True, "cache": "auto"}
    check_single_call(tmp_path, "3.10", **options)
    check_batch(tmp_path, "3.10", **options)
