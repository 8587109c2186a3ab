import json
import random
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.index import varints
from amr.text.word_ids import Vocabulary
from amr.text.words import Tokenizer
from tests.support import plain
from tests.support.helpers import AMR, ROOT, cli, wait_until
from tests.text.test_words import texts


def documents(**named):
    return amr.items([amr.Document(name, text) for name, text in named.items()])


@settings(max_examples=400)
@given(
    st.lists(texts, min_size=1, max_size=3),
    st.sampled_from(["unicode", "whitespace"]),
    st.integers(1, 2),
)
def test_numbered_words_are_the_words(some, name, min_length):
    tokenizer = Tokenizer(name, min_length=min_length)
    vocabulary = Vocabulary(tokenizer)
    numbers, ends = vocabulary.number([tokenizer.without_colours(text.encode()) for text in some])
    found = [[vocabulary.words[n] for n in part] for part in np.split(numbers, ends[:-1])]
    assert found == list(map(tokenizer.words, some))


@given(st.lists(st.integers(0, 2**40)))
def test_varints_round_trip(values):
    assert (
        varints.decode(varints.encode(np.array(values, np.int64))[0].tobytes()).tolist() == values
    )


def test_the_known_answer(tmp_path):
    for number, name in enumerate(["エリクサー", "ルビー", "リナックス"], 1):
        (tmp_path / f"doc{number}").write_text(f"ワタシ ハ {name} チョット デキル")
    cli("index", "doc*", "--tokenizer", "whitespace", "-o", "i", cwd=tmp_path)

    def search(*query):
        lines = cli("search", "i", *query, "--format", "jsonl", cwd=tmp_path).out.splitlines()
        return [(hit["document"], hit["positions"]) for hit in map(json.loads, lines)]

    assert search("チョット") == [("doc1", [3]), ("doc2", [3]), ("doc3", [3])]
    assert search("ルビー") == [("doc2", [2])]
    assert search('"チョット デキル"', "-ルビー", "--top", "1") == [("doc1", [3])]
    assert cli("search", "i", "-only", cwd=tmp_path).returncode == 2


@pytest.mark.parametrize("memory", ["1GiB", "1MiB"])
async def test_hits_agree_with_a_plain_scan_and_with_fts5(tmp_path, memory):
    paths = sorted(Path(json.__file__).parents[1].glob("[a-c]*.py"))  # real text that is at hand
    undivided = {path.name: re.sub("[._:']", " ", path.read_text()) for path in paths}
    corpus = {name: plain.words(text) for name, text in undivided.items()}
    await amr.build_index(documents(**undivided), tmp_path / "i", memory=memory)
    chance = random.Random(1)
    token = lambda word: "w" + word.encode().hex()  # noqa: E731
    with closing(sqlite3.connect(":memory:")) as fts:
        fts.execute("CREATE VIRTUAL TABLE t USING fts5(name UNINDEXED, body)")
        rows = ((name, " ".join(map(token, words))) for name, words in corpus.items())
        fts.executemany("INSERT INTO t VALUES (?, ?)", rows)
        async with amr.Index.open(tmp_path / "i") as index:
            for _ in range(40):
                words = chance.choice(list(corpus.values()))
                a, b, c, _, d = words[(at := chance.randrange(len(words) - 5)) : at + 5]
                scan = {
                    n: [p for p in range(len(w)) if w[p] == a and w[p + 1 : p + 2] == [b]]
                    for n, w in corpus.items()
                }
                hits = await index.search(f'"{a} {b}"')
                assert {h.document: h.positions for h in hits} == {
                    n: p for n, p in scan.items() if p
                }
                assert (await index.postings(a))[hits[0].document] == [
                    p for p, word in enumerate(corpus[hits[0].document]) if word == a
                ]
                for ours, theirs in [
                    ("{} {} OR {}", "{} AND ({} OR {})"),
                    ("{} {} -{}", "({} AND {}) NOT {}"),
                ]:
                    query = theirs.format(*map(token, (a, c, d)))
                    expected = {name for (name,) in fts.execute("SELECT name FROM t(?)", [query])}
                    assert {
                        h.document for h in await index.search(ours.format(a, c, d))
                    } == expected
                ranked = fts.execute("SELECT name FROM t(?) ORDER BY rank, rowid", [token(c)])
                assert [hit.document for hit in await index.search(c)] == [
                    name for (name,) in ranked
                ]


