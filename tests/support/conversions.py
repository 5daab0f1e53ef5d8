"""Helpers that convert values with a shared engine."""

import json
import re
import tempfile
from pathlib import Path

import pytest

from dunnage import ContainerTask, TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Relocation, get_location
from tests.support import write_file

ENGINE = TypeEngine()


def round_trip_literal(value, python_type=None):
    python_type = python_type or type(value)
    return ENGINE.to_python_value(ENGINE.to_literal(value, python_type), python_type)


def to_json(value, python_type=None):
    return json.loads(json.dumps(ENGINE.transformer(python_type or type(value)).to_json(value)))


def from_json(data, python_type):
    return ENGINE.transformer(python_type).from_json(data)


def get_payload(value, python_type=None):
    return ENGINE.packer.unpack(ENGINE.to_literal(value, python_type or type(value)))


def assert_round_trip(value, python_type=None):
    """Compare reprs, which distinguish 1 from 1.0 and make NaN equal to itself."""
    python_type = python_type or type(value)
    assert repr(round_trip_literal(value, python_type)) == repr(value)
    assert repr(from_json(to_json(value, python_type), python_type)) == repr(value)


def expect_rejection(message):
    return pytest.raises(TypeTransformerFailedError, match="^" + re.escape(message))


class Prefixing(Relocation):
    def move(self, reference):
        return "/moved" + get_location(reference)


def read_output(content, python_type, engine=None):
    """Return a task's result for an output that contains `content`. A dict is a directory, and None is no output."""
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(content, dict):
            for name, file_content in content.items():
                write_file(Path(directory, "o", name), file_content)
        elif content is not None:
            write_file(Path(directory, "o"), content)
        command = ["cp", "-R", f"{directory}/.", "/var/outputs"]
        return ContainerTask("t", "i", command, outputs={"o": python_type}, backend="host", engine=engine)()
