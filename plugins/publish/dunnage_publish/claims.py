"""Reserve locations across the processes of a home, so that two live calls never share one."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from dunnage.errors import InputError
from dunnage_publish.index import lock_index, open_index, select_rows
from dunnage_publish.processes import is_process_alive, register_process


class CallId(NamedTuple):
    """Identifies a call that publishes.

    Attributes:
        label: Its name in error messages.
        arguments: A digest of what distinguishes one sample from another: the task's name, its arguments, its
            environment variables and its mounts. An input file counts by its location, and not by its content.
        version: A digest of the task's command and image.
        cache_key: Its cache key, or None. It lets live calls share a location, and never determines ownership.
    """

    label: str
    arguments: str
    version: str
    cache_key: str | None


class Claim(NamedTuple):
    process_id: str
    holder: str
    is_published: bool
    call: CallId


class Claims:
    """The claims of one call. A reservation lasts until `close`, and a published claim until the process ends."""

    def __init__(self, call: CallId) -> None:
        self._call = call
        self._process_id = register_process()
        self._reservation_id = os.urandom(8).hex()
        self._reserved: set[str] = set()
        self._uncommitted: set[str] = set()  # the published claims that no earlier equal call of this process had
        self._readers: dict[str, str] = {}  # the label of an equal call in another process, by location

    def reserve(self, locations: Collection[str], directory: str) -> None:
        """Claim `locations` in `directory` before the run. Raises InputError if a different live call has one."""
        with lock_index():
            for location, claim in self._load_live_claims(locations):
                if not self._is_same_call(claim):
                    raise self._make_collision_error(location, claim.call.label)
            self._reserved.update(locations)
            self._insert_claims(locations, directory, self._reservation_id, is_published=False)

    def acquire(self, locations: Collection[str], directory: str, *, is_optional: bool = False) -> set[str]:
        """Claim `locations` in `directory` for writing, and return those that were claimed.

        One that a different live call has raises InputError. With `is_optional` it is skipped, as is one that another
        process has published. Precondition: no equal call is between this method and `commit` or `rollback`.
        """
        acquired, held = set(locations), set()
        if not acquired:
            return acquired
        with lock_index():
            for location, claim in self._load_live_claims(locations):
                is_same_call, is_current_process = self._is_same_call(claim), claim.process_id == self._process_id
                is_read_elsewhere = claim.is_published and not is_current_process
                if is_optional and (is_read_elsewhere or not is_same_call):
                    acquired.discard(location)
                elif not is_same_call:
                    raise self._make_collision_error(location, claim.call.label)
                elif is_read_elsewhere:
                    self._readers[location] = claim.call.label
                elif is_current_process and claim.holder == self._call.arguments:
                    held.add(location)
            self._uncommitted |= acquired - held
            self._insert_claims(acquired, directory, self._call.arguments, is_published=True)
        return acquired

    def check_exclusive(self, locations: Iterable[str]) -> None:
        """Raise InputError if another live process has received one of the acquired `locations` as a result."""
        for location in locations:
            if location in self._readers:
                raise InputError(
                    f"{self._call.label} would change {location}, which {self._readers[location]} has published in "
                    "another process that is still running. Call it again when that process has ended."
                )

    def commit(self, locations: Iterable[str]) -> None:
        """Retain the acquired claims on `locations` until the process ends."""
        self._uncommitted.difference_update(locations)

    def rollback(self) -> None:
        """Release the acquired claims that were not committed."""
        self._readers.clear()
        self._delete_claims(self._uncommitted, self._call.arguments)

    def close(self) -> None:
        self._delete_claims(self._reserved, self._reservation_id)

    def _is_same_call(self, claim: Claim) -> bool:
        call, other = self._call, claim.call
        if call.cache_key is not None and call.cache_key == other.cache_key:
            return True
        is_redefined = claim.is_published and claim.process_id == self._process_id  # as in a notebook
        return call.arguments == other.arguments and (call.version == other.version or is_redefined)

    def _load_live_claims(self, locations: Iterable[str]) -> list[tuple[str, Claim]]:
        is_alive = cache(is_process_alive)
        return [
            (os.fsdecode(location), Claim(process_id, holder, is_published, CallId(os.fsdecode(label), *call)))
            for location, _, process_id, holder, is_published, label, *call in select_rows(
                "claims", "location", locations
            )
            if is_alive(process_id)
        ]

    def _insert_claims(self, locations: Iterable[str], directory: str, holder: str, *, is_published: bool) -> None:
        label, *call = self._call
        fields = os.fsencode(directory), self._process_id, holder, is_published, label.encode(errors="replace"), *call
        if rows := [(os.fsencode(location), *fields) for location in locations]:
            open_index().write_many("REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def _delete_claims(self, locations: set[str], holder: str) -> None:
        if rows := [(os.fsencode(location), self._process_id, holder) for location in locations]:
            open_index().write_many("DELETE FROM claims WHERE location = ? AND process = ? AND holder = ?", rows)
            locations.clear()

    def _make_collision_error(self, location: str, other_label: str) -> InputError:
        return InputError(
            f"{self._call.label} and {other_label} would both publish to {location}. "
            "Put an input that distinguishes them in the path, as in results/{{.inputs.sample}}.bam."
        )
