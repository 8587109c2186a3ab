"""What newcomers write, and what they are told."""

import json
from pathlib import Path

import pytest

import amr

FLOW = amr.items(["a,b"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: FLOW.frequencies().most_common(2), "await it first"),
        (lambda: FLOW.stream(), "async with"),
        (lambda: aiter(FLOW.stream()), "async with"),
        (lambda: amr.Index.open("path"), "async with"),
        (lambda: amr.Runtime().start(FLOW), "async with"),
        (lambda: FLOW.csv(), "whole tables"),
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
