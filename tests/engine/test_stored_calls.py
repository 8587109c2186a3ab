"""A checkpoint keeps every finished call."""

import asyncio
import dataclasses
import datetime as dt
import enum
import functools
import heapq
import random
import sqlite3
import subprocess
from collections import namedtuple
from contextlib import closing
from decimal import Decimal
from operator import itemgetter
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest

import amr
from tests.support.helpers import Calls, output_of, script, wait_until


@pytest.fixture
def kept(tmp_path):
    return {"checkpoint": tmp_path / "state", "version": "1", "on_error": "skip", "retries": 0}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def ask(paid):
    async def ask(value):
        paid.append(value)
        return value

    return ask


async def test_later_steps_subsets_and_inserted_rows_keep_what_is_stored(tmp_path, kept, paid, ask):
    async def down(value):
        raise ConnectionError

    (path := tmp_path / "rows").write_text("a\nb\nc\n")
    await amr.files(path).lines().map(ask).map(down).run(**kept)
    await amr.items(["b"]).map(ask).run(**kept)
    path.write_text("new\na\nb\nc\n")
    result = await amr.files(path).lines().map(ask).map(str.upper).run(**kept)
    assert (result, paid) == (["NEW", "A", "B", "C"], ["a", "b", "c", "new"])
    assert result.report.steps["ask"].reused == 3


async def test_any_stage_is_stored_unless_it_must_run_every_time(kept, paid, ask):
    saved = []

    async def save(pair):
        saved.append(pair)

    flow = amr.items(["a", "a"]).frequencies().map(ask).for_each(save, store=False)
    for _ in range(2):
        await flow.run(**kept)
    assert (paid, saved) == ([("a", 2)], [("a", 2)] * 2)


@pytest.mark.parametrize("how", ["cancel", "deadline", "error"])
async def test_no_call_that_returned_is_made_again(kept, paid, how):
    stalls = [True]

    async def ask(n):
        if stalls and n % 50 == 0:
            await asyncio.sleep(0.1 if how == "error" and n else 60)
            raise amr.InputError("bad")
        paid.append(n)
        return n

    flow, options = amr.items(range(300)).map(ask), kept | {"on_error": "raise"}
    first = flow.run(**options, deadline=0.2 if how == "deadline" else None)
    await asyncio.gather(
        asyncio.wait_for(first, 0.2 if how == "cancel" else None), return_exceptions=True
    )
    stalls.clear()
    assert await flow.run(**options) == sorted(paid) == list(range(300))


def test_a_kill_costs_only_the_calls_in_flight(tmp_path):
    source = """
        import asyncio, os, amr
        async def ask(n):
            await asyncio.sleep((60 if n % 100 == 0 else 0.05) * (not os.path.exists("hurry")))
            with open("calls", "a") as calls:
                calls.write("x\\n")
            return n
        flow = amr.items(range(600)).map(ask, concurrency=20)
        print(sum(amr.run(flow, checkpoint="c", version="1")))
    """
    calls, command = Calls(tmp_path), script(tmp_path, source)
    with subprocess.Popen(command, cwd=tmp_path) as first:
        wait_until(lambda: len(calls.all()) > 150)
        first.kill()
    (tmp_path / "hurry").touch()
    assert output_of(command, cwd=tmp_path) == f"{sum(range(600))}\n"
    assert len(calls.all()) <= 620


async def test_equal_inputs_keep_their_own_results(kept):
    async def sample(prompt):
        await asyncio.sleep(random.random() / 100)
        return prompt

    async def again(prompt):
        return random.random()

    flow = amr.items(["same"] * 8).map(sample).map(again)
    first = await flow.run(**kept)
    assert (len(set(first)), await flow.run(**kept)) == (8, first)


