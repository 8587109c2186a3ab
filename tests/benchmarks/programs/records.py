"""Records and coroutines, by amr and by each peer. Rivals print the same answer."""

import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from operator import add, itemgetter

CORES = len(os.sched_getaffinity(0))


def show(counts):
    for key, count in sorted(counts, key=lambda row: (-row[1], row[0])):
        print(f"{key}\t{count}")


def amr_names(path):
    import amr

    show(amr.run(amr.files(path).jsonl().map(lambda p: p["name"]["first"]).frequencies()).items())


@dataclass
class Name:
    first: str


@dataclass
class Person:
    name: Name


def amr_typed_names(path):
    import amr

    show(amr.run(amr.files(path).jsonl(Person).map(lambda p: p.name.first).frequencies()).items())


def dask_names(path):
    import dask.bag
    import orjson

    people = dask.bag.read_text(path, blocksize="16MiB").map(orjson.loads)
    show(people.map(lambda p: p["name"]["first"]).frequencies().compute())


def names_in_range(path, start, size):
    import orjson

    with open(path, "rb") as file:
        file.seek(start)
        first = file.readline() if start else b""
        lines = (file.read(size - len(first)) + file.readline()).splitlines()
    return Counter(orjson.loads(line)["name"]["first"] for line in lines)


def pool_names(path):
    import multiprocessing

    ranges = [(path, start, 8 << 20) for start in range(0, os.path.getsize(path), 8 << 20)]
    total = Counter()
    with multiprocessing.Pool(CORES) as pool:
        for counts in pool.starmap(names_in_range, ranges, 1):
            total.update(counts)
    show(total.items())


def polars_names(path):
    import polars as pl

    people = pl.scan_ndjson(path, schema={"name": pl.Struct({"first": pl.String})})
    show(
        people.group_by(pl.col("name").struct.field("first"))
        .len()
        .collect(engine="streaming")
        .rows()
    )


def duckdb_names(path):
    import duckdb

    people = f"read_ndjson('{path}', columns={{'name': 'STRUCT(first TEXT)'}})"
    show(duckdb.sql(f"SELECT name.first, count(*) FROM {people} GROUP BY 1").fetchall())


def duckdb_sales(path):
    import duckdb

    show(duckdb.sql(f"SELECT customer, sum(amount) FROM read_csv('{path}') GROUP BY 1").fetchall())


def amr_parquet(path):
    import amr

    show(amr.run(amr.files(path).parquet().map(lambda row: row["customer"]).frequencies()).items())


def row_group(number, path):
    from pyarrow.parquet import ParquetFile

    return ParquetFile(path).read_row_group(number).to_pylist()


def dask_parquet(path):
    import dask.bag
    from pyarrow.parquet import ParquetFile

    groups = dask.bag.from_sequence(range(ParquetFile(path).num_row_groups), partition_size=1)
    show(
        groups.map(row_group, path)
        .flatten()
        .map(lambda row: row["customer"])
        .frequencies()
        .compute()
    )


def coroutines(who):
    import asyncio

    import uvloop

    async def work(n):
        await asyncio.sleep(0.001)
        return n

    async def with_retries(n):
        for _ in range(3):
            try:
                return await work(n)
            except Exception:
                await asyncio.sleep(0.1)
        return await work(n)

    async def main():
        numbers = range(300_000)
        if who == "amr":
            import amr

            return await amr.items(numbers).map(work).run(concurrency=500)
        if who == "streamable":
            import streamable

            return [n async for n in streamable.stream(numbers).map(with_retries, concurrency=500)]
        places = asyncio.Semaphore(500)

        async def limited(n):
            async with places:
                return await with_retries(n)

        return await asyncio.gather(*map(limited, numbers))

    async def total():
        print(sum(await main()))

    uvloop.run(total())


def sale(line):
    customer, amount, _ = line.split(",")
    return customer, int(amount)


def amr_keyed(operator, path):
    import amr

    sales = amr.files(path).lines().filter(lambda line: line[1] != "u").map(sale)
    tiers = amr.items(range(100_000)).map(lambda n: (f"c{n}", n % 5))
    flow = {
        "reduce_by_key": lambda: sales.reduce_by_key(add).map(itemgetter(1)),
        "fold_by_key": lambda: sales.fold_by_key(int, add, add).map(itemgetter(1)),
        "group_by_key": lambda: sales.group_by_key().map(lambda group: max(group[1])),
        "join": lambda: sales.join(tiers).map(lambda row: row[1][0] * row[1][1]),
        "sort": lambda: sales.sort(itemgetter(1)).map(itemgetter(1)),
        "distinct": lambda: sales.map(itemgetter(1)).distinct(),
        "top": lambda: sales.map(itemgetter(1)).top(10),
        "csv": lambda: amr.files(path).csv().map(lambda row: int(row["amount"])),
    }[operator]()
    print(amr.run(flow.reduce(add)))


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def regrouped(parts):
    groups = defaultdict(list)
    for part in parts:
        for key, values in part.items():
            groups[key] += values
    return groups


def dask_keyed(operator, path):
    import csv

    import dask.bag

    lines = dask.bag.read_text(path, blocksize="8MiB").filter(lambda line: line[1] != "u")
    sales = lines.map(sale)
    tiers = [(f"c{n}", n % 5) for n in range(100_000)]
    if operator == "sort":  # a bag has no sort: partitions are sorted, and merged by the caller
        runs = sales.map_partitions(sorted, key=itemgetter(1)).compute()
        print(sum(map(itemgetter(1), sorted(runs, key=itemgetter(1)))))
        return
    if operator == "group_by_key":  # its own groupby is several times slower than this
        print(sum(map(max, sales.reduction(grouped, regrouped).compute().values())))
        return
    totals = sales.foldby(0, lambda total, row: total + row[1], 0, add, 0).pluck(1)
    bag = {
        "reduce_by_key": lambda: totals,
        "fold_by_key": lambda: totals,
        "join": lambda: sales.join(tiers, itemgetter(0)).map(lambda row: row[0][1] * row[1][1]),
        "distinct": lambda: sales.pluck(1).distinct(),
        "top": lambda: sales.pluck(1).topk(10),
        "csv": lambda: lines.map_partitions(csv.DictReader, ["customer", "amount", "week"]).map(
            lambda row: int(row["amount"])
        ),
    }[operator]()
    print(bag.sum().compute())


def amr_many_keys():
    import amr

    counts = amr.items(range(10_000_000)).map(lambda n: f"key-{n}").frequencies()
    print(amr.run(counts.map(itemgetter(1)).reduce(add), memory="256MiB"))


def dask_many_keys():
    import dask.bag

    keys = dask.bag.range(10_000_000, npartitions=4 * CORES).map(lambda n: f"key-{n}")
    print(keys.frequencies().pluck(1).sum().compute())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
