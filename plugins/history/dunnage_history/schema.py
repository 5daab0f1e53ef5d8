"""The migrations of the history's database. A released script never changes."""

# Triggers maintain the total size, so that reading it takes constant time.
_SCHEMA_V1 = """
CREATE TABLE calls (
    id TEXT PRIMARY KEY, run TEXT, owner TEXT, task TEXT, label TEXT, item INTEGER, status TEXT, cached INTEGER,
    backend TEXT, image TEXT, image_id TEXT, cpu REAL, memory INTEGER, time_limit REAL,
    queued_at REAL, started_at REAL, finished_at REAL, seconds REAL, attempts INTEGER, exit_code INTEGER,
    peak_memory INTEGER, error TEXT, leftovers TEXT, updated_at REAL, size INTEGER,
    inputs TEXT, command TEXT, container TEXT
);
CREATE INDEX calls_by_run ON calls (run);
CREATE INDEX calls_by_age ON calls (updated_at);
CREATE TABLE total (size INTEGER);
INSERT INTO total VALUES (0);
CREATE TRIGGER added AFTER INSERT ON calls BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER changed AFTER UPDATE ON calls BEGIN UPDATE total SET size = size + new.size - old.size; END;
CREATE TRIGGER deleted AFTER DELETE ON calls BEGIN UPDATE total SET size = size - old.size; END
"""


def _format_index_table(table: str, column: str, key: str, time_column: str) -> str:
    """Return the script of a table that triggers fill with `key` for each `value` of the JSON array in `column`."""
    insert = f"INSERT INTO {table} SELECT {key}, new.{time_column}, new.id FROM json_each(new.{column});"
    delete = f"""DELETE FROM {table} WHERE key IN (SELECT {key} FROM json_each(old.{column}))
        AND time = old.{time_column} AND call_id = old.id;"""
    return f"""
CREATE TABLE {table} (key TEXT, time REAL, call_id TEXT, PRIMARY KEY (key, time, call_id)) WITHOUT ROWID;
CREATE TRIGGER {table}_inserted AFTER INSERT ON calls WHEN new.{column} NOT NULL BEGIN {insert} END;
CREATE TRIGGER {table}_updated AFTER UPDATE ON calls WHEN new.{column} IS NOT old.{column} BEGIN {delete} {insert} END;
CREATE TRIGGER {table}_deleted AFTER DELETE ON calls WHEN old.{column} NOT NULL BEGIN {delete} END"""


_SCHEMA_V2 = f"""
ALTER TABLE calls ADD cpu_seconds REAL;
ALTER TABLE calls ADD resolved_at REAL;
ALTER TABLE calls ADD definition_id TEXT;
ALTER TABLE calls ADD identity TEXT;
ALTER TABLE calls ADD search_keys TEXT;
ALTER TABLE calls ADD miss_reason TEXT;
ALTER TABLE calls ADD entry_id TEXT;
ALTER TABLE calls ADD entry_source TEXT;
ALTER TABLE calls ADD entry_created_at REAL;
ALTER TABLE calls ADD parent_groups TEXT;
ALTER TABLE calls ADD input_files TEXT;
ALTER TABLE calls ADD output_files TEXT;
ALTER TABLE calls ADD expanded_command TEXT;
CREATE INDEX calls_by_label ON calls (task, label);
CREATE INDEX calls_by_entry ON calls (entry_id) WHERE entry_source NOT NULL;
CREATE TABLE documents (id TEXT PRIMARY KEY, updated_at REAL, text TEXT);
CREATE INDEX documents_by_age ON documents (updated_at);
{_format_index_table("output_index", "output_files", "json_extract(value, '$[1]')", "finished_at")};
{_format_index_table("search_index", "search_keys", "value", "queued_at")}
"""

_SCHEMA_V3 = """
ALTER TABLE calls ADD job_id TEXT;
ALTER TABLE calls ADD node TEXT
"""

MIGRATIONS = (_SCHEMA_V1, _SCHEMA_V2, _SCHEMA_V3)
