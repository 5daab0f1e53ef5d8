"""Pickling an engine with a task, and restoring it in another process."""

import pickle
import subprocess
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import cloudpickle
import pytest

from dunnage import Offer, Plugins, TypeEngine, hookimpl
from dunnage._types.portable import make_portable


@dataclass
class Shares:
    parts: list[Fraction]


class Lengths:
    @hookimpl
    def dunnage_converters(self):
        return [Offer(range, lambda hint, engine: lambda output: range(len(output.read_text())))]


@pytest.fixture
def default_engine(monkeypatch):
    monkeypatch.setattr(Plugins, "_default", None)
    monkeypatch.setattr(TypeEngine, "_default", None)
    return TypeEngine.default()


def run_in_worker(portable_engine, code, dumps=pickle.dumps):
    prelude = "import pickle, sys, dunnage; data = sys.stdin.buffer.read(); engine = pickle.loads(data).restore()\n"
    result = subprocess.run([sys.executable, "-c", prelude + code], input=dumps(portable_engine), capture_output=True)
    return (result.stdout + result.stderr).decode().splitlines()[-1]


def test_make_portable_includes_only_reachable_registrations(default_engine):
    default_engine.register(range, to_json=lambda value: value.stop, from_json=lambda stop: range(stop))
    default_engine.plugins.add("dunnage_transformers", Offer(complex, lambda hint, engine: None))
    assert make_portable(default_engine, [int, list[str]]) is None

    default_engine.register(Fraction, to_json=str, from_json=Fraction)
    portable_engine = make_portable(default_engine, [Shares | None])
    assert pickle.loads(pickle.dumps(portable_engine)).restore() is default_engine
    code = """
from fractions import Fraction
assert all(pickle.loads(data).restore() is engine for _ in range(100))
assert engine.plugins is dunnage.Plugins.default() and not dunnage.TypeEngine.default().registrations
print(engine.transformer(Fraction).from_json("1/3"))"""
    assert run_in_worker(portable_engine, code) == "1/3"


def test_registered_lambdas_are_sent_by_cloudpickle(default_engine):
    default_engine.register(range, to_json=lambda value: value.stop, from_json=lambda stop: range(stop))
    code = "print(engine.transformer(range).from_json(2))"
    assert run_in_worker(make_portable(default_engine, [list[range]]), code, cloudpickle.dumps) == "range(0, 2)"


def test_untyped_value_with_unsent_registration_is_rejected(default_engine):
    default_engine.register(Shares, to_json=lambda value: "some", from_json=lambda data: None)
    code = "import typing, tests.types.test_portable as t; engine.transformer(typing.Any).to_json(t.Shares([]))"
    assert "Shares was registered in the process that sent this task" in run_in_worker(
        make_portable(default_engine, [Any]), code
    )


def test_custom_engine_is_sent_with_manual_plugins():
    plugins = Plugins(installed=False)
    plugins.register(Lengths())
    plugins.add("dunnage_stores", Offer("mem", "acme:Store"))
    code = """
default_names = {plugin.name for plugin in dunnage.Plugins(installed=False).loaded}
print([plugin.name for plugin in engine.plugins.loaded if plugin.name not in default_names])"""
    assert run_in_worker(make_portable(TypeEngine(plugins), [range]), code) == "['Lengths', 'registered by hand']"
