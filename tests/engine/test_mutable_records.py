"""Steps and sources that change their records get the for-loop's answer."""

import asyncio
import dataclasses
import io
import itertools
import operator
import threading
from collections import defaultdict, deque
from types import SimpleNamespace
from xml.etree import ElementTree

import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest

import amr
from amr.common.copying import SavedState
from amr.common.read_ahead import Keeper
from tests.support.helpers import Calls, as_step

WHERE = ["worker", "thread", "loop"]


@dataclasses.dataclass(slots=True)
class Slotted:
    cells: list


class Model(pydantic.BaseModel):
    cells: list


class Struct(msgspec.Struct):
    cells: list


class Ordinary:
    def __init__(self, cells):
        self.cells = cells

    async def save(self): ...


def run(flow, where, **options):
    return flow.run(**options, **({"workers": 0} if where == "thread" else {}))


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize("kind", [Slotted, Model, Struct, SimpleNamespace, Ordinary])
async def test_a_retry_sees_its_argument_as_the_first_attempt_did(where, kind):
    def total(row):
        cells, row.cells, result = row.cells, [], 0
        while cells:
            result += int(cells.pop())
        return result

    rows = [kind(cells=["1", "n/a" if n == 2 else "2", "40"]) for n in range(4)]
    totals = await run(amr.items(rows).map(as_step(total, where == "loop")), where, on_error="skip")
    (failure,) = totals.report.failures
    assert (totals, failure.attempts, failure.input.cells) == ([43] * 3, 4, ["1", "n/a", "40"])


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize("size", [10, None])
async def test_good_rows_beside_a_bad_one_are_changed_once(where, size):
    def double(rows):
        for row in rows:
            row["price"] *= 2
        return rows

    rows = [{"price": None if n == 7 else 10} for n in range(10)]
    flow = amr.items(rows).map_batches(as_step(double, where == "loop"), size)
    assert await run(flow, where, on_error="skip") == [{"price": 20}] * 9


@pytest.mark.parametrize("batches", [False, True])
async def test_a_failure_far_into_a_quick_job_is_retried_from_fresh_records(tmp_path, batches):
    count, calls = 150_000, Calls(tmp_path)
    (tmp_path / "in").write_text("".join(f'{{"n": [{n}]}}\n' for n in range(count)))

    def take(row):
        n = row["n"].pop()
        amr.increment("rows")
        if n in (140_000, 140_001) and (calls.note(n) < 3 or n % 2):
            raise ValueError(n)
        return n

    rows = amr.files(tmp_path / "in").jsonl().map(dict)
    flow = rows.map_batches(lambda b: list(map(take, b)), 50) if batches else rows.map(take)
    numbers = await flow.run(on_error="skip")
    assert numbers == [n for n in range(count) if n != 140_001]
    assert [(f.position, f.attempts) for f in numbers.report.failures] == [(140_002, 4)]
    assert (numbers.report.counters["rows"], batches or calls.count(140_001)) == (
        count - 1,
        batches or 4,
    )


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize(
    "make", [lambda: np.arange(3), lambda: pd.Series([0, 1, 2]), lambda: deque([0, 1, 2])]
)
async def test_arrays_are_restored_too(where, make, tmp_path):
    calls = Calls(tmp_path)

    def spoil(values):
        values[0] += 10
        return int(sum(values)) // (calls.note("call") > 1)

    assert await run(amr.items([make()]).map(as_step(spoil, where == "loop")), where) == [13]


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_argument_that_is_used_up_is_not_retried(is_async):
    step = as_step(lambda cells: sum(map(int, cells)), is_async)
    with pytest.raises(amr.JobError, match="invalid literal"):
        await amr.items([iter(["x", "1"])]).map(step)


