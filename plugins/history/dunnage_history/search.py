"""Find the earlier calls that resemble a call, with a bounded number of index lookups."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from dunnage_history.files import RecordedFile
from dunnage_history.store import CallRow, History

_MAX_INPUT_KEYS = 12
_MAX_FILE_KEYS = 4
_CALLS_PER_KEY = 3

_CANDIDATES_CLAUSE = f"""id IN (
    SELECT id FROM (
        SELECT id FROM calls WHERE task = ?1 AND label = ?2 AND queued_at <= ?3 AND id != ?4 AND identity NOT NULL
        ORDER BY rowid DESC LIMIT {_CALLS_PER_KEY}
    )
    UNION SELECT matches.value FROM json_each(?5) AS keys, json_each((
        SELECT json_group_array(call_id) FROM (
            SELECT call_id FROM search_index WHERE key = keys.value AND time <= ?3 AND call_id != ?4
            ORDER BY time DESC LIMIT {_CALLS_PER_KEY}
        )
    )) AS matches
)"""


def list_search_keys(task: str, identity: Mapping[str, str], input_files: Sequence[RecordedFile]) -> list[str]:
    """Return keys for the task, the whole identity, all the inputs, each input, and the first files' locations."""
    inputs = [item for item in identity.items() if item[0].startswith("inputs.")]
    locations = {file.name: file.location for file in reversed(input_files) if not file.is_lazy}
    parts = [None, identity, inputs, *inputs[:_MAX_INPUT_KEYS], *list(locations.items())[-_MAX_FILE_KEYS:]]
    return list({hashlib.sha256(json.dumps([task, part]).encode()).hexdigest()[:12]: None for part in parts})


def list_candidates(
    history: History, task: str, label: str, keys: Sequence[str], queued_at: float, excluded_id: str
) -> list[CallRow]:
    """Return the latest calls up to `queued_at` that have `label` or one of `keys`, or else any call of `task`."""
    return history.select_calls(
        _CANDIDATES_CLAUSE, task, label, queued_at, excluded_id, json.dumps(keys)
    ) or history.select_calls("task = ? AND queued_at <= ? AND id != ? LIMIT 1", task, queued_at, excluded_id)
