"""Lay out a run's calls as bars on a time axis. The number of bars is bounded for any number of calls."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from dunnage_history.store import CallRow

_MAX_LANES = 24
_MAX_UNMERGED_BARS = 1000
_MERGE_DISTANCE = 0.002
"""Above `_MAX_UNMERGED_BARS`, a task's bars are merged if they are closer than this fraction of the axis."""
_TICK_INTERVALS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
_TICK_INTERVALS += [60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)]
_TIME_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


@dataclass
class Bar:
    """One call, or multiple adjacent calls that were merged.

    Attributes:
        call: The first of its calls.
        lane: Its row index within its task.
        start: Its start position on the axis, from 0 to 1.
        end: Its end position on the axis, from 0 to 1.
        call_count: The number of calls that it represents.
    """

    call: CallRow
    lane: int
    start: float
    end: float
    call_count: int = 1


class TimeAxis:
    """The interval from a run's first call to its last recorded event. Running calls end at `current_time`."""

    def __init__(self, calls: Sequence[CallRow], current_time: float) -> None:
        self._current_time = current_time
        self.start_time = min(call.queued_at for call in calls)
        end_time = max(self._get_interval(call)[1] for call in calls)
        self.duration_seconds = max(end_time - self.start_time, 0.001)

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return `(position, label)` for each tick, with positions from 0 to 1."""
        min_interval = self.duration_seconds / 8
        interval = next(
            (interval for interval in _TICK_INTERVALS if interval >= min_interval),
            86400 * math.ceil(min_interval / 86400),
        )
        unit_seconds, unit_name = next(unit for unit in _TIME_UNITS if interval >= unit[0])
        offsets = [index * interval for index in range(int(0.96 * self.duration_seconds / interval) + 1)]
        return [
            (offset / self.duration_seconds, f"{offset / unit_seconds:g} {unit_name}" if offset else "0")
            for offset in offsets
        ]

    def lay_out_bars(self, calls: Sequence[CallRow]) -> list[Bar]:
        """Return the bars of one task, with a lane for each concurrent call. Failures are last, to be drawn on top."""
        dequeued_calls = [call for call in calls if call.started_at or call.finished_at]
        should_merge = len(dequeued_calls) > _MAX_UNMERGED_BARS
        has_cache_hits = any(call.cached for call in dequeued_calls)
        bars: list[Bar] = []
        occupied_lanes: list[tuple[float, int]] = []  # A heap of (end, lane).
        free_lanes: list[int] = []
        last_bars: dict[tuple[int, str], Bar] = {}
        for call in sorted(dequeued_calls, key=self._get_interval):
            start, end = ((time - self.start_time) / self.duration_seconds for time in self._get_interval(call))
            while occupied_lanes and occupied_lanes[0][0] <= start:
                heapq.heappush(free_lanes, heapq.heappop(occupied_lanes)[1])
            if call.cached:
                display_lane = 0  # Cache hits have no duration. A dedicated lane keeps them from covering other bars.
            else:
                lane = heapq.heappop(free_lanes) if free_lanes else len(occupied_lanes)
                heapq.heappush(occupied_lanes, (end, lane))
                display_lane = has_cache_hits + lane % _MAX_LANES
            key = display_lane, call.outcome
            if should_merge and (last_bar := last_bars.get(key)) and start - last_bar.end < _MERGE_DISTANCE:
                last_bar.end = max(last_bar.end, end)
                last_bar.call_count += 1
            else:
                last_bars[key] = Bar(call, display_lane, start, end)
                bars.append(last_bars[key])
        return sorted(bars, key=lambda bar: bar.call.has_failed)

    def _get_interval(self, call: CallRow) -> tuple[float, float]:
        end_time = call.finished_at or (self._current_time if call.status == "running" else call.updated_at)
        return call.started_at or end_time, end_time
