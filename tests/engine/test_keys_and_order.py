"""Awkward keys and orders: equal keys meet, and every record comes out once or is named."""

import dataclasses
import datetime as dt
import enum
import functools
import itertools
import math
import os
import random
import time
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

import amr
from amr.engine.reducers import sorting
from amr.engine.reducers.keys import stable_hash
from amr.engine.task.chunks import Chunk
from amr.engine.task.finishing import Finish, Reduction
from amr.engine.task.program import Program, TaskInput
from amr.engine.task.reducer import Collect
from amr.engine.task.task import Allotment, Task, TaskSettings
from tests.support.helpers import Calls, wait_until

YORK = ZoneInfo("America/New_York")
REPEATED = dt.datetime(2025, 11, 2, 1, tzinfo=YORK)


class Small(enum.IntEnum):
    ONE = 1


class Name(str):
    pass


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


class Money(Decimal):
    def __hash__(self):
        return hash(str(self))


@dataclasses.dataclass(frozen=True)
class ById:
    id: int
    note: str

    def __eq__(self, other):
        return self.id == other.id

    def __hash__(self):
        return self.id


@dataclasses.dataclass(frozen=True)
class Noted:
    id: int
    note: str = dataclasses.field(compare=False)


@pytest.mark.parametrize(
    "equal",
    [
        [REPEATED, REPEATED.replace(fold=1), pd.Timestamp(REPEATED)],
        [(t := dt.datetime(2025, 3, 9, 2, 30, tzinfo=YORK)), t.replace(fold=1)],
        [
            (t := dt.datetime(2025, 6, 1, tzinfo=YORK)),
            t.astimezone(dt.UTC),
            t.astimezone(tz.gettz("CET")),
        ],
        [
            dt.time(12, tzinfo=dt.UTC),
            dt.time(12, 0, 30, tzinfo=dt.timezone(dt.timedelta(seconds=30))),
        ],
        [1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j, Small.ONE, np.int8(1), np.float32(1)],
        [0.5, Decimal("0.5"), Fraction(1, 2)],
        ["a", Name("a"), np.str_("a")],
        [Noted(1, "a"), Noted(1.0, "b")],
        [dt.timedelta(hours=1), pd.Timedelta(hours=1)],
    ],
)
def test_equal_keys_hash_alike(equal):
    assert len(set(map(stable_hash, equal))) == 1


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        (Caseless("a"), "its own `__eq__`"),
        ((1, ById(1, "")), "its own `__eq__`"),
        (Money(1), "its own `__eq__`"),
        (Decimal("sNaN"), "does not equal itself"),
        (pd.NaT, "does not equal itself"),
        (REPEATED.replace(tzinfo=tz.gettz("America/New_York")), "clocks change"),
    ],
)
def test_other_keys_are_refused_by_name(key, reason):
    with pytest.raises(amr.InputError, match=reason):
        stable_hash(key)


def test_local_hours_across_a_clock_change():
    def hour(second):
        return dt.datetime.fromtimestamp(second, YORK).replace(minute=0, second=0)

    seconds = range(int(REPEATED.timestamp()) - 3600, int(REPEATED.timestamp()) + 3 * 3600)
    assert amr.run(amr.items(seconds).map(hour).frequencies()) == Counter(map(hour, seconds))


@pytest.mark.parametrize("wrap", [float, Decimal, lambda x: (x, "more")])
def test_a_record_that_sorts_by_nan_is_named_and_the_rest_are_in_order(wrap):
    chance = random.Random(1)
    rows = [(n, math.nan if chance.random() < 0.01 else chance.random()) for n in range(5000)]
    good = sorted((row for row in rows if not math.isnan(row[1])), key=lambda row: row[1])
    result = amr.run(amr.items(rows).sort(lambda row: wrap(row[1])), on_error="skip")
    assert (result, result.report.failed) == (good, len(rows) - len(good))
    top = amr.run(amr.items(rows).top(3, lambda row: wrap(row[1])), on_error="skip")
    assert top == good[:-4:-1]


@pytest.mark.parametrize("memory", ["200KiB", "1GiB"])
def test_a_partial_order_gives_each_record_once(memory):
    chance = random.Random(2)
    rows = [(n, frozenset(chance.sample(range(6), chance.randrange(5)))) for n in range(20_000)]
    result = amr.run(amr.items(rows).sort(lambda row: row[1]), memory=memory)
    assert sorted(result) == rows


def test_a_sort_that_loses_a_record_is_an_internal_error(monkeypatch):
    rows_of = sorting._RunCursor.rows_of
    monkeypatch.setattr(sorting._RunCursor, "rows_of", lambda *a: [p[1:] for p in rows_of(*a)])
    with pytest.raises(amr.JobError, match="internal error: a sort gave 1 fewer"):
        amr.run(amr.items([1]).sort(), workers=0, on_error="skip")


def test_a_key_that_is_split_is_an_internal_error(monkeypatch):
    homes = itertools.count()
    monkeypatch.setattr(
        "amr.engine.reducers.hashed.stable_hashes", lambda keys: [next(homes) for _ in keys]
    )
    with pytest.raises(amr.JobError, match="internal error: a key came out"):
        amr.run(amr.items([("a", 1), ("a", 2)]).group_by_key(), workers=0)


@pytest.mark.parametrize("count", [60, 30_000])
@pytest.mark.parametrize("shuffle", ["distinct", "sort"])
def test_a_slow_step_after_a_shuffle_is_shared_out(tmp_path, shuffle, count):
    calls, slow = Calls(tmp_path), range(count // 3, count // 3 + 40)

    def send(n):
        if n in slow or count == 60:
            time.sleep(0.01)
        if n in slow and calls.note(n) == 1 and n == slow[-1]:
            os._exit(1)
        return n

    flow = getattr(amr.items(range(count)), shuffle)().map(send)
    assert amr.run(flow) == list(range(count))
    assert count > 60 or len(calls.all()) < 60


def test_slow_calls_after_a_shuffle_use_every_worker(tmp_path):
    calls = Calls(tmp_path)

    def meet(group):
        calls.note("here")
        wait_until(lambda: calls.count("here") == 2)

    assert len(amr.run(amr.items([(1, 1), (2, 2)]).group_by_key().map(meet), workers=2)) == 2


def test_a_large_share_is_deferred_once_its_step_proves_slow():
    def slowly(chunks, task):
        for chunk in chunks:
            time.sleep(0.06)
            yield chunk

    reducer, settings = sorting.Sort(keyed=False), TaskSettings(1 << 24)
    task = Task(settings, Allotment(), [0, 0, 0])
    ((_, run),) = reducer.combine(iter([Chunk(range(2000), None)]), task)
    share = Reduction(0, 1, 1 << 20, [run], sorting.Share(0, 1))
    program = Program((Finish(reducer, True), slowly), Collect(), settings)
    result = program(TaskInput([share], Allotment()), [0, 0, 0])
    ((spans, ((_, done),)),), (deferred,) = result.outputs, result.deferred
    assert (spans, deferred.span, result.rows_owed) == ([(0, 0.5)], (0.5, 1), 0)
    assert (list(done), sum(deferred.counts)) == ([[0]], 1999)


def test_a_comparison_function_can_be_the_key():
    key, rows = functools.cmp_to_key(lambda a, b: b % 7 - a % 7), range(500)
    assert amr.run(amr.items(rows).sort(key)) == sorted(rows, key=key)
    assert amr.run(amr.items(rows).top(3, key)) == sorted(rows, key=key, reverse=True)[:3]
