import re
from functools import partial

import pytest

from dunnage.testing.backends import BackendSuite
from tests.support.contract_cases import CASES, OUTPUT_PATH, Case, check_case

# These cases depend on the names of their inputs, or need a call of their own.
SEPARATE_CASES = ["inputs_json", "template_expanded_once"]
SEPARATE_CASES += [name for name, case in CASES.items() if case.error_name or case.options]


def merge_cases(cases):
    """Return one case that runs all `cases` in one pod. Each one's name prefixes its inputs and outputs."""
    merged = Case("true")
    for name, case in cases.items():
        script = re.sub(r"/var/inputs/|\.inputs\.", rf"\g<0>{name}_", case.script)
        merged.script += f"\n{script.replace(OUTPUT_PATH, f'/var/outputs/{name}')} || exit"
        merged.inputs |= {f"{name}_{input_name}": value for input_name, value in case.inputs.items()}
        merged.outputs[name] = case.outputs["o"]
        merged.expected += case.expected
    return merged


def test_contract_cases_pass_in_one_pod(make_task, tmp_path):
    cases = {name: case for name, case in CASES.items() if name not in SEPARATE_CASES}
    check_case(merge_cases(cases), partial(make_task, entrypoint=None), tmp_path)


@pytest.mark.parametrize("name", SEPARATE_CASES)
def test_contract_case_passes(make_task, tmp_path, name):
    check_case(CASES[name], make_task, tmp_path)


class TestKubernetes(BackendSuite):
    """Uses a helper image with busybox and no curl."""

    @pytest.fixture
    def task_options(self, task_options, request):
        """`entrypoint=[]` saves a probe pod in each test that does not depend on the image's ENTRYPOINT."""
        return task_options if "entrypoint_image" in request.fixturenames else task_options | {"entrypoint": []}

    @pytest.fixture
    def entrypoint_image(self, node):
        return node.add_image("localhost/entrypoint:1", Entrypoint=["env", "FROM_ENTRYPOINT=yes"])

    @pytest.fixture
    def secret(self, namespace):
        namespace.create_object("secrets", "suite", stringData={"token": (value := "open 'sesame' $(HOME)")})
        return value
