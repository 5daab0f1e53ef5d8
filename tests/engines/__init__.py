"""Start private engines for the tests, and build images without a registry."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import docker

from dunnage.backends import OWNER_LABEL, current_owner

IMAGE = "localhost/busybox:test"
ENGINES = ["docker", "podman"]
SCRIPT = Path(__file__).with_name("engines.sh")
REQUIRED_PROGRAMS = ["dockerd", "podman", "runc", "docker-registry", "busybox", "ip", "iptables", "nsenter", "curl"]


def get_skip_reason():
    """Return the reason why engines cannot be started on this machine, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "private Docker and Podman engines need root on Linux"
    missing_programs = [
        name for name in REQUIRED_PROGRAMS if not shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    ]
    return (
        f"private engines need {', '.join(missing_programs)}; .ci/install-tools installs them"
        if missing_programs
        else None
    )


class Engines:
    """A Docker daemon, a Podman service and two registries, whose state is in `directory`."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.environment = {"DOCKER_HOST": self.get_address("docker"), "CONTAINER_HOST": self.get_address("podman")}

    @classmethod
    def start(cls, hidden="", parent="/tmp"):
        """Start the engines. The directory `hidden` appears empty to them, as on another machine."""
        engines = cls(tempfile.mkdtemp(prefix="engines-", dir=parent))  # The length of a socket's path is limited.
        try:
            engines.directory.chmod(0o755)
            subprocess.run([SCRIPT, "up", engines.directory, hidden], check=True)
            for name in ENGINES:
                engines.add_image(name, IMAGE)
                engines.get_client(name).tag(IMAGE, "busybox")
        except BaseException:
            engines.stop()
            raise
        return engines

    def stop(self):
        subprocess.run([SCRIPT, "down", self.directory], check=True)

    def kill(self, engine):
        os.kill(int((self.directory / f"{engine}.started").read_text()), signal.SIGKILL)

    def restart(self, engine):
        subprocess.run([SCRIPT, engine, self.directory], check=True)

    @contextmanager
    def small_disk(self, directory, size="2m"):
        """Mount a file system of `size` on `directory`."""
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", directory], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)

    def get_address(self, engine):
        return f"unix://{self.directory}/{engine}.sock"

    def get_client(self, engine):
        """Return a docker-py client, which is independent of the plugins under test. Podman supports Docker's API."""
        return docker.APIClient(self.get_address(engine), version="1.41", timeout=120)

    def add_image(self, engine, name, layer=None, **config):
        """Load an image into `engine`, and return `name`. `config` sets fields such as Entrypoint, User and Env."""
        list(self.get_client(engine).load_image(make_image_archive(name, layer or make_busybox_layer(), **config)))
        return name

    def list_containers(self, engine, owner=None):
        """Return the containers of the process `owner`, by default this process."""
        label = f"{OWNER_LABEL}={owner or current_owner()}"
        return self.get_client(engine).containers(all=True, filters={"label": label})


def make_busybox_layer(shell=True):
    program = shutil.which("busybox")
    applets = set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}
    with io.BytesIO() as layer:
        with tarfile.open(fileobj=layer, mode="w") as tar:
            for name, mode in {"bin": 0o755, "etc": 0o755, "var": 0o755, "tmp": 0o1777}.items():
                tar.addfile(_make_tar_entry(name, type=tarfile.DIRTYPE, mode=mode))
            tar.add(os.path.realpath(program), "bin/busybox")
            for applet in sorted(applets if shell else applets - {"sh", "ash"}):
                tar.addfile(_make_tar_entry(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox"))
        return layer.getvalue()


def make_image_archive(name, layer, **config):
    """Return a single-layer image in the format of `docker save`."""
    machine = os.uname().machine
    image_config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
        "history": [{}],
    }
    files = {
        "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]).encode(),
        "config.json": json.dumps(image_config).encode(),
        "layer.tar": layer,
    }
    with io.BytesIO() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, content in files.items():
                tar.addfile(_make_tar_entry(path, size=len(content)), io.BytesIO(content))
        return archive.getvalue()


def _make_tar_entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry
