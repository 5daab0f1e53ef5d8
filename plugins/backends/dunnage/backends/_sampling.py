"""Schedule the memory samples of a running command."""

import time

_INITIAL_DELAY_SECONDS = 0.25
_INTERVAL_FRACTION_OF_RUNTIME = 0.02
_MAX_INTERVAL_SECONDS = 1.0
_MIN_SAMPLE_COUNT = 3


class MemorySamples:
    """The maximum of a series of samples. A short command is never sampled, and the interval grows with the runtime."""

    def __init__(self, min_interval_seconds: float) -> None:
        self._min_interval_seconds = min_interval_seconds
        self._start_time = time.monotonic()
        self._next_sample_time = self._start_time + _INITIAL_DELAY_SECONDS
        self._sample_count = 0
        self.max_bytes = 0

    @property
    def is_sufficient(self) -> bool:
        """Whether there are enough samples to report `max_bytes` as the peak."""
        return self._sample_count >= _MIN_SAMPLE_COUNT

    def get_seconds_until_due(self) -> float:
        return max(self._next_sample_time - time.monotonic(), 0)

    def add_sample(self, memory_bytes: int | None) -> None:
        """Record `memory_bytes`, which is None if the measurement failed, and schedule the next sample."""
        now = time.monotonic()
        interval_seconds = max((now - self._start_time) * _INTERVAL_FRACTION_OF_RUNTIME, self._min_interval_seconds)
        self._next_sample_time = now + min(interval_seconds, _MAX_INTERVAL_SECONDS)
        if memory_bytes:
            self._sample_count += 1
            self.max_bytes = max(self.max_bytes, memory_bytes)
