import asyncio
import contextlib
import gzip
import logging
import lzma
import resource
import threading
import traceback
import zlib
from collections import Counter
from importlib import import_module

import brotli
import pytest

import amr
from amr.common.statuses import retry_after
from amr.redaction import redact
from amr.storage import compression
from amr.storage.http.addresses import is_public
from tests.support.helpers import output_of, script
from tests.support.server import Server, endless, reply

zstd = import_module(compression.MODULES["zst"])


async def count(urls, source=(), **options):
    flow = amr.urls(urls, **dict(source)).words().frequencies()
    return await flow.run(**{"allow_private": True, "on_error": "skip", **options})


def errors(counts):
    return [str(failure.error) for failure in counts.report.failures]


async def test_pages_are_html_by_content_type_or_suffix(server):
    page = "<p>in<b>side</b></p>"
    urls = [
        server.page("/a", reply(page, kind="text/html")),
        server.page("/b.html?x=1", reply(page, kind="application/octet-stream")),
        server.page("/c.html", reply("<i>", kind="text/plain")),
        server.page("/d", reply("Привет".encode("koi8-r"), kind="text/plain; charset=koi8-r")),
        server.page("/e", reply("<meta charset=sjis>言語".encode("cp932"), kind="text/html")),
    ]
    assert await count(urls) == {"inside": 2, "i": 1, "привет": 1, "言語": 1}


async def test_many_pages_reuse_a_few_connections(server):
    urls = [
        server.page(f"/{n}", reply(f"<p>all w{n} " * 200, kind="text/html")) for n in range(300)
    ]
    counts = await count(urls, per_host=3)
    assert (counts["all"], len(counts), counts.report.done) == (60_000, 301, 300)
    assert len(server.peers) <= 3
    assert server.seen["/0"][0].headers["User-Agent"].startswith("amr/")


@pytest.mark.parametrize(
    ("coding", "pack"),
    [
        ("gzip", gzip.compress),
        ("x-gzip", gzip.compress),
        ("br", brotli.compress),
        ("zstd", zstd.compress),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("gzip, br", lambda data: brotli.compress(gzip.compress(data))),
        ("identity", lzma.compress),
    ],
)
async def test_compressed_bodies_are_read_and_cut_ones_retried(server, coding, pack):
    body = pack(b"a b " * 200_000)
    cut, whole = (reply(data, Content_Encoding=coding) for data in (body[:-5], body))
    counts = await count(server.page("/", cut, whole))
    assert (counts, counts.report.retries) == ({"a": 200_000, "b": 200_000}, 1)


async def test_a_large_file_works_like_the_file(server, scratch):
    text = b"".join(b"line %d\n" % n for n in range(600_000))
    for url in server.page("/big.txt", text), server.page("/big.txt.gz", gzip.compress(text, 1)):
        assert await amr.urls(url).lines().run(allow_private=True) == text.decode().splitlines()
    assert not list(scratch.iterdir())


async def test_a_retry_counts_each_word_once(server):
    bad = reply("a b", length=99), reply("oops", 503), reply("slow down", 408)
    counts = await count(server.page("/", *bad, "a b c"))
    assert (counts, counts.report.retries) == ({"a": 1, "b": 1, "c": 1}, 3)


async def test_failures_are_named_and_their_words_never_counted(server):
    with Server() as gone:
        refused = gone.origin
    urls = [
        server.origin + "/404",
        server.page("/500", reply("oops", 500)),
        server.page("/loop", reply(status=302, Location="/loop")),
        server.page("/file", reply(status=302, Location="file:///etc/passwd")),
        server.page("/png", reply("abc", kind="image/png")),
        *(refused, "/etc/passwd", "http://[", server.page("/ok", "fine")),
    ]
    counts = await count(urls)
    assert (counts, counts.report.done) == ({"fine": 1}, 1)
    assert [failure.input for failure in counts.report.failures] == urls[:-1]
    assert [failure.attempts for failure in counts.report.failures] == [1, 4, 1, 1, 1, 4, 1, 1]
    assert errors(counts)[0] == "HTTP 404 Not Found"
    with pytest.raises(amr.JobError, match="/404: HTTP 404"):
        await count(urls[0], on_error="raise")


async def test_retry_after_pauses_that_host_alone(server, other_server):
    slow = [server.page("/a", reply(status=429, Retry_After="1"), "a"), server.page("/b", "b")]
    others = [other_server.page(f"/{n}", "c") for n in range(3)]
    assert await count(slow + others, per_host=1) == {"a": 1, "b": 1, "c": 3}
    refused, *later = sorted(seen.at for path in ("/a", "/b") for seen in server.seen[path])
    assert min(later) - refused >= 1
    assert other_server.seen["/2"][0].at < min(later)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("86400", 60),
        ("Thu, 01 Jan 1970 00:00:30 GMT", 20),
        ("Thu Jan  1 00:00:30 1970", 20),
        ("Thu, 01 Jan 1970 00:00:01 GMT", 0),
        ("-1", 0),
        ("soon", 0),
    ],
)
def test_retry_after_values(header, seconds):
    assert retry_after(header, now=10) == seconds


async def test_queueing_is_not_counted_as_timeout(server):
    urls = [server.page(f"/{n}", reply("a", delay=0.1)) for n in range(15)]
    counts = await count(urls, per_host=1, timeout=1)
    assert (counts, counts.report.retries, server.most_busy) == ({"a": 15}, 0, 1)


