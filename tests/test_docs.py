"""Runs the manual's Python blocks. The comments that end a block are what it prints."""

import ast
import inspect
import re

import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.support.helpers import ROOT, output_of, script
from tests.support.server import html


def blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())


def promised(block):
    return "".join(re.findall(r"(?m)^# (.*\n)", block))


async def run(block, names):
    result = eval(compile(block, "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result


def test_the_readme_example(tmp_path):
    (block,) = blocks("README.md")
    assert output_of(script(tmp_path, block), cwd=ROOT) == promised(block)


def test_ci_runs_the_readmes_test_command():
    command = re.search(r".*pytest.*", (ROOT / "README.md").read_text())[0]
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize(
    "page", ["guide", "index", "streaming", "checkpoints", "crawling", "services"]
)
async def test_a_page_prints_what_it_says(page, tmp_path, monkeypatch, capsys, server):
    monkeypatch.chdir(ROOT)
    names = {"__name__": "__main__", "amr": __import__("amr"), "path": tmp_path / "new"}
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


async def test_the_window_example(capsys):
    await run(block := blocks("docs/embedding.md")[1], {"__name__": "__main__"})
    assert capsys.readouterr().out == promised(block) != ""


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
