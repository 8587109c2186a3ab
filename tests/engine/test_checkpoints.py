import asyncio
import datetime as dt
import gzip
import io
import itertools
import os
import pickle
import random
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import pytest

import amr
from amr.engine.checkpoints import plain_data
from tests.support.helpers import Calls, cli, output_of, script, wait_until
from tests.support.server import reply

_ticks = itertools.count(1)


def edit(path, text):
    data = text.encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    os.utime(path, (tick := next(_ticks), tick))


def entries(folder):
    with closing(sqlite3.connect(folder / "checkpoint.sqlite")) as database:
        return database.execute("SELECT count(*) FROM entries").fetchone()[0]


async def test_a_rerun_redoes_only_what_changed(tmp_path):
    calls, docs, store = Calls(tmp_path), tmp_path / "docs", tmp_path / "store"
    for name in "abcd":
        edit(docs / name, f"{name} all")

    def read(document):
        calls.note(document.location[-1])
        amr.increment("read")
        return document.text

    flow = amr.files(docs).map(read).words().frequencies()
    await flow.run(checkpoint=store, version="1")
    edit(docs / "b", "x all")
    (docs / "c").unlink()
    counts = await flow.run(checkpoint=store, version="1")
    assert counts == {"all": 3, "a": 1, "x": 1, "d": 1}
    assert sorted(calls.all()) == list("abbcd")
    assert (counts.report.reused, counts.report.counters["read"], entries(store)) == (2, 3, 4)
    assert (await flow.run(checkpoint=store, version="2", prune=True)).report.reused == 0
    assert entries(store) == 3
    await amr.files(docs / "typo").run(checkpoint=store, on_error="skip", prune=True)
    assert entries(store) == 3
    with pytest.raises(ValueError, match="version"):
        await flow.run(checkpoint=store)


async def test_urls_are_asked_whether_they_changed(tmp_path, server):
    def versioned(text, header, question):
        def respond(handler):
            same = handler.headers[question] == text
            reply("" if same else text, 304 if same else 200, **{header: text})(handler)

        return respond

    urls = [
        server.page("/etag", versioned("one", "ETag", "If-None-Match")),
        server.page("/date", versioned("two", "Last_Modified", "If-Modified-Since")),
        server.page("/changes", *(versioned(t, "ETag", "If-None-Match") for t in ("old", "new"))),
        server.page("/bare", "first", "second"),
        server.page("/goes", reply("here", ETag="1"), reply(status=404)),
    ]

    async def count(headers=None, **options):
        flow = amr.urls(urls, headers=headers).words(**options).frequencies()
        return await flow.run(checkpoint=tmp_path, allow_private=True, on_error="skip")

    await count()
    again = await count()
    assert (sorted(again), again.report.reused) == (["new", "one", "second", "two"], 2)
    assert server.seen["/etag"][1].headers["If-None-Match"] == "one"
    assert (await count({"X-Key": "hush"})).report.reused == 0
    assert b"hush" not in (tmp_path / "checkpoint.sqlite").read_bytes()
    assert (await count({"X-Key": "hush"}, keep_case=True)).report.reused == 0


@pytest.mark.parametrize("seed", range(8))
async def test_after_any_edits_and_interruptions_the_result_is_a_fresh_runs(tmp_path, seed):
    chance, docs, stop_at = random.Random(seed), tmp_path / "docs", tmp_path / "stop"

    def change(name):
        lines = (f"{chance.randrange(5000)} w{n % 9}\n" for n in range(chance.choice([0, 5, 6000])))
        edit(docs / name, "".join(lines))

    def step(line):
        if line[:2] == "77" and stop_at.exists() and random.Random(line).random() < 0.05:
            raise amr.InputError("interrupted")
        amr.increment("lines")
        return line[-2:], line[:2]

    async def awaited(line):
        return step(line)

    lines = amr.files(docs).lines()
    flow = [
        lines.map(step).group_by_key(),
        lines.map(awaited),
        lines.map_batches(lambda batch: list(map(step, batch)), 500).frequencies(),
        amr.files(docs).words().frequencies(),
    ][seed % 4]
    names = ["a", "b", "c.gz", "d"]
    for name in names:
        change(name)
    options = {"checkpoint": tmp_path / "store", "version": "1", "memory": "1MiB"}
    async with amr.Runtime(memory=options.pop("memory")) as runtime:
        for _ in range(3):
            change(chance.choice(names))
            stop_at.touch()
            await asyncio.gather(
                runtime.run(flow, deadline=chance.uniform(0.01, 0.1), **options),
                return_exceptions=True,
            )
            stop_at.unlink()
            resumed, fresh = await runtime.run(flow, **options), await runtime.run(flow)
            assert resumed == fresh
            assert resumed.report.counters == fresh.report.counters
        report = (await runtime.run(flow, **options)).report
        assert report.reused == 4 or seed % 4 == 2  # an empty file has no batch to reuse
        assert not any(step.done for step in report.steps.values())


