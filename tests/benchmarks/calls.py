"""Container calls, compared with the Flyte SDK's and with direct requests to the engine."""

import os

import docker
import flyte.io

from dunnage import ContainerTask, File, runtime
from dunnage.backends.engine import UnixSocketClient
from tests.benchmarks import sdk
from tests.benchmarks.tables import Speedup
from tests.benchmarks.timing import PROGRAMS_DIR, make_trial, measure_medians, run_command
from tests.engines import IMAGE

ECHO_SCRIPT = "echo {{.inputs.n}} > /var/outputs/o"
ONE_ITEM, SIXTEEN_ITEMS = [{"n": 0}], [{"n": n} for n in range(16)]
CACHED_ITEMS = SIXTEEN_ITEMS * 20


def make_task_arguments(script=ECHO_SCRIPT, **inputs):
    """Return arguments that both Dunnage's ContainerTask and the SDK's accept."""
    arguments = {"command": ["sh", "-c", script], "inputs": {"n": int, **inputs}, "outputs": {"o": int}}
    return {"name": "benchmark", "image": IMAGE, "local_logs": False, **arguments}


def make_sequential_trial(task, items):
    def run_calls():
        assert [task(**item) for item in items] == [item["n"] for item in items]

    return make_trial(run_calls)


def make_map_trial(task, items, **options):
    def run_calls():
        assert list(task.map(items, **options)) == [item["n"] for item in items]

    return make_trial(run_calls)


def make_engine_api_trial(address, directory):
    client = docker.APIClient(address)
    config = client.create_host_config(binds=[f"{directory}:/var/outputs"])

    def run_container():
        container = client.create_container(IMAGE, ["sh", "-c", "echo 0 > /var/outputs/o"], host_config=config)
        client.start(container)
        client.wait(container)
        client.remove_container(container)

    return make_trial(run_container)


def measure_docker(engines, directory):
    yield from measure_processes(directory)
    yield from measure_engine("docker", engines.get_address("docker"), directory)


def measure_podman(engines, directory):
    return measure_engine("podman", engines.get_address("podman"), directory)


def measure_waiting(engines, directory):
    sleep_arguments = make_task_arguments(f"sleep 1; {ECHO_SCRIPT}")
    trials = (
        make_map_trial(ContainerTask(**sleep_arguments), SIXTEEN_ITEMS, concurrency=16),
        sdk.make_uncached_trial(engines.get_address("docker"), sleep_arguments, SIXTEEN_ITEMS),
    )
    dunnage_seconds, sdk_seconds = measure_medians(1, *trials, warm_up=False)
    yield Speedup(
        "A cold map of 16 one-second sleeps, 16 at a time", dunnage_seconds, "16 SDK calls, gathered", sdk_seconds
    )


def measure_processes(directory):
    modules = ("dunnage", "flyte.extras")
    dunnage_seconds, sdk_seconds = measure_medians(
        15, *(make_trial(run_command, ["python", "-c", f"from {name} import ContainerTask"]) for name in modules)
    )
    yield Speedup("A process that imports `ContainerTask`", dunnage_seconds, "The same with the SDK", sdk_seconds)
    dunnage_seconds, sdk_seconds = measure_medians(
        5, *(make_trial(run_command, ["python", PROGRAMS_DIR / "one_call.py", name], directory) for name in modules)
    )
    yield Speedup("A process that makes one call", dunnage_seconds, "The same with the SDK", sdk_seconds)


def measure_engine(engine, address, directory):
    task = ContainerTask(**make_task_arguments(), backend=engine)
    yield from measure_cold_and_warm(task, address, directory)
    yield measure_new_file(engine, address, directory)
    yield from measure_cache(task.override(cache="auto"), address, directory)


