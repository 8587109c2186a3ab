"""A step in a worker runs the code, and sees the globals, that the caller has."""

import decimal
import importlib
import os
import sys

import pytest

import amr
from tests.support.helpers import output_of, script

STEPS = """
import dataclasses, functools, os, threading
import {name}_config as config
from {name}_config import helper

RATE, TABLE, MODEL, LOCK = 1, {{"a": [1]}}, None, threading.Lock()

class Order:
    tax = 0
    def total(self):
        return RATE + self.tax

@functools.cache
def cached():
    return TABLE["a"][0]

def rate(_):
    with LOCK:
        return RATE * {factor}

def through_others(_):
    return config.LEVEL, helper(), TABLE["a"], config.settings.size

@functools.singledispatch
def by_type(_):
    return None

@by_type.register
def _(number: int):
    return globals()["RATE"]

def predict(_):
    global MODEL
    MODEL = MODEL or os.urandom(8)
    return MODEL, RATE
"""
CONFIG = """
class Settings:
    size = 0
LEVEL, SECRET, settings = 1, 1, Settings()
def helper():
    return SECRET
"""


@pytest.fixture
def steps(tmp_path, monkeypatch):
    name = f"steps_{os.urandom(4).hex()}"

    def edit(factor):
        (tmp_path / f"{name}.py").write_text(STEPS.format(name=name, factor=factor))

    edit(1)
    (tmp_path / f"{name}_config.py").write_text(CONFIG)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(name)
    module.edit = edit
    yield module
    del sys.modules[name], sys.modules[f"{name}_config"]


async def once(runtime, step, item=0):
    (result,) = await runtime.run(amr.items([item]).map(step))
    return result


async def test_a_reload_reaches_warm_workers_and_an_edit_alone_reaches_none(steps):
    async with amr.Runtime(workers=1) as runtime:
        assert await once(runtime, steps.rate) == 1
        steps.edit(100)
        async with amr.Runtime(workers=1) as new:
            assert await once(new, steps.rate) == 1
        importlib.reload(steps)
        assert (
            await once(runtime, steps.rate) == await once(runtime, lambda _: steps.rate(0)) == 100
        )


async def test_settings_reach_every_function_that_reads_them(steps):
    async with amr.Runtime(workers=1) as runtime:
        assert await once(runtime, steps.through_others) == (1, 1, [1], 0)
        steps.config.LEVEL, steps.config.SECRET, steps.config.settings.size = 2, 3, 5
        steps.TABLE["a"].append(4)
        assert await once(runtime, steps.through_others) == (2, 3, [1, 4], 5)
        steps.helper = lambda: "patched"
        assert (await once(runtime, steps.through_others))[1] == "patched"
        steps.RATE, steps.Order.tax = 10, 7
        assert await once(runtime, lambda order: order.total(), steps.Order()) == 17
        steps.RATE = 20
        assert await once(runtime, steps.by_type) == 20


async def test_a_step_rounds_as_the_caller_does(runtime):
    def cents(text):
        return str(decimal.Decimal(text).quantize(decimal.Decimal("0.01")))

    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert await once(runtime, cents, "2.665") == "2.67"
    assert await once(runtime, cents, "2.665") == "2.66"


async def test_a_model_that_a_worker_loaded_is_kept(steps):
    async with amr.Runtime(workers=1) as runtime:
        model, _ = await once(runtime, steps.predict)
        steps.RATE = 2
        assert await once(runtime, steps.predict) == (model, 2)


async def test_each_job_has_the_values_from_when_it_started(steps, runtime):
    flow = amr.items(range(300)).map(steps.rate).sort().map(steps.rate).frequencies()
    async with runtime.start(flow) as first:
        steps.RATE = 2
        async with runtime.start(flow) as second:
            steps.RATE = 3
            assert (await first, await second) == ({1: 300}, {2: 300})


def test_a_script_loads_its_model_once_in_each_worker(tmp_path):
    command = script(
        tmp_path,
        """
        import functools, os, amr
        MODEL, NAME = None, "a"

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @functools.lru_cache(maxsize=1)
        def load():
            return NAME, os.urandom(8)

        def predict(n):
            global MODEL
            MODEL = MODEL or (NAME, os.urandom(8))
            return MODEL, load()

        print(amr.run(amr.items([60]).map(fibonacci)))
        seen = [amr.run(amr.items([0]).map(predict))[0] for _ in range(2)]
        NAME = "b"
        print(len(set(seen)), [name for name, _ in amr.run(amr.items([0]).map(predict))[0]])
        """,
    )
    assert output_of(command) == "[1548008755920]\n1 ['b', 'b']\n"


async def test_a_worker_lets_go_of_an_ended_jobs_closure(tmp_path):
    class Held:
        def __init__(self):
            self.data = bytes(5 << 20)

        def __del__(self):
            if os.getpid() != parent:
                (tmp_path / "freed").touch()

    parent = os.getpid()
    async with amr.Runtime(workers=1) as runtime:
        held = Held()
        await runtime.run(amr.items([0]).map(lambda n: len(held.data) / n), on_error="skip")
        await once(runtime, abs)
        assert (tmp_path / "freed").exists()