@pytest.mark.parametrize("name", ["log", "log.gz"])
@pytest.mark.parametrize("coroutine", [False, True])
async def test_only_the_parts_that_failed_are_redone(tmp_path, name, coroutine):
    edit(tmp_path / name, "".join(f"{n}\n" for n in range(4000)))
    calls = Calls(tmp_path)

    def step(line):
        calls.note(line)
        if line in ("3", "200"):
            raise amr.InputError("bad")
        amr.increment("sum", int(line))
        return int(line)

    async def awaited(line):
        return step(line)

    flow = amr.files(tmp_path / name).lines().map(awaited if coroutine else step)
    for _ in range(3):
        numbers = await flow.run(checkpoint=tmp_path / "store", version="1", on_error="skip")
        assert numbers == [n for n in range(4000) if n not in (3, 200)]
        assert [failure.position for failure in numbers.report.failures] == [4, 201]
        assert numbers.report.counters == {"sum": sum(numbers)}
    assert calls.all().count("3999") == 1


@pytest.mark.parametrize(
    ("kind", "pause"), [("def", "time.sleep(0.001"), ("async def", "await asyncio.sleep(0.08")]
)
@pytest.mark.parametrize(
    "source",
    ["amr.items(map(str, range(3000)))", "amr.files('n').lines()", "amr.files('n.gz').lines()"],
)
def test_a_killed_run_resumes(tmp_path, source, kind, pause):
    calls = Calls(tmp_path)
    for name in ("n", "n.gz"):
        edit(tmp_path / name, "".join(f"{n:40}\n" for n in range(3000)))
    command = script(
        tmp_path,
        f"""
        import asyncio, os, time, amr
        {kind} step(n):
            with open("calls", "a") as calls:
                calls.write("x\\n")
            {pause} * (not os.path.exists("hurry")))
            return int(n)
        print(amr.run({source}.map(step), checkpoint="store", version="1") == list(range(3000)))
        """,
    )
    with subprocess.Popen(command, cwd=tmp_path) as first:
        wait_until(lambda: len(calls.all()) > 2000)
        first.kill()
    (tmp_path / "hurry").touch()
    assert output_of(command, cwd=tmp_path) == "True\n"
    assert len(calls.all()) < 4500


async def test_an_empty_file_before_a_coroutine_is_done(tmp_path):
    async def same(line):
        return line

    edit(tmp_path / "empty", "")
    assert (await amr.files(tmp_path / "empty").lines().map(same)).report.done == 1


async def test_each_string_has_an_entry_of_its_own(tmp_path):
    await amr.items(["a", "b", "c"]).words().frequencies().run(checkpoint=tmp_path)
    counts = await amr.items(["c", "d", "c"]).words().frequencies().run(checkpoint=tmp_path)
    assert (counts, counts.report.reused) == ({"c": 2, "d": 1}, 2)


async def test_a_large_file_is_stored_as_counts(tmp_path):
    edit(tmp_path / "big", "one two naïve\n" * 600_000)
    flow = amr.files(tmp_path / "big").words().frequencies()
    for reused in (0, 1):
        counts = await flow.run(checkpoint=tmp_path / "store")
        assert (counts, counts.report.reused) == (
            dict.fromkeys(["one", "two", "naïve"], 600_000),
            reused,
        )


async def test_damage_is_recomputed_and_two_runs_can_share_a_folder(tmp_path):
    flow = amr.items([f"word{n} all" for n in range(50)]).words().frequencies()
    expected, chance = await flow, random.Random(0)
    both = await asyncio.gather(*(flow.run(checkpoint=tmp_path) for _ in range(2)))
    assert both == [expected] * 2
    assert sorted(counts.report.reused for counts in both) == [0, 50]
    whole = (path := tmp_path / "checkpoint.sqlite").read_bytes()
    path.write_bytes(whole.replace(b"word7 ", b"ward7 "))
    assert (await flow.run(checkpoint=tmp_path)).report.reused == 49
    for at in chance.sample([n for n, byte in enumerate(whole) if byte and n > 100], 30):
        path.write_bytes(chance.choice([whole[:at], whole[:at] + b"\x01" + whole[at + 1 :]]))
        assert await flow.run(checkpoint=tmp_path) == expected
    path.write_bytes(whole[:63] + b"\x09" + whole[64:])
    with pytest.raises(amr.JobError, match="newer amr"):
        await flow.run(checkpoint=tmp_path)


async def test_only_plain_data_is_stored_or_read(tmp_path):
    values = [(1, [2.5], {None: b""}), {1}, dt.date(2020, 1, 2), Counter(a=1), 2**99]
    for _ in range(2):
        assert repr(await amr.items(values).run(checkpoint=tmp_path)) == repr(values)
    with pytest.raises(amr.JobError, match="plain data, which a StringIO is not"):
        await amr.items(["a"]).map(io.StringIO).run(checkpoint=tmp_path, version="1")
    with pytest.raises(pickle.UnpicklingError):
        plain_data.loads(pickle.dumps(print))


@pytest.mark.parametrize("command", ["wordcount", "count --key k", "index -o i"])
def test_the_command_line_reuses_too(tmp_path, command):
    edit(tmp_path / "in.csv", "k\na\n")
    runs = [
        cli(*command.split(), "in.csv", "--checkpoint", "c", "-v", cwd=tmp_path) for _ in range(2)
    ]
    assert runs[0].out == runs[1].out
    assert "1 from the checkpoint" in runs[1].err