@pytest.mark.parametrize("seed", range(6))
async def test_stored_batches_are_replayed_around_any_edits(kept, paid, seed):
    async def embed(batch):
        paid.append(batch)
        return [-n for n in batch]

    chance, rows = random.Random(seed), list(range(200))
    for step in range(5):
        old, start = {tuple(batch) for batch in paid}, len(paid)
        assert await amr.items(rows).map_batches(embed, 10).run(**kept) == [-n for n in rows]
        assert sum(len(batch) < 10 for batch in paid[start:]) <= 1
        assert len(paid) - start <= (4 if step else 20)
        assert not old & {tuple(batch) for batch in paid[start:]}
        await amr.items(rows[:3]).map_batches(embed, 10).run(**kept)  # a trial run
        start = len(paid)
        assert await amr.items(rows).map_batches(embed, 10).run(**kept) == [-n for n in rows]
        assert len(paid) == start
        rows.remove(chance.choice(rows[10:]))
        for n in range(6):
            rows.insert(chance.randrange(10, len(rows)), 1000 + 10 * step + n)


async def test_a_batch_that_leaves_records_out_keeps_their_order(kept):
    async def odd(batch):
        return [n for n in batch if n % 2]

    await amr.items([*range(10, 20), *range(30, 40)]).map_batches(odd, 5).run(**kept)
    assert await amr.items(range(45)).map_batches(odd, 5).run(**kept) == list(range(1, 45, 2))


@pytest.mark.parametrize("then", [None, lambda value: value])
async def test_values_come_back_as_they_went_in(kept, paid, then):
    class Colour(enum.Enum):
        RED = 1

    class Answer(pydantic.BaseModel):
        colour: Colour
        note: str = ""

    @dataclasses.dataclass(frozen=True)
    class Row:
        answer: Answer
        price: Decimal

        def __post_init__(self):
            object.__setattr__(self, "price", self.price * 2)

    pair, zoned = namedtuple("Pair", "a b"), dt.datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))

    async def ask(n):
        paid.append(n)
        return (
            Row(Answer(colour=Colour.RED), Decimal("1.10")),
            np.eye(2, dtype="f4"),
            np.int8(1),
            pair(zoned, {1}),
        )

    flow = amr.items([{"a", "b"}]).map(ask)
    first, second = [await (flow.map(then) if then else flow).run(**kept) for _ in range(2)]
    assert (repr(first), first[0][0], len(paid)) == (repr(second), second[0][0], 1)
    assert second[0][0].answer.model_fields_set == {"colour"}


async def test_what_cannot_be_stored_is_covered_or_refused_at_once(kept, paid):
    async def get(n):
        paid.append(n)
        return range(n).__iter__()

    async def read(response):
        return list(response)

    for _ in range(2):
        assert await amr.items([1, 2]).map(get).map(read).run(**kept) == [[0], [0, 1]]
    assert paid == [1, 2]
    with pytest.raises(amr.JobError, match="store=False"):
        await amr.items(range(10, 5000)).map(get).run(**kept)
    assert len(paid) < 300


async def test_a_changed_coroutine_stops_the_job_before_any_call(kept, paid):
    def flow(prompt, model, api_key="a"):
        async def ask(n, model):
            paid.append(api_key)
            return f"{model} {prompt}"

        return amr.items([1]).map(functools.partial(ask, model=model))

    await flow("hush", "small").run(**kept)
    assert await flow("hush", "small", api_key="renewed").run(**kept) == ["small hush"]
    with pytest.raises(amr.JobError, match="its argument model"):
        await flow("hush", "large").run(**kept)
    with pytest.raises(amr.JobError, match="the value of prompt"):
        await flow("new", "small").run(**kept)
    assert await flow("new", "small").run(**kept, on_change="keep") == ["small hush"]
    assert (await flow("new", "small").run(**kept), len(paid)) == (["small hush"], 1)
    assert await flow("new", "large").run(**kept, on_change="redo") == ["large new"]
    with closing(sqlite3.connect(kept["checkpoint"] / "calls.sqlite")) as database:
        assert "hush" not in str(database.execute("SELECT * FROM steps").fetchall())