async def test_a_coroutine_keeps_the_callers_objects_clients_and_shared_state():
    lock, seen, failed = threading.Lock(), [], set()
    rows = [{"n": n, "lock": lock, "seen": seen} for n in range(20)]

    async def step(row):
        row["tries"] = row.get("tries", 0) + 1
        await asyncio.sleep(0.001)
        if row["n"] % 2 and row["n"] not in failed:
            failed.add(row["n"])
            raise ValueError
        row["seen"].append(row["n"])
        return row["lock"]

    async def slowly():
        for row in rows:
            yield row
            await asyncio.sleep(0)

    for source in rows, iter(rows), slowly():
        assert await amr.items(source).map(step) == [lock] * 20
        assert (sorted(seen), [row.pop("tries") for row in rows]) == (list(range(20)), [1] * 20)
        seen.clear()
        failed.clear()


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_first_error_is_the_one_reported(is_async, tmp_path):
    calls = Calls(tmp_path)

    def step(n):
        raise ValueError(f"attempt {calls.note(n)}")

    with pytest.raises(amr.JobError, match=r"attempt 1 \(after 4"):
        await amr.items([1]).map(as_step(step, is_async))


def refilled(_=None):
    row = {"tags": []}
    for n in range(600):
        row["tags"][:] = [n]
        yield n, row


def two_buffers(_=None):
    buffers = [np.zeros(300), np.zeros(300)]
    for n in range(600):
        buffers[n % 2][:] = n
        yield n, {"tags": buffers[n % 2]}


def cleared(_=None):
    xml = "<r>" + "".join(f"<p><b>{n}</b></p>" for n in range(600)) + "</r>"
    for _, element in ElementTree.iterparse(io.StringIO(xml)):
        if element.tag == "p":
            yield element
            element.clear()


