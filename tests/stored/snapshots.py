"""Convert a directory tree that contains SQLite databases to JSON and back.

The tree's absolute path is stored as ROOT_PLACEHOLDER, so that a snapshot can be restored in any directory.
"""

import base64
import json
import os
import sqlite3
import stat
import zlib
from contextlib import closing
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("homes")
ROOT_PLACEHOLDER = "@ROOT@"
MAX_TEXT_SIZE = 4096
PRAGMAS = ("user_version", "application_id", "journal_mode")


def write_snapshot(path, root, directories, metadata):
    """Write `metadata` and the `directories` under `root` to `path`, with one line for each file and each row."""
    entries, statements = [], []
    for directory in directories:
        for entry in [root / directory, *sorted((root / directory).rglob("*"))]:
            relative_path = str(entry.relative_to(root))
            if entry.suffix == ".sqlite":
                statements += [[relative_path, *statement] for statement in dump_database(entry)]
            elif entry.exists() and not entry.name.endswith((".sqlite-wal", ".sqlite-shm")):
                entries.append([relative_path, f"{stat.S_IMODE(entry.stat().st_mode):o}", *dump_entry(entry)])
    sections = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in metadata.items()]
    for name, items in {"entries": entries, "statements": statements}.items():
        sections.append(f'"{name}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]")
    path.write_text(("{\n" + ",\n".join(sections) + "\n}\n").replace(str(root), ROOT_PLACEHOLDER))


def dump_entry(path):
    """Return the kind and the content of a file or directory."""
    if path.is_symlink():
        raise ValueError(f"{path} is a symbolic link, which a snapshot cannot store")
    if path.is_dir():
        return "directory", None
    content = path.read_bytes()
    if len(content) <= MAX_TEXT_SIZE and content.isascii():
        return "text", content.decode()
    return "zlib", base64.b64encode(zlib.compress(content, 9)).decode()


def dump_database(path):
    """Yield the SQL statements, each with its parameters, that recreate the database."""
    with closing(sqlite3.connect(path)) as connection:
        for pragma in PRAGMAS:
            yield f"PRAGMA {pragma} = {connection.execute(f'PRAGMA {pragma}').fetchone()[0]}", []
        # Triggers are created last, so that they do not fire for the restored rows.
        query = "SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY type != 'table', rowid"
        for kind, name, sql in connection.execute(query).fetchall():
            yield sql, []
            for row in connection.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                values = [{"blob": os.fsdecode(value)} if isinstance(value, bytes) else value for value in row]
                yield f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", values


def read_snapshot(name, root=ROOT_PLACEHOLDER):
    return json.loads((SNAPSHOT_DIRECTORY / f"{name}.json").read_text().replace(ROOT_PLACEHOLDER, str(root)))


def restore_snapshot(name, root):
    """Recreate the snapshot `name` in the existing directory `root`."""
    snapshot = read_snapshot(name, root)
    for relative_path, _, kind, content in snapshot["entries"]:
        path = root / relative_path
        if kind == "directory":
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.write_bytes(content.encode() if kind == "text" else zlib.decompress(base64.b64decode(content)))
    for database in {relative_path for relative_path, _, _ in snapshot["statements"]}:
        with closing(sqlite3.connect(root / database, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            for relative_path, sql, values in snapshot["statements"]:
                if relative_path == database:
                    connection.execute(
                        sql, [os.fsencode(value["blob"]) if isinstance(value, dict) else value for value in values]
                    )
    for relative_path, mode, _, _ in snapshot["entries"]:
        (root / relative_path).chmod(int(mode, 8))


def read_snapshots():
    """Return every snapshot by name."""
    return {path.stem: read_snapshot(path.stem) for path in sorted(SNAPSHOT_DIRECTORY.glob("*.json"))}