def test_an_edit_is_noticed_between_processes_and_a_comment_is_not(tmp_path):
    source = """
        import amr
        calls = 0
        def helper(n): return n {}
        async def ask(n):
            global calls; calls += 1  {}
            return helper(n) in {{"a", "b", 2}}
        try: print(amr.run(amr.items([1]).map(ask), checkpoint="c", version="1"), calls)
        except amr.JobError as error: print(error)
    """
    edits = [("+ 1", ""), ("+ 1", "# a note\n"), ("- 1", "")]
    outputs = [output_of(script(tmp_path, source.format(*edit)), cwd=tmp_path) for edit in edits]
    assert outputs[:2] == ["[True] 1\n", "[True] 0\n"]
    assert "the code of helper" in outputs[2]


async def test_a_changed_def_or_type_is_redone(tmp_path, kept):
    for limit in (2, 7):
        flow = amr.items(range(9)).filter(functools.partial(lambda least, n: n > least, limit))
        assert await flow.run(**kept) == list(range(limit + 1, 9))
    (path := tmp_path / "a.jsonl").write_text('{"a": 1, "b": "2"}\n{}')
    for fields in ({"a": int}, {"a": int, "b": int}):
        rows = await amr.files(path).jsonl(pydantic.create_model("Row", **fields)).run(**kept)
        assert list(rows[0].model_dump().values()) == [1, 2][: len(fields)]
        assert "a: Field required" in str(rows.report.failures[0])


async def test_prune_deletes_only_what_the_run_did_not_use(kept, paid, ask):
    await amr.items([1, 2, 3]).map(ask).run(**kept)
    await amr.items([1, 2, 3]).map(ask).take(1).run(**kept, prune=True)
    await amr.items([2, 4]).map(ask).run(**kept, prune=True)
    await amr.items([1, 2, 3, 4]).map(ask).run(**kept)
    assert paid == [1, 2, 3, 4, 1, 3]


async def test_a_run_that_is_fed_by_another_on_its_folder_is_refused(kept, ask):
    async with amr.items(range(5000)).map(ask).stream(**kept) as rows:
        with pytest.raises(amr.JobError, match="each would wait"):
            await amr.items(rows).map(ask).run(**kept)


async def test_a_damaged_file_of_calls_is_left_alone(kept, ask):
    await amr.items([1]).map(ask).run(**kept)
    (path := kept["checkpoint"] / "calls.sqlite").write_bytes(b"junk" * 2000)
    with pytest.raises(amr.JobError, match="is damaged"):
        await amr.items([1]).map(ask).run(**kept)
    assert path.read_bytes() == b"junk" * 2000


@pytest.mark.parametrize("rows", [[1, 2, 3, 4], [3, 1, 4, 2], [2, 3]])
async def test_new_rows_never_share_a_sample_with_rows_that_are_reused_whole(kept, rows):
    samples = []

    async def sample(prompt):
        samples.append(prompt)
        return len(samples)

    for some in ([1, 2], rows, rows):
        result = await amr.items(some).map(lambda _: "same").map(sample).run(**kept)
        assert sorted(result) == list(range(1, len(some) + 1))
    assert len(samples) == len(rows)


