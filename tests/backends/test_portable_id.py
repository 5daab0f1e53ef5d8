"""The image id that backends share. The tests of Apptainer and Kubernetes compare theirs with the same function."""

import os

import pytest

from dunnage import Options
from dunnage.backends import compute_portable_id
from tests.backends.conftest import parametrize_setups
from tests.engines import ENGINES, make_busybox_layer
from tests.engines.registry import FULL_CONFIG, NATIVE_ARCHITECTURE, make_image_config, publish_index


def test_portable_id_of_known_config_is_stable():
    assert compute_portable_id(make_image_config("amd64", b"layer", FULL_CONFIG)) == (
        "oci 9484f1609c75f557913dd89ed85b383703a65048b968e689f600364553e9da49"
    )


def test_portable_id_differs_for_each_field_layer_and_platform():
    image = make_image_config("amd64", b"layer", FULL_CONFIG)
    images = [
        image,
        image | {"os": "windows"},
        make_image_config("arm64", b"layer", FULL_CONFIG),
        make_image_config("amd64", b"other", FULL_CONFIG),
        *(make_image_config("amd64", b"layer", FULL_CONFIG | {field: None}) for field in FULL_CONFIG),
    ]
    assert len(set(map(compute_portable_id, images))) == len(images)


@pytest.mark.parametrize("field", ["os", "architecture", "rootfs"])
def test_portable_id_of_incomplete_config_is_empty(field):
    assert compute_portable_id(make_image_config("amd64", b"layer", FULL_CONFIG) | {field: None}) == ""


@parametrize_setups(ENGINES)
@pytest.mark.parametrize("config", [{}, FULL_CONFIG], ids=["empty", "full"])
def test_engine_image_has_portable_id_of_its_config(backend_instance, setup_engines, config):
    layer, architectures = make_busybox_layer() + bytes(2048), ["s390x", NATIVE_ARCHITECTURE]
    reference = publish_index(setup_engines, os.urandom(8).hex(), layer, dict.fromkeys(architectures, config))
    for architecture in architectures:
        image = backend_instance.resolve(reference, Options(platform=f"linux/{architecture}"), lambda done, total: None)
        assert image.identity == compute_portable_id(make_image_config(architecture, layer, config))
