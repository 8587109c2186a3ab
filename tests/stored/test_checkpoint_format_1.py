"""`format-1.sqlite` holds what amr 0.1.0 stored for each of these flows, in one table."""

import datetime as dt
import operator
import os
import shutil
import uuid
from pathlib import Path

import pytest

import amr
from tests.support.helpers import cli
from tests.support.server import reply

# Keys hold absolute paths and whole URLs, so both must be the same on every run.
HERE = "/proc/self/cwd"
SITE = "http://127.0.0.1:1"  # never connected to: the test's server answers as a proxy
FILES = {
    "a.txt": "one two\ntwo\n",
    "a.jsonl": '{"k": "x", "n": 1.5}\n',
    "a.csv": "k,n\nx,1\n",
    "a.html": "<a>one</a><a>two</a>",
    "long.txt": "".join(f"{n}\n" for n in range(2000)),
}

pytestmark = pytest.mark.skipif(not os.path.isdir(HERE), reason="needs /proc")


def pair(n):
    amr.increment("pairs")
    return n % 2, n


def text_of(document):
    return document.text


async def same(value):
    return value


PAIRS = amr.items(range(3)).map(pair)
TEXT, PAGE = amr.files(f"{HERE}/a.txt"), amr.files(f"{HERE}/a.html")
DATED = [dt.date(2020, 1, 2), (uuid.UUID(int=1), dt.datetime(2020, 1, 2, tzinfo=dt.UTC))]
REUSED = {
    "dates": amr.items(DATED),
    "documents": TEXT.map(text_of),
    "lines": TEXT.lines().frequencies(),
    "parts of a file": amr.files(f"{HERE}/long.txt").lines().map(int).filter(bool),
    "jsonl": amr.files(f"{HERE}/a.jsonl", encoding="latin-1").jsonl(),
    "typed jsonl": amr.files(f"{HERE}/a.jsonl").jsonl(dict),
    "url": amr.urls(f"{SITE}/text?q=1", headers={"X-Key": "k"}, max_bytes=999).lines(),
    "coroutines": amr.items(range(3)).map(same).map_batches(same).flat_map(range),
    "reduce_by_key": PAIRS.reduce_by_key(operator.add),
    "fold_by_key": PAIRS.fold_by_key(int, operator.add),
    "fold and merge": PAIRS.fold_by_key(int, operator.add, operator.add),
    "group_by_key": PAIRS.group_by_key(),
    "join": (PAIRS + PAIRS).join(amr.items([(1, "a")])),
    "distinct": PAIRS.distinct(),
    "sort": PAIRS.sort(sum),
    "top": PAIRS.top(2),
    "reduce": amr.items(range(3)).reduce(operator.add),
}
REDONE = {  # what these yield has changed since
    "words": TEXT.words(min_length=2, stopwords=["one"]),
    "word counts": TEXT.words().frequencies(),
    "n-grams": TEXT.words(ngram=2).frequencies(),
    "csv": amr.files(f"{HERE}/a.csv").csv(),
    "page": PAGE.map(text_of),
    "page from a url": amr.urls(f"{SITE}/page").lines(),
}
COMMANDS = [f"count --key k --sum n {HERE}/a.jsonl", f"index -o index {HERE}/a.txt"]


@pytest.fixture
def folder(tmp_path, monkeypatch, server):
    def tagged(body, kind):
        def respond(handler):
            known = handler.headers["If-None-Match"] == "1"
            reply("" if known else body, 304 if known else 200, kind, ETag="1")(handler)

        return respond

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("http_proxy", server.origin)
    server.page(f"{SITE}/text?q=1", tagged("one\n", "text/plain"))
    server.page(f"{SITE}/page", tagged(FILES["a.html"], "text/html"))
    for name, text in FILES.items():
        Path(name).write_text(text)
        os.utime(name, (1, 1))
    (tmp_path / "kept").mkdir()
    shutil.copy(Path(__file__).with_name("format-1.sqlite"), "kept/checkpoint.sqlite")
    return tmp_path / "kept"


def run(flow, **options):
    async def job():
        runtime = amr.Runtime(workers=0, allow_private=True)
        async with runtime, runtime.start(flow, **options) as started:
            return await started, started.report

    return job()


@pytest.mark.parametrize("name", REUSED | REDONE)
async def test_stored_output_is_reused_if_it_still_holds(name, folder):
    flow = (REUSED | REDONE)[name]
    fresh, fresh_report = await run(flow)
    for is_reused in (name in REUSED, True):
        result, report = await run(flow, checkpoint=folder, version="1")
        assert result == fresh
        assert report.counters == (fresh_report.counters if name != "join" else {"pairs": 6})
        assert (report.reused, report.total > 0) == (report.total * is_reused, True)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_line_redoes_counts_and_indexes(command, folder):
    done = cli(*command.split(), "--checkpoint", folder, "-v")
    assert (done.out, "from the checkpoint" in done.err) == (cli(*command.split()).out, False)


async def test_a_step_that_changes_after_the_upgrade_is_noticed(folder):
    async def other(value):
        return -value

    other.__name__ = "same"
    await run(REUSED["coroutines"], checkpoint=folder, version="1")
    flow = amr.items(range(3)).map(other).map_batches(same).flat_map(range)
    with pytest.raises(amr.JobError, match="has changed"):
        await run(flow, checkpoint=folder, version="1")