@pytest.mark.parametrize(
    ("setting", "call"),
    [
        ("class P:\n @staticmethod\n def build(): return 'WORD'", "P.build()"),
        ("class P:\n def build(self): return self.text\np = P(); p.text = 'WORD'", "p.build()"),
        ("prompt = 'WORD {}'.format", "prompt(1)"),
        ("def prompt(): 'WORD'", "prompt.__doc__"),
        ("PASSWORD_RESET_PROMPT = 'WORD'", "PASSWORD_RESET_PROMPT"),
        ("system = [{'content': 'WORD'}]; log = []", "log.append(1) or [*system]"),
        ("import attrs\n@attrs.define\nclass E: q: str\nSHOTS = [E('WORD')]", "len(SHOTS)"),
        ("tools = {'a': lambda: 'WORD'}; tools['all'] = tools", "tools['a']()"),
        ("params = {'heat': ord('WORD'[0])}", "dict(**params)"),
        ("LOUD = 'WORD' == 'new'", "1 if LOUD else 2"),
        ("import argparse; args = argparse.Namespace(heat=ord('WORD'[0]))", "args.heat"),
        ("class C: pass\nc = C(); c.heat = ord('WORD'[0])", "c.heat"),
        ("import attrs\n@attrs.frozen\nclass C: model: str\nc = C('WORD')", "c.model"),
        ("from datetime import date; since = date(ord('WORD'[0]), 1, 1)", "since.year"),
        ("def f(row, model='WORD'): row.model = model", "f and 1"),
    ],
)
async def test_a_change_is_noticed_wherever_the_prompt_is_kept(kept, setting, call):
    def flow(word):
        names = {"__name__": "__main__"}
        exec(f"{setting}\nasync def ask(_): return {call}".replace("WORD", word), names)
        return amr.items([1]).map(names["ask"])

    assert await flow("old").run(**kept) == await flow("old").run(**kept)
    with pytest.raises(amr.JobError, match="has changed"):
        await flow("new").run(**kept)


async def test_moving_a_statement_out_of_an_if_is_a_change(kept):
    for indent, expected in ("  ", [5, 4]), (" ", [10, 4]):
        source = f"def f(n):\n if n < 2:\n  n += 1\n{indent}n *= 2\n return n"
        exec(source, names := {"__name__": "__main__"})
        assert await amr.items([5, 1]).map(names["f"]).run(**kept) == expected


async def test_a_changed_sort_key_is_redone(kept):
    for place, first in (0, "az"), (1, "ba"):
        assert (await amr.items(["ba", "az"]).sort(itemgetter(place)).run(**kept))[0] == first


async def test_what_only_decides_a_failure_is_no_change(kept):
    down, paid, by_number = {2}, [], {}

    async def ask(n):
        if n in down:
            raise amr.InputError("down")
        paid.append(n)
        by_number[n] = 1
        return len(paid) and n

    flow = amr.items([1, 2]).map(ask)
    assert await flow.run(**kept) == [1]
    down.clear()
    assert (await flow.run(**kept), paid) == ([1, 2], [1, 2])


async def test_prune_spares_the_work_of_an_input_that_failed(tmp_path, kept, paid, ask):
    for name in "ab":
        (tmp_path / name).write_text(name)
    (link := tmp_path / "link").symlink_to(tmp_path / "b")
    flow = amr.files([tmp_path / "a", link]).lines().map(ask)
    await flow.run(**kept)
    link.unlink()
    assert (await flow.run(**kept, prune=True)).report.failed == 1
    link.symlink_to(tmp_path / "b")
    await flow.run(**kept)
    assert sorted(paid) == ["a", "b"]


async def test_a_renamed_step_pays_nothing_unasked(kept):
    paid = []

    def flow(name):
        names = {"__name__": "__main__", "paid": paid}
        exec(f"async def {name}(n): paid.append(n); return n", names)
        return amr.items([1]).map(names[name])

    await flow("old").run(**kept)
    with pytest.raises(amr.JobError, match="its name"):
        await flow("new").run(**kept)
    assert (await flow("new").run(**kept, on_change="keep"), paid) == ([1], [1])
    await flow("other").run(**kept | {"version": "2"})
    assert paid == [1, 1]


async def test_a_new_key_and_what_the_job_itself_changes_are_no_change(kept):
    headers, slow, paid = {"Authorization": "Bearer 1", "x-api-key": "1"}, [], []

    async def ask(n):
        heapq.heappush(slow, n)
        paid.append(n)
        return len(headers)

    for key, count in zip("abcd", (1, 2, 2, 3), strict=True):
        headers.update(dict.fromkeys(headers, key))
        assert await amr.items(range(count)).map(ask).run(**kept) == [2] * count
    assert paid == [0, 1, 2]
