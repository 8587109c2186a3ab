"""The verbs that see a flow as one sequence: batches, `take` and windows; and stopping."""

import asyncio
import datetime as dt
import itertools
import logging
import random
from zoneinfo import ZoneInfo

import pytest

import amr
from tests.support.helpers import as_step, until


async def jittery(n):
    await asyncio.sleep(random.Random(n).random() / 100)
    return n


async def messages(queue):
    while True:
        yield await queue.get()


def filled(count):
    queue = asyncio.Queue()
    for n in range(count):
        queue.put_nowait(n)
    return queue


@pytest.mark.parametrize("is_async", [False, True])
async def test_batches_are_full_across_inputs_and_failures(tmp_path, runtime, is_async):
    for n in range(30):
        (tmp_path / f"{n:02}").write_text("1\nx\n2\n3\n")
    numbers = amr.files([tmp_path, "missing"]).lines().map(int).map(jittery) + amr.items([4] * 15)
    flow = numbers.map_batches(as_step(lambda batch: [len(batch)], is_async), size=25)
    assert await runtime.run(flow, on_error="skip", retries=0) == [25, 25, 25, 25, 5]


async def test_wait_bounds_the_delay_of_a_quiet_source():
    async with amr.items(messages(filled(3))).batch(100, wait=0.05).stream() as rows:
        assert await anext(rows) == [0, 1, 2]


@pytest.mark.parametrize(("keep", "most"), [(None, 10), (lambda n: n % 2, 25)])
async def test_take_makes_few_spare_calls(keep, most):
    calls = []

    async def paid(n):
        calls.append(n)
        await asyncio.sleep(0.2 * (n == 3))
        return n

    flow = amr.items(itertools.count()).map(paid, concurrency=5)
    result = await (flow.filter(keep) if keep else flow).take(10)
    assert result == list(filter(keep or (lambda n: True), range(20)))[:10]
    assert len(calls) <= most
    assert (result.report.complete, result.report.total) == (True, result.report.done)


