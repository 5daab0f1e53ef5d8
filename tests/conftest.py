"""Start the private engines once, and isolate every test from the machine's engines."""

import os
import signal
import tempfile
from collections import Counter

import pytest

from dunnage import runtime
from tests.engines import ENGINES, Engines, get_skip_reason
from tests.support.selection import list_deselected_items

# Names the directory of running engines, so that xdist's workers and repeated test runs can share them.
ENGINES_VARIABLE = "DUNNAGE_TEST_ENGINES"
NO_ENGINES_REASON = "they need an engine, and --no-engines was given"
TIMEOUT_REPEAT_SECONDS = 15


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption("--no-engines", action="store_true", help="skip the tests that need a container engine")
    parser.addoption("--exhaustive", action="store_true", help="also run the slowest tests, and each on every engine")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=list(deselected_items := set(list_deselected_items(items))))
        items[:] = [item for item in items if item not in deselected_items]


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and `nohup` ignores SIGHUP. The tests' programs would inherit both.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for name in list(os.environ):
        if name.startswith(("DUNNAGE_", "DOCKER_", "CONTAINER_")) and not name.startswith("DUNNAGE_TEST_"):
            del os.environ[name]
    if config.getoption("--no-engines"):
        os.environ.pop(ENGINES_VARIABLE, None)
    elif ENGINES_VARIABLE not in os.environ and not get_skip_reason():
        engines = Engines.start()
        config.add_cleanup(engines.stop)
        os.environ[ENGINES_VARIABLE] = str(engines.directory)
    home = tempfile.TemporaryDirectory(prefix="dunnage-tests-")
    config.add_cleanup(home.cleanup)
    os.environ.update(
        Engines(os.environ.get(ENGINES_VARIABLE, "/nonexistent")).environment,
        DUNNAGE_HOME=home.name,
        DUNNAGE_CONFIG=os.devnull,  # An empty file, so that a dunnage.toml in the current directory is not read.
        DOCKER_CONFIG=home.name,
        KUBECONFIG="/nonexistent",
        DO_NOT_TRACK="1",
        DUNNAGE_PROGRESS="off",  # Otherwise a subprocess's standard error would depend on its speed.
        # With no keys, a client would query the machine's metadata service. Nothing listens on the discard port.
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and NO_ENGINES_REASON not in report.longrepr[-1]:
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """Repeat the timeout, because a test's cleanup can block too, as `with Popen(...)` does on a hung process."""
    result = yield
    signal.setitimer(signal.ITIMER_REAL, settings.timeout, TIMEOUT_REPEAT_SECONDS)
    return result


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[-1] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} tests were skipped: {reason.removeprefix('Skipped: ')}", yellow=True)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("DUNNAGE_HOME", str(directory))
    yield directory
    runtime.shutdown()


@pytest.fixture(scope="session")
def engines(pytestconfig):
    if pytestconfig.getoption("--no-engines"):
        pytest.skip(NO_ENGINES_REASON)
    if ENGINES_VARIABLE not in os.environ:
        pytest.skip(get_skip_reason())
    return Engines(os.environ[ENGINES_VARIABLE])


@pytest.fixture(scope="session")
def remote_engines(engines, tmp_path_factory):
    """Start a second pair of engines, which cannot access any test's files."""
    remote = Engines.start(hidden=tmp_path_factory.getbasetemp())
    yield remote
    remote.stop()


@pytest.fixture(params=ENGINES)
def backend(request, engines):
    return request.param