def grouped(_=None):
    return itertools.groupby(range(6000), lambda n: n // 10)


def grouped_in_a_dict(_=None):
    return ({"rows": [group]} for _, group in grouped())


def grouped_and_mapped(_=None):
    for key, group in grouped():
        yield key, map(abs, (n for n in group))


def chunked(_=None):
    numbers = iter(range(6000))
    return ((0, itertools.chain([first], itertools.islice(numbers, 9))) for first in numbers)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("place", ["source", "async source", "generator", "async generator"])
@pytest.mark.parametrize(
    ("records", "use"),
    [
        (refilled, lambda pair: pair[1]["tags"][0]),
        (two_buffers, lambda pair: int(pair[1]["tags"][0])),
        (cleared, lambda element: int(element[0].text)),
        (grouped, lambda pair: max(pair[1]) // 10),
        (grouped_in_a_dict, lambda row: max(row["rows"][0]) // 10),
        (grouped_and_mapped, lambda pair: max(pair[1]) // 10),
        (chunked, lambda pair: max(pair[1]) // 10),
    ],
)
async def test_an_iterator_may_reuse_what_it_yields(records, use, place, is_async):
    async def asynchronously(_=None):
        for record in records():
            yield record

    generate = asynchronously if "async" in place else records
    flow = amr.items(generate()) if "source" in place else amr.items([0]).flat_map(generate)
    assert await flow.map(as_step(use, is_async)) == list(range(600))


async def test_a_function_may_return_the_same_list_again():
    buffer = []

    def refill(n):
        buffer[:] = [n, n]
        return buffer

    assert await amr.items(range(300)).flat_map(refill) == sorted([*range(300)] * 2)
    assert await amr.items(range(300)).map(refill).map(max) == list(range(300))


@pytest.mark.parametrize("batches", [False, True])
def test_a_retry_in_a_worker_restores_an_ordinary_object(batches):
    class Order:
        def __init__(self, cents):
            self.price = cents

    def euros(order):
        order.price //= 100
        if order.price > 1000:
            raise ValueError("too large")
        return order.price

    orders = amr.items(list(map(Order, [500] * 2000 + [900_000, 700])))
    flow = orders.map_batches(lambda b: [*map(euros, b)], 4) if batches else orders.map(euros)
    prices = amr.run(flow, on_error="skip")
    assert (prices, prices.report.failed) == ([5] * 2000 + [7], 1)


async def test_reuse_that_cannot_be_undone_is_refused():
    class Row:
        pass

    def objects():
        row = Row()
        for row.n in range(9):
            yield row

    def table_that_changes_late():
        table = [0] * 1000
        for n in range(50):
            table[0] = n // 40
            yield n, table

    async def after_a_wait():
        row = {}
        for n in range(9):
            await asyncio.sleep(0.01)
            row["n"] = n
            yield row

    for flow in (
        amr.items(objects()),
        amr.items(objects()).map(as_step(id, True)),
        amr.items({"row": row} for row in objects()).map(len),
        amr.items((0, row) for row in objects()).map(as_step(len, True)),
        amr.items(table_that_changes_late()).map(len),
        amr.items([0]).flat_map(lambda _: table_that_changes_late()),
        amr.items(after_a_wait()).map(as_step(len, True)),
    ):
        with pytest.raises(amr.JobError, match="yield a new object each time"):
            await flow.run(on_error="skip")


def test_a_table_that_records_share_is_not_copied_for_each():
    table, keeper = dict.fromkeys(range(1000)), Keeper()
    assert [keeper.keep((n, table))[1] is table for n in range(4)] == [False, True, True, True]


async def test_an_iterator_that_rewinds_is_read_once():
    class Rewinds:
        def __iter__(self):
            self.rest = list(range(3000))
            return self

        def __next__(self):
            if not self.rest:
                raise StopIteration
            return self.rest.pop(0)

    assert await amr.items(Rewinds()) == list(range(3000))
    assert await amr.items([0]).flat_map(lambda _: Rewinds()) == list(range(3000))


async def test_each_joined_record_has_objects_of_its_own():
    def merge(joined):
        left, right = joined[1]
        right["seen"] += left
        left.clear()
        return right["seen"]

    lefts = amr.items([(0, [n]) for n in range(3)])
    joined = lefts.join(amr.items([(0, defaultdict(list)), (0, {"seen": [9]})]))
    assert await joined.map(merge) == [s for n in range(3) for s in ([n], [9, n])]


async def test_a_step_in_this_process_leaves_the_callers_input_alone():
    pairs = [(n % 7, [n]) for n in range(70)]
    flow = amr.items(pairs).reduce_by_key(operator.iadd)
    assert await flow.run(workers=0) == await flow.run(workers=0) == await flow
    assert pairs == [(n % 7, [n]) for n in range(70)]


async def test_a_client_in_a_record_is_not_rolled_back():
    class Service:
        calls = 0

        async def ask(self):
            self.calls += 1
            return 1 / (self.calls - 1)

    async def step(row):
        return await row["service"].ask()

    assert await amr.items([{"service": Service()}]).map(step) == [1]


@pytest.mark.parametrize("make", [list, np.zeros(999).copy])
async def test_a_map_that_refills_one_object(make):
    buffer = make()

    def refill(n):
        buffer[:1] = [n]
        return n, buffer

    assert await amr.items(range(300)).map(refill).map(lambda p: p[1][0]) == list(range(300))
    with pytest.raises(amr.JobError, match="Return a new one"):
        await amr.items(range(3)).map(as_step(refill, True))


def test_an_instance_is_saved_with_its_parts_and_not_its_neighbours():
    class Part:
        pass

    first, second, part = Ordinary([]), Ordinary([]), Part()
    first.cells += [second, part]
    saved = SavedState(first).states
    assert (id(part) in saved, id(second) in saved) == (True, False)


async def test_a_map_may_refill_what_its_one_result_holds():
    row = {"cells": []}

    def refill(n):
        row["cells"][:] = [n]
        return row

    assert await amr.items(range(300)).map(refill) == [{"cells": [n]} for n in range(300)]
