import bz2
import gzip
import shlex
import signal
import subprocess
import zlib

import psutil
import pytest

import amr
from amr.streaming.aggregate import java_double
from tests.support.helpers import AMR, alive, cli, wait_until


@pytest.fixture
def job(tmp_path):
    def run(flags, data=b"b\t2\na\t1\n", **files):
        for name, content in {"in": data, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(content)
        words = shlex.split(flags) + ["-input", "in"] * ("-input " not in flags)
        done = cli("streaming", *words, "-output", "out", cwd=tmp_path)
        done.parts = [path.read_bytes() for path in sorted(tmp_path.glob("out/part-*"))]
        return done

    return run


@pytest.mark.parametrize(
    ("flags", "data", "parts"),
    [
        ("", b"a\n" * 6, [b"".join(b"%d\ta\n" % n for n in range(0, 12, 2))]),
        ("-numReduceTasks 2", b"ab\nc\n", [b"0\tab\n", b"3\tc\n"]),
        ("-inputformat KeyValueTextInputFormat", b"b\t1\na\n", [b"a\t\nb\t1\n"]),
        ("-inputformat KeyValueTextInputFormat -mapper 'tr \\t -'", b"a\n", [b"a-\t\n"]),
        (
            "-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat -mapper cat -reducer NONE",
            b"a\r\nbcd\n",
            [b"3\tbcd\n", b"0\ta\n"],
        ),
        ("-mapper cat -mapper false -numReduceTasks 9 -lazyOutput", b"a\n", [b"a\t\n"]),
        ("-D stream.reduce.output=keyonlytext -mapper cat -reducer 'cut -f1'", b"a\n", [b"a\n"]),
        (
            "-D mapreduce.job.reduces=3 -Dmapred.reduce.tasks=0 -mapper cat",
            b"b\na",
            [b"b\t\na\t\n"],
        ),
        ("-D x=, -D 'stream.map.output.field.separator=${x}' --mapper cat", b"a,1\n", [b"a\t1\n"]),
        ("-D stream.non.zero.exit.is.failure=false -mapper 'grep x'", b"a\n", [b""]),
        ("-cmdenv 'A=1 2 B=3' -mapper 'printenv A B'", b"", [b"1\t\n3\t\n"]),
        ("-mapper cat -reducer org.apache.hadoop.mapred.lib.IdentityReducer", b"a\n", [b"a\t\n"]),
        ("-mapper 'head -1' -reducer 'head -1'", b"a\n" * 3_000_000, [b"a\t\n"]),
        ("-mapper cat -reducer cat", b"x" * 1_000_000, [b"x" * 1_000_000 + b"\t\n"]),
        ("-mapper \"sh -c 'head -c 9000000 /dev/zero >&2; cat'\"", b"a\n", [b"a\t\n"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts(job, flags, data, parts):
    done = job(flags, data)
    assert (done.returncode, done.err) == (0, "")
    assert done.parts == parts


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("maps", [2, 5, 17])
async def test_splits_share_out_every_line_once(tmp_path, ending, maps):
    lines = [b"x" * (n % 4) for n in range(14)]
    (tmp_path / "in").write_bytes(ending.join(lines))
    settings = {"mapred.map.tasks": maps}
    report = await amr.run_streaming(
        tmp_path / "in", tmp_path / "out", mapper="cat", settings=settings
    )
    assert (tmp_path / "out" / "part-00000").read_bytes().split(b"\t\n") == [*sorted(lines), b""]
    assert report.done >= maps


def test_input_selection(job, server):
    files = {"d/a": b"a", "d/_b": b"no", "d/.c": b"no", "_e/f": b"f", "g1.bz2": bz2.compress(b"g")}
    files["g2.deflate"] = zlib.compress(b"h")
    url = server.page("/u.gz", gzip.compress(b"u"))
    done = job(f"-input 'd,_e/[^x],g{{1,2}}.*' d/a -input {url} -mapper cat", **files)
    assert done.parts == [b"a\t\na\t\nf\t\ng\t\nh\t\nu\t\n"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-input nope", 5, "does not exist"),
        ("-input 'nope*'", 5, "matches 0 files"),
        ("-input d/_hidden", 5, "does not exist"),
        ("-input d", 5, "not a file"),
        ("-files nope", 1, "cannot ship nope"),
        ("-mapper cat -D a=b", 1, "generic option"),
        ("-mapper cat stray", 1, "unexpected argument"),
        ("-mapper com.example.MyMapper", 1, "com.example.MyMapper"),
        ("-partitioner KeyFieldBasedPartitioner", 1, "KeyFieldBasedPartitioner"),
        ("-io typedbytes", 1, "typedbytes"),
        ("-archives a.zip", 1, "-archives"),
        ("-D textinputformat.record.delimiter=x", 1, "textinputformat.record.delimiter"),
        ("-reducer cat", 1, "no -mapper"),
        ("-mapper cat --memory lots", 1, "memory must be"),
        ("-mapper nope", 1, "cannot find nope"),
        ("-mapper 'grep x'", 1, "in: `grep x` exited with status 1 (after 4 attempts)"),
        ("-mapper cat -reducer \"sh -c 'echo oh no >&2; exit 3'\"", 1, "ended with:\noh no"),
        ("-mapper cat -reducer aggregate", 1, "LongValueSum:name"),
        ("-mapper crlf.sh", 1, "no CR"),
    ],
)
def test_failures_are_named_and_leave_nothing(job, tmp_path, flags, status, message):
    done = job(flags, **{"d/_hidden": b"", "d/sub/x": b"", "crlf.sh": b"#!/bin/sh\r\ncat\r\n"})
    assert (done.returncode, (tmp_path / "out").exists()) == (status, False)
    assert message in done.err


def test_an_existing_output_is_never_touched(job):
    done = job("-mapper cat", **{"out/part-00000": b"old"})
    assert (done.returncode, done.parts) == (5, [b"old"])


def test_a_retry_has_a_fresh_directory_and_counts_once(job, tmp_path):
    mapper = b"""
        ls; touch litter; echo reporter:counter:G,calls,1 >&2; echo reporter:counter:G,bad, 1 >&2
        echo side > "${mapreduce_task_output_dir#file:}/side-${mapred_task_id##*_}"
        case $mapreduce_task_attempt_id in *_m_000000_2) ;; *) exit 1;; esac
    """
    done = job("-mapper m.sh", **{"m.sh": mapper})
    assert (done.parts, done.err) == ([b"m.sh\t\n"], "Counters: 1\n\tG\n\t\tcalls=1\n")
    assert sorted(path.name for path in tmp_path.glob("out/*")) == [
        "_SUCCESS",
        "part-00000",
        "side-2",
    ]
    assert not (tmp_path / "m.sh").stat().st_mode & 0o111


def test_a_stalled_task_is_killed_with_its_children(job, tmp_path):
    mapper = f"sleep 999 & echo $! >> {tmp_path}/pids; wait".encode()
    done = job("-D mapred.task.timeout=300 -D mapred.map.max.attempts=2 -mapper m", m=mapper)
    assert "no progress for 0.3 s and was killed (after 2 attempts)" in done.err
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 2
    wait_until(lambda: not any(p.pid in pids and alive(p) for p in psutil.process_iter()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_commands_die_with_amr(tmp_path, number):
    (tmp_path / "in").touch()
    flags = ["-input", "in", "-output", "out", "-mapper", "sleep 999"]
    with subprocess.Popen([*AMR, "streaming", *flags], cwd=tmp_path) as process:
        parent = psutil.Process(process.pid)
        wait_until(lambda: any(p.name() == "sleep" for p in parent.children(recursive=True)))
        children = parent.children(recursive=True)
        process.send_signal(number)
    wait_until(lambda: not any(map(alive, children)))
    assert (tmp_path / "out").exists() == (number == signal.SIGKILL)


@pytest.mark.parametrize(
    ("codec", "unpack"), [("Default", zlib.decompress), ("Gzip", gzip.decompress)]
)
def test_compressed_output(job, codec, unpack):
    codec = f"-D mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}Codec"
    (part,) = job(f"-D mapred.output.compress=true {codec} -mapper cat").parts
    assert unpack(part) == b"a\t1\nb\t2\n"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (2.0, "2.0"),
        (1.2e7, "1.2E7"),
        (1e7, "1.0E7"),
        (-0.00025, "-2.5E-4"),
        (float("inf"), "Infinity"),
    ],
)
def test_doubles_are_written_as_java_writes_them(value, text):
    assert java_double(value) == text