async def test_take_meets_only_the_failures_that_a_loop_would(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("1\noops\n2\n3\noops\n" + "4\n" * 100_000)
    assert await amr.files([path, "missing"]).jsonl().take(1) == [1]
    result = await amr.files([path, "missing"]).jsonl().take(3).run(on_error="skip")
    assert (result, [f.position for f in result.report.failures]) == ([1, 2, 3], [2])


async def test_take_leaves_the_rest_of_a_queue_and_of_a_stream_unpaid():
    queue = filled(100)
    assert await amr.items(messages(queue)).map(jittery).take(3) == [0, 1, 2]
    assert queue.qsize() == 97
    assert await amr.items(["a", "b", "b"]).frequencies().take(1) == [("b", 2)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("count", "tree"), [(1, "0"), (3, "(012)"), (7, "((012)(345)(6))")])
async def test_reduce_batches(count, tree, is_async):
    summarise = as_step(lambda some: f"({''.join(some)})", is_async)
    assert await amr.items(map(str, range(count))).reduce_batches(summarise, 3) == tree


async def test_a_sub_flow_that_is_used_twice_runs_once():
    calls = []

    async def paid(n):
        calls.append(n)
        return n % 2, n

    a = amr.items(iter(range(3))).map(paid)
    assert len(await (a.join(a) + a + a.map(str))) == 11
    assert calls == [0, 1, 2]


async def test_windows_follow_the_records_times_and_name_late_ones():
    flow = amr.items([1, 12, 9, 16, 3, "x", 45]).per_window(
        lambda ns: ns.sort(), seconds=10, time=lambda n: n, late=5
    )
    result = await flow.run(on_error="skip")
    assert result == [((0, 10), [1, 9]), ((10, 20), [12, 16]), ((40, 50), [45])]
    assert [(f.record, "late" in str(f)) for f in result.report.failures] == [
        (3, True),
        ("x", False),
    ]
    assert (result.report.done, result[0][1].report.complete) == (5, True)


async def test_many_windows_close_at_once():
    flow = amr.items(iter(range(400))).per_window(lambda ns: ns, count=2)
    assert [ns for _, ns in await flow] == [[n, n + 1] for n in range(0, 400, 2)]


async def test_windows_of_datetimes_across_a_clock_change():
    zone, start = ZoneInfo("America/New_York"), dt.datetime(2025, 11, 2, 5, tzinfo=dt.UTC)
    times = [(start + dt.timedelta(minutes=20 * n)).astimezone(zone) for n in range(6)]
    result = await amr.items(times).per_window(lambda ts: ts, seconds=3600, time=lambda t: t)
    assert [(w.start.hour, w.start.fold, len(ts)) for w, ts in result] == [(1, 0, 3), (1, 1, 3)]


async def test_the_clock_closes_a_window_while_the_source_is_quiet():
    flow = amr.items(messages(filled(3))).per_window(
        lambda ns: ns.map(jittery).frequencies(), seconds=0.1
    )
    async with flow.stream() as rows:
        window, counts = await anext(rows)
    assert (counts[0], round(window.end - window.start, 3)) == (1, 0.1)


@pytest.mark.parametrize("shape", ["plain", "batches", "windows"])
async def test_stop_finishes_exactly_what_was_taken(runtime, shape):
    queue = filled(5000)
    flow = amr.items(messages(queue)).map(jittery, concurrency=5)
    if shape != "plain":
        groups = (
            flow.batch(7)
            if shape == "batches"
            else flow.per_window(lambda ns: ns, seconds=3600).map(lambda w: w[1])
        )
        flow = groups.flat_map(list)
    job = runtime.submit(flow)
    await until(lambda: queue.qsize() < 4970)
    assert runtime.statistics().jobs == 1
    job.stop()
    assert await job == list(range(5000 - queue.qsize()))
    assert (job.report.pending, job.report.done, runtime.statistics().jobs) == (
        [...],
        len(await job),
        0,
    )


async def test_stop_names_the_files_that_were_not_finished(tmp_path, runtime):
    (tmp_path / "a").write_text("1\n" * 200_000)
    job = runtime.submit(amr.files(tmp_path).lines().map(jittery))
    await until(lambda: job.report.steps and job.report.steps["jittery"].done)
    job.stop()
    assert 0 < len(await job) == job.report.steps["jittery"].done < 20_000
    assert job.report.pending == [str(tmp_path / "a")]


async def test_a_cancel_names_every_record_that_was_taken(runtime):
    queue = filled(100)
    async with runtime.start(amr.items(messages(queue)).map(stall, concurrency=5)) as job:
        await until(lambda: job.report.steps and job.report.steps["stall"].in_flight == 5)
    assert (job.report.pending, queue.qsize()) == ([0, 1, 2, 3, 4, ...], 95)


async def stall(n):
    await asyncio.sleep(60)


async def test_a_runtime_owns_submitted_jobs(caplog):
    async with amr.Runtime(workers=0) as runtime:
        endless = runtime.submit(amr.items([1]).map(stall))
        with pytest.raises(amr.JobError):
            await runtime.submit(amr.items(["seen"]).map(int))
        runtime.submit(amr.items(["unseen"]).map(int))
        await until(lambda: runtime.statistics().jobs == 1)
    errors = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert ["unseen" in error for error in errors] == [True]
    with pytest.raises(amr.JobError, match="cancelled"):
        await endless


@pytest.mark.parametrize("is_async", [False, True])
async def test_no_input_of_a_failed_batch_is_done(is_async):
    flow = amr.items(range(10)).batch(5).map(as_step(lambda batch: 1 / batch[0], is_async))
    report = (await flow.run(on_error="skip", retries=0)).report
    assert (report.done, report.failed, report.failures[0].record) == (5, 1, [0, 1, 2, 3, 4])


async def test_batches_take_no_more_from_a_queue_than_can_be_used(caplog):
    taken, started = [], asyncio.Event()

    async def events():
        for n in range(10_000):
            taken.append(n)
            yield n

    async def stuck(batch):
        started.set()
        await asyncio.Event().wait()

    async with amr.Runtime() as runtime:
        runtime.submit(amr.items(events()).batch(25).for_each(stuck, concurrency=1))
        await started.wait()
        for _ in range(2000):
            await asyncio.sleep(0)
    assert 25 <= len(taken) <= 50
    assert f"cancelled with {len(taken)} inputs unfinished" in caplog.text


async def test_a_window_with_nothing_to_reduce_fails_alone():
    flow = amr.items([1, 2, 0, 0, 3]).per_window(lambda w: w.filter(bool).reduce(max), count=2)
    result = await flow.run(on_error="skip")
    (failure,) = result.report.failures
    assert ([value for _, value in result], failure.record) == ([2, 3], amr.Window(2, 4))
    with pytest.raises(amr.JobError, match="has no records"):
        await flow
