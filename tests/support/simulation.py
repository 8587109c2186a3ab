"""Calls to model services on a clock of their own, so that minutes take milliseconds."""

import heapq
import itertools
import random
from collections import Counter, deque
from typing import NamedTuple

from amr.common.pace import Pace
from amr.common.retry import Attempts, RetryPolicy


def fixed_window(calls, seconds=1):
    used = Counter()

    def accepts(now, call):
        used[now // seconds] += 1
        return used[now // seconds] <= calls

    return accepts


def sliding_window(calls, seconds=1):
    recent = deque([-seconds], maxlen=calls)

    def accepts(now, call):
        if is_free := len(recent) < calls or recent[0] <= now - seconds:
            recent.append(now)
        return is_free

    return accepts


def bucket(rate, size):
    tokens, filled = size, 0

    def accepts(now, call):
        nonlocal tokens, filled
        tokens, filled = min(size, tokens + (now - filled) * rate), now
        is_free = tokens >= 1
        tokens -= is_free
        return is_free

    return accepts


def flaky(share):
    chance = random.Random(1)
    return lambda now, call: chance.random() >= share


class Outcome(NamedTuple):
    seconds: float
    refusals: list
    lost: list


def simulate(accepts, calls, lanes=100, latency=0.02, seed=0):
    """Make so many calls, each of which is retried as a fetch is."""
    pace, chance, order = Pace(), random.Random(seed), itertools.count()
    now = start = chance.random()
    waiting, events = deque((call, Attempts()) for call in range(calls)), []
    ready, refusals, lost = deque(), [], []

    def later(seconds, *event):
        heapq.heappush(events, (now + seconds, next(order), *event))

    while waiting or ready or events:
        while waiting and lanes:
            lanes -= 1
            ready.append(waiting.popleft())
        due = max(now + 1e-4, pace.ready_at)
        if ready and not (events and events[0][0] < due):
            now, (call, attempts) = due, ready.popleft()
            is_served = accepts(now + chance.random() / 1000, call)
            seconds = (latency if is_served else min(latency, 0.3)) * chance.uniform(0.8, 1.2)
            later(
                seconds,
                "served" if is_served else "refused",
                call,
                attempts,
                pace.send(now, attempts.refusals),
            )
            continue
        at, _, kind, call, attempts, ticket = heapq.heappop(events)
        now, lanes = max(now, at), lanes + (kind != "due")
        if kind == "due":
            waiting.appendleft((call, attempts))
        elif kind == "served":
            pace.serve(ticket, now)
        else:
            refusals.append(now - start)
            pace.refuse(ticket, now)
            delay = attempts.delay(RetryPolicy(), OSError(), pace.served)
            lost.append(call) if delay is None else later(delay, "due", call, attempts, None)
    return Outcome(now - start, refusals, lost)
