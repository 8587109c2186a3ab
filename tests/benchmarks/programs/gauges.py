"""What amr is like to live with, measured from inside the program that embeds it."""

import asyncio
import random
import re
import sqlite3
import statistics
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import uvloop

import amr


async def timed(awaitable):
    started = time.perf_counter()
    await awaitable
    return (time.perf_counter() - started) * 1000


async def worst_lag(awaitable):
    job, worst = asyncio.ensure_future(awaitable), 0
    while not job.done():
        worst = max(worst, await timed(asyncio.sleep(0.001)) - 1)
    job.result()
    return worst


async def embedding(text):
    small = amr.items(range(10)).map(lambda n: n + 1)
    large = amr.files(text).words().frequencies()
    million = amr.items(range(1_000_000)).map(str).frequencies()
    async with amr.Runtime() as runtime:
        print(f"worst loop lag, 400 MB job: {await worst_lag(runtime.run(large)):.1f} ms")
        print(f"worst loop lag, a million keys: {await worst_lag(runtime.run(million)):.1f} ms")
        times = [await timed(runtime.run(small)) for _ in range(500)]
        print(f"10 items on a warm runtime: {spread_of(times)}")
        async with runtime.start(amr.files([text] * 50).words().frequencies()):
            await asyncio.sleep(0.5)
            times = [await timed(runtime.run(small)) for _ in range(100)]
        print(f"10 items beside a large job, p99: {sorted(times)[-2]:.0f} ms")
        async with runtime.start(amr.items([10**18] * 2).map(lambda n: sum(range(n)))):
            await asyncio.sleep(1)
            cancelled = time.perf_counter()
        print(f"from cancel to CPU work stopped: {time.perf_counter() - cancelled:.2f} s")


async def shares(web_urls, documentation_urls, start, text, people, sales):
    """The caller's share of the CPU once it and its workers have started."""

    def cpu():
        workers = (child.cpu_times() for child in psutil.Process().children())
        return time.process_time(), sum(times.user + times.system for times in workers)

    def words_of(documents):
        return documents.words().frequencies().top(20)

    flows = {
        "open-web pages": words_of(amr.urls(Path(web_urls).read_text().split())),
        "documentation pages": words_of(amr.urls(Path(documentation_urls).read_text().split())),
        "a crawl": words_of(amr.crawl(start, exclude="*.txt")),
        "text": words_of(amr.files(text)),
        "JSON Lines": amr.files(people).jsonl().map(lambda p: p["name"]["first"]).frequencies(),
        "CSV": amr.files(sales).csv().map(lambda row: row["week"]).frequencies(),
    }
    async with amr.Runtime(allow_private=True) as runtime:
        for name, flow in flows.items():
            await runtime.run(flow, deadline=1)
            before = cpu()
            await runtime.run(flow)
            caller, workers = (now - then for now, then in zip(cpu(), before, strict=True))
            share = caller / (caller + workers)
            print(f"{name}: the caller has {share:.0%} of the CPU, so {1 / share:.0f} cores")


async def soak():
    from tests.support import soak

    endings, gauges = await soak.soak(jobs=5000, at_once=100, kill_every=1)
    assert not endings["wrong"]
    print(f"{dict(endings)}; MiB, descriptors and tasks after each 1,000 jobs: {gauges}")


async def queries(index_path, fts5_path, folder):
    chance = random.Random(1)
    texts = (
        amr.words(path.read_text()) for path in chance.sample(sorted(Path(folder).iterdir()), 300)
    )
    phrases = [
        words[(at := chance.randrange(len(words) - 1)) : at + 2] for words in texts if words[1:]
    ]
    async with amr.Index.open(index_path) as index:
        for name, size in ("word", 1), ("phrase", 2):
            times = [await timed(index.search('"' + " ".join(p[:size]) + '"', 10)) for p in phrases]
            print(f"{name} query, top ten with snippets: {spread_of(times)}")
        times = [
            await timed(index.search(p[0][:4] + "*", 10)) for p in phrases if p[0][3:].isalpha()
        ]
        print(f"prefix of four letters: {spread_of(times)}")
    with closing(sqlite3.connect(fts5_path)) as fts5:

        async def top_ten(words):
            query = "SELECT snippet(t, 0, '', '', '', 24) FROM t(?) ORDER BY rank LIMIT 10"
            fts5.execute(query, ['"' + " ".join(words).replace('"', "") + '"']).fetchall()

        for name, size in ("word", 1), ("phrase", 2):
            print(f"FTS5, {name}: {spread_of([await timed(top_ten(p[:size])) for p in phrases])}")


