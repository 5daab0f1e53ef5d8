"""Sidecars of remote files."""

from typing import Annotated

import pytest

from dunnage import File, Sidecars, Stdout
from dunnage.errors import InputError
from tests.support import make_host_task

Bam = Annotated[File, Sidecars(".bai", "^.csi?")]


def make_task(script, inputs, output, **options):
    return make_host_task(f"set -e; {script}", inputs, {"o": output}, **options)


def make_writer_task(output, **options):
    script = "cd /var/outputs; for f in {{.args.files}}; do mkdir -p $(dirname $f); cp /var/inputs/text $f; done"
    return make_task(script, {"text": str, "files": str}, output, **options)


def write_object(uri, text):
    with File(uri).open_sync("w") as stream:
        stream.write(text)


def test_sidecars_are_uploaded_and_downloaded(remote):
    bam = make_writer_task(Bam, output_dir=remote)("x", "o.bam o.bam.bai")
    reader_task = make_task('f={{.paths.bam}}; cat "$f" "$f.bai"', {"bam": Bam}, Stdout, cache="auto")
    assert reader_task(bam) == "xx"
    write_object(f"{bam.path}.bai", "y")
    assert reader_task(bam) == "xy"
    bam.storage.get_store(remote).delete(f"{bam.path}.bai")
    with pytest.raises(InputError, match=r"o\.bam\.bai"):
        reader_task(bam)


def test_url_input_has_name_and_sidecars_and_redacts_token(site):
    site.files = {"/a%20b.bam": b"1", "/a%20b.bam.bai": b"2"}
    listing_task = make_task('f={{.paths.bam}}; ls "${f%/*}"', {"bam": Bam}, Stdout)
    url = f"{site.url}/a%20b.bam?token=hidden"
    assert listing_task(File(url)) == "a b.bam\na b.bam.bai"
    assert all(path.endswith("?token=hidden") for _, path, _ in site.requests)
    for missing in ("/a%20b.bam.bai", "/a%20b.bam"):
        del site.files[missing]
        with pytest.raises(InputError) as caught:
            listing_task(url)
        assert "hidden" not in f"{caught.value} {caught.value.record}"
