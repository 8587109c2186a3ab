"""Limits for each step, and what services' errors mean."""

import asyncio
import itertools
import logging
import os
import time

import aiohttp
import httpx
import openai
import pytest
import requests

import amr
from amr.common.service_errors import answer_in
from tests.support.api import mock_api
from tests.support.helpers import Calls, output_of, script
from tests.support.server import reply
from tests.support.simulation import fixed_window


class Gauge:
    """A step that notes when it is called, and how many calls overlap."""

    def __init__(self, seconds=0.0):
        self.seconds, self.starts, self.now, self.most = seconds, [], 0, 0

    async def __call__(self, value):
        self.starts.append(time.monotonic())
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(self.seconds)
        self.now -= 1
        return value


class Refusal(Exception):
    def __init__(self, status):
        self.status_code = status


async def test_each_step_has_its_own_concurrency_and_waiting_is_not_timed():
    wide, narrow = Gauge(0.02), Gauge(0.02)
    halves = amr.items(range(15)) + amr.items(range(15, 30))
    flow = halves.map(wide, concurrency=20).map(narrow, concurrency=2, timeout=0.25, retries=0)
    assert await flow.run(concurrency=5) == list(range(30))
    assert (wide.most, narrow.most) == (20, 2)


async def test_a_slow_step_holds_back_the_one_before():
    quick, slow = Gauge(), Gauge(60)
    await (
        amr.items(range(10**6))
        .map(quick, concurrency=10)
        .map(slow, concurrency=2)
        .run(deadline=0.2)
    )
    assert len(slow.starts) == 2
    assert len(quick.starts) < 60


async def test_a_rate_is_shared_weighed_and_combined():
    step, tokens = Gauge(), amr.Rate(200, cost=len)
    flow = amr.items(["abcd"] * 5).map(step, rate=[tokens, 1000], timeout=0.015)
    await asyncio.gather(flow.run(), flow.run(), tokens.acquire(cost=4))
    assert len(step.starts) == 10
    assert step.starts[-1] - step.starts[0] > 8 * 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rate": 5}, "asyncio.to_thread"), ({"concurency": 5}, "did you mean 'concurrency'")],
)
def test_options_are_checked_as_the_plan_is_built(options, message):
    with pytest.raises(TypeError, match=message):
        amr.items([]).map(abs, **options)


async def test_the_errors_of_http_clients_are_understood(server):
    url = server.page("/", reply(status=429, Retry_After="7"))
    server.page("/models", reply(status=429, Retry_After="7"))

    async def with_aiohttp():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    def with_sdk():
        with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
            client.models.list()

    plain = [
        lambda: httpx.get(url).raise_for_status(),
        lambda: requests.get(url).raise_for_status(),
        with_sdk,
    ]
    errors = await asyncio.gather(
        with_aiohttp(), *map(asyncio.to_thread, plain), return_exceptions=True
    )
    assert list(map(answer_in, errors)) == [(429, 7)] * 4
    assert answer_in(ValueError()) is None


async def test_statuses_are_treated_as_for_a_fetch_and_keys_stay_out_of_reports():
    async with (
        mock_api() as (url, answers),
        aiohttp.ClientSession(raise_for_status=True) as session,
    ):

        async def ask(status):
            await session.get(f"{url}/{status}?api_key=hush")

        report = await amr.items([400, 500]).for_each(ask).run(on_error="skip")
    assert (len(answers[400]), len(answers[500])) == (1, 4)
    assert [(f.record, f.step) for f in report.failures] == [(400, "ask"), (500, "ask")]
    assert "hush" not in str(report.as_dict())


async def test_a_hidden_limit_loses_nothing():
    async with (
        mock_api(fixed_window(20, 0.1)) as (url, answers),
        aiohttp.ClientSession() as session,
    ):

        async def ask(n):
            async with session.get(f"{url}/200", raise_for_status=True):
                return n

        assert await amr.items(range(200)).map(ask, concurrency=30) == list(range(200))
    assert len(answers[429]) < 400


