"""Select the tests of a default run. With `--exhaustive`, all tests run."""

import re
import zlib
from collections import defaultdict

from tests.engines import ENGINES

_ENGINE_NAME = re.compile(rf"\b({'|'.join(ENGINES)})\b")


def list_deselected_items(items):
    """Return the tests marked `exhaustive`, and all but one engine's variant of each test marked `any_engine`.

    A checksum of the test's id selects the engine, so the selection is the same in every run.
    """
    deselected_items = [item for item in items if item.get_closest_marker("exhaustive")]
    variants_by_id = defaultdict(list)
    for item in items:
        if item.get_closest_marker("any_engine") and not item.get_closest_marker("exhaustive"):
            name, _, parameters = item.nodeid.partition("[")
            variants_by_id[name + _ENGINE_NAME.sub("", parameters)].append(item)
    for test_id, variants in variants_by_id.items():
        variants.pop(zlib.crc32(test_id.encode()) % len(variants))
        deselected_items += variants
    return deselected_items
