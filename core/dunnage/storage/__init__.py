"""Files and directories in any store, the interface of stores, and helpers for files on this machine."""

lazy from dunnage._system.copying import read_file
lazy from dunnage._system.home import ensure_private_directory, get_home, get_variable
lazy from dunnage._system.owner import current_owner, is_owner_dead
lazy from dunnage._system.scratch import Scratch, make_scratch_path, remove_path
lazy from dunnage._system.trees import get_fingerprint, is_escaping_symlink, stat_entry, walk
lazy from dunnage.storage._dir import Dir
lazy from dunnage.storage._file import File
lazy from dunnage.storage._lazy import LazyContent
lazy from dunnage.storage._listings import DIRECTORY_MARKER, walk_files
lazy from dunnage.storage._locations import (
    EMPTY_DIR,
    get_base_name,
    get_configured_store,
    is_remote,
    join_location,
    redact_credentials,
    to_local_path,
)
lazy from dunnage.storage._reference import Reference, peek_location
lazy from dunnage.storage._store import Entry, ProgressCallback, Store
lazy from dunnage.storage._transfers import Storage, transfer_all

__all__ = [
    "DIRECTORY_MARKER",
    "EMPTY_DIR",
    "Dir",
    "Entry",
    "File",
    "LazyContent",
    "ProgressCallback",
    "Reference",
    "Scratch",
    "Storage",
    "Store",
    "current_owner",
    "ensure_private_directory",
    "get_base_name",
    "get_configured_store",
    "get_fingerprint",
    "get_home",
    "get_variable",
    "is_escaping_symlink",
    "is_owner_dead",
    "is_remote",
    "join_location",
    "make_scratch_path",
    "peek_location",
    "read_file",
    "redact_credentials",
    "remove_path",
    "stat_entry",
    "to_local_path",
    "transfer_all",
    "walk",
    "walk_files",
]