async def test_a_stuck_host_starves_no_other(server, other_server):
    others_done = threading.Event()

    def stuck(handler):
        others_done.wait()
        reply("a")(handler)

    def last(handler):
        others_done.set()
        reply("b")(handler)

    urls = [server.page(f"/{n}", stuck) for n in range(40)]
    urls += [other_server.page(f"/{n}", last if n == 9 else "b") for n in range(10)]
    assert await count(urls, concurrency=4, timeout=20, retries=0) == {"a": 40, "b": 10}


async def test_jobs_share_a_hosts_limit_but_not_headers_or_cookies(server):
    urls = [server.page(f"/{n}", reply("a", delay=0.02, Set_Cookie="who=me")) for n in range(20)]
    async with amr.Runtime(per_host=2, allow_private=True) as runtime:
        flows = amr.urls(urls[:10], headers={"X-Key": "1"}), amr.urls(urls[10:])
        await asyncio.gather(*map(runtime.run, flows))
    assert server.most_busy == 2
    sent = [server.seen[f"/{n}"][0].headers for n in range(20)]
    assert ["X-Key" in headers for headers in sent] == [True] * 10 + [False] * 10
    assert not any("Cookie" in headers for headers in sent)


async def test_credentials_stay_with_their_origin(server, other_server, caplog):
    caplog.set_level(logging.DEBUG, "amr")
    server.page("/next", reply(status=302, Location=other_server.page("/", reply(status=500))))
    url = server.page("/?token=hush", reply(status=301, Location="/next"))
    with pytest.raises(amr.JobError) as caught:
        await count(
            url.replace("//", "//me:hush@"), {"headers": {"X-Key": "hush"}}, on_error="raise"
        )
    assert {"X-Key", "Authorization"} <= server.seen["/next"][0].headers.keys()
    assert "hush" not in repr(other_server.seen)
    shown = traceback.format_exception(caught.value, limit=0)
    assert "hush" not in f"{caught.value.report} {caplog.text} {shown}"


def test_redact():
    assert redact("http://me:p#s?s@h/") == "http://***@h/"
    assert (
        redact("http://a:b@c@h/p@q?X-Amz-Signature=1&q=2")
        == "http://***@h/p@q?X-Amz-Signature=***&q=2"
    )


async def test_proxy_variables(server, other_server, monkeypatch):
    other_server.page(url := server.page("/", "direct"), "proxied")
    monkeypatch.setenv("http_proxy", other_server.origin)
    assert await count(url) == {"proxied": 1}
    assert "allow_private=True" in errors(await count(url, allow_private=False))[0]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert await count(url) == {"direct": 1}
    assert len(other_server.seen[url]) == 1


async def test_loopback_is_refused_by_default_however_it_is_spelled(server):
    server.page("/", "secret")
    hosts = [
        "127.0.0.1",
        "localhost",
        "LOCALHOST",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "127.1",
        "2130706433",
        "0x7f000001",
    ]
    counts = await count(
        [f"http://{host}:{server.server_port}/" for host in hosts], allow_private=False
    )
    assert ["allow_private=True" in error for error in errors(counts)] == [True] * len(hosts)
    assert (counts.report.retries, server.peers) == (0, set())


@pytest.mark.parametrize("allow_private", [False, True])
async def test_a_redirect_from_public_to_private_is_refused(
    server, other_server, monkeypatch, allow_private
):
    verdicts = iter([True])
    monkeypatch.setattr("amr.storage.http.hosts.is_public", lambda address: next(verdicts, False))
    url = server.page("/", reply(status=302, Location=other_server.page("/", "secret")))
    (error,) = errors(await count(url, allow_private=allow_private))
    assert "public address" in error
    assert server.peers
    assert not other_server.peers


@pytest.mark.parametrize(
    "address",
    "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.169.254 172.16.0.1 192.168.0.1 192.0.0.9 "  # noqa: SIM905
    "198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::10.0.0.1 fc00::1 "
    "fe80::1%eth0 fec0::1 ff02::1 ::ffff:100.64.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: "
    "2001::1 2001:db8::1 nonsense".split(),
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_addresses_that_are_public(address):
    assert is_public(address)


async def test_hostile_responses_end_in_named_failures(server):
    bomb = b"a " * 20_000_000
    urls = [
        server.page("/endless", endless(b"a " * 50_000)),
        server.page("/bomb", reply(gzip.compress(bomb), Content_Encoding="gzip")),
        server.page("/bomb.br", reply(brotli.compress(bomb, quality=1), Content_Encoding="br")),
        server.page("/bomb.zst", zstd.compress(bomb)),
        server.page("/drip", endless(b"a ", pause=0.05)),
        server.page("/deep", reply("<div>" * 500_000, kind="text/html")),
    ]
    counts = await count(urls, {"max_bytes": "8MiB"}, timeout=2, retries=0)
    assert not counts
    assert Counter(error[:16] for error in errors(counts)) == {
        "larger than 8MiB": 4,
        "no complete answ": 1,
    }


def test_few_descriptors_suffice_for_many_files_and_hosts(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for n in range(5000):
        (folder / str(n)).write_text("file")
    with contextlib.ExitStack() as stack:
        servers = [Server().__enter__() for _ in range(300)]
        stack.callback(lambda: [t.join() for t in [_stopping(s) for s in servers]])
        urls = [server.page(f"/{n}", "page") for n in range(2) for server in servers]
        source = f"""
            import amr
            flow = (amr.urls({urls!r}) + amr.files({str(folder)!r})).words().frequencies()
            print(amr.run(flow, allow_private=True, retries=0))
        """
        limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))  # noqa: E731
        said = output_of(script(tmp_path, source), preexec_fn=limit)
    assert said == "Counter({'file': 5000, 'page': 600})\n"


def _stopping(server):
    thread = threading.Thread(target=server.__exit__)
    thread.start()
    return thread
