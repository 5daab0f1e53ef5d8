"""Format durations, sizes and timestamps for display."""

from datetime import datetime

_MISSING_VALUE = "\N{EN DASH}"


def format_duration(seconds: float | None) -> str:
    """Format `seconds` as, for example, `12 ms`, `3.4 s` or `2 h 05 min`."""
    if seconds is None:
        return _MISSING_VALUE
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.00995 else 0}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {remaining_seconds:02} s".removesuffix(" 00 s")
    return f"{minutes // 60:,} h {minutes % 60:02} min".removesuffix(" 00 min")


def format_size(byte_count: float | None) -> str:
    """Format `byte_count` in the binary units that `Resources` accepts."""
    if byte_count is None:
        return _MISSING_VALUE
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:,.1f} GiB"
    return f"{byte_count / 2**20:.{int(byte_count < 10 * 2**20)}f} MiB"


def format_timestamp(timestamp: float) -> str:
    """Format the Unix `timestamp` as a local date and time, to the second."""
    return datetime.fromtimestamp(timestamp).isoformat(" ", "seconds")