async def test_positions_run_on_through_a_large_file(tmp_path):
    (tmp_path / "big.txt").write_text("one two, three\n" * 400_000 + "needle")
    await amr.build_index(amr.files(tmp_path / "big.txt"), tmp_path / "i", memory="16MiB")
    async with amr.Index.open(tmp_path / "i") as index:
        assert [hit.positions for hit in await index.search('"three needle"')] == [[1_199_999]]
        assert list((await index.postings("two")).values()) == [list(range(1, 1_200_000, 3))]


async def test_queries_are_tokenized_like_the_documents(tmp_path):
    flow = documents(a="The Cat re-read it", b="the cat", c="")
    await amr.build_index(flow, tmp_path / "i", keep_case=True, stopwords=["the"])
    async with amr.Index.open(tmp_path / "i") as index:
        assert len(index) == 3
        assert await index.postings("Cat") == {"a": [0]}
        assert [hit.positions for hit in await index.search("the re-read")] == [[1]]
        assert await index.search("the") == await index.search("dog") == []
        assert await index.search("Cat AND it") == await index.search("Cat it") != []
        for query in ("", "OR cat", "cat OR", "cat OR -dog", "cat NOT dog"):
            with pytest.raises(amr.InputError):
                await index.search(query)


async def test_an_empty_index_finds_nothing(tmp_path):
    await amr.build_index(documents(), tmp_path / "i")
    async with amr.Index.open(tmp_path / "i") as index:
        assert await index.search("a") == []


async def test_only_an_index_is_replaced_and_only_by_a_whole_one(tmp_path):
    (notes := tmp_path / "notes").write_text("precious")
    with pytest.raises(amr.JobError, match="not an amr index"):
        await amr.build_index(documents(a="a"), notes)
    await amr.build_index(documents(a="a"), path := tmp_path / "i")
    before = path.read_bytes()
    with pytest.raises(amr.JobError, match="no such file"):
        await amr.build_index(amr.files([notes, tmp_path / "nope"]), path)
    assert sorted(tmp_path.iterdir()) == [path, notes]
    with subprocess.Popen([*AMR, "index", notes, "-", "-o", path], stdin=subprocess.PIPE) as build:
        wait_until(lambda: list(tmp_path.glob(".i.*")))
        build.kill()
    assert (notes.read_text(), path.read_bytes()) == ("precious", before)


async def test_damage_is_reported_and_never_changes_an_answer(tmp_path):
    await amr.build_index(documents(a="one two", b="two three"), path := tmp_path / "i")
    whole, chance = path.read_bytes(), random.Random(0)

    async def answer(data):
        path.write_bytes(data)
        try:
            async with amr.Index.open(path) as index:
                return await index.search("one OR two OR three")
        except amr.InputError as error:
            return str(error)

    right = await answer(whole)
    assert "not an amr index" in await answer(b"hello")
    assert "newer amr" in await answer(whole[:63] + b"\x09" + whole[64:])
    assert "damaged" in await answer(whole[:5000])
    for at in chance.sample([n for n, byte in enumerate(whole) if byte], 150):
        result = await answer(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        assert result == right or isinstance(result, str)


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis", "euc-jp"])
async def test_japanese_nouns(tmp_path, encoding):
    page = (ROOT / "examples/pages/japanese.html").read_text().replace("utf-8", encoding)
    (tmp_path / "p.html").write_bytes(page.encode(encoding))
    pages = amr.files(tmp_path / "p.html")
    nouns = await pages.words(nouns=True).frequencies()
    assert list(nouns)[:5] == ["単語", "言語", "スクリプト", "モジュール", "ライブラリ"]
    assert not {"の", "は", "です"} & nouns.keys()
    assert (await pages.words(tokenizer="ja").frequencies())["の"] == 5
    await amr.build_index(pages, tmp_path / "i", nouns=True)
    async with amr.Index.open(tmp_path / "i") as index:
        assert len(await index.search("スクリプト言語 python")) == 1


def test_latin_prose_is_not_taken_for_nouns():
    assert amr.words("Python の話。The straße and the señor", nouns=True) == ["python", "話"]


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("amr.text.words.find_spec", lambda name: None)
    with pytest.raises(TypeError, match=r"pip install '\.\[ja\]'"):
        amr.words("", nouns=True)
