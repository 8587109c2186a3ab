"""Text inside other things: XML, JSON, PDF, docx, EPUB and web archives."""

import gzip
import json
import sys

import pytest

import amr
from tests.support.documents import archive, docx, epub, locked_pdf, pdf, record, response

FEED = """
<?xml version="1.0"?><rss version="2.0"><channel><title>AT&amp;T news</title><link>http://a.b/c</link>
<item><pubDate>Mon</pubDate><description>&lt;p&gt;caf&amp;eacute;&lt;/p&gt;</description>
<content:encoded><![CDATA[<b>un</b>cut]]></content:encoded><category>t&eacute;</category></item>
</channel></rss>"""
WORD = (
    "<w:p><w:r><w:t>Un</w:t></w:r><w:r><w:t>cut</w:t><w:tab/><w:t>two</w:t></w:r>"
    "<w:del><w:r><w:delText>gone</w:delText></w:r></w:del></w:p><w:p><w:r><w:t>end</w:t></w:r></w:p>"
)
SAMPLES = {
    "page.php?id=2": ("<!-- saved -->\n<!DOCTYPE html><p class=x>one</p>", "one"),
    "wide": ("<html><p>one".encode("utf-16"), "one"),
    "source.txt": ("<html>one", "html one"),
    "a.xml": ("<a k='v'><b>one</b><b>two <i>three</i></b><script>x</script></a>", "one two three"),
    "feed": (FEED, "at t news café uncut té"),
    "a.json": ('{\n\n"k": ["one", {"n": 2, "k": "t\\u00e9"}], "z": null}', "one té"),
    "a.JSONL.gz": (gzip.compress(b'{"k": "one"}\r\n\r\n{"k": "two"}'), "one two"),
    "answer": ('[{"k": "one"}]', "one"),
    "a.log": ('{"k": "one"}', "k one"),
    "a.pdf": (pdf("one", "", "two"), "one two"),
    "download": (pdf("one"), "one"),
    "a.docx": (docx(WORD), "uncut two end"),
    "a.epub": (epub("<p>one</p>", "two"), "one two"),
    "a.warc": (archive(response("http://a/", "<p>one")), "one"),
}


def saved(folder, name, content):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


async def test_each_kind_gives_its_words(tmp_path, runtime):
    for name, (content, words) in SAMPLES.items():
        flow = amr.files([saved(tmp_path, name, content)]).words()
        assert await runtime.run(flow) == words.split(), name
        assert (await runtime.run(flow.frequencies())).total() == len(words.split()), name


async def test_text_and_lines_keep_markup_but_not_a_pdfs_bytes(tmp_path):
    flow = amr.files([saved(tmp_path, name, SAMPLES[name][0]) for name in ("answer", "a.pdf")])
    assert [page.text.split() for page in await flow] == [['[{"k":', '"one"}]'], ["one", "two"]]
    assert list(filter(None, await flow.lines())) == ['[{"k": "one"}]', "one", "two"]


async def test_large_files_are_divided_without_loss(tmp_path, runtime):
    lines = [json.dumps({"key": f"w{n % 7} x"}) for n in range(60_000)]
    lines[40_000] = "{oops"
    saved(tmp_path, "a.jsonl", "\n".join(lines))
    saved(tmp_path, "b.xml", "<all>" + "<item>y &amp; z</item>" * 60_000 + "</all>")
    flow = amr.files(tmp_path).words().frequencies()
    counts = await runtime.run(flow, on_error="skip")
    assert (counts["x"], counts["y"], counts["z"], len(counts)) == (59_999, 60_000, 60_000, 10)
    assert [failure.position for failure in counts.report.failures] == [40_001]


async def test_what_cannot_be_read_is_named(tmp_path, runtime):
    locked = '<e><CipherReference URI="book/text/c%200.xhtml"/></e>'
    files = {
        "scanned PDF": saved(tmp_path, "a.pdf", pdf("", "")),
        "encrypted PDF": saved(tmp_path, "b.pdf", locked_pdf()),
        "damaged PDF": saved(tmp_path, "c.pdf", "%PDF-1.4 and no more"),
        "damaged docx": saved(tmp_path, "d.docx", docx(WORD)[:-30]),
        "encrypted EPUB": saved(tmp_path, "e.epub", epub("x", encryption=locked)),
    }
    found = (await runtime.run(amr.files(tmp_path).words())).report
    named = (await runtime.run(amr.files(files.values()).words(), on_error="skip")).report
    for (reason, path), failure in zip(files.items(), named.failures, strict=True):
        assert found.skips[str(path)].startswith(reason)
        assert reason in str(failure)


