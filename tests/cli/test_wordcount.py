import gzip
import json
import os
import pty
import re
import subprocess

import pytest
from rich.cells import cell_len

from tests.support.helpers import AMR, cli
from tests.support.server import reply


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(
        [*AMR, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while data := screen.read(4096):
                shown += data
            raise OSError("Input/output ended")
    return shown.decode()


def test_urls_folders_archives_and_standard_input_together(tmp_path, server):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a.html").write_text("<p>b <b>a</b>")
    (tmp_path / "notes.txt.gz").write_bytes(gzip.compress(b"c b"))
    inputs = server.page("/", "B"), "docs/", "notes.txt.gz", "-"
    done = cli("wordcount", *inputs, stdin=gzip.compress(b"d d"), cwd=tmp_path)
    assert (done.returncode, done.out, done.err) == (0, "b\t3\nd\t2\na\t1\nc\t1\n", "")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--format csv --top 1", "word,count\nb,2\n"),
        ("--format jsonl --top 1", '{"word":"b","count":2}\n'),
        ("--format json --top 1", '[\n{"word":"b","count":2}\n]\n'),
        ("--format json --min-length 9", "[]\n"),
        ("--keep-case --min-length 2", "Cat\t1\n"),
        ("--ngram 2", "b b\t1\nb cat\t1\n"),
        ("--tokenizer whitespace --format csv --workers 0", "word,count\n'=b,1\nb,1\ncat,1\n"),
    ],
)
def test_options(options, expected):
    assert cli("wordcount", *options.split(), stdin=b"b =b Cat").out == expected


def test_a_run_goes_on_past_failures_and_reports_them(tmp_path, server):
    inputs = "example.com", server.origin + "/nope", server.page("/", "fine")
    done = cli("wordcount", *inputs, "--report", "r.json", "-o", "out.csv", cwd=tmp_path)
    assert (done.returncode, done.out) == (1, "")
    assert "https://example.com" in done.err
    assert "/nope: HTTP 404" in done.err
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["done"], len(report["failures"]), report["complete"]) == (1, 2, False)
    assert cli("wordcount", "nothing", "-o", "out.csv", cwd=tmp_path).returncode == 1
    assert (tmp_path / "out.csv").read_text() == "word,count\nfine,1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_as_people_save_them(tmp_path, server, encoding):
    (tmp_path / "my é.txt").write_text("the one été")
    listed = f'URL\r\n# mine\r\n\r\n {server.page("/", "The two")} \r\n"my é.txt"\r\n'
    (tmp_path / "list").write_bytes(listed.encode(encoding))
    (tmp_path / "stop").write_bytes("THE, Été\r\n\r\n".encode(encoding))
    done = cli("wordcount", "-i", "list", "--stopwords", "stop", cwd=tmp_path)
    assert (done.out, done.err) == ("one\t1\ntwo\t1\n", "")


@pytest.mark.parametrize(
    "options",
    [
        "--top 0",
        "--memory lots",
        "--encoding nope",
        "-H secret",
        "--stopwords nope",
        "--timeout -1",
        "--nope",
    ],
)
def test_usage_errors_exit_2(options):
    done = cli("wordcount", "-", *options.split())
    assert (done.returncode, done.out) == (2, "")
    assert "Error" in done.err
    assert "secret" not in done.err


def test_an_unwritable_output_is_named(tmp_path):
    done = cli("wordcount", "-", "-o", tmp_path / "no" / "out.csv")
    assert done.returncode == 1
    assert "cannot write" in done.err


def test_a_closed_pipe_is_quiet(tmp_path):
    (tmp_path / "many").write_text(" ".join(f"w{n}" for n in range(100_000)))
    pipe = subprocess.PIPE
    with subprocess.Popen([*AMR, "wordcount", tmp_path], stdout=pipe, stderr=pipe) as process:
        assert process.stdout.readline() == b"w0\t1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_gets_progress_and_an_aligned_inert_chart(server):
    url = server.page("/", reply("日本語 日本語 ab [red]x \x1b]0;title\x07", delay=1))
    shown = on_terminal("wordcount", "--tokenizer", "whitespace", url)
    assert "0/1 inputs" in shown
    assert "\x1b]0" not in shown
    assert "[red]x" in shown
    lines = re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*\w", "", shown))
    bars = [cell_len(line[: line.index("█")]) for line in lines if "█" in line]
    assert len(bars) == 4
    assert len(set(bars)) == 1


def test_the_output_is_never_an_input(tmp_path):
    (tmp_path / "notes").write_text("word")
    assert cli("wordcount", "notes", "-o", "./notes", cwd=tmp_path).returncode == 2
    for _ in range(2):
        cli("wordcount", ".", "-o", "out.tsv", cwd=tmp_path)
        assert (tmp_path / "out.tsv").read_text() == "word\t1\n"


def test_stop_lists_add_up(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    done = cli("wordcount", "--stopwords", "a", "--stopwords", "b", stdin=b"a b c", cwd=tmp_path)
    assert done.out == "c\t1\n"
