"""Which of a page is its text: `main`, `select` and `drop`; and its title and links."""

import pytest

import amr
from amr.formats.html import Selection, read_page

PROSE = "This sentence is long enough to be taken for a part of the running text of a page. " * 3
PAGE = f"""<title> The
site </title><div class="cookie-banner">consent {PROSE}</div><nav><a href=/>menu</a></nav>
<div class="page has-sidebar"><h1>headline</h1><div>lead</div><div id=story><p>first {PROSE}
<p>second<span class=ad>vert</span> {PROSE} <a href="b#c">linked</a><div class=shareBar>share</div>
<ul><li><a href=x>teaser</a></ul><section id=cookies><h2>biscuits</h2><p>{PROSE}</section></div>
<div id=comments>remark {PROSE}</div></div><footer>imprint</footer>"""


def words(page, **selection):
    text = read_page(page, selection=Selection(**selection)).text
    return [word for word in amr.words(text) if word not in amr.words(PROSE)]


def test_main_keeps_the_article():
    assert words(PAGE, main=True) == [
        "headline",
        "lead",
        "first",
        "secondvert",
        "linked",
        "biscuits",
    ]


def test_a_page_with_no_main_text_counts_whole():
    assert words("<title>tea</title><nav>menu</nav><p>short", main=True) == ["tea", "menu", "short"]


def test_a_wrapper_that_holds_the_text_is_no_furniture():
    assert words(f"<form><nav>menu</nav><p>body {PROSE * 4}</form>", main=True) == ["body"]


def test_what_is_removed_still_keeps_words_apart():
    page = "<div>one<aside>x</aside>two<b>three</b><b>four</b>"
    assert words(page, drop=("aside", "b")) == ["one", "two"]
    assert words(page, select=("b",)) == ["three", "four"]
    assert words(page + f" {PROSE}", main=True) == ["one", "twothreefour"]


async def test_options_reach_words_documents_and_checkpoints(tmp_path, runtime):
    (path := tmp_path / "a.html").write_text(PAGE)
    (other := tmp_path / "b.html").write_text("<p>nothing selected")
    files = amr.files([path, other], select="h1, li", drop=["a"])
    for _ in range(2):
        assert await runtime.run(files.words(), checkpoint=tmp_path / "state") == ["headline"]
    assert "imprint" in await runtime.run(amr.files(path).words(), checkpoint=tmp_path / "state")
    page, _ = await runtime.run(files)
    assert (page.text.strip(), page.title) == ("headline", "The site")
    assert page.links == ["file:///", (tmp_path / "b").as_uri(), (tmp_path / "x").as_uri()]


@pytest.mark.parametrize("option", ["select", "drop"])
async def test_a_selector_that_matches_on_no_page_is_an_error(tmp_path, option):
    (path := tmp_path / "a.html").write_text(PAGE)
    with pytest.raises(amr.JobError, match="typo' matches on no page"):
        await amr.files(path, **{option: ["h1", ".typo"]}).words().write(tmp_path / "out.txt")
    assert not (tmp_path / "out.txt").exists()
    with pytest.raises(ValueError, match="not a CSS selector"):
        amr.files(path, **{option: "p >"})


def test_stop_lists_hold_function_words_only():
    english = amr.stopwords("en")
    assert {"the", "don't"} <= english
    assert not {"computer", "world"} & english
    assert amr.stopwords("English", "de-AT") == english | amr.stopwords("de")
    assert amr.words("これは東京の地図です", stopwords=amr.stopwords("ja")) == ["東京", "地図"]
    with pytest.raises(ValueError, match="did you mean 'German'"):
        amr.stopwords("germn")
