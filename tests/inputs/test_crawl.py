import gzip
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr.formats.links import resolve, resolve_all
from tests.support.documents import pdf
from tests.support.server import endless, html, reply


def paths(server, locations):
    return [str(getattr(name, "location", name)).removeprefix(server.origin) for name in locations]


def skips(server, report):
    reasons = (reason.partition(" (")[0] for reason in report.skips.values())
    return dict(zip(paths(server, report.skips), reasons, strict=True))


def sitemap(*urls, kind="urlset"):
    entry = "url" if kind == "urlset" else "sitemap"
    entries = "".join(f"<{entry}><loc> {url} </loc></{entry}>" for url in urls)
    return f'\n<?xml version="1.0"?><{kind} xmlns="x">{entries}</{kind}>'.encode()


def moved(to):
    return reply(status=301, Location=to)


async def test_a_site_with_every_kind_of_link(server, other_server, runtime):
    links = "a#x a sub/ ../out gone old index.html away secret big.iso blob r.pdf loop mailto:a@b"
    home = html("home", *links.split(), other_server.page("/docs/", "other"))
    server.page("/robots.txt", "User-agent: *\nDisallow: /\nUser-agent: amr\nDisallow: /docs/sec")
    server.page("/docs/", home)
    server.page("/docs/index.html", home)
    server.page("/docs/a", html("a", "./"))
    server.page("/docs/old", moved("a"))
    server.page("/docs/loop", moved("loop"))
    server.page("/docs/away", moved("/out"))
    server.page("/docs/sub/", reply('<base href="../deep/"><a href=b>sub</a>', kind="text/html"))
    server.page("/docs/deep/b", html("b"))
    server.page("/docs/r.pdf", reply(pdf("report"), kind="application/pdf"))
    server.page("/docs/big.iso", reply(b"x", kind="application/x-iso", length=10**12))
    server.page("/docs/blob", endless(b"\0" * 4096))
    pages = await runtime.run(amr.crawl(server.page("/", moved("/docs/"))))
    assert paths(server, pages) == [
        "/docs/",
        "/docs/a",
        "/docs/sub/",
        "/docs/r.pdf",
        "/docs/deep/b",
    ]
    assert [page.text.strip() for page in pages] == ["home", "a", "sub", "report", "b"]
    assert skips(server, pages.report) == {
        "/docs/gone": "dead link",
        "/docs/loop": "dead link",
        "/docs/old": "duplicate",
        "/docs/index.html": "duplicate",
        "/docs/away": "outside redirect",
        "/docs/secret": "robots.txt exclusion",
        "/docs/big.iso": "binary file",
        "/docs/blob": "binary file",
    }
    assert pages.report.complete
    assert pages.report.total == pages.report.done + pages.report.skipped
    assert not {"/out", "/docs/secret"} & server.seen.keys()
    assert not other_server.seen


@pytest.mark.parametrize("seed", range(4))
async def test_timing_never_changes_which_pages_are_read(server, runtime, seed):
    shape, timing = random.Random(7), random.Random(seed)
    links = {n: shape.sample(range(70), 3) for n in range(60)}
    for n in links:
        server.page(f"/{n}", html(f"w{n}", *links[n], delay=timing.random() / 50))
    order = [0]
    for n in order:
        order += [link for link in links.get(n, ()) if link not in order]
    pages = await runtime.run(amr.crawl(server.origin + "/0", max_pages=25))
    assert paths(server, pages) == [f"/{n}" for n in order if n in links][:25]
    last = order.index(int(paths(server, pages)[-1][1:]))
    assert paths(server, pages.report.pending)[0] == f"/{order[last + 1]}"
    assert not pages.report.complete


