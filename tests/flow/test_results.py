import asyncio
import dataclasses
import datetime as dt
import enum
import functools
import gzip
import json
import operator
import os
import resource
import stat
import uuid
from collections import Counter, namedtuple
from decimal import Decimal
from fractions import Fraction

import pytest

import amr
from tests.support.helpers import output_of, script


async def test_keys_group_as_in_a_dict_on_any_number_of_workers():
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: object

    colour, pair = enum.Enum("Colour", "RED"), namedtuple("Pair", "a b")
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
    keys = [
        *(1, 1.0, True, Decimal(1), Fraction(1), "1", b"1", None, "\ud800", ("a", None), ()),
        *(pair("a", None), frozenset({"a", 1}), frozenset({1.0, "a"}), Point(None), colour.RED),
        *(noon, noon.astimezone(dt.timezone(dt.timedelta(hours=9))), noon.date(), uuid.UUID(int=5)),
    ] * 30
    counts = await amr.items(keys).map(lambda key: key).frequencies().run(workers=7)
    assert counts == Counter(keys)


@pytest.mark.parametrize("bad", [[1], {"a": 1}, float("nan"), (1, float("nan")), object()])
@pytest.mark.parametrize("size", [0, 5000])
async def test_a_bad_key_is_blamed_alone_at_every_size(bad, size):
    flow = amr.items([*range(size), bad]).frequencies()
    with pytest.raises(amr.JobError, match="cannot be a key"):
        await flow
    counts = await flow.run(on_error="skip")
    assert len(counts) == size
    assert [failure.position for failure in counts.report.failures] == [size]


async def test_a_two_letter_string_is_not_a_pair():
    with pytest.raises(amr.JobError, match=r"takes \(key, value\) pairs, not 'ab'"):
        await amr.items(["ab"]).group_by_key()


async def test_each_key_folds_into_a_start_value_of_its_own():
    pairs = amr.items([("a", 1), ("b", 2)])
    assert await pairs.fold_by_key(list, lambda a, v: a.append(v) or a) == {"a": [1], "b": [2]}


async def test_a_fold_step_is_never_used_to_merge():
    pairs = amr.items(range(20)).map(lambda n: ("k", n))
    assert await pairs.fold_by_key(int, lambda count, _: count + 1) == {"k": 20}


async def test_a_flow_runs_again_and_twice_at_once():
    flow = amr.items(range(50)).map(lambda n: amr.increment("seen") or n % 3).frequencies()
    results = [await flow, await flow, *await asyncio.gather(flow.run(), flow.run())]
    assert results == [{0: 17, 1: 17, 2: 16}] * 4
    assert [result.report.counters for result in results] == [{"seen": 50}] * 4


async def test_a_one_shot_iterator_is_read_once():
    flow = amr.items(iter([1, 2]))
    assert await flow == [1, 2]
    with pytest.raises(amr.JobError, match="one-shot"):
        await flow


async def test_nothing_to_do(tmp_path):
    (tmp_path / "empty.txt").touch()
    empty = amr.files(tmp_path / "empty.txt")
    assert await amr.urls([]).words().frequencies() == {}
    assert await empty.words().frequencies() == {}
    assert await (empty.lines() + empty.csv() + empty.jsonl()).sort() == []
    assert await amr.items([1]).filter(lambda _: False).distinct() == []
    with pytest.raises(amr.JobError, match="no records"):
        await amr.items([]).reduce(operator.add)


async def test_a_counter_is_most_common_first_with_ties_by_key():
    flow = amr.items([10, 9, "b", "b", None, None, 2]).frequencies()
    assert list((await flow).items()) == [("b", 2), (None, 2), (2, 1), (9, 1), (10, 1)]
    assert await amr.items("c b a b".split()).frequencies().top(2) == [("b", 2), ("a", 1)]  # noqa: SIM905


async def test_every_kind_of_callable():
    class Doubler:
        def __call__(self, n):
            return 2 * n

    class Waiter:
        async def __call__(self, n):
            return n + 1

    def twice(n):
        yield from (n, n)

    async def with_next(n):
        yield n
        yield n + 1

    async def add(a, b):
        return a + b

    async def source():
        for n in (1, 2):
            yield n

    flow = amr.items(source()).map(Doubler()).map(Waiter()).flat_map(twice).flat_map(with_next)
    assert (
        await flow.map(functools.partial(add, 10)).map(str) == ["13", "14"] * 2 + ["15", "16"] * 2
    )


async def test_map_reduce_with_coroutines_and_a_combiner():
    async def mapper(n):
        return {n % 2: n}

    async def reducer(key, values):
        return sum(values)

    assert await amr.map_reduce(range(10), mapper, reducer, operator.add) == {0: 20, 1: 25}


@pytest.mark.parametrize("is_async", [False, True])
async def test_map_batches_fills_batches_and_blames_one_record(is_async):
    def sizes(batch):
        return [len(batch) // (n - 13) * 0 + len(batch) for n in batch]

    async def awaited(batch):
        return sizes(batch)

    flow = amr.items(range(25)).map_batches(awaited if is_async else sizes, size=10)
    result = await flow.run(on_error="skip", retries=0)
    assert result == [10] * 10 + [1] * 9 + [5] * 5
    assert [failure.input for failure in result.report.failures] == [13]


async def test_def_runs_in_a_worker_and_async_def_here():
    async def here(_):
        return os.getpid()

    assert await amr.items([1]).map(here) == [os.getpid()]
    assert await amr.items([1]).map(lambda _: os.getpid()) != [os.getpid()]
    assert await amr.items([1]).map(lambda _: os.getpid()).run(workers=0) == [os.getpid()]


async def test_workers_follow_the_callers_folder_and_environment(tmp_path, monkeypatch):
    flow = amr.items([1]).map(lambda _: (os.getcwd(), os.environ.get("COLOUR")))
    await flow
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "red")
    assert await flow == [(str(tmp_path), "red")]


