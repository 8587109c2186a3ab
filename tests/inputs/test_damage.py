"""Files that change, archives of several streams, and bytes that do not decode."""

import asyncio
import bz2
import gzip
import lzma
import os
import sqlite3
import zlib
from contextlib import closing
from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.formats.decoding import count_undecodable
from amr.storage import compression
from tests.support.helpers import Calls, cli

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": import_module(compression.MODULES["zst"]).compress,
    "deflate": zlib.compress,
}


def replace(path):
    (new := path.with_name("new")).write_bytes(b"new\n" * 400_000)
    new.replace(path)


def append(path):
    with path.open("ab") as file:
        file.write(b"new\n")


@pytest.mark.parametrize(
    ("change", "is_whole"),
    [
        (replace, False),
        (lambda path: os.truncate(path, 1000), False),
        (lambda path: path.write_bytes(b"new\n" * 400_000), False),
        (lambda path: path.write_bytes(b"new\n" * 500_000), False),
        (append, True),
        (lambda path: path.chmod(0o400), True),
    ],
)
def test_a_job_reads_one_version_of_a_file_or_fails_it(tmp_path, change, is_whole):
    (path := tmp_path / "log").write_bytes(b"old\n" * 400_000)
    calls = Calls(tmp_path)

    def step(lines):
        if calls.note("batch") == 1:
            change(path)
        return lines

    flow = amr.files(path).lines().map_batches(step).frequencies()
    counts = amr.run(flow, workers=1, on_error="skip")
    assert (list(counts), counts["old"] == 400_000) == (["old"], is_whole)
    assert [str(f.error) for f in counts.report.failures] == [
        "it changed while the job was reading it"
    ] * (not is_whole)


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_every_stream_is_read_or_the_damage_is_named(kind, size):
    def read(data):
        return b"".join(
            compression.decompress((data[at : at + size] for at in range(0, len(data), size)), kind)
        )

    texts = [b"one\n", b"", b"two\n" * 200_000, b"three\n"]
    streams = list(map(PACKERS[kind], texts))
    assert read(b"".join(streams)) == read(bytes(4).join([*streams, b""])) == b"".join(texts)
    for damaged in (b"\x55" + streams[2][1:], streams[2][:8], b"trailing junk"):
        with pytest.raises(amr.InputError, match="damaged"):
            read(streams[0] + damaged)


async def test_what_comes_before_the_damage_counts(tmp_path):
    (tmp_path / "a").write_bytes(bz2.compress(b"one\n") + bz2.compress(b"two\n")[:-9])
    lines = await amr.files(tmp_path / "a").lines().run(on_error="skip")
    assert (lines[0], lines.report.failed) == ("one", 1)


@pytest.mark.parametrize(
    ("name", "data", "encoding", "places"),
    [
        ("late.txt", "café\n".encode() * 200_000 + b"caf\xe9\n" * 3, None, 3),
        ("late.gz", gzip.compress("café \ufffd\n".encode() * 20_000 + b"\xff"), None, 1),
        ("page.html", b"<meta charset=utf-8>caf\xe9 \xef\xbf\xbd", None, 1),
        ("sjis.txt", "日本".encode("cp932") + b" \x81 ", "cp932", 1),
        ("utf16.txt", "a \ufffd ".encode("utf-16") + b"\x00\xdc", None, 1),
        ("clean.txt", "café \ufffd".encode(), None, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_do_not_decode_are_named(tmp_path, name, data, encoding, places):
    (path := tmp_path / name).write_bytes(data)
    documents = amr.files(path, encoding=encoding)
    read_twice = documents.filter(lambda d: d.text).map(lambda d: len(d.text))
    for flow in documents.words().frequencies(), documents.lines().map(len).top(1), read_twice:
        for _ in range(2):
            report = amr.run(flow, checkpoint=tmp_path / "kept", version="1").report
            assert (report.undecodable, report.counters) == (
                {str(path): places} if places else {},
                {},
            )
    done = cli("wordcount", path, "-q", *(["--encoding", encoding] if encoding else []))
    assert (f"{name}: bytes that do not decode, in {places} place" in done.err) == bool(places)


async def test_new_content_under_the_old_size_and_time_is_not_reused(tmp_path):
    for text in ("yes", "no!"):
        (tmp_path / "a").write_text(text)
        os.utime(tmp_path / "a", (1, 1))
        assert await amr.files(tmp_path / "a").lines().run(checkpoint=tmp_path / "kept") == [text]
        await asyncio.sleep(0.01)  # a tick of the file system's clock


async def test_a_locked_checkpoint_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr("amr.engine.checkpoints.store._BUSY", 0.01)
    flow = amr.items([1, 2])
    await flow.run(checkpoint=tmp_path)
    with closing(sqlite3.connect(tmp_path / "checkpoint.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(amr.JobError, match=r"cannot open the checkpoint.*locked"):
            await flow.run(checkpoint=tmp_path)
    assert (await flow.run(checkpoint=tmp_path)).report.reused == 2


@settings(max_examples=500)
@given(st.lists(st.binary(max_size=2) | st.text(max_size=2).map(str.encode)).map(b"".join))
def test_the_quick_check_for_utf_8_is_exact(data):
    replaced = data.decode(errors="replace").count("\ufffd") - data.count("\ufffd".encode())
    assert count_undecodable(data) == replaced
