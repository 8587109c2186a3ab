"""Real servers' habits: signed URLs, cookies, resets, proxies and secrets."""

import gzip
import os
import re
import socket
import ssl
import struct

import pytest
import trustme

import amr
from amr.redaction import redact
from amr.storage.http import rules
from tests.support.helpers import cli
from tests.support.server import Server, reply


async def fetch(url, headers=None, **options):
    flow = amr.urls(url, headers=headers).words()
    words = await flow.run(allow_private=True, on_error="skip", **options)
    return words or [(str(failure.error), failure.attempts) for failure in words.report.failures]


def without_a_length(body, reset):
    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(body)
        handler.close_connection = True
        if reset:
            handler.connection.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            os.close(handler.connection.detach())

    return respond


async def test_part_of_a_body_is_never_a_page(server):
    url = server.page("/", without_a_length(b"ha", True), without_a_length(b"half whole", False))
    assert await fetch(url) == ["half", "whole"]
    part = server.page("/part", reply("half", 206))
    assert await fetch(part) == [("HTTP 206: the server sent only part of it, unasked", 1)]
    assert await fetch(part, {"Range": "bytes=0-3"}) == ["half"]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/f%40v1%2fa?t=text%2Fplain&d=a%27b+c&s=%7e", None),
        ("/a b/é?q=100%&r=%zz#top", "/a%20b/%C3%A9?q=100%25&r=%25zz"),
        ("/a/../b/./c", "/b/c"),
    ],
)
async def test_valid_escapes_are_sent_as_given(server, given, sent):
    server.page(sent or given, "ok")
    moved = server.page("/moved", reply(status=302, Location=given.encode().decode("latin-1")))
    assert await fetch(server.origin + given) == await fetch(moved) == ["ok"]


async def test_a_latin_1_location_keeps_its_bytes(server):
    server.page("/%E9t%E9", "ok")
    assert await fetch(server.page("/", reply(status=302, Location="/été"))) == ["ok"]


async def test_cookies_last_for_one_chain_of_redirects(server):
    def gate(handler):
        inside = "s=1" in handler.headers.get("Cookie", "")
        (reply("in") if inside else reply(status=302, Location="/", Set_Cookie="s=1"))(handler)

    assert (
        await fetch([server.page("/", gate)] * 2, {"Cookie": "mine=2"}, concurrency=1) == ["in"] * 2
    )
    assert [seen.headers["Cookie"] for seen in server.seen["/"]] == ["mine=2", "mine=2; s=1"] * 2


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (
            reply(gzip.compress(b"one ") + gzip.compress(b"two") + b"\n", Content_Encoding="gzip"),
            ["one", "two"],
        ),
        (
            reply(
                '<?xml version="1.0" encoding="ISO-8859-15"?><a>œ</a>'.encode("iso-8859-15"),
                kind="text/xml",
            ),
            ["œ"],
        ),
        (reply("<!DOCTYPE html><script>no</script>yes", kind=""), ["yes"]),
    ],
)
async def test_bodies_that_browsers_read(server, answer, words):
    assert (await fetch(server.page("/", answer)))[-len(words) :] == words


async def test_a_charset_that_browsers_refuse_fails_unless_it_is_asked_for(server):
    url = server.page(
        "/", reply("한글".encode("iso2022_kr"), kind="text/plain; charset=iso-2022-kr")
    )
    assert "browsers refuse" in (await fetch(url))[0][0]
    assert await amr.urls(url, encoding="iso-2022-kr").words().run(allow_private=True) == ["한글"]


async def test_a_new_body_with_the_old_date_is_not_reused(server, tmp_path):
    date = "Sun, 03 Jan 2027 04:00:00 GMT"
    url = server.page("/", *(reply(text, Last_Modified=date) for text in ("old", "new")))
    runs = [await fetch(url, checkpoint=tmp_path) for _ in range(3)]
    assert (runs, [run.report.reused for run in runs]) == ([["old"], ["new"], ["new"]], [0, 0, 1])


@pytest.mark.parametrize(
    "query",
    [f"?{name}=SECRET" for name in ("subscription-key", "app_key", "appid", "jwt", "zzz", "code")]
    + [
        "?SECRET",
        ";jsessionid=SECRET",
        "#access_token=SECRET",
        "?q=https://a/?token=SECRET",
        "?pin=1234",
    ],
)
def test_a_report_shows_no_value_that_may_be_secret(query):
    assert redact(f"https://host/{query}") == "https://host/" + re.sub("SECRET|1234", "***", query)


async def test_a_location_loses_only_what_is_known_to_be_secret(server):
    url = server.page("/?story=tea&page=2&jwt=SECRET", "text")
    (document,) = await amr.urls(url).run(allow_private=True)
    assert document.location == url.replace("SECRET", "***")
    assert redact(url).endswith("/?story=***&page=2&jwt=***")


@pytest.mark.parametrize(
    ("host", "listed", "is_direct"),
    [
        ("10.1.2.3", "example.com, 10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("fd00::1", "fd00::/8", True),
        ("a.example.com", ".example.com,10.0.0.0/8", True),
    ],
)
def test_no_proxy_takes_ranges(host, listed, is_direct):
    proxy = rules.proxy_for("http", host, 80, {"http": "proxy:1", "no": listed})
    assert proxy == (None if is_direct else "http://proxy:1")


async def test_a_proxy_that_cannot_work_is_tried_once(server, monkeypatch):
    monkeypatch.setattr(
        server.RequestHandlerClass, "do_CONNECT", lambda h: h.do_GET(), raising=False
    )
    for name in (server.origin + "/", server.origin.removeprefix("http://")):
        server.page(name, reply(status=407))
    monkeypatch.setenv("all_proxy", server.origin)
    for scheme in ("http", "https"):
        ((message, attempts),) = await fetch(server.origin.replace("http", scheme) + "/")
        assert (message[:8], attempts) == ("HTTP 407", 1)
    monkeypatch.setenv("all_proxy", server.origin.replace("http://", "socks5://me:hush@"))
    ((message, attempts),) = await fetch(server.origin)
    assert ("the proxy is socks5://" in message, "hush" in message, attempts) == (True, False, 1)


def test_a_host_name_tls_and_a_tunnel(server, tmp_path):
    """In new processes, since the trusted authorities are read once."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = Server()
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    with secure:
        by_address = secure.page("/", "secure").replace("http:", "https:")
        by_name = by_address.replace("127.0.0.1", "localhost")
        assert "bad certificate" in cli("wordcount", by_name).err
        trusting = {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "https_proxy": server.origin}
        done = cli("wordcount", by_name, by_address, "-H", "X-Key: k", env=os.environ | trusting)
    assert (done.out, done.err.count("bad certificate")) == ("secure\t1\n", 1)
    (tunnel,) = server.seen[f"localhost:{secure.server_port}"]
    assert ("X-Key" in tunnel.headers, secure.seen["/"][0].headers["X-Key"]) == (False, "k")
