"""`amr wordcount` and `amr index` on whole sites, and what they say of what they read."""

import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from amr.cli import lists
from tests.support.documents import archive, response
from tests.support.helpers import AMR, cli, wait_until
from tests.support.server import endless, html


@pytest.fixture
def site(server):
    server.page("/a", html("the 東京 tea &lt;b&gt;", "gone"))
    return server.page("/", html("the tea", "a"))


def test_a_chart_of_a_site(site, tmp_path):
    done = cli(
        "wordcount", "--crawl", site, "--main", "--stopwords", "en,de", "-o", tmp_path / "a.svg"
    )
    texts = [text.text for text in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")]
    assert texts[1:] == [
        "tea",
        "2",
        "b",
        "1",
        "東京",
        "1",
        "2 documents, 4 words, 3 distinct, 1 skipped",
    ]
    assert (done.returncode, done.err) == (0, "amr: skipped 1 dead link; -v names them\n")


def test_a_limit_that_the_user_set_is_no_failure(site):
    done = cli(
        "wordcount", "--crawl", site, "--max-pages", 1, "--format", "table", "--min-count", 2
    )
    assert (done.returncode, done.out) == (
        0,
        "1 document, 2 words, 2 distinct, more pages unread\n",
    )
    assert "1 URL left" in done.err


def test_a_site_search(site, tmp_path):
    assert cli("index", "--crawl", site, "--rate", 100, "-o", tmp_path / "i").returncode == 0
    assert cli("search", tmp_path / "i", "東京").out.startswith(f"{site}a\t")


def test_totals_and_documents_of_an_archive(tmp_path):
    pages = response("http://a/1", "<p>b a b"), response("http://a/2", "<p>a")
    (tmp_path / "a.warc.gz").write_bytes(archive(*pages, packed=True))
    totals = {"documents": 2, "words": 4, "distinct": 2, "skipped": 0, "failed": 0}
    assert json.loads(cli("wordcount", tmp_path, "--totals", "--format", "jsonl").out) == totals
    rows = cli("wordcount", tmp_path, "--by-document", "--top", 1).out
    assert rows == "http://a/1\tb\t2\nhttp://a/2\ta\t1\n"


def test_one_field(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": "x", "body": {"text": "one"}}\n{"id": "y"}')
    assert cli("wordcount", tmp_path, "--field", "body.text").out == "one\t1\n"
    assert cli("wordcount", "--field", "TEXT", stdin=b'id;Text\nx;"one; one"').out == "one\t2\n"
    done = cli("wordcount", tmp_path, "--field", "body.txt")
    assert (done.returncode, done.out) == (1, "")
    assert "did you mean 'body.text'?" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wordcont", "did you mean 'wordcount'?"),
        ("wordcount a -o a.png", "does not write .png"),
        ("wordcount a --depth 0", "--depth needs --crawl"),
        ("wordcount --crawl example.com", "did you mean https://example.com?"),
        ("wordcount a --stopwords en,xx", "no stop words for 'xx'"),
    ],
)
def test_mistakes(arguments, message):
    done = cli(*arguments.split())
    assert done.returncode == 2
    assert message in done.err


def test_ctrl_c_still_writes_the_report(server, tmp_path):
    url, report = server.page("/", endless(b" ", 0.01)), tmp_path / "report.json"
    with subprocess.Popen([*AMR, "wordcount", url, "--report", report]) as process:
        wait_until(lambda: server.seen)
        process.send_signal(signal.SIGINT)
    facts = json.loads(report.read_text())
    assert (process.returncode, facts["pending"], facts["complete"]) == (130, [url], False)


@pytest.mark.parametrize(
    "text",
    [
        'title,URL\n"Tea, black",http://a/1\nCake,"http://a/2,3"\n',
        "Export of links\n\nAddress;Status;Referrer\nhttp://a/1;200;http://b/\nhttp://a/2,3;200;\n",
        'title,url\n,http://a/1\n,"http://a/2,3"\n',
        "1\thttp://a/1\n2\thttp://a/2,3\n",
        "url\nhttp://a/1\nhttp://a/2,3\n",
        "http://a/1\nhttp://a/2,3\n",
    ],
)
def test_a_list_may_be_a_table(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-16")
    assert lists.read_inputs(str(tmp_path / "a.csv")) == ["http://a/1", "http://a/2,3"]
