import asyncio
import contextlib
import contextvars
import itertools
import os
import re
import signal
import sys
import threading
import time
import traceback

import anyio
import psutil
import pytest

import amr
from amr.engine.loop.outlet import WINDOW
from amr.inputs.iterables import Puller
from tests.support.helpers import Calls, alive, as_step, until


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_failed_call_is_retried_alone_and_counts_once(tmp_path, is_async):
    calls = Calls(tmp_path)

    def pieces(n):
        amr.increment("calls")
        yield n
        if calls.note(n) < 3 and n == 70:
            raise ValueError
        yield -n

    result = await amr.items(range(100)).flat_map(as_step(pieces, is_async))
    assert result == [m for n in range(100) for m in (n, -n)]
    assert (result.report.retries, result.report.counters["calls"]) == (2, 100)
    assert len(calls.all()) == 102


@pytest.mark.parametrize("is_async", [False, True])
async def test_skip_drops_only_the_failing_record(tmp_path, is_async):
    (path := tmp_path / "numbers.txt").write_text("".join(f"{n}\n" for n in range(30_000)))
    step = as_step(lambda n: 1 // (n - 20_000) * 0 + n, is_async)
    result = await amr.files(path).lines().map(int).filter(bool).map(step).run(on_error="skip")
    assert result == [n for n in range(1, 30_000) if n != 20_000]
    (failure,) = result.report.failures
    assert (failure.input, failure.position, failure.attempts) == (str(path), 20_001, 4)
    assert isinstance(failure.error, ZeroDivisionError)
    assert not result.report.complete


async def test_a_worker_that_is_killed_once_costs_one_retry(tmp_path):
    calls = Calls(tmp_path)

    def step(n):
        if n == 700 and calls.note(n) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        amr.increment("calls")
        return n

    result = await amr.items(range(2000)).map(step)
    assert result == list(range(2000))
    assert (result.report.retries, result.report.counters["calls"]) == (1, 2000)


async def test_an_input_that_always_kills_is_blamed_alone(tmp_path):
    calls = Calls(tmp_path)

    def step(n):
        if n == 7000:
            calls.note(n)
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    flow = amr.items(range(20_000)).map(abs).map(step)
    with pytest.raises(amr.JobError, match=r"input 7000: .*SIGKILL.*4 attempts"):
        await flow
    assert calls.count(7000) == 4
    result = await flow.run(on_error="skip")
    assert [failure.input for failure in result.report.failures] == [7000]
    assert (len(result), result.report.done) == (19_999, 19_999)


@pytest.mark.parametrize("kill_at", [1, 40, 95])
async def test_a_worker_lost_while_reducing_costs_only_time(tmp_path, kill_at):
    calls = Calls(tmp_path)

    def add(a, b):
        if calls.note("add") == kill_at:
            os._exit(1)
        return a + b

    flow = amr.items(range(100)).map(lambda n: (n % 2, [n])).reduce_by_key(add)
    assert await flow.run(retries=0) == {0: list(range(0, 100, 2)), 1: list(range(1, 100, 2))}


@pytest.mark.parametrize("how", ["sleep", "spin", "await"])
async def test_a_straggler_is_stopped_retried_and_counted_once(tmp_path, how):
    calls = Calls(tmp_path)

    def step(n):
        if n == 50 and calls.note(n) == 1:
            time.sleep(999) if how == "sleep" else re.match("(a+)+b", "a" * 99)
        return n

    async def coroutine(n):
        await asyncio.sleep(999 if n == 50 and calls.note(n) == 1 else 0)
        return n

    result = await amr.items(range(100)).map(coroutine if how == "await" else step).run(timeout=1)
    assert (result, result.report.retries) == (list(range(100)), 1)


async def test_timeout_is_for_each_call_and_not_its_batch():
    flow = amr.items(range(400)).map(lambda n: time.sleep(0.2 * (390 < n < 399)))
    assert (await flow.run(timeout=1, workers=1)).report.retries == 0


class Picky(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")
        self.lock = threading.Lock()


@pytest.mark.parametrize("where", ["worker", "loop", "thread"])
@pytest.mark.parametrize(
    "kind",
    [Picky, SystemExit, GeneratorExit, asyncio.CancelledError, StopIteration],
)
async def test_awkward_exceptions_reach_the_caller(kind, where):
    def explode(n):
        raise kind("this", "that")

    flow = amr.items(["it"]).map(as_step(explode, where == "loop"))
    with pytest.raises(amr.JobError, match="input 'it'") as caught:
        await flow.run(retries=0, **({"workers": 0} if where == "thread" else {}))
    cause = caught.value.__cause__
    if kind is StopIteration and where == "loop":  # Python wraps it as it leaves a coroutine
        cause = cause.__cause__
    assert type(cause) is kind
    assert "that" in str(cause)
    assert "in explode" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("culprit", ["mapper", "reducer", "source"])
async def test_an_error_ends_an_endless_job_and_leaves_no_task(culprit):
    def numbers():
        yield from range(10)
        yield from () if culprit != "source" else map(int, "x")
        yield from itertools.count(10)

    async def mapper(n):
        return 0, 1 // (n != 10 or culprit != "mapper")

    before = asyncio.all_tasks()
    flow = amr.items(numbers()).map(mapper).reduce_by_key(lambda a, b: a // (culprit != "reducer"))
    with pytest.raises(amr.JobError) as caught:
        await flow.run(on_error="raise" if culprit == "mapper" else "skip")
    assert isinstance(
        caught.value.__cause__, ValueError if culprit == "source" else ZeroDivisionError
    )
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stalled", ["consumer", "first input"])
async def test_a_stalled_stream_stops_pulling(is_async, stalled):
    source = itertools.count()

    def step(n):
        time.sleep(999 * (stalled == "first input" and n == 0))

    async def coroutine(n):
        await asyncio.sleep(999 * (stalled == "first input" and n == 0))

    async with amr.items(source).map(coroutine if is_async else step).stream():
        seen = None
        while seen != repr(source):
            seen = repr(source)
            await asyncio.sleep(0.4)
    assert 0 < next(source) <= WINDOW


async def test_a_source_is_not_read_past_the_room_that_is_left():
    source = itertools.count()
    assert await Puller(source, originals=True).pull(100, room=1) == [0]
    assert next(source) == 1


@pytest.mark.parametrize("how", ["task.cancel", "anyio", "asyncio.timeout", "break"])
async def test_cancelling_finishes_every_cleanup_first(how):
    asleep, cleaned = [], []

    async def mapper(n):
        if n < 0:
            return await until(lambda: len(asleep) == 8)
        try:
            asleep.append(n)
            await asyncio.sleep(999)
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(n)

    async def then(action):
        await until(lambda: len(asleep) == 8)
        action()

    flow = amr.items(range(-1, 8)).map(mapper)
    before = asyncio.all_tasks()
    if how == "task.cancel":
        task = asyncio.create_task(flow.run())
        await then(task.cancel)
        await asyncio.sleep(0.01)
        task.cancel()  # again, in the middle of the cleanup
        with pytest.raises(asyncio.CancelledError):
            await task
    elif how == "anyio":
        async with anyio.create_task_group() as group:
            group.start_soon(then, group.cancel_scope.cancel)
            await flow
    elif how == "asyncio.timeout":
        with pytest.raises(TimeoutError):  # noqa: PT012
            async with asyncio.timeout(None) as limit:
                helper = asyncio.create_task(then(lambda: limit.reschedule(0)))
                await flow
        await helper
    else:
        async with flow.stream() as rows:
            async for _ in rows:
                break
    assert sorted(cleaned) == list(range(8))
    assert asyncio.all_tasks() == before


async def test_cancelling_stops_cpu_work_and_spares_the_runtime(runtime, tmp_path):
    calls = Calls(tmp_path)

    def spin(n):
        calls.note(os.getpid())
        while True:
            pass

    async with runtime.start(amr.items([1, 2]).map(spin)):
        await until(lambda: len(calls.all()) == 2)
        workers = [psutil.Process(int(pid)) for pid in calls.all()]
    assert not any(map(alive, workers))
    assert await runtime.run(amr.items([-1]).map(abs)) == [1]


async def test_few_slow_items_all_run_at_once(tmp_path):
    barrier, calls = asyncio.Barrier(20), Calls(tmp_path)

    async def meet(n):
        return await barrier.wait()

    def meet_in_pairs(n):
        calls.note(n // 2)
        while calls.count(n // 2) < 2:
            time.sleep(0.01)

    assert len(await amr.items(range(20)).map(meet).run(concurrency=20, timeout=20)) == 20
    assert len(await amr.items(range(4)).map(meet_in_pairs).run(workers=2, timeout=20)) == 4


async def test_concurrency_is_for_the_whole_job():
    running = most = 0

    async def step(n):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.002)
        running -= 1
        return n

    flow = amr.items(range(100)).map(step).map(step) + amr.items(range(100)).map(step)
    assert len(await flow.run(concurrency=5)) == 200
    assert most == 5


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_deadline_gives_what_committed_and_names_the_rest(runtime, is_async):
    def step(n):
        amr.increment("calls")
        time.sleep(999 * (n == 1))
        return n

    async def coroutine(n):
        amr.increment("calls")
        await asyncio.sleep(999 * (n == 1))
        return n

    flow = amr.items(range(500)).map(coroutine if is_async else step).frequencies()
    counts = await runtime.run(flow, deadline=1.5)
    assert sorted([*counts, *counts.report.pending]) == list(range(500))
    assert 1 in counts.report.pending
    assert counts.report.done == counts.report.counters["calls"] == len(counts) > 0
    assert not counts.report.complete


async def test_a_deadline_ends_an_endless_source():
    async def ticks():
        for n in itertools.count():
            await asyncio.sleep(0.01)
            yield n

    result = await amr.items(ticks()).run(deadline=0.5)
    assert result == list(range(result.report.done))
    assert result.report.pending[-1] is ...


async def test_snapshots_grow_and_the_last_is_final(runtime):
    go_on = asyncio.Semaphore(0)

    async def slowly(n):
        await go_on.acquire()
        return f"word{n % 3} all"

    totals = []
    async with runtime.start(amr.items(range(6)).map(slowly).words().frequencies()) as job:
        async for snapshot in job.snapshots(every=0.02):
            assert snapshot.result["all"] == snapshot.report.done
            if snapshot.report.done not in totals:
                totals.append(snapshot.report.done)
                go_on.release()
        assert snapshot.result == await job
    assert totals == list(range(7))
    async with runtime.start(amr.items([1]).sort()) as job:
        assert [snapshot.result async for snapshot in job.snapshots()] == [None]


async def test_a_failure_that_nobody_awaits_is_raised_on_leaving(runtime):
    with pytest.raises(amr.JobError):  # noqa: PT012
        async with runtime.start(amr.items([0]).map(lambda n: 1 / n)) as job:
            await until(lambda: job.report.failures)
            await asyncio.sleep(0.2)


async def test_an_error_in_the_callers_block_passes_through_unwrapped(runtime):
    with pytest.raises(KeyError):
        async with runtime.start(amr.items(itertools.count()).frequencies()):
            raise KeyError


async def test_a_small_job_does_not_wait_for_a_large_one(runtime):
    async with runtime.start(amr.items([999] * 10).map(time.sleep)):
        await asyncio.sleep(0.2)
        with contextlib.suppress(amr.JobError):
            await runtime.run(amr.items([0]).map(sys.exit))
        assert await runtime.run(amr.items([-1, -2]).map(abs)) == [1, 2]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_retried_batch_gets_its_whole_list_again(tmp_path, is_async):
    calls = Calls(tmp_path)

    def use_up(batch):
        taken = [batch.pop(0) for _ in range(3)]
        return taken + batch * (1 // (calls.note("call") > 1))

    flow = amr.items(range(10)).map_batches(as_step(use_up, is_async), size=10)
    assert await flow == list(range(10))


async def test_a_falsy_exception_is_an_exception():
    class NoErrors(Exception):
        def __len__(self):
            return 0

    async def step(n):
        raise NoErrors

    async def source():
        yield await step(1)

    for flow in amr.items([1]).map(step), amr.items(source()):
        with pytest.raises(amr.JobError, match="NoErrors"):
            await flow


async def test_a_call_leaves_nothing_behind_for_the_next():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("the caller's")

    async def step(n):
        if n == 0:
            asyncio.get_running_loop().call_later(0.02, asyncio.current_task().cancel)
        seen = tenant.get()
        if n:
            tenant.set(n)
        return seen

    async def slowly():
        for n in range(4):
            yield n
            await asyncio.sleep(0.05)

    assert await amr.items(slowly()).map(step).run(concurrency=1) == ["the caller's"] * 4


async def test_a_coroutines_records_spill_behind_a_straggler(monkeypatch):
    monkeypatch.setattr("amr.engine.loop.outlet._STALL", 0.05)
    last_done = asyncio.Event()

    async def step(n):
        if n == 0:
            await last_done.wait()
        elif n == 999:
            last_done.set()
        return f"{n:10000}"

    async with amr.items(range(1000)).map(step).stream(memory="1MiB") as rows:
        assert [int(row) async for row in rows] == list(range(1000))
    assert rows.report.bytes_spilled > 5_000_000


async def test_a_crash_among_quick_calls_is_charged_to_its_own_record():
    flow = amr.items(range(300_000)).map(lambda n: os._exit(3) if n == 250_000 else 1)
    counts = await flow.frequencies().run(on_error="skip", retries=1)
    (failure,) = counts.report.failures
    assert (counts[1], failure.input, failure.attempts) == (299_999, 250_000, 2)
