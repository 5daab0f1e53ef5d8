"""The result cache, whose key covers everything that a call's container can observe."""

import sys

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority
lazy from dunnage import CallRecord
lazy from dunnage_cache.eviction import evictor


@hookimpl
def dunnage_result_caches() -> list[Offer]:
    return [Offer("default", "dunnage_cache.session:LocalResultCache", Priority.BUILT_IN)]


@hookimpl
def dunnage_call_finished(record: CallRecord) -> None:
    if record.status != "succeeded" and "dunnage_cache.eviction" in sys.modules:  # Otherwise no call was cached.
        evictor.has_failed_calls = True
