"""Compare the files that a `.dockerignore` excludes with those that `docker build` excludes."""

import os
import re
import subprocess

import pytest

from dunnage import Image, Stdout
from dunnage.errors import ImageError
from dunnage_images.sources import Source
from tests.engines import IMAGE
from tests.images import write_files
from tests.support import make_shell_task, write_file

FILE_NAMES = [
    *("main.txt", "a.pem", "conf/a.pem", "conf/deep/b.pem", "conf/deep/keep", "conf.d/x", "confx", "logs/1/2/z.log"),
    *("a1", "b1", "!1", "^1", "a/1", "ab", "a/x/b", "ax/b", "axb", "[x]", "a+b", "{a,b}", "#c", "sp ace", "x/^1"),
]


def read_docker_client_version():
    return int(re.search(r"\d+", subprocess.check_output(["docker", "--version"], text=True))[0])


def list_image_files(image):
    return make_shell_task("find /c -type f | sort", outputs={"o": Stdout}, image=image, backend="docker")()


@pytest.mark.parametrize(
    "patterns",
    [
        "**.pem",
        "conf**\nlogs/**",
        "a**b\n**/*.log",
        "**.p?m\n**/^1\n^1",
        "[!a]1",
        "[^a]1\na[^x]1\n[a-c][a-c]",
        "\\[x\\]\na+b\n{a,b}\n\\#c\nsp\\ ace",
        "\ufeff//conf/../a.pem\r\n #c\r\n/\r\n.\r\n",
        "conf\n!conf/deep\n**.pem",
        "**/*.pem\n!conf",
        "conf\n!conf/deep/keep\nconf",
    ],
)
def test_source_directory_has_same_files_as_docker_build(engines, patterns):
    if read_docker_client_version() < 23:
        pytest.skip("Docker's client has used the current matcher since version 23")
    write_files({f"c/{name}": "" for name in FILE_NAMES} | {"c/.dockerignore": patterns.encode()})
    write_file("Dockerfile", f"FROM {IMAGE}\nCOPY . /c")
    reference = f"localhost/by-docker-{os.urandom(4).hex()}"
    subprocess.run(["docker", "build", "-qt", reference, "-f", "Dockerfile", "c"], check=True)
    expected = list_image_files(reference)
    assert list_image_files(Image(IMAGE).with_source_folder("c", "/c")) == expected
    assert len(expected.splitlines()) <= len(FILE_NAMES)


@pytest.mark.parametrize("pattern", ["!", "[a", "[]", "[^]", "[z-a]", "[[:digit:]]", "[*]", "keys\\dev", "a\\"])
def test_invalid_pattern_raises_error_that_names_it(tmp_path, pattern):
    write_file(".dockerignore", f"valid\n{pattern}\n")
    with pytest.raises(ImageError, match=re.escape(f".dockerignore has the invalid pattern `{pattern}`")):
        Source(str(tmp_path), is_directory=True).compute_digest()
