"""Image pulls from the private registries of the test engines."""

import asyncio
import base64
import json
import os
import re
import uuid

import pytest

from dunnage import Options, Stdout
from dunnage.errors import ImageError
from tests.backends.conftest import parametrize_setups
from tests.engines import ENGINES, IMAGE, make_busybox_layer
from tests.engines.registry import publish_index

pytestmark = parametrize_setups(ENGINES)
LOGIN = {"username": "tester", "password": "letmein"}


@pytest.fixture
def publish_image(setup_engines):
    """A function that pushes an image whose variable V is `value`, and keeps no local copy in either engine."""
    repository = uuid.uuid4().hex

    def push_image(value, port=5000, layer=None):
        name, client = f"127.0.0.1:{port}/{repository}:v", setup_engines.get_client("docker")
        previous_image_ids = client.images(name.removesuffix(":v"), quiet=True)
        setup_engines.add_image("docker", name, layer, Env=["PATH=/bin", f"V={value}", f"R={repository}"])
        records = list(client.push(name, stream=True, decode=True, auth_config=LOGIN))
        client.remove_image(name)
        for image in previous_image_ids:
            client.tag(image, name)
        return name, re.search(r"digest: (sha256:\w+)", str(records))[1]

    return push_image


@pytest.fixture
def make_echo_task(make_task):
    return lambda image, **options: make_task("echo $V", outputs={"o": Stdout}, image=image, **options)


def test_pull_policy_controls_when_image_is_pulled(publish_image, make_echo_task, capfd):
    name, _ = publish_image("old")
    with pytest.raises(ImageError, match="pull is 'never'"):
        make_echo_task(name, pull="never")()
    assert make_echo_task(name)() == "old"
    assert f"Pulling {name}" in capfd.readouterr().err
    publish_image("new")
    assert [make_echo_task(name)(), make_echo_task(name, pull="always")(), make_echo_task(name, pull="never")()] == [
        "old",
        "new",
        "new",
    ]


def test_digest_reference_ignores_reassigned_tag(publish_image, make_echo_task):
    name, digest = publish_image("old")
    publish_image("new")
    assert make_echo_task(f"{name.removesuffix(':v')}@{digest}")() == "old"
    assert make_echo_task(f"{name}@{digest}")() == "old"


def test_concurrent_calls_pull_once(publish_image, make_echo_task, capfd):
    async def call_concurrently(task):
        return await asyncio.gather(*(task.aio() for _ in range(4)))

    name, _ = publish_image("v")
    assert asyncio.run(call_concurrently(make_echo_task(name))) == ["v"] * 4
    assert capfd.readouterr().err.count("Pulling") == 1
    assert list(make_echo_task(name, pull="always").map([{}] * 4, concurrency=2)) == ["v"] * 4
    assert capfd.readouterr().err.count("Pulling") == 1


@pytest.mark.parametrize("image", ["127.0.0.1:5000/absent:v", "127.0.0.1:5999/no-registry:v", "127.0.0.1:5000/UPPER"])
def test_unavailable_image_raises_image_error(make_echo_task, image):
    with pytest.raises(ImageError, match=image):
        make_echo_task(image)()


def test_error_record_in_pull_stream_raises_image_error(publish_image, make_echo_task, setup_engines):
    name, digest = publish_image("v", layer=make_busybox_layer() + os.urandom(512))
    blob_directory = setup_engines.directory / "registry-5000/docker/registry/v2/blobs/sha256"
    manifest = json.loads((blob_directory / digest[7:9] / digest[7:] / "data").read_text())
    config_digest = manifest["config"]["digest"][7:]
    (blob_directory / config_digest[:2] / config_digest / "data").write_bytes(b"x" * manifest["config"]["size"])
    with pytest.raises(ImageError, match="cannot pull"):
        make_echo_task(name)()


