import asyncio
import itertools

import amr
from tests.support.server import limited, reply


async def test_a_bare_429_slows_the_host_and_loses_nothing(server, runtime):
    answer = limited(10, 0.1)
    urls = [server.page(f"/{n}", answer) for n in range(80)]
    counts = await runtime.run(amr.urls(urls).words().frequencies())
    assert counts == {"ok": 80}
    assert sum(map(len, server.seen.values())) < 240


async def test_one_page_that_keeps_refusing_fails_alone(server, runtime):
    urls = [server.page(f"/{n}", reply("a", 429 if n == 3 else 200)) for n in range(60)]
    words = await runtime.run(amr.urls(urls).words(), on_error="skip")
    assert len(words) == 59
    assert [(f.input, f.error.status) for f in words.report.failures] == [(urls[3], 429)]


async def test_a_rate_spans_jobs_and_spaces_requests(server):
    urls = [server.page(f"/{n}", "a") for n in range(6)]
    async with amr.Runtime(workers=0, allow_private=True, per_host_rate=25) as runtime:
        await asyncio.gather(*(runtime.run(amr.urls(urls)) for _ in range(2)))
    times = sorted(seen.at for seen in itertools.chain(*server.seen.values()))
    assert len(times) == 12
    assert times[-1] - times[0] > 9 / 25