async def test_bombs_are_refused(tmp_path, runtime):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    saved(tmp_path, "a.xml", f'<!DOCTYPE a [<!ENTITY e0 "ha ha ">{entities}]><a>&e9;</a>')
    saved(tmp_path, "b.docx", docx(" " * 2_000_000))
    packed = gzip.compress(b" " * 2_000_000)
    saved(tmp_path, "c.warc", response("http://a/", packed, headers="Content-Encoding: gzip\r\n"))
    flow = amr.files(tmp_path, max_bytes="1MiB").words().frequencies()
    first, *others = map(str, (await runtime.run(flow, on_error="skip")).report.failures)
    assert "amplification" in first
    assert ["larger than 1MiB" in failure for failure in others] == [True, True]


async def test_xml_reads_no_other_file(tmp_path):
    secret = saved(tmp_path, "secret", "secret")
    source = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{secret}">]><a>one &e;</a>'
    assert await amr.files(saved(tmp_path, "a.xml", source)).words() == ["one"]


async def test_without_pdfium_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    path = saved(tmp_path, "a.pdf", pdf("one"))
    assert (
        "`documents` extra"
        in (await amr.files(tmp_path).words().run(workers=0)).report.skips[str(path)]
    )
    with pytest.raises(amr.JobError, match="`documents` extra"):
        await amr.files(path).words().run(workers=0)


async def test_an_archives_documents(tmp_path, runtime):
    packed = gzip.compress("<title>T</title>é".encode("cp1252"))
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed)
    coded = "Transfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n"
    data = archive(
        record(
            "request", "http://a/", "application/http; msgtype=request", b"GET / HTTP/1.1\r\n\r\n"
        ),
        response("http://a/", chunked, kind="text/html; charset=latin1", headers=coded),
        response("http://a/gone", "gone", 404),
        response("http://a/logo", b"\x89PNG\0", kind="image/png"),
        response("http://a/bad", "{", kind="application/json"),
        record("conversion", "http://b/", "text/plain", b"wet WARC/1.0"),
        packed=True,
    )
    files = amr.files(saved(tmp_path, "a.warc.gz", data))
    pages = await runtime.run(files.warc())
    assert [page.location[7:] for page in pages] == ["a/", "a/logo", "a/bad", "b/"]
    assert pages[0].title == "T"
    for flow in (files, files.warc()):
        words = await runtime.run(flow.words(), on_error="skip")
        assert words == ["t", "é", "wet", "warc", "1.0"]
        assert words.report.skips == {"http://a/logo": "binary file"}
        assert (words.report.done, [f.position for f in words.report.failures]) == (1, [5])


@pytest.mark.parametrize(
    ("tail", "message"), [(b"junk", "damaged"), (b"WARC/1.0\r\n", "cut short")]
)
async def test_a_large_archive_counts_up_to_its_damage(tmp_path, runtime, tail, message):
    pages = (response(f"http://a/{n}", f"<p>w{n % 3} " + "x " * 500) for n in range(3000))
    path = saved(tmp_path, "a.warc.gz", archive(*pages, tail, packed=True))
    counts = await runtime.run(amr.files(path).words().frequencies(), on_error="skip")
    assert counts == {"x": 1_500_000, "w0": 1000, "w1": 1000, "w2": 1000}
    assert [message in str(failure) for failure in counts.report.failures] == [True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "*.md"}, "a c"),
        ({"exclude": "vendor"}, "a b"),
        ({"include": ["/doc/*", "**/a.md"], "exclude": "*.txt"}, "a"),
        ({"include": "site/doc/"}, "b"),
        ({"exclude": "site"}, "a b c"),
    ],
)
def test_patterns_filter_folders(tmp_path, monkeypatch, options, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("a.md", "doc/b.txt", "x/vendor/c.md"):
        (path := tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.stem)
    assert amr.run(amr.files("site", **options).words()) == expected.split()
