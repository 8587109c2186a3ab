"""Positional indexes, by each peer."""

import pickle
import re
import sqlite3
import sys
from array import array
from collections import defaultdict
from pathlib import Path


def fts5(folder, output):
    database = sqlite3.connect(output)
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE VIRTUAL TABLE t USING fts5(body);"
        "INSERT INTO t (t, rank) VALUES ('hashsize', 64000000)"
    )
    with database:
        texts = ([path.read_text()] for path in sorted(Path(folder).iterdir()))
        database.executemany("INSERT INTO t VALUES (?)", texts)


def invert(documents):
    """Packed, since pickling lists of numbers would take most of the time."""
    index = defaultdict(list)
    for number, path in documents:
        positions = defaultdict(list)
        for position, word in enumerate(re.findall(r"\w+", path.read_text().lower())):
            positions[word].append(position)
        for word, found in positions.items():
            index[word] += number, len(found), *found
    return {word: array("I", numbers).tobytes() for word, numbers in index.items()}


def merge(indexes):
    merged = defaultdict(bytes)
    for index in indexes:
        for word, postings in index.items():
            merged[word] += postings
    return merged


def dask_bag(folder, output):
    import dask.bag

    paths = dask.bag.from_sequence(enumerate(sorted(Path(folder).iterdir())), npartitions=8)
    Path(output).write_bytes(pickle.dumps(paths.reduction(invert, merge).compute()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
