import asyncio
import decimal
import gzip
import operator
import os
import time
from collections import Counter

import distributed
import pytest

import amr
from amr.flow.runtime import host_of
from amr.workers.cluster import Cluster, connect
from tests.support.helpers import cli, until
from tests.support.server import html, limited, reply
from tests.support.services import dask_cluster, free_port


@pytest.fixture(scope="module")
def address():
    with dask_cluster() as (scheduler, _):
        yield scheduler


async def test_flows_give_the_same_results(address, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"w{n % 5000} é\n" for n in range(600_000)))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"zipped\n" * 1000))
    pairs = amr.items(range(20_000)).map(lambda n: (n % 100, str(n)))

    async def here(n):
        return os.getpid()

    async with amr.Runtime(cluster=address) as runtime:
        for flow in (
            amr.files(tmp_path).words().frequencies(),
            pairs.reduce_by_key(operator.add),
            pairs.group_by_key(),
            pairs.join(amr.items([(1, 2)])).map(str).distinct().sort(),
            amr.items([1, 2]).map(abs).map(here).frequencies(),
            amr.items([]).frequencies(),
            amr.items([decimal.Decimal(2)]).map(lambda n: n / 3),
        ):
            with decimal.localcontext(prec=3):
                assert await runtime.run(flow) == await flow
        with pytest.raises(amr.JobError, match="input 0: ZeroDivisionError"):
            await runtime.run(amr.items([1, 0]).map(lambda n: 1 / n))


async def test_workers_fetch_within_the_limit_and_the_guard(address, server, monkeypatch):
    monkeypatch.setattr("amr.storage.http.client.Client.fetch", None)  # so not in this process
    urls = [server.page(f"/{n}", reply(status=500), reply("a", delay=0.002)) for n in range(20)]
    urls += [server.page(f"/more/{n}", reply("a", delay=0.002)) for n in range(300)]
    urls += [server.page("/large", "b " * 2_000_000), server.origin + "/nope"]
    flow = amr.urls(urls).words().frequencies()
    counts = await flow.run(cluster=address, allow_private=True, per_host=3, on_error="skip")
    assert (counts, counts.report.retries) == ({"a": 320, "b": 2_000_000}, 20)
    assert [failure.input for failure in counts.report.failures] == urls[-1:]
    assert server.most_busy <= 3
    with pytest.raises(amr.JobError, match="allow_private=True"):
        await flow.run(cluster=address)


async def test_workers_ask_whether_stored_pages_changed(address, server, monkeypatch, tmp_path):
    def tagged(text):
        def respond(handler):
            same = handler.headers["If-None-Match"] == text
            reply("" if same else text, 304 if same else 200, ETag=text)(handler)

        return respond

    async def shouted(word):
        return word.upper()

    monkeypatch.setattr("amr.storage.http.client.Client.fetch", None)
    async with amr.Runtime(cluster=address, allow_private=True) as runtime:
        for name, step in ("def", str.upper), ("async", shouted):
            answers = [[tagged(f"a{n}"), tagged(f"{'ab'[n % 5 == 2]}{n}")] for n in range(40)]
            answers += [["untagged"], [tagged("gone"), reply(status=404)]]
            urls = [server.page(f"/{name}/{n}", *both) for n, both in enumerate(answers)]
            flow = amr.urls(urls).words().map(step)
            options = {"checkpoint": tmp_path / name, "version": "1", "on_error": "skip"}
            assert (await runtime.run(flow, **options))[-3:] == ["A39", "UNTAGGED", "GONE"]
            extra = name == "async"  # the untagged page is fetched again, but its call is stored
            for reused in (32 + extra, 40 + extra):
                words = await runtime.run(flow, **options)
                assert words == [f"{'AB'[n % 5 == 2]}{n}" for n in range(40)] + ["UNTAGGED"]
                report = words.report
                assert (report.reused, report.done, len(report.failures)) == (reused, 41, 1)


async def test_tasks_do_not_grow_as_maps_times_partitions(address, monkeypatch):
    submitted, submit = Counter(), Cluster._submit

    def counting(cluster, owner, function, *arguments):
        submitted[function.__name__] += 1
        return submit(cluster, owner, function, *arguments)

    monkeypatch.setattr(Cluster, "_submit", counting)
    monkeypatch.setattr(
        "amr.engine.loop.inbox.BatchSizer.observe", lambda *_, **__: None
    )  # an item a task
    flow = amr.items(range(60)).flat_map(lambda n: [(key, n) for key in range(200)])
    async with amr.Runtime(cluster=address) as runtime:
        host_of(runtime).resources.executor.slots = 20
        assert await runtime.run(flow.group_by_key()) == {n: [*range(60)] for n in range(200)}
    assert submitted["call"] >= 60
    assert submitted["collect"] + submitted["some_of"] == 3 * (1 + 20)


def test_every_command_runs_there(address, tmp_path):
    (tmp_path / "in.csv").write_text("k\nb\na\nb\n")
    (tmp_path / "m.sh").write_text("cat names -")
    (tmp_path / "names").write_text("c\n")

    def run(line):
        done = cli(*line.split(), "--cluster", address, cwd=tmp_path)
        assert (done.returncode, done.err) == (0, "")
        return done.out

    assert run("wordcount in.csv") == "b\t2\na\t1\nk\t1\n"
    assert run("count --key k in.csv") == "b\t2\na\t1\n"
    run("index in.csv -o i")
    assert cli("search", "i", "a", cwd=tmp_path).out.startswith("in.csv\t")
    run("streaming -files names -input in.csv -output out -mapper m.sh -reducer uniq")
    assert (tmp_path / "out/part-00000").read_text() == "a\t\nb\t\nc\t\nk\t\n"


