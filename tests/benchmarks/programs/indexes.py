"""Positional indexes, by each peer."""

import pickle
import re
import sqlite3
import sys
from pathlib import Path


def fts5(folder, output):
    database = sqlite3.connect(output)
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE VIRTUAL TABLE t USING fts5(body, content='');"
        "INSERT INTO t (t, rank) VALUES ('hashsize', 64000000)"
    )
    with database:
        texts = ([path.read_text()] for path in sorted(Path(folder).iterdir()))
        database.executemany("INSERT INTO t VALUES (?)", texts)


def invert(paths):
    index = {}
    for path in paths:
        positions = {}
        for position, word in enumerate(re.findall(r"\w+", path.read_text().lower())):
            positions.setdefault(word, []).append(position)
        for word, found in positions.items():
            index.setdefault(word, []).append((path.name, found))
    return index


def merge(indexes):
    merged = {}
    for index in indexes:
        for word, postings in index.items():
            merged.setdefault(word, []).extend(postings)
    return merged


def dask_bag(folder, output):
    import dask.bag

    paths = dask.bag.from_sequence(sorted(Path(folder).iterdir()), npartitions=8)
    Path(output).write_bytes(pickle.dumps(paths.reduction(invert, merge).compute()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
