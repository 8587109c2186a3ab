"""Random flows, settings and failures, against a sequential interpreter."""

import asyncio
import datetime as dt
import functools
import inspect
import operator
import os
import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

import amr
from amr.engine.loop import inbox
from tests.support.helpers import Calls, as_step


def by_key(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def batches(values, size):
    return [values[at : at + size] for at in range(0, len(values), size)]


def wrap_batch(function, chance):
    return as_step(function, is_async=chance.random() < 0.5)


def drained(row):
    letters = row.pop("letters")
    return "".join(letters.pop(0) for _ in range(len(letters)))


def awkward_key(value):
    """Equal keys of several types, and times in an hour that comes twice."""
    total = sum(map(ord, value))
    hour = dt.datetime(
        2025, 11, 2, total % 3, tzinfo=ZoneInfo("America/New_York"), fold=len(value) % 2
    )
    return hour if total % 2 else [int, float, Decimal, Fraction][len(value) % 4](total % 5)


def flaky(function, chance, calls):
    """Raises, or kills its worker, the first time that it sees some values."""
    salt, may_kill, parent = chance.random(), chance.random() < 0.15, os.getpid()

    def step(value):
        roll = random.Random(f"{salt}{value}").random()
        if roll < 0.02 and calls.note(f"{salt}{value}") == 1:
            amr.increment("failed attempts")
            if may_kill and roll < 0.004 and os.getpid() != parent:
                os._exit(1)
            raise ValueError("flaky")
        return function(value)

    async def coroutine(value):
        await asyncio.sleep(random.Random(value).choice([0, 0, 0, 0.001, 0.03]))
        return step(value)

    return coroutine if chance.random() < 0.3 else step


def grow(flow, values, chance, calls):
    """One more operator, on a flow of strings and on the list that it should give."""

    def wrap(function):
        return flaky(function, chance, calls)

    keys = chance.choice([3, 40, 5000])

    def pair(value):
        number = sum(map(ord, value)) * 31 % keys
        return [number, str(number), (None, number)][number % 3], value[:6]

    def settle(pairs, expected):
        show = lambda row: f"{row[0]}={row[1]}"  # noqa: E731
        return pairs.map(show).sort(), sorted(map(show, expected))

    pairs, groups = flow.map(wrap(pair)), by_key(map(pair, values))
    match chance.choice(range(28)):
        case 0:
            return flow.map(wrap(lambda v: v[::-1])), [v[::-1] for v in values]
        case 1:
            return flow.filter(wrap(lambda v: "1" not in v)), [v for v in values if "1" not in v]
        case 2:
            spread = lambda v: [v[:n] for n in range(1, ord(v[-1]) % 4)]  # noqa: E731
            return flow.flat_map(wrap(spread)), [piece for v in values for piece in spread(v)]
        case 3:
            size = chance.choice([None, 1, 7])
            return flow.map_batches(lambda b: [v + "b" for v in b], size), [v + "b" for v in values]
        case 4:
            return flow + amr.items(["p", "q"]), [*values, "p", "q"]
        case 5:
            return flow.distinct(), list(dict.fromkeys(values))
        case 6:
            return flow.sort(wrap(lambda v: v[-1])), sorted(values, key=lambda v: v[-1])
        case 7:
            return flow.top(50, len), sorted(values, key=len, reverse=True)[:50]
        case 8:
            return settle(flow.frequencies(), Counter(values).items())
        case 9:
            return settle(
                pairs.reduce_by_key(operator.add), ((k, "".join(v)) for k, v in groups.items())
            )
        case 10:
            merge = chance.choice([None, operator.add])
            folded = pairs.fold_by_key(list, lambda seen, v: seen.append(v) or seen, merge)
            return settle(folded, groups.items())
        case 11:
            return settle(pairs.group_by_key(), groups.items())
        case 12:
            right = [pair(str(n)) for n in range(12)]
            joined = {
                k: [(a, b) for a in v for b in by_key(right).get(k, ())] for k, v in groups.items()
            }
            expected = ((k, v) for k, v in joined.items() if v)
            return settle(pairs.join(amr.items(right)).group_by_key(), expected)
        case 13:  # it uses up its argument, and then may fail
            spelled = flow.map(lambda v: {"letters": list(v)})
            fail = wrap(str)
            if inspect.iscoroutinefunction(fail):

                async def use_up(row):
                    return await fail(drained(row))

                return spelled.map(use_up), values
            if chance.random() < 0.5:
                return spelled.map_batches(lambda b: list(map(fail, [*map(drained, b)])), 3), values
            return spelled.map(lambda row: fail(drained(row))), values
        case 14:  # one buffer for every record

            def prefixes(value):
                row = {"letters": []}
                for letter in value[:3]:
                    row["letters"].append(letter)
                    yield len(value), row

            joined = flow.flat_map(prefixes).map(lambda pair: drained(pair[1]))
            return joined, [v[:n] for v in values for n in range(1, min(len(v), 3) + 1)]
        case 15:
            by_equal_keys = flow.map(lambda v: (awkward_key(v), v[:3])).group_by_key()
            expected = by_key((awkward_key(v), v[:3]) for v in values).values()
            return by_equal_keys.map(lambda g: "".join(g[1])).sort(), sorted(map("".join, expected))
        case 16:  # by subsets, in which few keys compare
            return flow.sort(frozenset).sort(), sorted(values)
        case 17:
            lists = flow.map(lambda v: (len(v) % 2, v)).join(amr.items([(0, ["+"]), (1, ["+"])]))
            joined = lists.map(lambda row: row[1][1].append(row[1][0]) or "".join(row[1][1]))
            return joined.sort(), sorted("+" + v for v in values)
        case 18:
            count = chance.choice([0, 1, 25, 10_000])
            return flow.take(count), values[:count]
        case 19:
            size = chance.choice([1, 7, 500])
            return flow.batch(size).map("".join), list(map("".join, batches(values, size)))
        case 20:  # each call has to get a full batch
            firsts = flow.map_batches(wrap_batch(lambda b: [b[0], str(len(b))], chance), 9)
            return firsts, [v for b in batches(values, 9) for v in (b[0], str(len(b)))]
        case 21:
            return flow.distinct(wrap(len)), [
                same[0] for same in by_key((len(v), v) for v in values).values()
            ]
        case 22:
            key = chance.choice([None, len])
            return flow.sort(key, reverse=True), sorted(values, key=key, reverse=True)
        case 23:
            how, right = (
                chance.choice(["left", "right", "outer"]),
                by_key(pair(str(n)) for n in range(12)),
            )
            sides = {"left": groups, "right": right, "outer": groups | right}[how]
            expected = (
                (k, (a, b))
                for k in sides
                for a in groups.get(k, [None])
                for b in right.get(k, [None])
            )
            return settle(pairs.join(amr.items([pair(str(n)) for n in range(12)]), how), expected)
        case 24:
            joined = (
                pairs.group_by_key()
                .map(lambda g: (g[0], "".join(g[1])))
                .map_values(wrap(str.upper))
            )
            return settle(joined, ((k, "".join(v).upper()) for k, v in groups.items()))
        case 25:
            return flow + flow.map(wrap(str.upper)), values + [v.upper() for v in values]
        case 26:
            windows = flow.per_window(lambda some: some.distinct().reduce(max), count=150)
            return windows.map(lambda w: w[1]), list(map(max, batches(values, 150)))
        case _:
            reduced = amr.map_reduce(flow, wrap(lambda v: [pair(v)]), lambda k, v: "|".join(v))
            return settle(reduced, ((k, "|".join(v)) for k, v in groups.items()))


@pytest.mark.parametrize("seed", range(56))
async def test_a_random_flow_gives_the_for_loops_answer(seed, tmp_path, scratch, monkeypatch):
    chance, calls = random.Random(seed), Calls(tmp_path)
    sizes = random.Random(seed)
    largest = chance.choice([300, 3000, 1 << 20])

    def any_size(sizer, *observed, **more):
        sizer.weight = sizes.randint(1, largest)

    monkeypatch.setattr(inbox.BatchSizer, "observe", any_size)
    values = [str(chance.randrange(700)) for _ in range(chance.choice([0, 1, 30, 400, 900]))]
    flow = amr.items(values)
    for _ in range(chance.randint(1, 4)):
        flow, values = grow(flow, values, chance, calls)
    options = {
        "workers": chance.choice([0, 1, 2, 3]),
        "memory": chance.choice([1000, "64KiB", "1GiB"]),
    }
    async with amr.Runtime(**options) as runtime:
        result = await runtime.run(flow, concurrency=chance.choice([20, 100]))
        assert result == values
        assert result.report.complete
        assert not result.report.counters
        if seed % 3 == 0:
            for _ in range(2):
                again = await runtime.run(flow, checkpoint=tmp_path / "state", version="1")
                assert again == values
        if values:
            assert await runtime.run(flow.reduce(operator.add)) == functools.reduce(
                operator.add, values
            )
    assert not list(scratch.iterdir())
