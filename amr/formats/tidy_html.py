"""The text of many tidy pages at once, in NumPy, several times faster than building trees.

It has the same words and blank lines as `html.page_text`. A page that cannot be shown to be tidy
(see `tidy_rules`) is left to that function.
"""

import functools
import html
import re
from bisect import bisect_right
from itertools import accumulate, pairwise

import numpy as np

from amr.formats.arrays import CELL, GOLDEN, Array, gather, spread, windows
from amr.formats.html_elements import (
    DROPS_FIRST_NEWLINE,
    ELEMENTS,
    ENDS_A_WORD,
    KIND,
    MAX_ELEMENTS,
    Kind,
)
from amr.formats.tidy_rules import Tags, untidy_tags

_NEW_PAGE = b"<#page>"
_PAGE, _REFUSED, _SILENT, _SILENT_IN_HTML = (
    ELEMENTS[name] for name in (b"#page", b"#refused", b"#silent", b"#silent-in-html")
)
_NOT_A_TAG = MAX_ELEMENTS

_ATTRIBUTES = rb"""(?:[\s/]*+[^\s/>][^\s/>=]*+
    (?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|(?!["'])[^\s>]*+)|(?!\s*+=)))*+[\s/]*+>"""
_MARKUP = re.compile(
    rb"""<(?: !--(?:-?>|.*?--!?>) | (?:!(?!--)|\?)[^>]*+>
    | (?P<raw>script|style|noscript|iframe)(?=[\s/>])%s
        (?P<body>(?:[^<]++|<(?!/(?P=raw)[\s/>]))*+)</(?P=raw)\s*+>
    | /?(?P<name>[a-z][^\s/>]*+)%s
    | (?P<text>(?![a-z/!?])) )"""
    % (_ATTRIBUTES, _ATTRIBUTES),
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_ENTITY = re.compile(rb"(&(?:#[0-9]++|#[xX][0-9a-fA-F]++|[a-zA-Z0-9]{1,32}+);?)")


def tidy_texts(pages: list[bytes]) -> list[bytes | None]:
    """Each UTF-8 page's text, or None where the page is not tidy."""
    sources = [_with_plain_newlines(page) for page in pages]
    source = _NEW_PAGE.join([b"", *sources, b" " * CELL])
    page_starts = list(accumulate((len(page) + len(_NEW_PAGE) for page in sources), initial=0))
    tags = _find_tags(source, page_starts)
    first_tags = tags.start.searchsorted(page_starts)
    faults = untidy_tags(np.frombuffer(source, np.uint8), tags, first_tags)
    untidy = set((first_tags.searchsorted(faults, "right") - 1).tolist())
    texts = _text_between(source, tags, first_tags)
    return [None if n in untidy else _unescape(text) for n, text in enumerate(texts)]


def _with_plain_newlines(page: bytes) -> bytes:
    if b"\0" in page or b"\v" in page:
        return b"<plaintext>"  # so the page is refused: NUL is our marker, and \s matches \v
    return page.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in page else page


def _slot(names: Array) -> Array:
    return ((names * GOLDEN) >> np.uint64(50)).view(np.int64)


@functools.cache
def _short_names() -> tuple[Array, Array, Array]:
    """A hash table of the names that fit in seven bytes: element, name and name length."""
    elements, names, lengths = np.zeros(1 << 14, np.uint8), np.ones(256, np.uint64), np.zeros(256)
    for name, element in ELEMENTS.items():
        if len(name) < 8 and KIND[element] >= Kind.IGNORED:
            names[element], lengths[element] = int.from_bytes(name, "little"), len(name)
            elements[_slot(names[element : element + 1])] = element
    return elements, names, lengths.astype(np.int64)


def _find_tags(source: bytes, page_starts: list[int]) -> Tags:
    """Most tags plainly end at the next `>`. The doubtful ones are read by the standard's rules."""
    data = np.frombuffer(source, np.uint8)
    brackets = ((data | 2) == ord(">")).nonzero()[0]
    opens = (data.take(brackets) == ord("<")).nonzero()[0]
    start, last = brackets.take(opens), brackets.take(opens + 1)
    closing = data.take(start + 1) == ord("/")
    name_start = start + 1 + closing

    name = windows(source)[name_start]
    letters = name.view(np.uint8)
    ends = ((letters == 32) | (letters == 62) | (letters == 47) | (letters == 10)).view(np.uint64)
    name &= (ends & -ends) - np.uint64(1)
    elements, names, lengths = _short_names()
    element = elements.take(_slot(name))

    # The `>` is outside quotes if it follows the name or a closing double quote.
    edge = last - 1
    edge -= data.take(edge) == ord("/")
    edge -= data.take(edge) == ord(" ")
    before = data.take(edge - 1)
    plain = (data.take(edge) == ord('"')) & (before != ord("=")) & (before > ord(" "))
    plain |= edge + 1 == name_start + lengths.take(element)
    plain &= (names.take(element) == name) & (data.take(last) == ord(">"))
    quotes = (data == ord("'")).nonzero()[0]
    before = data.take(quotes - 1)
    quotes = quotes[(before == ord("=")) | (before <= ord(" "))]
    quoted = start.searchsorted(quotes) - 1
    plain[quoted[quotes < last.take(quoted)]] = False

    tags = Tags(start, last + 1, element, closing)
    _settle(source, page_starts, tags, (~plain).nonzero()[0])
    real = (tags.element != _NOT_A_TAG).nonzero()[0]
    return tags if len(real) == len(start) else Tags(*(column.take(real) for column in tags))


def _settle(source: bytes, page_starts: list[int], tags: Tags, doubtful: Array) -> None:
    elements = dict(ELEMENTS)
    settled, stop = [], 0
    for start in tags.start.take(doubtful).tolist():
        page = bisect_right(page_starts, start)
        if start < stop:
            settled.append((start, _NOT_A_TAG))
            continue
        if start == page_starts[page - 1]:
            stop, element = start + len(_NEW_PAGE), _PAGE
        elif match := _MARKUP.match(source, start, page_starts[page]):
            stop, element = match.end(), _element_of(match, elements)
        else:
            element = _REFUSED
        if element == _REFUSED:
            stop = page_starts[page]
        settled.append((stop, element))
    stops, tags.element[doubtful] = np.array(settled).T
    tags.stop[doubtful] = stops
    swallowed = np.maximum(tags.start.searchsorted(stops) - doubtful - 1, 0)
    tags.element[spread(doubtful + 1, swallowed)] = _NOT_A_TAG


def _element_of(match: re.Match[bytes], elements: dict[bytes, int]) -> int:
    if name := match["name"]:
        if len(elements) == MAX_ELEMENTS:
            return elements.get(name.lower(), _REFUSED)
        return elements.setdefault(name.lower(), len(elements))
    if match["text"] is not None:
        return _NOT_A_TAG
    source, (start, stop) = match.string, match.span("body")
    if start < 0:
        return _SILENT if source.startswith(b"<!--", match.start()) else _SILENT_IN_HTML
    if source.find(b"<", start, stop) < 0 and source[start - 2] != ord("/"):
        return _SILENT
    body = match["body"]
    # After `<!--<script`, the next `</script>` does not end the script.
    return _REFUSED if b"<!--" in body and b"<script" in body.lower() else _SILENT_IN_HTML


def _text_between(source: bytes, tags: Tags, first_tags: Array) -> list[bytes]:
    """A tag that ends a word leaves a space. One that might cut an entity in two leaves a NUL."""
    data = np.frombuffer(source, np.uint8).copy()
    start, stop, element = tags.start[1:], tags.stop[:-1].copy(), tags.element[:-1]
    verbatim = (DROPS_FIRST_NEWLINE.take(element) & ~tags.closing[:-1]).nonzero()[0]
    stop[verbatim] += data.take(stop.take(verbatim)) == ord("\n")
    gap = ENDS_A_WORD.take(element)
    ampersands = (data == ord("&")).nonzero()[0]
    guarded = np.zeros(len(tags.start), bool)
    guarded[tags.start.searchsorted(ampersands)] = True
    data[stop - 1] = gap.view(np.uint8) << 5
    stop -= gap | guarded[:-1]

    text = gather(data, stop, start - stop).tobytes()
    sizes = np.add.reduceat(start - stop, first_tags[:-1]).tolist()
    return [text[a:b] for a, b in pairwise(accumulate(sizes, initial=0))]


def _unescape(text: bytes) -> bytes | None:
    if b"&" in text:
        pieces = _ENTITY.split(text)
        try:
            pieces[1::2] = map(_entity, pieces[1::2])
        except ValueError:
            return None
        text = b"".join(pieces)
    return text.replace(b"\0", b"")


@functools.lru_cache(4096)
def _entity(entity: bytes) -> bytes:
    meaning = html.unescape(entity.decode())
    if meaning in ("", "\n", "\r"):
        raise ValueError("the parser keeps control characters, and may drop a newline")
    return meaning.encode()
