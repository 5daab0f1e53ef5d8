"""The tests in `inside` use addresses that belong to the cluster only within its network namespace.

Outside that namespace, the selected tests run together in a pytest subprocess that enters it, and a `ForwardedItem`
reports the result of each.
"""

import json
import os
import re
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.kubernetes import REPORT_PATH_VARIABLE, Node, get_skip_reason

INSIDE_DIR = Path(__file__).with_name("inside")
WORKER_COUNT = 6  # more than the cores, because most tests wait for the cluster
# A pod costs over a second of CPU time. These tests repeat, with other values, what another test checks in a pod.
_EXHAUSTIVE_TESTS = re.compile(
    r"""test_contract_case_passes\[(exit_code|unknown_program|timeout|link_to_host|env_vars|other_user|missing_dir
                                   |bool_empty|int_garbage|dataclass_out_wrong_field)\]
    | test_scalars_round_trip | test_map_isolates_items
    | test_unsafe_output_raises_output_error\[(ln\ -s\ /etc|mkfifo|ln\ -s\ o\ p)
    | test_sandbox_max_output_is_applied_or_rejected\[single\ write\]
    | test_call_has_only_permissions_of_impersonated_groups\[pods-watch\]
    | test_shell_entrypoint_does_not_execute_input_value\[entrypoint0\]
    | test_node_image_takes_precedence_over_registry_tag\[disable\]
    | test_retry_starts_after_previous_attempt_terminates\[deleted\]
    | test_(image_without_shell_runs|variable_that_helper|sandbox_without_network)\w*\[localhost/busybox""",
    re.VERBOSE,
)


class ForwardedItem(pytest.Item):
    def runtest(self):
        if reason := get_skip_reason():
            pytest.skip(reason)
        test_ids = tuple(item.test_id for item in self.session.items if isinstance(item, ForwardedItem))
        all_reports, output = run_in_cluster(test_ids)
        reports = [report for report in all_reports if report["test"] == self.test_id]
        if failures := [report["text"] for report in reports if report["outcome"] == "failed"]:
            pytest.fail("\n".join(failures), pytrace=False)
        for report in reports:
            if report["outcome"] == "skipped":
                pytest.skip(report["text"])
        if not any(report["when"] == "call" for report in reports):
            pytest.fail(f"the test did not run in the cluster:\n{output[-5000:]}", pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if Node.find_current():
        return
    for index, item in enumerate(items):
        if item.path.is_relative_to(INSIDE_DIR):
            items[index] = forwarded_item = ForwardedItem.from_parent(item.parent, name=item.name)
            forwarded_item.test_id = item.nodeid
            if _EXHAUSTIVE_TESTS.match(item.name):
                forwarded_item.add_marker(pytest.mark.exhaustive)
            forwarded_item.add_marker(pytest.mark.xdist_group("kubernetes"))
            forwarded_item.add_marker(pytest.mark.timeout(1500))  # The first item waits for the entire subprocess.


def pytest_runtest_logreport(report):
    if REPORT_PATH_VARIABLE in os.environ and "PYTEST_XDIST_WORKER" not in os.environ:
        text = report.longrepr[-1] if report.skipped else report.longreprtext + report.capstderr * report.failed
        with open(os.environ[REPORT_PATH_VARIABLE], "a") as file:
            fields = {"test": report.nodeid, "when": report.when, "outcome": report.outcome, "text": text}
            print(json.dumps(fields), file=file)


@cache
def run_in_cluster(test_ids):
    """Start a cluster and run `test_ids` in it. Return their reports and the output of pytest."""
    exclusive_ids = [test_id for test_id in test_ids if "restart" in test_id]
    concurrent_ids = [test_id for test_id in test_ids if test_id not in exclusive_ids]
    output = ""
    with tempfile.TemporaryDirectory() as directory:
        (report_path := Path(directory, "reports")).touch()
        try:
            with Node.start() as node:
                for batch in filter(None, (concurrent_ids, exclusive_ids)):
                    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={directory}/tmp", "--dist", "worksteal"]
                    worker_count = min(len(batch), WORKER_COUNT) if len(batch) > 1 else 0
                    command = ["-m", "pytest", *options, "-n", str(worker_count), *batch]
                    result = node.run_python(*command, report_path=report_path, capture_output=True, text=True)
                    output += result.stdout + result.stderr
        except Exception as error:  # `cache` stores only return values, so raising would repeat this for each test.
            return [], f"{output}{error}"
        return [json.loads(line) for line in report_path.read_text().splitlines()], output
