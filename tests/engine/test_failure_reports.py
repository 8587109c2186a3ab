"""What a report keeps of failures and counters, and what it lets go."""

import copy
import gc
import pickle
import threading
import traceback
import weakref

import pytest

import amr
from tests.support.helpers import as_step


@pytest.mark.parametrize("is_async", [False, True])
async def test_every_failure_is_counted_and_announced_and_the_first_are_kept(monkeypatch, is_async):
    monkeypatch.setattr("amr.engine.loop.failures.MOST_FAILURES", 100)
    seen = []
    flow = amr.items(range(2500)).map(as_step(lambda n: 1 / 0, is_async))
    report = (
        await flow.run(on_error="skip", retries=0, on_failure=as_step(seen.append, is_async))
    ).report
    assert sorted(failure.input for failure in seen) == list(range(2500))
    assert [failure.input for failure in report.failures] == list(range(100))
    assert (report.failed, report.as_dict()["failures_left_out"], report.complete) == (
        2500,
        2400,
        False,
    )


async def test_kept_failures_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr("amr.engine.loop.failures.MOST_FAILURE_BYTES", 1 << 20)
    flow = amr.items(bytes(100_000) for _ in range(50)).map(int)
    report = (await flow.run(on_error="skip", retries=0)).report
    assert (report.failed, 5 < len(report.failures) <= 10) == (50, True)


async def test_a_kept_failure_has_its_traceback_as_text_and_no_frames():
    class Page:
        pass

    pages = weakref.WeakSet()

    async def step(n):
        pages.add(page := Page())
        try:
            return {}[n]
        except KeyError as error:
            raise ValueError(id(page)) from error

    (failure,) = (await amr.items([1]).map(step).run(on_error="skip")).report.failures
    gc.collect()
    assert not pages
    assert "in step" in "".join(traceback.format_exception(failure.error))


async def test_on_failure_sees_a_fatal_failure_and_may_end_the_job():
    seen, flow = [], amr.items(["x"]).map(int)
    with pytest.raises(amr.JobError, match="input 'x'") as caught:
        await flow.run(on_failure=seen.append)
    assert seen == [caught.value.failure]
    with pytest.raises(amr.JobError, match="on_failure raised ZeroDivisionError"):
        await flow.run(on_error="skip", on_failure=lambda failure: 1 / 0)


@pytest.mark.parametrize("where", ["step", "source", "async source"])
async def test_ctrl_c_in_a_users_code_on_the_loop_is_no_records_failure(where):
    def interrupt(_):
        raise KeyboardInterrupt

    async def source():
        yield interrupt(0)

    flow = {
        "step": lambda: amr.items([1]).map(as_step(interrupt, True)),
        "source": lambda: amr.items(map(interrupt, [1])),
        "async source": lambda: amr.items(source()),
    }[where]()
    with pytest.raises(KeyboardInterrupt):
        await flow.run(on_error="skip")


def test_counters_include_the_calls_made_in_merges(monkeypatch):
    monkeypatch.setattr("amr.engine.loop.inbox.BatchSizer.observe", lambda *_, **__: None)

    def add(a, b):
        amr.increment("adds")
        return a + b

    totals = amr.run(amr.items([(0, 1)] * 200).reduce_by_key(add))
    assert (totals, totals.report.counters) == ({0: 200}, {"adds": 199})


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda r: r.copy(), lambda r: pickle.loads(pickle.dumps(r))]
)
async def test_a_copy_of_a_result_has_its_report(clone):
    async def pair(n):
        if not n:
            raise ValueError(threading.Lock())
        return n, n

    pairs = amr.items([0, 1]).map(pair)
    for flow in pairs, pairs.frequencies(), pairs.group_by_key():
        result = await flow.run(on_error="skip", retries=0)
        assert (clone(result), type(clone(result))) == (result, type(result))
        assert clone(result).report.failures[0].input == 0
