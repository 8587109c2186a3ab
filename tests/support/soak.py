"""Many jobs on one runtime, with faulty responses, cancellations and killed workers."""

import asyncio
import gc
import random
from collections import Counter
from contextlib import suppress

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

import amr


def text_of(page):
    return f"all w{page % 17} " * (page % 50 + 1)


async def soak(jobs, at_once, kill_every, seed=0):
    """How the jobs ended, and (memory, descriptors, tasks) after each fifth of them."""
    chance, endings, gauges, me = random.Random(seed), Counter(), [], psutil.Process()
    others = set(me.children())

    async def page(request):
        text, roll = text_of(int(request.match_info["page"])), chance.random()
        if roll < 0.15:
            return web.Response(status=503, text="error words")
        if roll < 0.3:
            response = web.StreamResponse(headers={"Content-Length": str(len(text) + 9)})
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write(text.encode())
            response.force_close()
            return response
        return web.Response(text=text)

    async def killer():
        while True:
            await asyncio.sleep(kill_every)
            with suppress(psutil.Error, IndexError):
                workers = [p for p in set(me.children()) - others if "python" in p.name()]
                chance.choice(workers).kill()
                endings["workers killed"] += 1

    async def job(runtime, origin):
        pages = [chance.randrange(1000) for _ in range(5)]
        flow = amr.urls([f"{origin}/{n}" for n in pages]).flat_map(lambda d: d.text.split())
        try:
            async with asyncio.timeout(chance.uniform(0, 0.2) if chance.random() < 0.2 else None):
                counts = await runtime.run(flow.frequencies(), retries=20)
        except TimeoutError:
            return "cancelled"
        return "exact" if counts == Counter("".join(map(text_of, pages)).split()) else "wrong"

    async def client(runtime, origin, tickets):
        for _ in tickets:
            ending = await job(runtime, origin)
            endings[ending] += 1

    app = web.Application()
    app.router.add_get("/{page}", page)
    async with TestServer(app) as server, amr.Runtime(workers=2, allow_private=True) as runtime:
        killing = asyncio.create_task(killer())
        for _ in range(5):
            tickets, origin = iter(range(jobs // 5)), f"http://127.0.0.1:{server.port}"
            await asyncio.gather(*(client(runtime, origin, tickets) for _ in range(at_once)))
            gc.collect()
            tasks = [t for t in asyncio.all_tasks() if "RequestHandler" not in repr(t.get_coro())]
            gauges.append((me.memory_info().rss >> 20, me.num_fds(), len(tasks)))
        killing.cancel()
        await asyncio.wait([killing])
    return endings, gauges
