"""Tests of Dunnage against FlyteIDL, against messages recorded from Flyte, and against the installed Flyte SDK."""

import base64
import json
import os
from pathlib import Path

# Disable telemetry and cloud metadata lookups. These must be set before the SDK is imported.
os.environ.update(DO_NOT_TRACK="1", FLYTE_DISABLE_SENTRY="1", AWS_EC2_METADATA_DISABLED="true")

RECORDED_DIRECTORY = Path(__file__).parent / "recorded"


def load_recording(file_name):
    return json.loads((RECORDED_DIRECTORY / file_name).read_text())


def decode_message(message_class, base64_text):
    return message_class.FromString(base64.b64decode(base64_text))


def serialize_message(message):
    """Return deterministic bytes. Unlike messages, these compare equal when they contain NaN."""
    return message.SerializeToString(deterministic=True)
