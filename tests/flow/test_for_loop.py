"""Random flows, settings and failures, against a sequential interpreter."""

import asyncio
import functools
import operator
import os
import random
from collections import Counter

import pytest

import amr
from amr.engine import inbox
from tests.support.helpers import Calls


def by_key(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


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
    match chance.choice(range(14)):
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
        case _:
            reduced = amr.map_reduce(flow, wrap(lambda v: [pair(v)]), lambda k, v: "|".join(v))
            return settle(reduced, ((k, "|".join(v)) for k, v in groups.items()))


@pytest.mark.parametrize("seed", range(40))
async def test_a_random_flow_gives_the_for_loops_answer(seed, tmp_path, scratch, monkeypatch):
    chance, calls = random.Random(seed), Calls(tmp_path)
    largest = chance.choice([300, 3000, 1 << 20])

    def any_size(pace, *observed, **more):
        pace.weight = random.randint(1, largest)

    monkeypatch.setattr(inbox.Pace, "observe", any_size)
    monkeypatch.setattr("amr.backoff._FIRST", 0.001)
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
        if values:
            assert await runtime.run(flow.reduce(operator.add)) == functools.reduce(
                operator.add, values
            )
    assert not list(scratch.iterdir())
