"""Constants and helpers that the cache tests share."""

PRINT_NONCE = "od -An -N8 -tx8 /dev/urandom"
LARGE_SIZE = 2 << 20


def list_objects(home):
    return sorted(home.glob("cache/objects/*/*"))


def list_output_files(home):
    return sorted(path.name for path in home.glob("outputs/**/*") if path.is_file())
