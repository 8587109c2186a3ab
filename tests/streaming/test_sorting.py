"""The NumPy partitioners and comparators, against the same rules written record by record."""

import functools
import random
import re
from decimal import Decimal

import pytest

import amr
from amr.streaming import key_fields

PARTITIONER = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARATOR = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"


def fold(seed, data):
    for byte in data:
        seed = (31 * seed + (byte ^ 128) - 128) % 2**32
    return seed


def extract(key, wanted):
    fields = key.split(b"\t")
    starts = [sum(len(field) + 1 for field in fields[:n]) for n in range(len(fields))]
    if wanted.first_field > len(fields):
        return None
    begin, end = starts[wanted.first_field - 1] + wanted.first_char - 1, len(key)
    if 0 < wanted.last_field <= len(fields):
        end = starts[wanted.last_field - 1] + (
            wanted.last_char or len(fields[wanted.last_field - 1])
        )
    return key[begin:end] if begin < len(key) else None


def as_number(text):
    if match := re.match(rb"-?(\d+\.?\d*|\.\d+)", text):
        return Decimal(match[0].decode()), 48
    return 0, int.from_bytes(text[:1], signed=True)


def compare(ranges, a, b):
    for wanted in ranges:
        texts = extract(a[0], wanted), extract(b[0], wanted)
        x, y = (() if t is None else (as_number(t) if wanted.numeric else t,) for t in texts)
        if x != y:
            return (1 if x > y else -1) * (-1 if wanted.reverse else 1)
    return 0 if ranges else (a[0] > b[0]) - (a[0] < b[0])


def random_field(chance, kind):
    if kind == "word":
        stem = chance.choice([b"", b"", b"seven77", b"x" * 200])
        return stem + bytes(chance.choices(b"ab\0\xff\xc3\xa9", k=chance.randint(0, 3)))
    if kind == "few":
        return chance.choice([b"a", b"b", b"c" * 70])
    numbers = [b"%d" % chance.randint(-30, 300), b"%.1f" % chance.uniform(-9, 9), b"007"]
    return chance.choice(numbers + [b"1e3", b"", b" 6", b"abc", b"9" * 20] * (kind == "odd"))


@pytest.mark.parametrize("seed", range(20))
async def test_parts_hold_the_right_records_in_a_stable_order(seed, tmp_path):
    chance = random.Random(seed)
    kinds, key_size = chance.choices(["word", "few", "number", "odd"], k=3), chance.randint(1, 3)
    rows = [[random_field(chance, kind) for kind in kinds] for _ in range(chance.choice([5, 6000]))]
    rows = [row[: chance.choice([3, 3, 3, 1])] if seed % 3 else row[:1] for row in rows]
    sort_by = chance.choice(
        ["", "-r", "-k2,2n -k1,1r", "-n -k1,1 -k 3", "-k1.2,2.1 -k2nr", "-k1,1"]
    )
    partition_by, reducers = chance.choice([None, "-k1,1", "-k2,2 -k1.2,1.3"]), chance.randint(1, 4)
    (tmp_path / "in").write_bytes(b"".join(b"\t".join(row) + b"\n" for row in rows))
    await amr.run_streaming(
        tmp_path / "in",
        tmp_path / "out",
        mapper="cat",
        reducers=reducers,
        partitioner=partition_by and PARTITIONER,
        settings={
            "stream.num.map.output.key.fields": key_size,
            "mapred.text.key.partitioner.options": partition_by or "",
            "mapred.output.key.comparator.class": COMPARATOR,
            "mapred.text.key.comparator.options": sort_by,
        },
        **chance.choice([{}, {"memory": 1000}]),
    )
    records = [(b"\t".join(row[:key_size]), b"\t".join(row[key_size:])) for row in rows]
    records.sort(key=functools.cmp_to_key(functools.partial(compare, key_fields.parse(sort_by))))
    expected = [[] for _ in range(reducers)]
    for key, value in records:
        clean = key.decode(errors="replace").encode()
        pieces = [extract(clean, wanted) or b"" for wanted in key_fields.parse(partition_by or "")]
        hashed = fold(0, b"".join(pieces)) if partition_by else fold(1, key)
        expected[(hashed & 0x7FFFFFFF) % reducers].append(key + b"\t" + value)
    assert [p.read_bytes().splitlines() for p in sorted(tmp_path.glob("out/part-*"))] == expected


async def test_the_order_that_hadoop_gives_odd_numbers(tmp_path):
    order = ["-1", " 6", "+5", "0", "abc", "1e3", "2.5", "2.6", "3", "007", "12x"]
    (tmp_path / "in").write_text("\n".join(reversed(order)))
    settings = {
        "mapred.output.key.comparator.class": COMPARATOR,
        "mapred.text.key.comparator.options": "-n",
    }
    await amr.run_streaming(tmp_path / "in", tmp_path / "out", mapper="cat", settings=settings)
    assert (tmp_path / "out" / "part-00000").read_text().split("\t\n") == [*order, ""]
