"""Find the calls that returned or published a file."""

import json
import math
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dunnage_history.files import RecordedFile, decode_files
from dunnage_history.store import CallRow, History

# SQLite decodes each location from JSON, as the index's trigger does, so that a name that is not UTF-8 matches.
_ENCLOSING_QUERY = """
SELECT locations.key, call_id FROM json_each(?1) AS locations CROSS JOIN output_index
ON output_index.key = locations.value AND time = (
    SELECT max(time) FROM output_index AS earlier WHERE earlier.key = locations.value AND earlier.time <= ?2
)
ORDER BY time DESC, locations.key LIMIT 1
"""
_CONTAINED_QUERY = """
SELECT CAST(key AS BLOB), call_id, max(time) FROM output_index
WHERE key > json_extract(?1, '$') || '/' AND key < json_extract(?1, '$') || '0' AND time <= ?2 GROUP BY key
"""


class Producer(NamedTuple):
    """A call, and its output that is, contains or lies in a given file."""

    call: CallRow
    output: RecordedFile


class ProducerIndex:
    """Looks up locations in `history`, and memoizes the calls that it loads."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._outputs_directory = os.path.realpath(history.home / "outputs")
        self._calls: dict[str, CallRow | None] = {}
        self._outputs: dict[str, dict[str, RecordedFile]] = {}

    def load_call(self, call_id: str) -> CallRow | None:
        """Return the call with this id, or None if it is not recorded."""
        if call_id not in self._calls:
            self._calls[call_id] = next(iter(self._history.select_calls("id = ?", call_id)), None)
        return self._calls[call_id]

    def is_returned_file(self, file: RecordedFile) -> bool:
        """Return whether `file` is at a location that only a call writes to."""
        return file.is_lazy or file.location.startswith(f"{self._outputs_directory}/")

    def find_producers(self, file: RecordedFile, before_time: float = math.inf) -> list[Producer]:
        """Return the last call up to `before_time` that wrote `file`, or else those that wrote files inside it."""
        producer = self._find_enclosing(file.location, before_time)
        if producer is None and self.is_returned_file(file):
            # A later hit returns the same location. If the user has edited that copy, it appends a suffix.
            base_location = self._remove_copy_suffix(file.location)
            producer = self._find_enclosing(base_location, before_time) or self._find_enclosing(base_location, math.inf)
        if producer and file.is_lazy and file.location == producer.output.location and file.digest:
            producer = self._find_regeneration(producer, file) or producer
        if producer or file.size is not None or file.is_lazy:
            return [producer] if producer else []
        rows = self._history.query_rows(_CONTAINED_QUERY, json.dumps(file.location), before_time)
        producers = (self._load_producer(call_id, key.decode(errors="surrogatepass")) for key, call_id, _ in rows)
        return [producer for producer in producers if producer]

    def list_group_keys(self, call: CallRow) -> list[tuple[str, ...] | str]:
        """Return, for each future that `call` took, the ids of its calls or the id of a document of them."""
        return [group if isinstance(group, str) else tuple(group) for group in json.loads(call.parent_groups or "[]")]

    def load_group(self, key: tuple[str, ...] | str) -> Sequence[str]:
        """Return the call ids that an item of `list_group_keys` stands for."""
        return self._history.load_document(key) or () if isinstance(key, str) else key

    def list_future_parent_ids(self, call: CallRow) -> list[str]:
        """Return the ids of the calls whose futures `call` took."""
        return list(dict.fromkeys(call_id for key in self.list_group_keys(call) for call_id in self.load_group(key)))

    def list_file_parent_ids(self, call: CallRow) -> list[str]:
        """Return the id of the producer of each file that `call` took."""
        return [
            producer.call.id
            for file in decode_files(call.input_files)
            for producer in self.find_producers(file, call.resolved_at or call.queued_at)
        ]

    def list_parent_ids(self, call: CallRow) -> list[str]:
        """Return the ids of the calls whose futures or files `call` took."""
        return list(dict.fromkeys([*self.list_future_parent_ids(call), *self.list_file_parent_ids(call)]))

    def find_origin(self, call: CallRow) -> CallRow | None:
        """Return the call that added the entry of the hit `call` to the cache, preferring one that ran."""
        clauses = "entry_id = ? AND entry_source NOT NULL ORDER BY cached, rowid LIMIT 1"
        return next(iter(self._history.select_calls(clauses, call.entry_id)), None) if call.entry_id else None

    def _find_enclosing(self, location: str, before_time: float) -> Producer | None:
        locations = list_enclosing_locations(location)
        for index, call_id in self._history.query_rows(_ENCLOSING_QUERY, json.dumps(locations), before_time):
            return self._load_producer(call_id, locations[index])
        return None

    def _load_producer(self, call_id: str, location: str) -> Producer | None:
        if (call := self.load_call(call_id)) is None:
            return None
        if call_id not in self._outputs:
            self._outputs[call_id] = {output.location: output for output in decode_files(call.output_files)}
        output = self._outputs[call_id].get(location)
        return output and Producer(call, output)

    def _find_regeneration(self, producer: Producer, file: RecordedFile) -> Producer | None:
        """Return the repeated call that gave the lazy `file` another digest, after its content was evicted."""
        if producer.output.digest != file.digest:
            clauses = "task = ? AND identity = ? AND NOT cached AND instr(output_files, ?) ORDER BY rowid DESC LIMIT 1"
            for call in self._history.select_calls(clauses, producer.call.task, producer.call.identity, file.digest):
                return Producer(call, producer.output._replace(digest=file.digest))
        return None

    def _remove_copy_suffix(self, location: str) -> str:
        prefix = re.escape(self._outputs_directory)
        return re.sub(rf"^({prefix}/[^/]+-[0-9a-f]{{12}}(?:-linked)?)-(?:\d|[0-9a-f]{{12}})/", r"\1/", location)


def list_enclosing_locations(location: str) -> list[str]:
    """Return `location` and each directory that contains it, innermost first."""
    locations = []
    while location:
        locations.append(location)
        location = location.rpartition("/")[0]
    return locations
