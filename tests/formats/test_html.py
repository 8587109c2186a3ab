import random

import pytest

import amr
from amr.formats.html import read_page
from tests.support import plain

ELEMENTS = (  # noqa: SIM905
    "a a b span span em p p div div li ul dl dd dt h1 h2 pre table tr td tbody caption colgroup "
    "form button label select option optgroup title textarea script style noscript iframe svg g "
    "body head html blockquote x-card DIV object template ruby rt nobr section font address "
    "dialog desc path th thead i"
).split()
FRAMES = {"table": "tr tbody caption", "tbody": "tr", "tr": "td", "select": "option", "svg": "g"}
ATTRIBUTES = [""] * 12 + [
    *(' id="x"', ' t="a>b"', " t='a\">b'", " t=u", " hidden", ' t=""', ' t="a "', '\nt="<b>"'),
    *(' t="it\'s"', ' t = "x"', ' t="x', "/", ' t="x"/', ' t=a"b"', ' ="x>y"', ' t="a="'),
    *(" t=u/", " t= /", ' t=a"/'),
]
TEXT = [*"abcdefg"] * 4 + [" ", "\n", "\r\n", "\n\n", "é", "&amp;", "&am", "p;", "&#65", "&lt", ">"]
ODDITIES = [
    *("<br>", "<br/>", "</br>", "<hr>", "<img>", "<wbr>", "<col>", "<input>", "<path/>", "<", "< "),
    *("<!--x-->", "<!-->", "<!--<b>-->", "<!--", "-->", "<!DOCTYPE html>", "<?x y?>", "</>", "\0"),
    *("<!--<script>", "&#10;", "&#1;", "&notit;", "&#x80;", "\r", "<![CDATA[x]]>", "\f", "<#page>"),
]


def soup(chance, depth, slips, names, parent=""):
    """Partly well nested, as real pages are."""
    pieces = []
    for _ in range(chance.randint(0, 3)):
        roll = chance.random()
        framed = parent in FRAMES and chance.random() < 0.9
        name = chance.choice(FRAMES[parent].split() if framed else names)
        if framed or (roll < 0.5 and depth):
            end = f"</{name}>" if chance.random() > slips else ""
            inner = soup(chance, max(depth - 1, 0), slips, names, name)
            pieces.append(f"<{name}{chance.choice(ATTRIBUTES)}>{inner}{end}")
        elif roll > 1 - slips:
            pieces.append(f"</{name}>")
        else:
            pieces.append(chance.choice(ODDITIES if roll > 0.92 else TEXT))
        pieces.append(chance.choice(["", "x", "y"]) * (not framed))
    return "".join(pieces)


def any_soup(chance):
    names = chance.sample(ELEMENTS, chance.choice([3, 5, 8, len(ELEMENTS)]))  # few, so they meet
    page = soup(chance, chance.randint(1, 5), chance.choice([0.02, 0.3]), names)
    return page + soup(chance, 2, 0, names) * chance.randrange(2)


@pytest.mark.parametrize("seed", range(4))
def test_tag_soup_has_the_words_and_phrases_of_another_parser(seed):
    chance = random.Random(seed)
    for page in (any_soup(chance) for _ in range(1500)):
        expected = plain.page_text(page)
        assert read_page(page, paragraphs=False).text.split() == expected.split(), page
        assert amr.words(read_page(page).text, ngram=2) == plain.ngrams(expected, 2), page


def test_what_ends_a_word_and_what_a_paragraph():
    page = (
        "<title>T</title><p>un<b>break</b><!---->able<br>next<a>link</a><script>no</script><li>last"
    )
    assert read_page(page).text.split() == ["T", "unbreakable", "next", "link", "last"]
    assert amr.words(read_page(page).text, ngram=2) == ["unbreakable next", "next link"]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("a.xhtml", "", ["one", "two"]),
        ("a", "application/xhtml+xml", ["one", "two"]),
        ("a.html", "", ["one"]),
        ("a.xhtml", "text/html", ["one"]),
    ],
)
def test_only_xhtml_has_self_closed_scripts(name, kind, words):
    page = amr.Document(name, '<p>one<script src="a/b>c.js" /><br/>two', kind)
    assert page.text.split() == words


@pytest.mark.parametrize(
    ("page", "count"),
    [
        ("<div>" * 200_000 + "word", 1),
        ("<table>" + "<tr><td><font>word" * 20_000, 20_000),
        ("".join(f"<p><font color={n}>word</p>" for n in range(4000)), 4000),
    ],
    ids=["deep", "long table", "unclosed fonts"],
)
def test_large_and_deep_pages_are_read(page, count):
    assert read_page(page).text.split() == ["word"] * count
