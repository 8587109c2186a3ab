"""Finding parts of words, and showing what was found."""

import json
import random
import re

import pytest

import amr
from tests.support.helpers import ROOT, cli


@pytest.fixture
def search(tmp_path):
    async def search(texts, *queries, **options):
        pages = [amr.Document(name, text) for name, text in texts.items()]
        await amr.build_index(amr.items(pages), tmp_path / "i", **options)
        async with amr.Index.open(tmp_path / "i") as index:
            return [await index.search(query) for query in queries]

    return search


def marked(hit):
    text = hit.snippet
    for start, stop in reversed(hit.highlights):
        text = f"{text[:start]}[{text[start:stop]}]{text[stop:]}"
    return text


async def test_names_are_found_by_their_parts_and_the_whole_name_ranks_first(search):
    texts = {
        "join": "os.path.join os.path.join os.path.join",
        "whole": "use os.path " + "and more " * 50,
        "apart": "the os path, to init",
        "snake": "call get_event_loop in self.__init__",
        "other": "os.getcwd init_module",
    }
    expected = {
        "os.path": ["whole", "join"],
        "path.join": ["join"],
        "getcwd": ["other"],
        "event_loop": ["snake"],
        "get_loop": [],
        "__init__": ["snake"],
        '"use os"': ["whole"],
        '"loop in"': ["snake"],
        '"event in"': [],
        "os -join -getcwd": ["apart", "whole"],
        "getc*": ["other"],
        "os.pa*": ["join", "whole"],
        "path.j*": ["join"],
        "cwd": [],
    }
    results = await search(texts, *expected)
    assert dict(zip(expected, ([h.document for h in r] for r in results), strict=True)) == expected
    assert [hit.positions for hit in results[0]] == [[1], [0, 1, 2]]


@pytest.mark.parametrize("tokenizer", ["unicode", "ja"])
async def test_japanese_is_found_wherever_a_substring_scan_finds_it(search, tokenizer):
    (page,) = await amr.files(ROOT / "examples/pages/japanese.html")
    texts = dict(enumerate(re.findall("[ぁ-んァ-ヶー一-鿿]{4,}", page.text)))
    texts, chance = {str(n): text for n, text in texts.items()}, random.Random(0)
    queries = [
        text[(at := chance.randrange(len(text) - 2)) : at + chance.randint(1, 7)]
        for text in chance.choices(list(texts.values()), k=100)
    ]
    for query, hits in zip(
        queries, await search(texts, *queries, tokenizer=tokenizer), strict=True
    ):
        assert {hit.document for hit in hits} == {n for n, text in texts.items() if query in text}
        assert all(f"[{query}]" in marked(hit) for hit in hits)


async def test_a_prefix_may_be_a_stop_word_and_one_of_too_many_words_is_refused(search):
    (hits,) = await search({"a": "the theory"}, "the*", stopwords=["the"])
    assert marked(hits[0]).endswith("[theory]")
    with pytest.raises(amr.InputError, match=r"w\* matches over 10,000 words"):
        await search({"a": " ".join(f"w{n}" for n in range(10_001))}, "w*")
    with pytest.raises(amr.InputError, match="n-grams"):
        await search({"a": "one two"}, "on*", ngram=2)


@pytest.mark.parametrize(
    ("text", "query", "shown"),
    [
        ("Concatenate the\n\tCat.", "cat", "Concatenate the [Cat]."),
        ("the end of the event  loop", '"the event loop"', "the end of [the event loop]"),
        ("ﬁne Ｐｙｔｈｏｎ, don’t", "python don't", "ﬁne [Ｐｙｔｈｏｎ], [don’t]"),
        ("ﾊﾟｯｹｰｼﾞ管理", "パッケージ", "[ﾊﾟｯｹｰｼﾞ]管理"),
        ("os.getcwd()", "getc*", "os.[getcwd]()"),
    ],
)
async def test_matches_are_highlighted_as_the_page_spells_them(search, text, query, shown):
    assert [marked(hit) for hit in (await search({"a": text}, query))[0]] == [shown]


async def test_the_snippet_is_where_the_terms_meet_in_a_large_document(search):
    filler = "some more words. " * 20_000
    text = f"tea {filler} cake {filler} we had tea and cake at four {filler} tea"
    ((hit,),) = await search({"a": text}, "tea cake", memory="1MiB")
    assert re.fullmatch(r"….* we had \[tea\] and \[cake\] at four .*", marked(hit))
    assert len(hit.snippet) < 170


def test_the_command_shows_hits_after_the_source_has_gone(tmp_path):
    (page := tmp_path / "a.html").write_text("<title>Tea\x1b]0;x</title><p>A pot\x07 of tea")
    cli("index", "a.html", "-o", "i", cwd=tmp_path)
    page.unlink()

    def shown(*options):
        return cli("search", "i", "pot", *options, cwd=tmp_path).out

    hit = json.loads(shown("--format", "jsonl"))
    assert (hit["title"], hit["snippet"][-13:]) == ("Tea\x1b]0;x", "A pot\x07 of tea")
    assert re.fullmatch(
        r"Tea\\x1b]0;x\na.html  [\d.]+\n.*A pot\\x07 of tea\n", shown("--format", "table")
    )
    assert re.fullmatch(r"a.html\t[\d.]+\n", shown())


async def test_a_phrase_of_common_words_is_found_inside_rare_names(search):
    (hits,) = await search(
        {"a": "the end " * 100 + "x the_end x at_the end x the end_of"}, '"the end"'
    )
    assert hits[0].positions == [*range(0, 200, 2), 201, 203, 206]


async def test_apostrophes_korean_flags_and_stars(search):
    texts = {
        "a": "The planner’s estimate. l'utilisateur. 시스템에서",
        "b": "wall walk wal pg_dump",
        "c": "wal_level dead tuples pg_statistic",
        "d": "max_wal_size pg_dump --data-only pg_stat_user",
    }
    expected = {
        "planner": "a",
        "utilisateur": "a",
        "시스템": "a",
        "wal_*": "cd",
        "pg_stat_*": "d",
        "pg_dump --data-only": "d",
        '"dead tup*"': "c",
    }
    results = await search(texts, *expected)
    assert ["".join(hit.document for hit in hits) for hits in results] == [*expected.values()]
    assert marked(results[1][0]) == "The planner’s estimate. l'[utilisateur]. 시스템에서"


async def test_a_snippet_shows_that_its_document_goes_on(search):
    words = [f"w{n}" for n in range(1800)]
    hits = await search({"a": " ".join(words)}, *words[100:-100:9])
    assert {(hit.snippet[0], hit.snippet[-1]) for (hit,) in hits} == {("…", "…")}
