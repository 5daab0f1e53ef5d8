"""Count calls by task and status."""

from collections import Counter, defaultdict

lazy from dunnage import CallRecord

STATUSES = ("queued", "running", "cached", "succeeded", "failed", "skipped", "cancelled")


class CallCounter:
    """Counts finished calls incrementally, and unfinished ones on demand. Its owner serializes the updates.

    Attributes:
        unfinished_calls: The calls that were added and have not finished.
    """

    def __init__(self) -> None:
        self.unfinished_calls: set[CallRecord] = set()
        self._finished_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_call(self, record: CallRecord) -> None:
        self.unfinished_calls.add(record)

    def finish_call(self, record: CallRecord) -> None:
        self.unfinished_calls.remove(record)
        self._finished_counts[record.task][get_status(record)] += 1

    def count_statuses(self) -> dict[str, Counter[str]]:
        """Return the number of calls, by task name and status."""
        status_counts = defaultdict(Counter, {task: counts.copy() for task, counts in self._finished_counts.items()})
        for record in self.unfinished_calls:
            status_counts[record.task][get_status(record)] += 1
        return status_counts


def get_status(record: CallRecord) -> str:
    """Return `record.status`, or `cached` for a cache hit."""
    return "cached" if record.cached else record.status


def format_counts(counts: Counter[str]) -> str:
    """Format the nonzero `counts` as, for example, `2 running, 1,200 succeeded`."""
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])


def format_seconds(seconds: float) -> str:
    """Format `seconds` as, for example, `3.4 s` or `2:05:00`."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole_seconds:02}" if minutes else f"{seconds:.1f} s"
