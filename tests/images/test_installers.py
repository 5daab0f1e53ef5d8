"""Run real pip, apt and micromamba against the tests' private indexes."""

from urllib.parse import quote

import pytest

from dunnage import Image, Secret
from dunnage.errors import ImageError
from tests.support import write_file
from tests.support.indexes import HOST, PASSWORD, PORT, URL, USER, read_image_bytes

pytestmark = pytest.mark.any_engine

TRUSTED_HOST_FLAG = f"--trusted-host {HOST}"
ENCODED_PASSWORD = quote(PASSWORD, safe="")
AUTHENTICATED_URL = f"http://{USER}:{ENCODED_PASSWORD}@{HOST}:{PORT}/private"


def test_pip_apt_and_conda_packages_are_installed(make_task, debian):
    image = Image.from_debian_base()
    image = image.with_pip_packages("plain>=1,<3", index_url=f"{URL}/pip", extra_args=TRUSTED_HOST_FLAG)
    image = image.with_apt_packages("jq")
    for package in ("greeter=1.0", "farewell"):
        image = image.with_conda_packages(package, channels=f"{URL}/conda")
    lines = make_task(image, "python3 -m plain; jq -n 1+1; greeter; farewell")().split("\n")
    assert lines == ["plain 1.0", "2", "greeter from conda", "farewell from conda"]


def test_index_credentials_are_used_but_not_stored(make_task, debian, engines, backend, buildkit, monkeypatch, capfd):
    write_file("requirements.txt", "plain\ninner==1.0\n")
    monkeypatch.setenv("NETRC_TEXT", f"machine {HOST} login {USER} password {PASSWORD}")
    netrc = Secret("netrc-text", mount="/etc/flyte/secrets")
    image = debian.with_requirements(
        "requirements.txt", f"{URL}/pip", f"{AUTHENTICATED_URL}/pip", True, f"-vv {TRUSTED_HOST_FLAG}"
    )
    image = image.with_env_vars({"NETRC": netrc.path})
    image = image.with_conda_packages("inner", channels=f"{URL}/private/conda", secret_mounts=netrc)
    result = make_task(image, "python3 -m plain; python3 -m inner; inner").run({})
    assert result.outputs["o"].split("\n") == ["plain 2.0rc1", "inner 1.0", "inner from conda"]
    image_bytes = read_image_bytes(engines, backend, result.record.image_id)
    assert [password for password in (PASSWORD, ENCODED_PASSWORD) if password.encode() in image_bytes] == []
    assert "sesame" not in capfd.readouterr().err


def test_missing_apt_package_is_named_in_error(make_task, debian):
    message = r"(?s)the step apt\(absent; touch x\) failed.*Unable to locate package absent;"
    with pytest.raises(ImageError, match=message):
        make_task(debian.with_apt_packages("absent; touch x"))()
