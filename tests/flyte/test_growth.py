"""Conversion cost is linear in the size of a value. Cost is counted in function calls and bytes, not in time."""

import gc
import sys
import tracemalloc

import pytest

from tests.benchmarks.values import LARGE_VALUES, round_trip_value

# CPython preallocates the ints up to 1024, so decoding one allocates no memory.
FIRST_ALLOCATED_INT = 1025


def make_sample(make_value, item_count):
    """Return a value of `item_count` items, whose memory per item does not depend on `item_count`."""
    value = make_value(item_count)
    if isinstance(value, list):
        # Items are numbered from 0, so a short list would consist of preallocated ints and understate the baseline.
        return make_value(FIRST_ALLOCATED_INT + item_count)[FIRST_ALLOCATED_INT:]
    return value


def measure_round_trip(value, python_type):
    """Return the number of function calls and the peak of traced memory in bytes."""
    call_count = 0

    def count_call(frame, event, argument):
        nonlocal call_count
        call_count += event in ("call", "c_call")

    gc.collect()  # Empty the free lists, whose objects would be reused without a traced allocation.
    tracemalloc.start()
    sys.setprofile(count_call)
    try:
        result = round_trip_value(value, python_type)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    assert result == value
    return call_count, peak_bytes


@pytest.mark.parametrize("case_name", LARGE_VALUES)
def test_round_trip_cost_grows_linearly_with_size(case_name):
    python_type, make_value = LARGE_VALUES[case_name]
    round_trip_value(make_value(2), python_type)  # Exclude the one-time cost of building the transformer.
    baseline_call_count, baseline_peak_bytes = measure_round_trip(make_sample(make_value, 1000), python_type)
    call_count, peak_bytes = measure_round_trip(make_sample(make_value, 10_000), python_type)
    assert call_count <= 11 * baseline_call_count
    assert peak_bytes <= 15 * baseline_peak_bytes
