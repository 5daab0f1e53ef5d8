"""Convert the rows of format 1, which has one for a whole directory, to a record for each file.

Expanding a local directory reads it, so a row is converted only when a call publishes to, into or around it.
"""

import json
import os

from dunnage.storage import Entry, is_remote, walk
from dunnage_publish.index import DIRECTORY, Record, get_lock_path, load_records, open_index, save_records, select_rows
from dunnage_publish.planner import make_replacement_error
from dunnage_publish.publication import Target
from dunnage_publish.remote import format_object_state
from dunnage_publish.writer import format_link_digest
from dunnage_state import compute_digest, hold_lock


def convert_rows(target: Target, *, can_overwrite: bool) -> None:
    """Convert the rows that `target` affects. Raises StorageError if it is a directory that has changed."""
    index = open_index()
    if not index.query("SELECT 1 FROM published LIMIT 1"):
        return
    names = (root := target.text.rstrip("/")).split("/")
    with hold_lock(get_lock_path(), "format 1"):
        rows = [*select_rows("published", "main", ("/".join(names[:depth]) for depth in range(2, len(names) + 1)))]
        query = "SELECT * FROM published WHERE location >= ? AND location < ?"
        rows += index.query(query, os.fsencode(f"{root}/"), os.fsencode(f"{root}0"))  # "0" follows "/".
        records = []
        for encoded_location, encoded_main, digest, state in rows:
            location, main = Target(os.fsdecode(encoded_location)).location, Target(os.fsdecode(encoded_main)).location
            contents = _list_objects(location, digest, state) if is_remote(location) else _list_files(location, digest)
            if not contents and location == target.location and os.path.lexists(location) and not can_overwrite:
                raise make_replacement_error(target.text, "it has changed since it was published")
            for path, (path_digest, path_state) in contents.items():
                records.append(Record(path, path if location == main else main, main, "", "", path_digest, path_state))
        newer_records = load_records(record.location for record in records)
        save_records(record for record in records if record.location not in newer_records)
        if rows:
            index.write_many("DELETE FROM published WHERE location = ?", [row[:1] for row in rows])


def _list_files(location: str, digest: str) -> dict[str, tuple[str, str]]:
    """Return the digest and the state of each path in a local row. A directory that has changed has none."""
    if not digest.startswith("folder "):
        return {location: (digest, digest)}
    if os.path.islink(location) or not os.path.isdir(location) or compute_digest(location).digest != digest:
        return {}
    digests = {location: DIRECTORY}
    for _, entry in walk(location):
        if entry.is_symlink():
            digests[entry.path] = format_link_digest(os.readlink(entry.path))
        else:
            digests[entry.path] = DIRECTORY if entry.is_dir() else compute_digest(entry.path).digest
    return {path: (path_digest, path_digest) for path, path_digest in digests.items()}


def _list_objects(location: str, digest: str, state: str) -> dict[str, tuple[str, str]]:
    """Return the digest and the state of each object in a remote row. Only a single file has a known digest."""
    if not digest.startswith("folder "):
        return {location: (digest, format_object_state(Entry(*json.loads(state))))}
    contents = {location: (DIRECTORY, DIRECTORY)}
    for entry in map(Entry._make, json.loads(state)):
        contents[f"{location}/{entry.key}"] = "unknown", format_object_state(entry)
    return contents
