"""The plan of a random graph after random edits, against the run that follows it."""

import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

from dunnage_cache.store import ResultStore
from tests.plan.conftest import run_plan, run_script, snapshot_files
from tests.support import write_file

SEED = int(os.environ.get("DUNNAGE_TEST_SEED", "1"))
GRAPH_COUNT = 10
GRAPH_SIZE = 6
ROUND_COUNT = 2


def generate_nodes(generator):
    """Return the nodes of several independent graphs, in topological order."""
    nodes = []
    for index in range(GRAPH_COUNT * GRAPH_SIZE):
        candidates = range(index - index % GRAPH_SIZE, index)
        nodes.append(
            {
                "name": f"node{index}",
                "parents": generator.sample(candidates, min(len(candidates), generator.randint(0, 2))),
                "kind": generator.choice(["plain", "temporary", "temporary", "published"]),
                "link": generator.choice(["list", "list", "gather", "then"]),
                "is_cached": generator.random() > 0.04,
                "is_constant": generator.random() < 0.3,
                "parameter": 0,
                "version": 0,
            }
        )
        write_file(f"inputs/node{index}", "0")
    return nodes


def apply_random_edit(generator, node, home):
    match generator.choice(["version", "parameter", "content", "mtime", "unpublish", "evict"]):
        case "version" | "parameter" as field:
            node[field] = generator.randrange(3)
        case "content":
            write_file(f"inputs/{node['name']}", str(generator.randrange(3)))
        case "mtime":
            os.utime(f"inputs/{node['name']}", (1, 1))
        case "unpublish":
            Path(f"results/{node['name']}.txt").unlink(missing_ok=True)
        case "evict":
            evict_output(node, home)


def evict_output(node, home):
    store = ResultStore(home)
    for name in store.list_object_names():
        if Path(store.get_object_path(name)).read_text().startswith(f"{node['name']}\n"):
            store.delete_object(name)


def run_and_list_executed(nodes):
    write_file("graph.json", json.dumps(nodes))
    write_file("executed.log", "")
    run_script()
    return set(Path("executed.log").read_text().split())


def test_plan_agrees_with_following_run(home):
    generator, totals = random.Random(SEED), Counter()
    shutil.copy(Path(__file__).with_name("random_pipeline.py"), "pipeline.py")
    nodes = generate_nodes(generator)
    assert len(run_and_list_executed(nodes)) == len(nodes)
    for _ in range(ROUND_COUNT):
        for node in generator.sample(nodes, len(nodes) // 3):
            apply_random_edit(generator, node, home)
        write_file("graph.json", json.dumps(nodes))
        files = snapshot_files()
        result = run_plan()
        assert (result.exit_code, snapshot_files()) == (0, files), result.stderr
        lines = {line["task"]: line for line in result.json_lines}
        assert len(lines) == len(result.json_lines)
        executed = run_and_list_executed(nodes)

        unknown = set()  # the nodes whose results the plan does not have
        for index, node in enumerate(nodes):
            line = lines.get(node["name"], {"status": "omitted", "reason": None})
            status, is_regenerated = line["status"], "Temporary or evicted" in (line["reason"] or "")
            totals[status, is_regenerated] += 1
            if unknown.intersection(node["parents"]):
                assert status == ("omitted" if node["link"] == "then" else "pending"), node
                unknown.add(index)
            elif status == "run":
                assert node["name"] in executed and line["reason"], node
                unknown.update(() if is_regenerated else [index])
            elif status == "pending":
                assert is_regenerated, node
            else:
                assert status == "cached" and node["name"] not in executed, node
    assert {("cached", False), ("run", False), ("run", True), ("pending", False)} <= totals.keys()
