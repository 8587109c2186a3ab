"""What newcomers write, and what they are told."""

import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest

import amr

FLOW = amr.items(["a,b"])


async def forgets_to_await(_):
    return asyncio.sleep(0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: FLOW.frequencies().most_common(2), "await it first"),
        (lambda: FLOW.stream(), "async with"),
        (lambda: aiter(FLOW.stream()), "async with"),
        (lambda: amr.Index.open("path"), "async with"),
        (lambda: amr.Runtime().start(FLOW), "async with"),
        (lambda: FLOW.csv(), "whole tables"),
        (lambda: amr.items(['{"a": 1}\n{"a": 2}']).csv(), "use .jsonl"),
        (lambda: amr.Index.open("path").search("a"), "async with"),
        (lambda: amr.Runtime().__enter__(), "async with"),
        (lambda: amr.items(asyncio.Queue()), "async generator"),
        (lambda: FLOW.run(rate=5), "belongs to one step"),
        (lambda: FLOW.run(checkpoint=True), "checkpoint must be"),
        (lambda: FLOW.for_each(forgets_to_await), "`await` is missing"),
        (lambda: FLOW.map_batches(Counter).run(on_error="skip"), "list of records"),
        (lambda: amr.Runtime().write(FLOW.reduce_batches(sum, 2), "x.txt"), "ended in a value"),
        (lambda: FLOW.words(stopwords=Path("stop.txt")), "stopwords takes a list"),
        (lambda: amr.files(__file__).map(lambda row: row["key"]), r"add \.jsonl"),
        (lambda: amr.urls(FLOW), "await the flow first"),
        (lambda: amr.urls("urls.txt"), "pass its lines"),
        (lambda: amr.urls([""]), "an empty string"),
        (lambda: amr.map_reduce([], list, lambda key, values: (yield)), "not yield"),
        (lambda: amr.run_streaming("in", "out", mapper=str.upper), "takes a command line"),
    ],
)
async def test_the_message_says_what_to_write(mistake, message):
    with pytest.raises((TypeError, AttributeError, amr.JobError), match=message):
        await mistake()


async def test_a_report_becomes_json():
    report = (await FLOW.map(int).run(on_error="skip")).report
    facts = json.loads(json.dumps(report.as_dict()))
    assert not facts["complete"]
    assert facts["failures"][0]["error"].startswith("ValueError: invalid literal")


async def test_nested_values_are_json_in_a_table(tmp_path):
    await amr.items([{"a": {"b": ["é"]}}]).write(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == 'a\n"{""b"": [""é""]}"\n'


async def test_long_titles_are_not_rows_however_small_the_batches(tmp_path):
    (tmp_path / "t.csv").write_text(f"{'Note ' * 30},,\n" * 40 + "a,b,c\n" + "1,2,3\n" * 3000)
    rows = await amr.files(tmp_path / "t.csv").csv().map(dict)
    assert rows == [{"a": "1", "b": "2", "c": "3"}] * 3000


async def test_a_batch_step_that_returns_nothing_is_not_called_again():
    saved = []

    async def save(batch):
        saved.extend(batch)

    with pytest.raises(amr.JobError, match="for_each"):
        await amr.items(range(2)).map_batches(save, size=2).run(on_error="skip")
    assert saved == [0, 1]


async def test_a_bad_path_costs_no_call_and_failures_alone_replace_nothing(tmp_path):
    calls = []

    async def ask(n):
        calls.append(n)
        raise amr.InputError("refused")

    with pytest.raises(amr.JobError, match="cannot write"):
        await amr.items([1]).map(ask).write(tmp_path / "missing/out.txt")
    (out := tmp_path / "out.txt").write_text("old")
    with pytest.raises(amr.JobError, match="No record is left"):
        await amr.items([2]).map(ask).write(out, on_error="skip")
    assert (calls, out.read_text()) == ([2], "old")
    await amr.items(["0", "x"]).map(int).filter(bool).write(out, on_error="skip")
    assert out.read_text() == ""