async def test_depth_and_patterns(server, runtime):
    server.page("/", html("home", "blog/", "admin/x", "list?sort=up"))
    server.page("/blog/", html("blog", "one.html"))
    server.page("/blog/one.html", html("one", "two.html"))
    server.page("/blog/two.html", html("two"))
    flow = amr.crawl(server.origin, depth=2, include="*.html", exclude=["/admin", "*sort=*"])
    words = await runtime.run(flow.words())
    assert (words, words.report.complete) == (["one"], True)
    assert set(server.seen) == {"/robots.txt", "/sitemap.xml", "/", "/blog/", "/blog/one.html"}
    assert await runtime.run(amr.crawl(server.origin, depth=0).words()) == ["home"]


async def test_endless_sites_end(server, runtime):
    server.otherwise = lambda path: (
        html(path, f"{path}1") if "cal" in path else html("any", "a/", "b/")
    )
    calendar = await runtime.run(amr.crawl(server.origin + "/cal/1", max_pages=30))
    assert (len(calendar), paths(server, calendar.report.pending)) == (30, ["/cal/" + "1" * 31])
    words = await runtime.run(amr.crawl(server.origin + "/app/").words())
    assert (words, words.report.complete) == (["any"], True)


async def test_the_same_bytes_in_another_folder_lead_to_other_pages(server, runtime):
    server.page("/", html("home", "v1/", "v2/"))
    for version in ("v1", "v2"):
        server.page(f"/{version}/", html("contents", "page"))
        server.page(f"/{version}/page", html(version))
    assert await runtime.run(amr.crawl(server.origin).words()) == ["home", "contents", "v1", "v2"]


async def test_sitemaps(server, other_server, runtime):
    here, outside = server.origin, other_server.page("/d/x", "x")
    packed = gzip.compress(sitemap(f"{here}/d/b?x=1&y=2", f"{here}/e/c", outside))
    index = sitemap(server.page("/1.xml.gz", reply(packed)), f"{here}/i.xml", kind="sitemapindex")
    server.page(
        "/robots.txt", f"Sitemap: {server.page('/i.xml', reply(index))}\nSitemap: {outside}"
    )
    server.page("/d/", html("a"))
    server.page("/d/b?x=1&y=2", html("b", "linked"))
    server.page("/d/linked", html("linked"))
    server.page("/e/c", html("c"))
    assert await runtime.run(amr.crawl(f"{here}/d/").words()) == ["a", "b", "linked"]
    assert await runtime.run(amr.crawl(f"{here}/i.xml").words()) == ["b", "c"]
    del server.routes["/robots.txt"]
    server.page("/sitemap.xml", reply(sitemap(f"{here}/e/c")))
    assert await runtime.run(amr.crawl(server.page("/e/", html("e"))).words()) == ["e", "c"]
    assert not other_server.seen


async def test_what_fails(server, other_server, runtime):
    server.page("/robots.txt", "\ufeffUser-agent: *\r\nDisallow: /private")
    other_server.page("/robots.txt", reply(status=500))
    server.page("/broken", reply(status=500))
    starts = [server.page("/private", "p"), f"{server.origin}/missing", other_server.page("/", "o")]
    starts += [server.page("/", html("home", "broken")), "example.com"]
    words = await runtime.run(amr.crawl(starts).words(), on_error="skip")
    assert words == ["home"]
    expected = [
        "not an http(s) URL",
        "bars amr",
        "HTTP 404",
        "robots.txt cannot be read",
        "HTTP 500",
    ]
    assert all(part in str(f) for part, f in zip(expected, words.report.failures, strict=True))
    assert await runtime.run(amr.crawl(starts[:3:2], robots=False).words()) == ["p", "o"]


async def test_the_guard_and_headers_hold(server, other_server, runtime):
    start = server.page("/", html("home", "a"))
    with pytest.raises(amr.JobError, match="not a public address"):
        await amr.crawl(start)
    assert not server.seen
    server.page("/a", html("a"))
    starts = start.replace("://", "://Ann:Secret@"), other_server.page("/", moved(start))
    pages = await runtime.run(amr.crawl(starts[0], headers={"X-Key": "k"}))
    assert {"X-Key", "Authorization"} <= server.seen["/a"][0].headers.keys()
    assert "Secret" not in repr([*pages, pages[0].links, pages.report])
    server.seen.clear()
    await runtime.run(amr.crawl(starts[1], headers={"X-Key": "k"}))
    assert len(server.seen) == 4
    assert not any("X-Key" in seen[0].headers for seen in server.seen.values())


