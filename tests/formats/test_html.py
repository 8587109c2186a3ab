import random

import pytest

import amr
from amr.errors import InputError
from amr.formats.html import page_text
from amr.formats.tidy_html import tidy_texts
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
    """Partly well nested, so that many pages are tidy or one slip away from it."""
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


@pytest.mark.parametrize("seed", range(10))
def test_both_readers_give_the_plain_words_of_tag_soup(seed):
    chance = random.Random(seed)
    pages = [any_soup(chance) for _ in range(2000)]
    texts = [
        t for n in range(0, 2000, 50) for t in tidy_texts([p.encode() for p in pages[n : n + 50]])
    ]
    assert sum(text is not None for text in texts) > 700
    for page, tidy in zip(pages, texts, strict=True):
        expected = plain.page_text(page)
        for text in [page_text(page)] + ([] if tidy is None else [tidy.decode()]):
            assert text.split() == expected.split(), page
            assert amr.words(text, ngram=2) == amr.words(expected, ngram=2), page


@pytest.mark.parametrize(
    "page",
    [
        "<ul><li>a<li>b</ul> <p>c<p>d</div> e",
        "<table><tr><td><font>a<td>b<!-- c --></table>d",
        "<select><option>a<option>b</select><b>c<i>d</b>e</i>",
        "<svg><title>a</title><style>b</style><path/></svg><x-y>c<span>d</span></x-y>e",
    ],
)
def test_common_slips_need_no_tree(page):
    assert tidy_texts([page.encode()])[0].decode().split() == plain.page_text(page).split()


@pytest.mark.parametrize(
    "page",
    [
        "<a href=x><svg class=icon/>foo</a>bar",
        "<title>a</title></head>\n\n<head><title>b</title>c",
        "<p><b></p><form>x</form>y</b>z",
        "<b><label>x</b>y</label>",
        "<table><!---->a<td>b</table>",
        "a</div>b",
    ],
)
def test_slips_that_move_a_word_or_its_end_need_a_tree(page):
    assert tidy_texts([page.encode()]) == [None]


def test_arbitrary_bytes_never_break_the_tidy_reader():
    chance = random.Random(0)
    alphabet = [bytes([b]) for b in b"<<>>/'\"= &;ab!-\xc3\xa9\xff"] + [b"<b>", b"</b>"]
    for _ in range(300):
        pages = [b"".join(chance.choices(alphabet, k=chance.randint(0, 12))) for _ in range(20)]
        for page, text in zip(pages, tidy_texts(pages), strict=True):
            if text is not None:
                expected = plain.page_text(page.decode(errors="replace"))
                assert text.decode(errors="replace").split() == expected.split(), page


def test_inline_elements_do_not_end_a_word():
    page = "<title>T</title><p>un<b>break</b>able<br>next<script>no</script></p><p>last"
    assert page_text(page).split() == ["T", "unbreakable", "next", "last"]


@pytest.mark.parametrize("opening", ["<div>", "<b></i>", "<ul><li>"])
def test_absurd_nesting_is_refused(opening):
    page = opening * 200_000
    assert tidy_texts([page.encode()]) == [None]
    with pytest.raises(InputError, match="nested"):
        page_text(page)


def test_a_long_flat_page_is_not_refused():
    assert len(page_text("<p>a <b>b</b>" * 30_000).split()) == 60_000
