import http.client
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from selenium import webdriver

from tests.support.helpers import ROOT, cli, output_of, wait_until
from tests.support.server import endless, reply
from tests.support.services import free_port, running

EXAMPLES = ROOT / "examples"


def example(name, *arguments):
    return output_of([sys.executable, "-W", "error", EXAMPLES / name, *arguments])


def test_first_names():
    assert "They agree: True [('Ada', " in example("first_names.py")


def test_url_word_count(server):
    chart = example("url_word_count.py", server.page("/1", "a b a"), server.page("/2", "a a"))
    assert chart.split() == ["4", "█" * 40, "a", "1", "█" * 10, "b"]


def test_rest_totals():
    assert example("rest_totals.py") == "[('cake', 300), ('tea', 600)]\n"


def test_paid_batch(tmp_path):
    assert example("paid_batch.py", tmp_path).startswith("ask: 119 paid, 0 reused\nembed: 3 paid")
    again = "ask: 0 paid, 119 reused\nembed: 0 paid, 3 reused\nfailed: [13]\n"
    assert example("paid_batch.py", tmp_path) == again


def test_the_queue_consumer_drains_on_sigterm():
    command = [sys.executable, "-W", "error", EXAMPLES / "queue_consumer.py", "0.2"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        print("the tea and the tea", file=process.stdin, flush=True)
        assert process.stdout.readline().endswith("{'tea': 2}\n")
        process.terminate()
        assert process.stdout.read() == "handled 1 messages\n"
    assert process.returncode == 0


def test_tf_idf():
    assert example("tf_idf.py").splitlines()[0].startswith("asyncio.html: waiting ")


def test_inverted_index():
    assert example("inverted_index.py").splitlines() == [
        "チョット [('doc1', 3), ('doc2', 3), ('doc3', 3)]",
        "ルビー [('doc2', 2)]",
        "attempts: doc1 doc2 doc2 doc3",
    ]


@pytest.mark.parametrize(("interpreter", "suffix"), [("ruby", "rb"), ("Rscript", "r")])
@pytest.mark.parametrize(
    ("data", "counts"),
    [("words.txt", "bar 1,foo 3,fuga 2,hoge 4,"), ("test.data", "a 4,b 1,c 2,d 4,e 1,f 1,g 2,")],
)
def test_streaming(tmp_path, interpreter, suffix, data, counts):
    if not shutil.which(interpreter):
        pytest.skip(f"needs {interpreter}")
    mapper, reducer = f"mapper.{suffix}", f"reducer.{suffix}"
    flags = f"-files {mapper},{reducer} -input {data} -mapper {mapper} -reducer {reducer}"
    cli("streaming", *flags.split(), "-output", tmp_path / "out", cwd=EXAMPLES / "streaming")
    assert (tmp_path / "out/part-00000").read_text() == counts.translate(
        str.maketrans(" ,", "\t\n")
    )


@contextmanager
def word_server(**variables):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES / "server", "app:app"]
    with running([*command, "--port", port], port, env={**os.environ, **variables}):
        yield port


@contextmanager
def posted(port, urls, query=""):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", f"/count?{query}", "\n".join(urls))
        with connection.getresponse() as response:
            yield response


def test_the_server_guards_addresses_and_caps_urls(server):
    with word_server() as port:
        with posted(port, [server.page("/", "secret")]) as response:
            assert b"this address is private" in response.read()
        with posted(port, ["x"] * 101) as response:
            assert response.status == 422
    assert not server.peers


def test_the_server_caps_jobs_and_a_disconnect_cancels_one(server):
    hung_up = threading.Event()

    def drip(handler):
        try:
            endless(b"word ", pause=0.02)(handler)
        finally:
            hung_up.set()

    def status(query=""):
        with posted(port, ["x"], query) as response:
            return response.status

    with word_server(ALLOW_PRIVATE="1", MOST_JOBS="1") as port:
        with posted(port, [server.page("/", drip)]) as response:
            assert response.readline().startswith(b"data: ")
            wait_until(lambda: server.peers)
            assert status() == 429
        assert hung_up.wait(10)
        wait_until(lambda: status("visitor=me") == 200)
        with posted(port, [server.page("/", drip)], "visitor=me") as response:
            assert (status(), status("visitor=me")) == (429, 200)


@contextmanager
def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in (
        *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
        *("disable-background-networking", "disable-component-update", "window-size=360,800"),
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_chart_grows_in_a_browser(server, other_server, tmp_path):
    seen_first = threading.Event()

    def later(handler):
        seen_first.wait()
        reply("apple " * 20)(handler)

    first = reply((EXAMPLES / "pages/asyncio.html").read_text(), kind="text/html")
    urls = [server.page("/1", first), server.page("/2", later), f"{server.origin}/<i>gone</i>"]
    urls += ["not a url", server.page("/3", "東京 東京 AI AI internationalization " * 3)]
    with word_server(ALLOW_PRIVATE="1") as port, chromium() as browser:

        def text(selector):
            return browser.find_element("css selector", selector).text

        phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get(f"http://127.0.0.1:{port}/")
        browser.find_element("css selector", "textarea").send_keys("\n".join(urls))
        browser.find_element("css selector", "button").click()
        wait_until(lambda: text("table").startswith("ai 6\n東京 6"))
        seen_first.set()
        wait_until(lambda: text("output") == "Done. Counted 3 of 5 pages.")
        assert text("table").startswith("apple 20")
        assert "<i>gone</i>: HTTP 404" in text("#failed")
        assert text("#failed").count("not a web address") == 1
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
        browser.save_screenshot(tmp_path / "chart.png")
        browser.find_element("css selector", "textarea").clear()
        busy = other_server.page("/", reply(status=429, Retry_After="60"))
        browser.find_element("css selector", "textarea").send_keys(busy)
        browser.find_element("css selector", "button").click()
        wait_until(lambda: "rate limited" in text("#failed"))
        browser.find_element("css selector", "#stop").click()
        wait_until(lambda: text("output").startswith("Stopped"))
        assert (text("table"), text("#failed")) == ("", f"{busy}: rate limited")
        assert "found no words" in text("output")