@pytest.mark.parametrize("stored_in", ["file", "helper"])
def test_pull_uses_stored_credentials(publish_image, make_echo_task, tmp_path, monkeypatch, stored_in):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    name, _ = publish_image("private", port=5001)
    with pytest.raises(ImageError, match="auth"):
        make_echo_task(name)()
    if stored_in == "file":
        config = {"auths": {"127.0.0.1:5001": {"auth": base64.b64encode(b"tester:letmein").decode()}}}
    else:
        config = {"credHelpers": {"127.0.0.1:5001": "test"}}
        (helper := tmp_path / "docker-credential-test").touch(mode=0o755)
        helper.write_text("""#!/bin/sh\necho '{"Username": "tester", "Secret": "letmein"}'""")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert make_echo_task(name)() == "private"


def test_missing_credential_helper_does_not_block_public_image(publish_image, make_echo_task, tmp_path, monkeypatch):
    name, _ = publish_image("public")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"credsStore": "not-installed"}')
    assert make_echo_task(name)() == "public"


def test_unavailable_platform_raises_image_error(publish_image, make_echo_task):
    name, _ = publish_image("v")
    assert make_echo_task(name, platform=f"linux/{os.uname().machine.replace('x86_64', 'amd64')}")() == "v"
    with pytest.raises(ImageError, match="linux/s390x"):
        make_echo_task(name, platform="linux/s390x")()
    with pytest.raises(ImageError, match="linux/s390x"):
        make_echo_task(IMAGE, platform="linux/s390x", pull="never")()


@pytest.fixture
def publish_variants(setup_engines):
    """A function that publishes a two-platform image. Each variant's ENTRYPOINT prints `native` or `foreign`."""
    repository = uuid.uuid4().hex
    native_architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    configs = {
        architecture: {"Entrypoint": ["echo", word], "Env": ["PATH=/bin", f"R={repository}"]}
        for architecture, word in ((native_architecture, "native"), ("s390x", "foreign"))
    }
    return lambda layer, **annotations: publish_index(setup_engines, repository, layer, configs, annotations)


# Docker 28 reports an empty config for a pulled image if it already has the layer with another compression.
@pytest.mark.parametrize("padding", [0, 1024], ids=["known layer", "new layer"])
def test_platform_selects_image_variant(make_task, publish_variants, padding):
    image = publish_variants(make_busybox_layer() + bytes(padding))
    task = make_task("", outputs={"o": Stdout}, image=image, command=["variant"], cache="auto")
    assert task() == "native variant"
    assert task.override(platform="linux/s390x")() == "foreign variant"


def test_platform_in_index_overrides_platform_in_config_on_docker(make_echo_task, setup_engines, engine):
    repository = uuid.uuid4().hex
    configs = {"s390x": {"Env": ["PATH=/bin", f"V={repository}"]}}
    image = publish_index(setup_engines, repository, make_busybox_layer(), configs, config_architecture="amd64")
    task = make_echo_task(image, platform="linux/s390x", network="none")
    if engine == "docker":
        assert task() == repository
    else:  # Podman identifies a local image's platform by its config alone.
        with pytest.raises(ImageError, match="linux/s390x"):
            task()


def test_republished_index_keeps_image_id(backend_instance, publish_variants, setup_engines, engine):
    def resolve_image_id(**annotations):
        image = publish_variants(make_busybox_layer(), **annotations)
        return backend_instance.resolve(image, Options(pull="always"), lambda done, total: None).id

    assert resolve_image_id(built="first") == resolve_image_id(built="second")


def test_image_id_is_engine_id_except_in_containerd_store(backend_instance, setup_engines, engine):
    image = backend_instance.resolve(IMAGE, Options(), lambda done, total: None)
    assert f"sha256:{image.reference or image.id}" == setup_engines.get_client(engine).inspect_image(IMAGE)["Id"]
    assert bool(image.reference) == ("snapshotter" in str(setup_engines.get_client(engine).info().get("DriverStatus")))
