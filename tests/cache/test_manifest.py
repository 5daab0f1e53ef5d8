"""The identity and the manifest of an entry."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Literal, Optional

import pytest

from dunnage import Cache, Dir, File, Glob, Resources, Sidecars, Stderr, Stdout, Temporary
from dunnage.errors import DefinitionError
from dunnage_cache.canonical import describe_type, hash_data
from dunnage_cache.manifest import Manifest
from tests.support import make_host_task


class Marker:
    def __init__(self, value):
        self.value = value


def read_manifests(home):
    return [Manifest.from_bytes(path.read_bytes()) for path in home.glob("cache/entries/*/*")]


def test_identities_differ_only_in_changed_component(home, make_nonce_task):
    task = make_nonce_task({"n": int, "m": int}, env_vars={"A": "1"})
    task(1, 1)
    task(1, 2)
    first, second = (manifest.identity.components for manifest in read_manifests(home))
    assert first.keys() == {"image", "command", "options.env_vars", "inputs.n", "inputs.m", "outputs"}
    assert [name for name in first if first[name] != second[name]] == ["inputs.m"]


def test_describe_type_distinguishes_types_but_not_equivalent_annotations():
    distinct = [int | str, str | int, Literal[1], Literal[True], Stdout, Stderr, File, Dir, tuple[int, ...], tuple[int]]
    distinct += [Annotated[File, item] for item in (Glob("a"), Glob("b"), Sidecars(".a"), Marker(1), Marker(2))]
    assert len({hash_data(describe_type(hint)) for hint in distinct}) == len(distinct)
    assert describe_type(Optional[Annotated[File, Temporary]]) == describe_type(File | None)
    assert describe_type(Annotated[int, Marker({"a", "b"})]) == describe_type(Annotated[int, Marker({"b", "a"})])


def test_hash_data_distinguishes_objects_by_state():
    values = [Decimal(1), Decimal(2), "1", b"1", {1}, [1], re.compile("a"), re.compile("b"), Marker(1), Marker(2)]
    assert len(set(map(hash_data, values))) == len(values)
    with pytest.raises(DefinitionError, match="type generator, which cannot be part of a cache key"):
        hash_data(value for value in values)


def test_ignored_resources_leaves_only_those_out_of_key():
    def is_cache_hit(ignored, **resources):
        cache = Cache("auto", ignored_resources=ignored)
        script = "echo {{.resources.cpu}} {{.resources.memory_mib}}"
        return make_host_task(script, resources=Resources(**resources), cache=cache).run({}).cached

    assert [is_cache_hit("cpu", cpu=cpu, memory="64Mi") for cpu in (1, 2)] == [False, True]
    assert not is_cache_hit("cpu", cpu=1, memory="128Mi")
    assert [is_cache_hit((), cpu=cpu, memory="64Mi") for cpu in (1, 2)] == [False, False]
    with pytest.raises(DefinitionError, match="takes 'cpu' and 'memory_mib', not 'gpu'"):
        Cache("auto", ignored_resources=["gpu"])


def test_from_bytes_rejects_paths_and_modes_that_no_call_stores(home):
    script = "mkdir /var/outputs/o; cd /var/outputs/o; echo x > a; ln -s a link"
    make_host_task(script, outputs={"o": Dir}, cache="auto")()
    [manifest] = read_manifests(home)
    record = manifest.files["outputs/o/a"]
    assert (record.size, manifest.trees, manifest.symlinks) == (2, ["outputs/o"], {"outputs/o/link": "a"})
    for changes in [
        {"id": "../x"},
        {"symlinks": {"outputs/o/link": "/tmp"}},
        {"symlinks": {"outputs/o/link": "../o/a"}},
        {"files": {"outputs/o/a": record._replace(mode=0o4755)}},
        {"files": {"outputs/o/a": record._replace(digest="../x")}},
        {"files": {**manifest.files, "outputs/o/../b": record}},
        {"files": {**manifest.files, "outputs/o/link/b": record}},
        {"trees": ["outputs", "outputs/o"]},
        {"created_at": None},
    ]:
        with pytest.raises(ValueError, match="the manifest has an invalid"):
            Manifest.from_bytes(replace(manifest, **changes).to_bytes())