async def test_crawl_delay(server, runtime):
    server.page("/robots.txt", "User-agent: amr\nCrawl-delay: 0.1")
    await runtime.run(amr.crawl(server.page("/", html("home", "a", "b"))))
    times = sorted(seen[0].at for seen in server.seen.values())
    assert times[-1] - times[0] > 0.35


async def test_a_public_host_gets_eight_at_a_time(server, runtime, monkeypatch):
    monkeypatch.setattr("amr.storage.http.hosts.is_public", lambda address: True)
    server.otherwise = lambda path: html(path, delay=0.03 * path[1:].isdigit())
    assert len(await runtime.run(amr.crawl(server.page("/", html("", *range(40)))))) == 41
    assert server.most_busy == 8


async def test_a_checkpoint_asks_conditionally(server, runtime, tmp_path):
    def page(path, words, *links):
        def respond(handler):
            is_same = handler.headers["If-None-Match"] == words
            (reply(status=304) if is_same else html(words, *links, ETag=words))(handler)

        server.page(path, respond)

    page("/", "home", "a", "b")
    page("/a", "a", "c")
    page("/b", "b")
    page("/c", "c")
    flow = amr.crawl(server.origin).words().frequencies()
    assert sorted(await runtime.run(flow, checkpoint=tmp_path)) == ["a", "b", "c", "home"]
    page("/b", "new", "d")
    page("/d", "d")
    counts = await runtime.run(flow, checkpoint=tmp_path)
    assert (sorted(counts), counts.report.reused) == (["a", "c", "d", "home", "new"], 3)
    assert server.seen["/c"][1].headers["If-None-Match"] == "c"


async def test_a_deadline_names_what_is_left(server, runtime):
    server.page("/slow", endless(b" ", 0.01))
    flow = amr.crawl(server.page("/", html("home", "slow"))).words().frequencies()
    await runtime.run(amr.crawl(server.origin, depth=0))  # the workers start
    counts = await runtime.run(flow, deadline=0.7)
    assert (counts, paths(server, counts.report.pending)) == ({"home": 1}, ["/slow"])


async def test_a_page_that_kills_its_worker_does_not_hang_the_crawl(server, runtime):
    def text(page):
        return os._exit(1) if "bad" in page.text else page.text.strip()

    server.page("/bad", html("bad", "next"))
    server.page("/next", html("next"))
    flow = amr.crawl(server.page("/", html("home", "bad"))).map(text)
    assert await runtime.run(flow, on_error="skip", retries=0) == ["home", "next"]


@pytest.mark.parametrize(
    ("reference", "url"),
    [
        (" x y/é?q=é#f ", "http://h/a/x%20y/%C3%A9?q=%C3%A9"),
        ("%2e%2E/z", "http://h/z"),
        ("http://h/a/../../b/./", "http://h/b/"),
        ("HTTP://Ann:pw@EX.com:80", "http://ex.com/"),
        ("..\\k", "http://h/k"),
        ("//bücher.de/%7ea%2fb", "http://xn--bcher-kva.de/~a%2Fb"),
        ("?p=2", "http://h/a/b?p=2"),
        ("http://[x", ""),
        ("file:///etc/passwd", ""),
        ("javascript:go()", ""),
    ],
)
def test_links_are_resolved_as_a_browser_does(reference, url):
    assert resolve("http://h/a/b?p=1", reference) == url


@given(
    st.lists(st.text("ab./?# ", max_size=9)), st.sampled_from(["http://h/", "http://h/x/y/z?q/"])
)
def test_the_quick_way_to_resolve_links_agrees(references, base):
    expected = (resolve(base, r) for r in references if r.partition("#")[0].strip())
    assert resolve_all(base, references, is_own=True) == tuple(filter(None, expected))
