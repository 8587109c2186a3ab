"""The most common first names in JSON Lines, three ways: eager, lazy, and as a flow.

python examples/first_names.py [PEOPLE.jsonl]
"""

import json
import random
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import amr


def eager(path: Path) -> Counter[str]:
    people = [json.loads(line) for line in path.read_text().splitlines()]
    return Counter([person["name"]["first"] for person in people])


def lazy(path: Path) -> Counter[str]:
    with path.open() as lines:
        return Counter(json.loads(line)["name"]["first"] for line in lines)


def flow(path: Path) -> Counter[str]:
    return amr.run(amr.files(path).jsonl().map(lambda p: p["name"]["first"]).frequencies())


def invent_people(path: Path) -> Path:
    names = random.Random(1).choices(["Ada", "Bo", "Chi", "Dev"], [4, 3, 2, 1], k=100_000)
    people = ({"name": {"first": name, "last": "Doe"}, "id": n} for n, name in enumerate(names))
    path.write_text("".join(json.dumps(person) + "\n" for person in people))
    return path


with tempfile.TemporaryDirectory() as folder:
    path = Path(sys.argv[1]) if sys.argv[1:] else invent_people(Path(folder, "people.jsonl"))
    results = []
    for way in (eager, lazy, flow):
        started = time.perf_counter()
        results.append(way(path))
        seconds = time.perf_counter() - started
        tracemalloc.start()  # on a second run, because tracing is slow
        way(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{way.__name__:6}{seconds:6.2f} s{peak / 1e6:8.1f} MB in this process")

print("They agree:", results[0] == results[1] == results[2], results[2].most_common(3))
