"""Runs the manual's Python blocks. The comments that end a block are what it prints."""

import ast
import inspect
import re

import fastapi
import httpx
import pytest
from aiohttp.test_utils import TestClient, TestServer

import amr
from tests.support.helpers import ROOT
from tests.support.server import html


def blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())


def promised(block):
    return "".join(re.findall(r"(?m)^# (.*\n)", block))


async def run(block, names):
    result = eval(compile(block, "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result


async def test_the_readmes_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.csv").write_text("id,text\n1,tea\n")
    paid = []

    async def llm(text):
        paid.append(text)
        return text.upper()

    for _ in range(2):
        await run(blocks("README.md")[0], {"__name__": "__main__", "amr": amr, "llm": llm})
    assert (tmp_path / "answers.jsonl").read_text() == '{"id":"1","answer":"TEA"}\n'
    assert paid == ["tea"]


async def test_the_readmes_server(server, monkeypatch):
    monkeypatch.setattr("amr.storage.http.hosts.is_public", lambda address: True)
    await run(blocks("README.md")[1], {"amr": amr, "app": (app := fastapi.FastAPI())})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        url = server.page("/", "a b a")
        response = await client.get("http://app/words", params={"url": url})
    assert response.json() == [["a", 2], ["b", 1]]


def test_ci_runs_the_readmes_test_command():
    command = re.search(r".*pytest.*", (ROOT / "README.md").read_text())[0]
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize(
    "page", ["guide", "index", "streaming", "checkpoints", "crawling", "services"]
)
async def test_a_page_prints_what_it_says(page, tmp_path, monkeypatch, capsys, server):
    monkeypatch.chdir(ROOT)
    names = {"__name__": "__main__", "amr": amr, "path": tmp_path / "new"}
    server.page("/a", html("the tea"))
    names["url"] = server.page("/", html("tea and cake", "a", "gone", "drafts/a"))
    for block in blocks(f"docs/{page}.md"):
        await run(block, names)
        assert capsys.readouterr().out == promised(block) != ""


async def test_the_aiohttp_server(server, monkeypatch):
    monkeypatch.setattr("amr.storage.http.hosts.is_public", lambda address: True)
    await run(blocks("docs/embedding.md")[0], names := {"__name__": "__main__"})
    async with TestClient(TestServer(names["app"])) as client:
        response = await client.get("/", params={"url": server.page("/", "a b a")})
        assert await response.json() == {
            "words": [["a", 2], ["b", 1]],
            "failed": [],
            "too_slow": [],
        }


@pytest.mark.parametrize("number", [1, 2])
async def test_the_queue_and_window_examples(capsys, number):
    await run(block := blocks("docs/embedding.md")[number], {"__name__": "__main__"})
    assert capsys.readouterr().out == promised(block) != ""


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
