"""Sandbox behaviour that BackendSuite does not cover."""

import io
import tarfile
from pathlib import Path

import pytest

from dunnage import File, Sandbox, Secret, Stdout
from dunnage.errors import ContainerFailed, OutputError
from dunnage_host.backend import HostBackend
from tests.backends.conftest import parametrize_setups
from tests.engines import ENGINES, make_busybox_layer

COLD_SETUPS = [*ENGINES, *(f"{engine}-remote" for engine in ENGINES)]
STDOUT_OUTPUT = {"o": Stdout}


@parametrize_setups(COLD_SETUPS)
def test_image_volumes_are_read_only_with_original_content(make_task, setup_engines, engine, monkeypatch):
    with tarfile.open(fileobj=(layer := io.BytesIO(make_busybox_layer())), mode="a") as tar:
        for name, entry_type in (("data", tarfile.DIRTYPE), ("data/model", tarfile.REGTYPE), ("open", tarfile.DIRTYPE)):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = entry_type, 0o777
            tar.addfile(entry)
    volumes = {"/data": {}, "/tmp": {}, "/var/outputs": {}}
    image = setup_engines.add_image(engine, "localhost/volumes:test", layer.getvalue(), Volumes=volumes)
    monkeypatch.setenv("TLS_KEY", "secret")
    script = """ls /data; wc -c < /etc/flyte/secrets/tls/key
        for path in /data /open /etc/flyte/secrets /tmp /var/outputs; do touch $path/new && echo $path; done"""
    secret = Secret("key", "tls", mount="/etc/flyte/secrets")
    output = make_task(script, outputs=STDOUT_OUTPUT, image=image, sandbox=True, secrets=secret)()
    assert output.split() == ["model", "6", "/tmp", "/var/outputs"]
    assert not any(map(contains_model_file, setup_engines.get_client(engine).volumes()["Volumes"] or ()))


def contains_model_file(volume):
    return Path(volume["Mountpoint"], "model").exists()


@parametrize_setups(COLD_SETUPS)
def test_max_output_excludes_inputs_and_tmp(make_task, tmp_path):
    (file := tmp_path / "f").write_bytes(bytes(3_000_000))
    script = "cp /var/inputs/f /tmp; cd /var/outputs; head -c 1048576 /tmp/f > a; ln a b; exit 1"
    with pytest.raises(ContainerFailed) as exc_info:
        make_task(script, {"f": File}, sandbox=Sandbox(max_output="1Mi"), writable_inputs="f")(file)
    assert (exc_info.value.record.leftovers / "b").stat().st_size == 1 << 20


@parametrize_setups(ENGINES)
def test_file_size_limit_rejects_huge_file(make_task):
    script = "dd if=/dev/null of=/var/outputs/o bs=1M seek=100000 || echo rejected"
    assert make_task(script, outputs=STDOUT_OUTPUT, sandbox=True)() == "rejected"


@parametrize_setups(["host"])
@pytest.mark.parametrize("script", ["yes > /var/outputs/o", "yes", "head -c 2000000 /dev/zero > /var/inputs/i"])
def test_process_backend_enforces_max_output(make_task, monkeypatch, script):
    monkeypatch.setattr(HostBackend, "options", {"sandbox", "user", "resources", "network"})
    with pytest.raises(OutputError, match="max_output") as exc_info:
        make_task(script, sandbox=Sandbox(max_output="1Mi"), local_logs=False)()
    assert not exc_info.value.record.leftovers
