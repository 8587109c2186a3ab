"""These indexes were written by amr 0.1.0, and the hits are what it answered."""

from pathlib import Path

import pytest

import amr


def opened(name):
    return amr.Index.open(Path(__file__).with_name(f"{name}-1.index"))


async def test_postings():
    async with opened("format") as index:
        assert await index.postings("two") == {"a": [1], "b": [0, 2]}


@pytest.mark.parametrize(
    ("name", "query", "hits"),
    [
        ("words", "İstanbul", [("city", [0])]),
        ("words", "istanbul", [("log", [2])]),
        ("words", "31merror", [("log", [0])]),
        ("words", "error", []),
        ("pairs", '"state of the art"', [("other", [0]), ("city", [3])]),
        ("pairs", '"big. state"', [("city", [2])]),
    ],
)
async def test_queries_follow_the_word_rule_of_the_index(name, query, hits):
    async with opened(name) as index:
        assert [(hit.document, hit.positions) for hit in await index.search(query)] == hits


async def test_a_new_index_follows_the_new_rule(tmp_path):
    await amr.build_index(amr.items([amr.Document("a", "\x1b[1mİzmir\x1b[0m")]), tmp_path / "i")
    async with amr.Index.open(tmp_path / "i") as index:
        assert await index.postings("İZMİR") == await index.postings("izmir") == {"a": [0]}


async def test_it_has_no_titles_snippets_or_prefixes():
    async with opened("format") as index:
        assert {(hit.title, hit.snippet) for hit in await index.search("two")} == {("", "")}
        with pytest.raises(amr.InputError, match=r"amr 0\.1"):
            await index.search("tw*")
