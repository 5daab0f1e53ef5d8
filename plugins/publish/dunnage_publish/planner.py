"""Decide what a publication may write and remove, and keep the index true at every step."""

import os
import time
from collections.abc import Collection, Iterable, Mapping

from dunnage.errors import StorageError
from dunnage.hookspecs import ContainerEntry
from dunnage_publish.claims import CallId, Claims
from dunnage_publish.index import (
    DIRECTORY,
    Record,
    delete_records,
    load_records,
    load_sidecar_records,
    load_target_records,
    save_records,
)
from dunnage_publish.writer import Changes, Existing, TargetWriter, format_link_digest


class Planner:
    """Plans the publication of `writer`. With `can_overwrite`, it replaces files that Dunnage did not publish."""

    def __init__(self, writer: TargetWriter, call: CallId, claims: Claims, *, can_overwrite: bool) -> None:
        self.writer = writer
        self.changes = Changes()
        self._publication = writer.publication
        self._items, self._target = writer.publication.items, writer.publication.target
        self._call = call
        self._owner = f"{call.arguments} {writer.publication.output}"
        self._claims = claims
        self._can_overwrite = can_overwrite
        self._records: dict[str, Record] = {}  # as they were before this publication
        self._digests: dict[str, str] = {}
        self._sources_verified_at: dict[str, int] = {}

    def check_before_run(self, locations: Collection[str], *, may_be_directory: bool) -> None:
        """Raise if the output is certain to be refused at `locations`, which it is known to write."""
        self._records = load_records(locations)
        for location, existing in self.writer.inspect(locations, self._records, uses_fingerprints=True).items():
            if existing.state != DIRECTORY:
                self._check_replaceable(location, existing)
            elif not may_be_directory and not existing.matches(self._records.get(location)):
                raise _make_directory_error(location)
            elif not self._can_overwrite:
                self._check_directory_before_run(location)

    def plan(self, call_locations: Collection[str]) -> None:
        """Stage the files that differ, and fill in `changes`. `call_locations` are those of all the call's outputs."""
        items, changes = self._items, self.changes
        self._claims.acquire(self.list_claimed_locations(), self._target.directory)
        if self._publication.roots and not items:  # an empty Dir, which the call returns as the shared directory
            self.writer.ensure_directory()
        self._records = load_records(items)
        changes.existing = self._inspect_items()
        self._digests = self._find_known_digests()
        if staged := self._list_differing_items():
            self._digests |= self.writer.stage(staged)
        changes.writes = self._list_differing_items()

        replaced = [location for location in changes.writes if location in changes.existing]
        if self._call.cache_key:  # Their fingerprints do not suffice to replace them.
            changes.existing |= self.writer.inspect(replaced, self._records)
        self._plan_removals(call_locations)
        self._claims.check_exclusive([*replaced, *changes.removals])
        if self._publication.replaces_directory and changes.writes and self._target.location in changes.existing:
            self._claims.check_exclusive([self._target.location])
        for location in replaced:
            if changes.existing[location].state == DIRECTORY:
                self._check_directory_is_removed(location)
            else:
                self._check_replaceable(location, changes.existing[location])
        self._check_sidecar_owners()
        if self._publication.replaces_directory and (changes.writes or changes.removals) and not self._can_overwrite:
            self._check_no_foreign_files(call_locations)

    def list_claimed_locations(self) -> list[str]:
        """Return the locations that no other live call may have. Subdirectories are shared."""
        root = self._target.location
        return [location for location, item in self._items.items() if not item.is_dir or location == root]

    def get_digest(self, location: str) -> str:
        """Return the digest that the item at `location` has after `plan`."""
        return self._digests[location]

    def record_intent(self) -> None:
        """Record the changes before they are applied."""
        existing = self.changes.existing
        save_records(
            self._make_record(location, Existing("", None))._replace(
                previous_state=existing[location].state if location in existing else ""
            )
            for location in self.changes.writes
        )
        # After a kill, the records above no longer show which earlier version shared a file with this one.
        save_records(record._replace(version=self._call.version) for record in self._list_own_removals())

    def restore_records(self) -> None:
        """Undo `record_intent`, after the changes have been undone."""
        save_records(self._records[location] for location in self.changes.writes if location in self._records)
        save_records(self._list_own_removals())
        delete_records(location for location in self.changes.writes if location not in self._records)

    def record_result(self) -> list[Record]:
        """Record the changes after they were applied, and return the records that changed."""
        changes = self.changes
        written = {location: self._digests[location] for location in changes.writes}
        current = changes.existing | (self.writer.inspect_written(written) if written else {})
        records = [
            self._make_record(location, current[location])
            for location in self._items
            if location in written or self._takes_ownership(location)
        ]
        save_records(records := [record for record in records if record != self._records.get(record.location)])
        delete_records(changes.removals)
        return records

    def _list_own_removals(self) -> list[Record]:
        return [record for record in self.changes.removals.values() if record.owner == self._owner]

    def _inspect_items(self) -> dict[str, Existing]:
        """Inspect one level at a time, to skip the contents of a missing directory and to follow no symlink."""
        levels: dict[int, list[str]] = {}
        for location in self._items:
            levels.setdefault(location.count("/"), []).append(location)
        existing: dict[str, Existing] = {}
        directories = {self._target.directory}
        for _, level in sorted(levels.items()):
            locations = [location for location in level if location.rpartition("/")[0] in directories]
            existing |= self.writer.inspect(locations, self._records, uses_fingerprints=bool(self._call.cache_key))
            directories = {location for location in locations if location in existing}
            directories = {location for location in directories if existing[location].state == DIRECTORY}
        return existing

    def _find_known_digests(self) -> dict[str, str]:
        """Return the digests that can save a copy. An uncached file is moved, and is hashed once it is staged."""
        digests, unverified = {}, {}
        for location, item in self._items.items():
            source, record = item.source, self._records.get(location)
            if source is None or item.is_dir:
                digests[location] = DIRECTORY
            elif source.link:
                digests[location] = format_link_digest(source.link)
            elif self._call.cache_key and location in self.changes.existing:
                if record and self._is_recorded_source(source, record):
                    digests[location], self._sources_verified_at[location] = record.digest, record.recorded_at_ns
                else:
                    unverified[location] = source
        return digests | self.writer.compute_source_digests(unverified)

    def _list_differing_items(self) -> list[str]:
        """A file's recorded sidecars are always written with it, since an index must not be older than its data."""
        existing = self.changes.existing
        differing = {
            location
            for location in self._items
            if location not in existing
            or location not in self._digests
            or existing[location].digest != self._digests[location]
            or self._may_be_linked_to_cache(location)
        }
        return [
            location
            for location, item in self._items.items()
            if location in differing
            or (item.main in differing and not item.is_dir and existing[location].matches(self._records.get(location)))
        ]

    def _may_be_linked_to_cache(self, location: str) -> bool:
        """A large file that has a record of format 1, which has no owner, was published as a hard link."""
        record, existing = self._records.get(location), self.changes.existing[location]
        return existing.has_links and record is not None and not record.owner and existing.matches(record)

    def _plan_removals(self, call_locations: Collection[str]) -> None:
        """Remove the files of the earlier version, and the sidecars of each file that is written or removed."""
        directory, changes = self._target.directory, self.changes
        earlier = {
            location: record
            for location, record in self._load_earlier_version().items()
            if location not in call_locations
        }
        claimed = self._claims.acquire(earlier, directory, is_optional=True)
        # Another call may have published to one of them before it was claimed.
        outdated = {
            location: record for location, record in load_records(claimed).items() if record == earlier[location]
        }

        sidecars = set(load_sidecar_records([*changes.writes, *outdated]))
        absent = [sidecar for main in changes.writes for sidecar in self._publication.list_absent_sidecars(main)]
        sidecars.update(self.writer.inspect(absent, {}))
        sidecars = self._claims.acquire(
            [location for location in sidecars if location not in call_locations], directory
        )
        self._records |= outdated | load_records(sidecars)

        existing = self.writer.inspect(self.writer.exclude_symlinked(outdated.keys() | sidecars), self._records)
        for location in outdated.keys() | sidecars:
            record = self._records.get(location)
            if location in existing and not existing[location].matches(record):
                is_stale_index = location in sidecars and not (record and record.main in outdated)
                if self._target.is_shared and not is_stale_index:
                    continue  # The user has edited it, and it obstructs nothing.
                if existing[location].state == DIRECTORY:
                    raise _make_directory_error(location)
                self._check_replaceable(location, existing[location])
            changes.removals[location] = record or Record(location, "", "", "", "", "", "")
            if location in existing:
                changes.existing[location] = existing[location]

    def _load_earlier_version(self) -> dict[str, Record]:
        target = self._target
        if not target.is_shared:  # The output replaces whatever output was there. An absent one replaces only itself.
            return load_target_records(target.location, None if self._items else self._owner)
        # Tasks from one factory may differ only in their commands, so another command must also share a file.
        records = load_target_records(target.location, self._owner)
        versions = {self._call.version}
        versions.update(
            record.version
            for location, record in records.items()
            if location in self._items and record.digest != DIRECTORY
        )
        return {location: record for location, record in records.items() if record.version in versions}

    def _check_replaceable(self, location: str, existing: Existing) -> None:
        if not self._can_overwrite and not existing.matches(record := self._records.get(location)):
            reason = "it has changed since it was published" if record else "Dunnage did not publish it"
            raise make_replacement_error(location, reason)

    def _check_sidecar_owners(self) -> None:
        """Refuse to take a sidecar from a file that stays, as `s1.cram` would take `s1.bai` from `s1.bam`."""
        changes = self.changes
        changed = {*changes.writes, *changes.removals}
        sidecars = {
            record.main: location
            for location in changed.union(self._items)
            if (record := self._records.get(location))
            and location in changes.existing
            and record.main != location
            and record.main not in changed
            and record.main not in self._items
        }
        for main in self.writer.inspect(sidecars, load_records(sidecars), uses_fingerprints=True):
            raise StorageError(
                f"{sidecars[main]} is not replaced, because it is a sidecar of {main}. "
                f"Publish output {self._publication.output} under another name, or delete both files."
            )

    def _check_directory_is_removed(self, location: str) -> None:
        is_recorded = self.changes.existing[location].matches(self._records.get(location))
        if not is_recorded or not self.changes.removals.keys() >= set(self.writer.list_files(location)):
            raise _make_directory_error(location)

    def _check_no_foreign_files(self, call_locations: Collection[str]) -> None:
        root = self._target.location
        if root in self.changes.existing and self.changes.existing[root].state == DIRECTORY:
            self._check_recorded(
                location for location in self.writer.list_files(root) if location not in call_locations
            )

    def _check_directory_before_run(self, directory: str) -> None:
        records = self._check_recorded(self.writer.list_files(directory))
        own_records = {location: record for location, record in records.items() if record.target == directory}
        self._records |= own_records
        for location, existing in self.writer.inspect(own_records, own_records, uses_fingerprints=True).items():
            self._check_replaceable(location, existing)

    def _check_recorded(self, locations: Iterable[str]) -> Mapping[str, Record]:
        """Return the records of `locations`, and raise if a file at one of them has none."""
        records = load_records(locations := list(locations))
        for location in sorted(set(locations) - records.keys()):
            if self.writer.inspect([location], {}):  # Another call may have removed it since it was listed.
                raise StorageError(
                    f"{self._target.text} is not replaced, because it contains {location}, and Dunnage did not publish "
                    "it. Move that away, or end the target with a slash to publish into the directory."
                )
        return records

    def _takes_ownership(self, location: str) -> bool:
        """Return whether to record an item that is already in place. The user's identical file stays the user's."""
        if (record := self._records.get(location)) is None:
            return self._can_overwrite and not self._items[location].is_dir
        if self._items[location].is_dir and record.digest == DIRECTORY:
            return record.owner == self._owner or (
                record.target == self._target.location and not self._target.is_shared
            )
        return True

    def _make_record(self, location: str, existing: Existing) -> Record:
        item = self._items[location]
        record = Record(
            location,
            item.main,
            self._target.location,
            self._owner,
            self._call.version,
            self._digests[location],
            existing.state,
            fingerprint=existing.fingerprint,
        )
        if not self._call.cache_key or item.source is None or item.source.is_dir or item.source.link:
            return record
        recorded_at_ns = self._sources_verified_at.get(location) or time.time_ns()
        return record._replace(source=self._describe_source(item.source), recorded_at_ns=recorded_at_ns)

    def _is_recorded_source(self, source: ContainerEntry, record: Record) -> bool:
        """The ctime rules out an entry that was stored again, by a tool that gives its files a fixed mtime."""
        if source.digest:
            return record.digest.endswith(source.digest) and record.source == self._describe_source(source)
        try:
            is_unchanged = os.stat(source.local_path).st_ctime_ns <= record.recorded_at_ns
        except FileNotFoundError:  # It is fetched on demand.
            return False
        return is_unchanged and record.source == self._describe_source(source)

    def _describe_source(self, source: ContainerEntry) -> str:
        return f"{self._call.cache_key} {source.status.st_size} {source.status.st_mtime_ns}"


def make_replacement_error(location: str, reason: str) -> StorageError:
    return StorageError(
        f"{location} is not replaced, because {reason}. Move it away, delete it, or set publish_overwrite=True."
    )


def _make_directory_error(location: str) -> StorageError:
    return StorageError(
        f"{location} is not replaced, because it is a directory, and Dunnage did not publish it as this output. "
        "Move it away, or end the target with a slash to publish into it."
    )
