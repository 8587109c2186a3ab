"""Calls to a rate-limited service, stored calls, and windows: by amr and by each peer."""

import asyncio
import re
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import uvloop

STATUS = Path("/proc/self/status")  # `ru_maxrss` would be inherited from the benchmark
CALLS, EVENTS = 2000, 1_000_000


async def by_amr(ask, rate):
    import amr

    return len(await amr.items(range(CALLS)).map(ask, rate=rate).run(on_error="skip"))


def retrying(ask):
    import tenacity

    wait = tenacity.wait_random_exponential(0.2, 10)
    patient = tenacity.retry(
        wait=wait, stop=tenacity.stop_after_attempt(10), retry_error_callback=lambda _: None
    )
    return patient(ask)


async def by_aiometer(ask, rate):
    import aiometer

    calls = [partial(retrying(ask), n) for n in range(CALLS)]
    return sum(map(bool, await aiometer.run_all(calls, max_at_once=100, max_per_second=rate)))


async def by_hand(ask, rate):
    from aiolimiter import AsyncLimiter

    places, limiter = asyncio.Semaphore(100), AsyncLimiter(1, 1 / (rate or 1e9))

    @retrying
    async def attempt(n):
        async with limiter:
            return await ask(n)

    async def call(n):
        async with places:
            return await attempt(n)

    return sum(map(bool, await asyncio.gather(*map(call, range(CALLS)))))


async def limited():
    """The server allows 100 requests in each second of its clock, and takes 20 ms over each."""
    import aiohttp

    from tests.support.api import mock_api
    from tests.support.simulation import fixed_window

    async def race(name, client, rate):
        async with (
            mock_api(fixed_window(100), 0.02) as (url, answers),
            aiohttp.ClientSession() as session,
        ):

            async def ask(n):
                async with session.get(f"{url}/200", raise_for_status=True) as response:
                    return await response.text()

            start = time.monotonic()
            done = await client(ask, rate)
            share = done / (time.monotonic() - start)
        early = [sum(at < start + 10 for at in answers.get(status, ())) for status in (429, 200)]
        late = [
            len(answers.get(status, ())) - n for status, n in zip((429, 200), early, strict=True)
        ]
        return (
            f"{name}, {'told 95' if rate else 'not told'}: {share:.0f}% of the rate, {CALLS - done} lost; "
            f"refusals for 100 served {100 * early[0] / early[1]:.1f} in the first 10 s, then {100 * late[0] / late[1]:.1f}"
        )

    clients = {"amr": by_amr, "aiometer": by_aiometer, "by hand": by_hand}
    for rate in (95, None):  # each has a server of its own, and they mostly wait
        print(*await asyncio.gather(*(race(*client, rate) for client in clients.items())), sep="\n")


async def stored(output, folder=None):
    import amr

    async def call(n):
        return {"id": n, "answer": "yes"}

    options = {"checkpoint": folder, "version": "1"} if folder else {}
    print((await amr.items(range(1_000_000)).map(call).write(output, **options)).done)


def events():
    return ((n / 10_000, f"k{n * 7919 % 1000}") for n in range(EVENTS))


async def amr_windows():
    import amr

    flow = amr.items(events()).per_window(
        lambda some: some.map(lambda e: e[1]).frequencies(), seconds=1, time=lambda e: e[0]
    )
    windows = await flow
    print(len(windows), sum(counts.total() for _, counts in windows))


async def bytewax_windows():
    import bytewax.operators as op
    from bytewax.dataflow import Dataflow
    from bytewax.operators import windowing
    from bytewax.testing import TestingSink, TestingSource, run_main

    def count(counts, event):
        counts[event[1]] += 1
        return counts

    flow, windows, epoch = Dataflow("windows"), [], datetime.fromtimestamp(0, UTC)
    source = op.key_on("key", op.input("events", flow, TestingSource(events(), 1000)), lambda _: "")
    clock = windowing.EventClock(
        lambda e: datetime.fromtimestamp(e[0], UTC), timedelta(0), lambda: epoch
    )
    tumbling = windowing.TumblingWindower(timedelta(seconds=1), epoch)
    counted = windowing.fold_window(
        "count", source, clock, tumbling, Counter, count, Counter.__add__, ordered=False
    )
    op.output("out", counted.down, TestingSink(windows))
    run_main(flow)
    print(len(windows), sum(counts.total() for _, (_, counts) in windows))


async def live_windows():
    import amr
    from tests.benchmarks.programs.gauges import worst_lag

    async def ticks():
        for n in range(4000):
            await asyncio.sleep(0.001)
            yield f"word{n % 50}"

    async def delays():
        flow = amr.items(ticks()).per_window(lambda some: some.words().frequencies(), seconds=0.1)
        async with runtime.stream(flow) as rows:
            seen.extend([time.time() - window.end async for window, _ in rows])

    seen = []
    async with amr.Runtime() as runtime:
        lag = await worst_lag(delays())
        print(
            f"a window's result after its close: at worst {max(seen) * 1000:.0f} ms; loop lag {lag:.0f} ms"
        )
        print(f"loop lag over a million events: {await worst_lag(amr_windows()):.0f} ms")


async def endless(windows="100000"):
    import amr

    peaks = []

    async def note(closed):
        if closed[0].end % int(windows) == 0:
            peaks.append(int(re.search(r"VmHWM:\s*(\d+)", STATUS.read_text())[1]) // 1024)

    flow = amr.items(iter(range(10 * int(windows)))).per_window(lambda some: some, count=10)
    await flow.for_each(note)
    print(f"peak MB after each tenth of {int(windows):,} windows: {peaks}")


if __name__ == "__main__":
    uvloop.run(globals()[sys.argv[1]](*sys.argv[2:]))
