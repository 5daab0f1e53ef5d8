import os

import pytest

from dunnage import Mount, Stdout
from tests.hpc import PATH, WAIT_FOR_LATCH, Cluster, find_orphaned_fuse_helpers, get_skip_reason, write_image_archive
from tests.support import make_shell_task, wait_until, write_file

# Set it to the directory of a running cluster to skip starting one.
CLUSTER_DIRECTORY_VARIABLE = "DUNNAGE_TEST_SLURM"


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    if reason := get_skip_reason():
        pytest.skip(reason)
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="session")
def image(image_directory):
    return write_image_archive(image_directory / "busybox.tar")


@pytest.fixture(scope="session")
def entrypoint_image(image_directory):
    return write_image_archive(image_directory / "entrypoint.tar", Entrypoint=["env", "FROM_ENTRYPOINT=yes"])


@pytest.fixture(scope="session")
def cluster():
    if CLUSTER_DIRECTORY_VARIABLE in os.environ:
        yield Cluster(os.environ[CLUSTER_DIRECTORY_VARIABLE])
    elif reason := get_skip_reason(for_slurm=True):
        pytest.skip(reason)
    else:
        with Cluster.start_temporary() as temporary_cluster:
            yield temporary_cluster


@pytest.fixture(params=["apptainer", pytest.param("slurm", marks=pytest.mark.xdist_group("slurm"))])
def backend_name(request):
    """A module that tests only one backend overrides this fixture."""
    return request.param


@pytest.fixture
def task_options(backend_name, image, image_directory, request, monkeypatch):
    """Configure the backend, and assert on teardown that the test orphaned no FUSE helper."""
    for name in list(os.environ):
        if name.startswith(("APPTAINER", "SINGULARITY", "SBATCH_", "SLURM_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DUNNAGE_APPTAINER_IMAGES", str(image_directory / "store"))
    monkeypatch.setenv("PATH", PATH)
    if backend_name == "slurm":
        monkeypatch.setenv("PATH", f"{request.getfixturevalue('cluster').directory}/bin:{PATH}")
        monkeypatch.setenv("DUNNAGE_SLURM_POLL_SECONDS", "0.1")
    initial_orphans = find_orphaned_fuse_helpers()
    yield {"backend": backend_name, "image": image}
    wait_until(lambda: find_orphaned_fuse_helpers() <= initial_orphans, timeout=10)


@pytest.fixture
def make_task(task_options, home):
    """Yield a factory of shell tasks that return their stdout, and assert on teardown that no workspace remains."""

    def make_task(script, inputs=None, outputs={"o": Stdout}, **options):  # noqa: B006
        return make_shell_task(script, inputs, outputs, **task_options | options)

    yield make_task
    assert [*home.glob("work/*"), *home.glob("jobs/*/[!.]*")] == []


@pytest.fixture
def latch(make_task, tmp_path):
    """Return a factory of tasks that block until the test calls `release`."""

    class Latch:
        def make_task(self, script="echo done", **options):
            mounts = [Mount(tmp_path, "/latch", read_only=False, in_cache_key=False)]
            return make_task(WAIT_FOR_LATCH + script, mounts=mounts, **options)

        def count_starts(self):
            return len((tmp_path / "starts").read_text()) if (tmp_path / "starts").exists() else 0

        def start_call(self, **options):
            future = self.make_task(**options).submit()
            wait_until(self.count_starts)
            return future

        def release(self):
            (tmp_path / "released").touch()

    return Latch()


@pytest.fixture
def stub_command(task_options, cluster, tmp_path, monkeypatch):
    """Return a function that replaces a Slurm command with a script, in which `$real` is the original."""
    (bin_directory := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.environ['PATH']}")

    def stub_command(program, script):
        header = f"#!/bin/sh\nreal={cluster.directory}/bin/{program}\n"
        write_file(bin_directory / program, header + script).chmod(0o755)

    return stub_command


@pytest.fixture
def wait_for_log(capfd):
    """Return a function that waits until a text has appeared on stderr."""
    chunks = []
    return lambda text: wait_until(lambda: chunks.append(capfd.readouterr().err) or text in "".join(chunks))
