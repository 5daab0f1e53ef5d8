"""Round trips of values through protobuf bytes, compared with the Flyte SDK."""

import asyncio
import enum
import gc
import multiprocessing
import time
import typing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from flyte.types import TypeEngine as SdkTypeEngine
from flyteidl2.core.literals_pb2 import Literal
from pydantic import BaseModel

from dunnage import TypeEngine
from dunnage_flyteidl import literal_from_proto, literal_to_proto
from tests.benchmarks.tables import Growth, Speedup, format_duration, format_mebibytes
from tests.benchmarks.timing import make_trial, measure_medians

ITEM_COUNT = 10_000


@dataclass
class Point:
    x: int
    y: float
    label: str


@dataclass
class Cloud:
    points: list[Point]


class Reading(BaseModel):
    x: int
    y: float
    label: str


class Series(BaseModel):
    readings: list[Reading]


class Level(enum.Enum):
    LOW = "low"


@dataclass
class Event:
    at: datetime
    took: timedelta
    level: Level


@dataclass
class Log:
    events: list[Event]


class Cat(BaseModel):
    kind: typing.Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: typing.Literal["dog"] = "dog"
    bark: str


class Shelter(BaseModel):
    pets: list[Cat | Dog]


def make_event(n):
    return Event(datetime.fromtimestamp(n, UTC), timedelta(seconds=n / 2), Level.LOW)


LARGE_VALUES = {
    "A dataclass of numbers and text": (Cloud, lambda size: Cloud([Point(n, n / 2, f"p{n}") for n in range(size)])),
    "A model of numbers and text": (
        Series,
        lambda size: Series(readings=[Reading(x=n, y=n / 2, label=f"p{n}") for n in range(size)]),
    ),
    "A dataclass of datetimes, durations and enums": (Log, lambda size: Log([make_event(n) for n in range(size)])),
    "A model of unions": (
        Shelter,
        lambda size: Shelter(pets=[Cat(lives=n) if n % 2 else Dog(bark="w") for n in range(size)]),
    ),
    "`list[int]`": (list[int], lambda size: list(range(size))),
    "`list[str]`": (list[str], lambda size: [f"s{n}" for n in range(size)]),
    "`dict[str, float]`": (dict[str, float], lambda size: {f"k{n}": n / 2 for n in range(size)}),
    "A list of optionals": (list[int | None], lambda size: [n if n % 2 else None for n in range(size)]),
    "A list of dataclasses": (list[Point], lambda size: [Point(n, n / 2, f"p{n}") for n in range(size)]),
}
SMALL_VALUES = {
    "An int": (int, 7),
    "A small dataclass": (Point, Point(1, 2.5, "p")),
    "A small model": (Reading, Reading(x=1, y=2.5, label="p")),
}


def round_trip_value(value, python_type):
    engine = TypeEngine.default()
    data = literal_to_proto(engine.to_literal(value, python_type)).SerializeToString()
    return engine.to_python_value(literal_from_proto(Literal.FromString(data)), python_type)


def measure_values(engines, directory):
    for name, (python_type, make_value) in LARGE_VALUES.items():
        yield _compare_round_trips(f"{name}, {ITEM_COUNT:,} items", make_value(ITEM_COUNT), python_type, call_count=1)
    for name, (python_type, value) in SMALL_VALUES.items():
        yield _compare_round_trips(name, value, python_type, call_count=1000)


def measure_growth(engines, directory):
    for name in LARGE_VALUES:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            durations, memory_sizes = zip(
                *(pool.apply(_measure_cost, (name, size)) for size in (50_000, 500_000)), strict=True
            )
        yield Growth(f"{name}, 50,000 items: time", *durations, format_duration)
        yield Growth(f"{name}, 50,000 items: peak memory", *memory_sizes, format_mebibytes)


def _compare_round_trips(title, value, python_type, call_count):
    """Compare round trips. The SDK's time excludes the creation of its literal type and its event loop."""
    literal_type = SdkTypeEngine.to_literal_type(python_type)

    def run_dunnage():
        for _ in range(call_count):
            result = round_trip_value(value, python_type)
        return result

    async def run_sdk():
        for _ in range(call_count):
            data = (await SdkTypeEngine.to_literal(value, python_type, literal_type)).SerializeToString()
            result = await SdkTypeEngine.to_python_value(Literal.FromString(data), python_type)
        return result

    with asyncio.Runner() as runner:
        assert run_dunnage() == runner.run(run_sdk()) == value
        durations = measure_medians(
            5, _make_cpu_trial(run_dunnage), _make_cpu_trial(lambda: runner.run(run_sdk())), warm_up=False
        )
    return Speedup(title, durations[0] / call_count, "The SDK's `TypeEngine`", durations[1] / call_count)


def _make_cpu_trial(operation, *arguments):
    """Return a CPU-time trial that first collects garbage, so that it does not time the previous trial's collection."""

    def run_trial():
        gc.collect()
        return make_trial(operation, *arguments, clock=time.process_time)()

    return run_trial


def _measure_cost(name, size):
    """Return the time and peak resident memory of a round trip. tracemalloc would miss protobuf's allocations."""
    python_type, make_value = LARGE_VALUES[name]
    round_trip_value(make_value(10), python_type)
    initial_memory = _read_peak_memory()
    value = make_value(size)
    round_trip_value(value, python_type)
    memory = _read_peak_memory() - initial_memory
    [seconds] = measure_medians(3, _make_cpu_trial(round_trip_value, value, python_type), warm_up=False)
    return seconds, memory


def _read_peak_memory():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
