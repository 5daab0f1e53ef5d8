"""The core's offers: the local file store and the JSON input format."""

from dunnage.hookspecs import hookimpl
from dunnage.plugins import Offer


@hookimpl
def dunnage_stores() -> list[Offer]:
    return [Offer("file", "dunnage.storage._local:LocalStore")]


@hookimpl
def dunnage_input_formats() -> list[Offer]:
    return [Offer("JSON", "dunnage._staging.inputs.plan:write_json")]