async def test_instances_come_home_without_changing_their_class():
    @dataclasses.dataclass
    class Box:
        n: int

        def size(self):
            return self.n

    method = Box.size
    assert await amr.items([1]).map(Box) == [Box(1)]
    assert Box.size is method


async def test_misuse_says_what_to_write():
    lock = __import__("threading").Lock()
    for flow in (
        amr.items([]).map(lambda n: lock),
        amr.items([1]).map(lambda n: asyncio.sleep(0)),
        amr.items([1]).filter(lambda n: asyncio.sleep(0)),
        amr.map_reduce([1], lambda n: asyncio.sleep(0), max),
    ):
        with pytest.raises(amr.JobError, match="async def"):
            await flow.run(on_error="skip")
    with pytest.raises(RuntimeError, match="await flow"):
        amr.run(amr.items([]))
    with pytest.raises(TypeError, match="not an option"):
        await amr.items([]).run(retry=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f: f.map(3), "takes a function"),
        (lambda f: f.map(lambda n: (yield n)), "use flat_map"),
        (lambda f: f.fold_by_key(0, max), "takes a factory"),
        (lambda f: f.reduce_by_key(asyncio.sleep), "takes a plain function"),
        (lambda f: f + [1], "joins two flows"),  # noqa: RUF005
        (lambda f: f.top(-1), "at least 0"),
        (lambda f: amr.items("text"), r"write \[value\]"),
        (lambda f: amr.files("a", encoding="nope"), "encoding must be"),
        (list, "await flow"),
    ],
)
def test_misuse_fails_as_the_plan_is_built(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(amr.items([]))


async def test_spilling_is_exact_private_and_cleaned_up(scratch):
    pairs = amr.items(range(40_000)).map(lambda n: ("hot" if n % 2 else f"k{n}", n))
    async with amr.Runtime(memory="512KiB") as runtime:
        async with runtime.stream(pairs.group_by_key()) as rows:
            groups = dict([await anext(rows)])
            modes = {stat.S_IMODE(path.stat().st_mode) for path in scratch.glob("*")}
            groups.update([row async for row in rows])
        assert [path for path in scratch.rglob("*") if path.is_file()] == []
        assert await runtime.run(pairs.map(lambda p: p[0]).distinct()) == list(
            dict.fromkeys("hot" if n % 2 else f"k{n}" for n in range(40_000))
        )
        assert await runtime.run(pairs.sort(lambda p: p[1] % 3).map(lambda p: p[1])) == sorted(
            range(40_000), key=lambda n: n % 3
        )
    assert modes == {0o700}
    assert rows.report.bytes_spilled > 0
    assert groups.pop("hot") == list(range(1, 40_000, 2))
    assert groups == {f"k{n}": [n] for n in range(0, 40_000, 2)}
    assert not list(scratch.iterdir())


async def test_one_call_may_yield_more_than_fits_in_memory():
    flow = amr.items([1]).flat_map(lambda _: (n % 7 for n in range(700_000))).frequencies()
    assert await flow.run(memory="1MiB") == dict.fromkeys(range(7), 100_000)


def test_a_full_disk_is_a_clear_error(tmp_path, scratch):
    source = """
        import amr
        try:
            large = amr.items(range(50)).map(lambda n: (n, b"x" * 500_000))
            amr.run(large.group_by_key(), memory=1000)
        except amr.JobError as error:
            print(error)
    """

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    said = output_of(script(tmp_path, source), preexec_fn=small_files)
    assert "the disk is full" in said
    assert "TMPDIR" in said
    assert not list(scratch.iterdir())


ROWS = [{"name": "=1+1", "n": -2}, {"n": 3, "name": 'a,"b"\rc'}]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("out.csv", b'name,n\n\'=1+1,-2\n"a,""b""\rc",3\n'),
        ("out.tsv", b'name\tn\n\'=1+1\t-2\n"a,""b""\rc"\t3\n'),
        ("out.txt", "".join(f"{row}\n" for row in ROWS).encode()),
    ],
)
async def test_write_picks_the_format_by_suffix(tmp_path, name, expected):
    report = await amr.items(ROWS).write(tmp_path / name)
    assert (tmp_path / name).read_bytes() == expected
    assert report.done == 2


@pytest.mark.parametrize("packing", ["", ".gz", ".bz2", ".xz", ".zst"])
async def test_what_is_written_reads_back(tmp_path, packing):
    await amr.items(ROWS).write(path := tmp_path / f"out.jsonl{packing}")
    assert await amr.files(path).jsonl() == ROWS
    assert path.read_bytes().startswith(b"{") == (not packing)


async def test_a_failed_write_leaves_the_old_file(tmp_path):
    await amr.items([1]).write(path := tmp_path / "out.json.gz")
    with pytest.raises(amr.JobError):
        await amr.items(range(99, -1, -1)).map(lambda n: 1 // n).write(path)
    assert json.loads(gzip.decompress(path.read_bytes())) == [1]
    assert os.listdir(tmp_path) == ["out.json.gz"]
    with pytest.raises(ValueError, match="suffix"):
        await amr.items([1]).write(tmp_path / "out.xlsx")
