import pytest

from tests.python.backend_cases import check_batch, check_single_call
from tests.python.conftest import only_full_batches  # noqa: F401
from tests.python.images import CONFIG, make_python_layer


@pytest.mark.usefixtures("only_full_batches")
def test_python_task_runs_single_calls_and_batches(node, tmp_path):
    image = node.add_image("localhost/python:3.15", make_python_layer("3.15"), **CONFIG)
    options = {"backend": "kubernetes", "image": image, "entrypoint": [], "reuse": True, "cache": "auto"}
    check_single_call(tmp_path, "3.15", **options)
    check_batch(tmp_path, "3.15", **options)