async def test_retry_after_pauses_the_step_and_a_throttled_batch_stays_whole():
    calls = []

    async def embed(batch):
        calls.append((time.monotonic(), len(batch)))
        if len(calls) == 1:
            raise amr.RetryAfter(0.2)
        if 7 in batch:
            raise Refusal(400)
        return batch

    result = await amr.items(range(15)).map_batches(embed, 5, concurrency=2).run(on_error="skip")
    assert result == [n for n in range(15) if n != 7]
    assert sorted(size for _, size in calls) == [1] * 5 + [5] * 4
    assert calls[1][0] - calls[0][0] >= 0.19
    assert [f.record for f in result.report.failures] == [7]


@pytest.mark.parametrize("status", [401, 429])
async def test_a_batch_is_not_split_for_what_is_not_its_content(status):
    sizes = []

    async def embed(batch):
        sizes.append(len(batch))
        raise Refusal(status)

    report = (await amr.items(range(5)).map_batches(embed, 5).run(on_error="skip")).report
    assert (set(sizes), report.failed) == ({5}, 5)


@pytest.mark.parametrize("is_async", [False, True])
async def test_retries_retry_if_and_figures(is_async, runtime):
    def check(n):
        if n:
            raise (Refusal(400) if n == 1 else KeyError(n))

    async def awaited(n):
        check(n)

    step = awaited if is_async else check
    flow = amr.items(range(3)).map(step, retries=2, retry_if=lambda e: not isinstance(e, KeyError))
    report = (await runtime.run(flow, on_error="skip")).report
    assert [(f.record, f.step, f.attempts) for f in report.failures] == [
        (1, step.__name__, 3),
        (2, step.__name__, 1),
    ]
    figures = report.steps[step.__name__]
    assert (figures.done, figures.failed, figures.retried, figures.in_flight) == (1, 2, 2, 0)


async def test_a_defs_own_timeout(runtime):
    flow = (
        amr.items([0.3, 30])
        .map(lambda n: time.sleep(0.2) or n)
        .map(time.sleep, timeout=0.1, retries=0)
    )
    report = (await runtime.run(flow, on_error="skip", timeout=20)).report
    assert [(f.step, type(f.error)) for f in report.failures] == [("sleep", TimeoutError)] * 2


async def test_max_failures_stops_a_run_that_is_going_wrong():
    async def expired(n):
        raise Refusal(401)

    with pytest.raises(amr.JobError, match="max_failures=5") as caught:
        await amr.items(itertools.count()).map(expired).run(on_error="skip", max_failures=5)
    assert caught.value.report.failed < 200


async def test_a_workers_logs_reach_the_callers_handlers(runtime, caplog):
    def step(n):
        logging.getLogger("app").debug("hidden")
        logging.getLogger("app").info("row %d", n, extra={"row": n})

    with caplog.at_level(logging.INFO, "app"):
        await runtime.run(amr.items([7]).map(step))
    (record,) = caplog.records
    assert (record.message, record.row, record.process != os.getpid()) == ("row 7", 7, True)


def test_an_initializer_runs_once_in_each_worker_and_progress_is_shown(tmp_path):
    source = """
        import asyncio, contextlib, io, os, time, amr
        MODEL, TABLES = None, {}
        def load():
            global MODEL
            time.sleep(0.3)
            MODEL = TABLES["pid"] = os.getpid()
            os.system(f"echo {MODEL} >> calls")
        def predict(n):
            return MODEL == TABLES["pid"] == os.getpid()
        async def main():
            async with amr.Runtime(workers=2, initializer=load) as runtime:
                with contextlib.redirect_stderr(io.StringIO()) as shown:
                    for _ in range(3):
                        flow = amr.items(range(50)).map(predict, timeout=0.2)
                        assert all(await runtime.run(flow, progress=True))
            print("predict: 50 done" in shown.getvalue())
        asyncio.run(main())
    """
    calls = Calls(tmp_path)
    assert output_of(script(tmp_path, source), cwd=tmp_path) == "True\n"
    assert len(calls.all()) == len(set(calls.all())) <= 2
