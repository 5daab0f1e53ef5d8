import base64
import random
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings, strategies as st

from dunnage._definition.redactor import Redactor
from dunnage._execution.logs import Logs
from dunnage.backends import Stream

SECRET = b"first-line\nsecond-line"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(65700, 65900), st.lists(st.integers(1, 30), max_size=10))
def test_logs_redact_secret_split_across_chunks(padding, sizes):
    logs = Logs(lambda stream, text: None, Redactor([SECRET]))
    data = b"x" * padding + SECRET.replace(b"\n", b" ") * 3
    for size in [padding - 10, *sizes, len(data)]:
        logs.write(Stream.STDOUT, data[:size])
        data = data[size:]
    assert set(logs.finish()) == set("x* \n")


def test_logs_emit_complete_lines_across_chunks_and_streams():
    lines = []
    logs = Logs(lambda stream, text: lines.append(text), Redactor([]))
    for stream, chunk in [(1, b"caf\xc3"), (2, b"10%\r20%\r"), (1, b"\xa9\r"), (1, b"\nend")]:
        logs.write(Stream(stream), chunk)
    logs.finish()
    assert lines == ["10%\n", "café\n", "end\n", "20%\n"]


def test_logs_redact_secret_containing_color_escape():
    lines = []
    logs = Logs(lambda stream, text: lines.append(text), Redactor([b"hunter2"]))
    logs.write(Stream.STDOUT, b"hun\x1b[31mter\x1b[m2\n")
    assert [*lines, logs.finish()] == ["***\n"] * 2


def encode_basic_auth(secret, prefix=b"user:"):
    return base64.b64encode(prefix + secret)


@pytest.mark.parametrize("secret", [b"hunter2", b'p@ss w0rd/"x"+\\y', "gr\u00fc\u00dfe?>>~~~token".encode()])
@pytest.mark.parametrize(
    "encode",
    [
        base64.b64encode,
        base64.urlsafe_b64encode,
        encode_basic_auth,
        lambda secret: encode_basic_auth(secret, b"ann:"),
        lambda secret: base64.b64encode(secret + b"\n"),
        lambda secret: quote(base64.b64encode(secret), safe="").encode(),
        lambda secret: quote(secret, safe="").encode(),
        lambda secret: quote_plus(secret).encode(),
        lambda secret: re.sub(r"%\w\w", lambda match: match[0].lower(), quote(secret)).encode(),
    ],
)
def test_redactor_redacts_encoded_secret(secret, encode):
    assert Redactor([secret]).redact(b"Authorization: Basic " + encode(secret) + b" sent") == (
        b"Authorization: Basic *** sent"
    )


def test_redactor_redacts_each_line_of_wrapped_base64():
    secret = bytes(random.Random(1).choices(range(33, 127), k=150))
    lines = base64.encodebytes(b"user:" + secret).splitlines()
    assert [Redactor([secret]).redact(line) for line in lines] == [b"***"] * 3


def test_logs_redact_part_of_secret_beside_line_break_of_base64():
    secret = b"correct-horse-battery"
    for prefix_length in range(33, 58):
        logs = Logs(lambda stream, text: None, Redactor([secret]))
        for line in (base64.encodebytes(bytes(prefix_length) + secret) + b"> done\n").splitlines(keepends=True):
            logs.write(Stream.STDOUT, line)
        assert logs.finish() == "***\n> done\n"


def test_redactor_redacts_base64_of_short_secret():
    assert Redactor([b"1234"]).redact(b"MTIzNA== MTIzNAo=") == b"*** ***"


def test_redactor_preserves_unrelated_base64():
    text = base64.b64encode(random.Random(1).randbytes(100_000)) + b" /data/sample-1_R1.fastq 100%25"
    assert Redactor([b"hunter2", SECRET]).redact(text) == text