def spread_of(times):
    return f"median {statistics.median(times):.1f} ms, nine in ten under {statistics.quantiles(times, n=10)[-1]:.1f}"


async def recall(folder, index_path):
    """Runs of two to six Japanese or Chinese characters, against a plain scan."""
    texts = dict(
        await (pages := amr.files(folder, include="*.html")).map(lambda p: (p.location, p.text))
    )
    await amr.build_index(pages, index_path)
    runs, chance = re.findall("[ぁ-んァ-ヶー一-鿿]{6,}", " ".join(texts.values())), random.Random(1)
    held = missed = others = 0
    async with amr.Index.open(index_path) as index:
        for run in chance.sample(runs, 400):
            query = run[(at := chance.randrange(len(run) - 1)) : at + chance.randint(2, 6)]
            found = {hit.document for hit in await index.search(query, snippets=False)}
            scan = {name for name, text in texts.items() if query in text}
            held, missed, others = (
                held + len(scan),
                missed + len(scan - found),
                others + len(found - scan),
            )
    print(f"{Path(folder).name}: {missed} of {held} pages missed, {others} others found")


async def through_the_caller(cluster, urls):
    """Counts what the caller's connections to the cluster carry."""
    from distributed.comm import tcp

    carried = 0

    def counting(function, size_of):
        async def wrapper(*arguments, **options):
            nonlocal carried
            result = await function(*arguments, **options)
            carried += sum(memoryview(frame).nbytes for frame in size_of(arguments, result))
            return result

        return wrapper

    tcp.to_frames = counting(tcp.to_frames, lambda arguments, frames: frames)
    tcp.from_frames = counting(tcp.from_frames, lambda arguments, result: arguments[0])
    flow = amr.urls(Path(urls).read_text().split()).words().frequencies()
    report = (await flow.run(cluster=cluster, allow_private=True)).report
    print(f"bytes through the caller: {carried / report.bytes_read:.1%} of the input")


async def cost_of_a_batch(cluster):
    """The CPU time that coordinating takes, from batches that each hold one idle call."""
    from distributed import Client

    from amr.engine.loop.inbox import BatchSizer

    BatchSizer.observe = lambda *arguments, **options: None
    async with Client(cluster, asynchronous=True, set_as_default=False) as client:
        before = time.process_time(), await client.run_on_scheduler(time.process_time)
        await amr.items(range(1000)).map(abs).frequencies().run(cluster=client)
        after = time.process_time(), await client.run_on_scheduler(time.process_time)
    for who, start, end in zip(("caller", "scheduler"), before, after, strict=True):
        print(f"the {who}'s CPU for each batch, merges included: {end - start:.1f} ms")


async def slow_hosts(path):
    """Serves 200 hosts that each take 100 ms, and lists 10 pages on each."""
    from aiohttp import web

    async def page(request):
        await asyncio.sleep(0.1)
        return web.Response(text="<p>some words" * 500, content_type="text/html")

    runner = web.ServerRunner(web.Server(page))
    await runner.setup()
    for _ in range(200):
        await web.TCPSite(runner, "127.0.0.1", 0).start()
    urls = (f"http://127.0.0.1:{port}/{n}\n" for _, port in runner.addresses for n in range(10))
    Path(path).write_text("".join(urls))
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(600)


if __name__ == "__main__":
    uvloop.run(globals()[sys.argv[1]](*sys.argv[2:]))
