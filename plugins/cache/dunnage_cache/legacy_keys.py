"""The keys under which formats 1 and 2 may have stored a call's result."""

import json

from dunnage.hookspecs import TaskDefinition
from dunnage_cache.format1 import list_format1_keys
from dunnage_cache.key import CallKey, format_output_key, hash_output_variants
from dunnage_cache.legacy_types import list_legacy_reprs


class LegacyKeys:
    """Serves one task, and memoizes the parts of the keys that its output types determine."""

    def __init__(self, task: TaskDefinition) -> None:
        self._repr_variants = list_legacy_reprs(task.interface.outputs.values())
        self._format2_variants = [json.dumps(format_output_key(task, reprs)) for reprs in self._repr_variants]

    def list_keys(self, key: CallKey, *, includes_format1: bool) -> list[str]:
        format2_keys = list(hash_output_variants(key.components, self._format2_variants))
        return format2_keys + (list_format1_keys(key, self._repr_variants) if includes_format1 else [])