async def test_cancelling_releases_everything_on_a_client_that_we_lend(address):
    async with distributed.Client(address, asynchronous=True, set_as_default=False) as client:
        flow = amr.items([0.05] * 999).map(time.sleep).frequencies()
        async with amr.Runtime(cluster=client) as runtime, runtime.start(flow) as job:
            await until(lambda: job.report.done > 2)
        async with asyncio.timeout(20):
            while await client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                await asyncio.sleep(0.1)
        assert client.status == "running"


@pytest.mark.parametrize("turns", range(5))
async def test_a_cancellation_that_meets_an_answer_is_still_a_cancellation(turns):
    answer = asyncio.get_running_loop().create_future()
    waiter = asyncio.create_task(Cluster(None, owned=False)._wait(answer))
    await asyncio.sleep(0.01)
    answer.set_result("answer")
    for _ in range(turns):
        await asyncio.sleep(0)
    cancelled = waiter.cancel()
    await asyncio.wait([waiter])
    assert waiter.cancelled() if cancelled else waiter.result() == "answer"


async def test_clear_errors(address, monkeypatch, tmp_path):
    with (tmp_path / "ours").open("w") as file:  # a path that only this process can see
        file.write("text")
        file.flush()
        os.dup2(file.fileno(), 987)
    with pytest.raises(amr.JobError, match="a worker cannot see this file"):
        await amr.files("/dev/fd/987").words().run(cluster=address)
    os.close(987)
    monkeypatch.setattr("amr.workers.cluster.CONNECT_SECONDS", 0.5)
    with pytest.raises(amr.JobError, match="cannot reach the Dask scheduler at tcp://127"):
        await amr.items([1]).run(cluster=f"tcp://127.0.0.1:{free_port()}")


def test_losing_a_worker_in_each_phase_leaves_the_result_exact(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")  # to a dead worker

    def die_once(phase):
        try:
            (tmp_path / phase).touch(exist_ok=False)
        except FileExistsError:
            return
        os._exit(9)

    def mapper(n):
        if n == 1500:
            die_once("map")
        return [(n % 7, n)]

    def reducer(key, values):
        die_once("reduce")
        return values

    with dask_cluster(workers=3, nanny=False) as (scheduler, workers):
        groups = amr.run(amr.map_reduce(range(3000), mapper, reducer), cluster=scheduler)
        assert Counter(worker.poll() for worker in workers) == {9: 2, None: 1}
    assert groups == {key: list(range(key, 3000, 7)) for key in range(7)}


async def test_a_cancelled_wait_spares_results_that_share_its_request(address):
    cluster = await connect(address)
    futures = [cluster._client.submit(abs, -n, pure=False) for n in range(3)]
    await until(lambda: all(future.done() for future in futures))
    cancelled, *others = (asyncio.create_task(cluster._wait(future)) for future in futures)
    while not cluster._client._gather_keys:
        await asyncio.sleep(0)
    cancelled.cancel()
    assert await asyncio.gather(*others) == [1, 2]
    await cluster.close()


async def test_cancelling_one_job_spares_its_neighbour(address):
    flow = amr.items([0.002] * 300).map(time.sleep).frequencies()
    async with amr.Runtime(cluster=address) as runtime:
        for done in (5, 150):
            async with runtime.start(flow) as neighbour:
                async with runtime.start((flow + flow).sort()) as cancelled:
                    await until(lambda: cancelled.report.done > done)  # noqa: B023
                assert await neighbour == {None: 300}


async def test_crawls_and_busy_hosts(address, server):
    answer, large = limited(10, 0.1), html("large " * 500_000)
    urls = [server.page(f"/busy/{n}", answer) for n in range(40)]
    server.page("/site/large", large)
    flow = amr.urls(urls) + amr.crawl(server.page("/site/", html("home", "large", "gone")))
    counts = await flow.words().frequencies().run(cluster=address, allow_private=True)
    assert (counts, counts.report.skipped) == ({"large": 500_000, "ok": 40, "home": 1}, 1)


async def test_the_verbs_that_keep_order_or_share_work(address, tmp_path):
    numbers = amr.items(range(40)).map(abs)
    pairs = numbers.map(lambda n: (n % 3, n))
    await amr.items([{"n": 1}]).write(tmp_path / "a.parquet")
    flows = [
        (numbers + numbers.map(str)).batch(7).take(8),
        numbers.map_batches(lambda batch: [len(batch)], 9),
        pairs.join(amr.items([(5, "x")]), "outer").map_values(str).sort(reverse=True),
        numbers.distinct(lambda n: n % 5).per_window(lambda ns: ns.map(abs).reduce(max), count=2),
        numbers.reduce_batches(sum, 10),
        amr.files(tmp_path / "a.parquet").parquet(),
    ]
    async with amr.Runtime(cluster=address) as runtime:
        assert await asyncio.gather(*map(runtime.run, flows)) == [await flow for flow in flows]