def measure_cold_and_warm(task, address, directory):
    warm_task = task.override(reuse=True)

    # Time several consecutive Dunnage calls, so that the result includes the background clean-up of each.
    cold_items, warm_items = ONE_ITEM * 5, ONE_ITEM * 100
    trials = (
        make_sequential_trial(task, cold_items),
        sdk.make_uncached_trial(address, make_task_arguments(), ONE_ITEM),
        make_engine_api_trial(address, directory),
    )
    cold_seconds, sdk_seconds, engine_seconds, warm_seconds = measure_medians(
        9, *trials, make_sequential_trial(warm_task, warm_items)
    )
    yield Speedup("A cold call", cold_seconds / len(cold_items), "The SDK's call", sdk_seconds)
    yield Speedup(
        "A cold call", cold_seconds / len(cold_items), "Bare create, start, wait and remove requests", engine_seconds
    )
    yield Speedup("A warm call", warm_seconds / len(warm_items), "The SDK's call, which is always cold", sdk_seconds)

    make_map_trial(warm_task, SIXTEEN_ITEMS * 50)()  # The pool of warm containers grows to its full size.

    def time_later_map():
        make_map_trial(task, SIXTEEN_ITEMS)()  # The idle networks may have expired during the SDK's turn.
        return make_map_trial(task, SIXTEEN_ITEMS)()

    trials = (
        time_later_map,
        sdk.make_uncached_trial(address, make_task_arguments(), SIXTEEN_ITEMS),
        make_map_trial(warm_task, SIXTEEN_ITEMS),
    )
    cold_seconds, sdk_seconds, warm_seconds = measure_medians(3, *trials, warm_up=False)
    yield Speedup("A cold map of 16", cold_seconds, "16 SDK calls, gathered", sdk_seconds)
    yield Speedup("A warm map of 16", warm_seconds, "16 SDK calls, gathered", sdk_seconds)

    def time_first_map():
        runtime.shutdown()
        return make_map_trial(task, SIXTEEN_ITEMS)() + make_trial(runtime.shutdown)()

    first_map_seconds, sdk_seconds = measure_medians(
        3, time_first_map, sdk.make_uncached_trial(address, make_task_arguments(), SIXTEEN_ITEMS), warm_up=False
    )
    yield Speedup(
        "A process's only cold map of 16, with its clean-up", first_map_seconds, "16 SDK calls, gathered", sdk_seconds
    )


def measure_new_file(engine, address, directory):
    # The SDK expands no placeholder in an argument that contains an input's path, so the result is a literal.
    script = "head -c 1 /var/inputs/f > /dev/null; echo 0 > /var/outputs/o"
    files = [directory / "a", directory / "b"]
    for file in files:
        file.write_bytes(os.urandom(1 << 20))
    task = ContainerTask(**make_task_arguments(script, f=File), backend=engine, reuse=True)
    items = [{"n": 0, "f": file} for file in files] * 20
    sdk_item = {"n": 0, "f": flyte.io.File(path=str(files[0]))}
    trials = (
        make_sequential_trial(task, items),
        sdk.make_uncached_trial(address, make_task_arguments(script, f=flyte.io.File), [sdk_item]),
    )
    dunnage_seconds, sdk_seconds = measure_medians(5, *trials)
    return Speedup(
        "A warm call with a new 1 MB file", dunnage_seconds / len(items), "The SDK's call with that file", sdk_seconds
    )


def measure_cache(task, address, directory):
    image_id = task.run(ONE_ITEM[0]).record.image_id
    sdk_trials = [
        sdk.make_cached_trial(address, make_task_arguments(), CACHED_ITEMS, directory, is_concurrent)
        for is_concurrent in (False, True)
    ]
    durations = measure_medians(
        9,
        make_sequential_trial(task, CACHED_ITEMS),
        make_sequential_trial(task.override(image=image_id), CACHED_ITEMS),
        make_map_trial(task, CACHED_ITEMS),
        make_lookup_trial(address, len(CACHED_ITEMS)),
        *sdk_trials,
    )
    by_tag, by_id, mapped, lookup, sdk_seconds, gathered = (seconds / len(CACHED_ITEMS) for seconds in durations)
    yield Speedup("A cache hit, with the image named by a tag", by_tag, "A hit in the SDK's local cache", sdk_seconds)
    yield Speedup("A cache hit, with the image named by a tag", by_tag, "The engine's lookup of the tag alone", lookup)
    yield Speedup("A cache hit, by a digest or an id", by_id, "A hit in the SDK's local cache", sdk_seconds)
    yield Speedup(f"A cache hit in a map of {len(CACHED_ITEMS)}", mapped, "As many SDK hits, gathered", gathered)


def make_lookup_trial(address, request_count):
    client = UnixSocketClient(address.removeprefix("unix://"))

    def look_up_tag():
        assert all(client.get_json(f"/images/{IMAGE}/json") for _ in range(request_count))
        client.close()

    return make_trial(look_up_tag)
