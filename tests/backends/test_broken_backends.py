"""BackendSuite fails a backend that breaks the contract."""

import inspect
import os
from dataclasses import replace

import pytest

from dunnage import Resources
from dunnage.backends import _descendants, current_owner
from dunnage.testing import backends
from dunnage.testing.backends import BackendSuite
from dunnage_docker.backend import DockerBackend
from tests.backends.conftest import parametrize_setups


def override_options(**overrides):
    return lambda request: replace(request, options=replace(request.options, **overrides))


def make_mounts_writable(request):
    return override_options(mounts=tuple(replace(mount, read_only=False) for mount in request.options.mounts))(request)


FAULTS = {
    "ignores memory": ("test_memory_limit_is_applied_or_rejected", override_options(resources=Resources())),
    "ignores cpu": ("test_cpu_limit_is_applied_or_rejected", override_options(resources=Resources())),
    "ignores mounts": ("test_mounts_are_applied_or_rejected", override_options(mounts=())),
    "mounts writable": ("test_mounts_are_applied_or_rejected", make_mounts_writable),
    "drops variables": ("test_secret_is_passed_as_variable", lambda request: replace(request, secrets={})),
    "drops files": ("test_secret_is_passed_as_file_or_rejected", lambda request: replace(request, secrets={})),
    "leaks the environment": (
        "test_caller_environment_is_inherited_only_if_declared",
        lambda request: replace(request, variables={**os.environ, "PATH": "/bin"}),
    ),
    "ignores ENTRYPOINT": (
        "test_image_entrypoint_runs_unless_replaced",
        lambda request: replace(request, entrypoint=[]),
    ),
}


@pytest.fixture
def assert_suite_test_fails(request, tmp_path, monkeypatch):
    def assert_fails(test_name, **fixtures):
        monkeypatch.setenv("SUITE_TOKEN", "value")
        fixtures |= {"inherits_environment": False, "enforces_resources": True}
        fixtures |= {"mountable_directory": tmp_path, "secret": "value"}
        test = getattr(BackendSuite(), test_name)
        arguments = [
            fixtures[name] if name in fixtures else request.getfixturevalue(name)
            for name in inspect.signature(test).parameters
        ]
        with pytest.raises((AssertionError, pytest.fail.Exception)):
            test(*arguments)

    return assert_fails


@parametrize_setups(["docker"])
@pytest.mark.parametrize("fault", FAULTS)
def test_suite_fails_backend_that_modifies_request(fault, setup, assert_suite_test_fails, monkeypatch):
    if fault == "ignores cpu" and os.cpu_count() == 1:
        pytest.skip("with one CPU, a CPU limit has no observable effect")
    test_name, corrupt_request = FAULTS[fault]
    prepare = DockerBackend.prepare
    monkeypatch.setattr(DockerBackend, "prepare", lambda self, request: prepare(self, corrupt_request(request)))
    assert_suite_test_fails(test_name)


@parametrize_setups(["docker"])
def test_suite_fails_backend_that_ignores_platform(setup, assert_suite_test_fails, monkeypatch):
    resolve, prepare = DockerBackend.resolve, DockerBackend.prepare

    def resolve_native_image(self, image, options, progress):
        return resolve(self, image, replace(options, platform=None), progress)

    monkeypatch.setattr(DockerBackend, "resolve", resolve_native_image)
    monkeypatch.setattr(
        DockerBackend, "prepare", lambda self, request: prepare(self, override_options(platform=None)(request))
    )
    assert_suite_test_fails("test_foreign_platform_is_applied_or_fails")


@parametrize_setups(["host"])
@pytest.mark.parametrize("ending", ["true", "sleep 3600"])
def test_suite_fails_backend_that_leaks_process(setup, assert_suite_test_fails, monkeypatch, ending):
    monkeypatch.setattr(_descendants.Descendants, "kill", lambda self: None)
    monkeypatch.setattr(backends, "_EXIT_TIMEOUT_SECONDS", 0.2)
    try:
        assert_suite_test_fails("test_no_process_outlives_call", ending=ending)
    finally:
        assert _descendants.kill_orphans(current_owner().__eq__) == 1
