"""Which pages are tidy: those whose words can be read off in source order, with no tree.

A page need not be well nested for that. A stray or missing tag matters only if it moves text,
lets an inline tag end a word, or is all that stands between two words. The rules here follow the
HTML standard's tree construction, and err on the side of calling a page untidy.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np

from amr.formats import html_elements as elements
from amr.formats.arrays import Array, spread
from amr.formats.html import MAX_DEPTH
from amr.formats.html_elements import Kind, by_pair, named, of_kind


class Tags(NamedTuple):
    """Those of many pages, in order. Each page begins with a tag of kind PAGE."""

    start: Array
    stop: Array
    element: Array
    closing: Array


_ONLY_CHILDREN = {
    Kind.TITLE: (),
    Kind.TEXTAREA: (),
    Kind.DESCRIPTION: (),
    Kind.SELECT: (Kind.OPTION, Kind.SILENT),
    Kind.SVG: (Kind.SHAPE, Kind.TITLE, Kind.DESCRIPTION, Kind.SILENT),
    Kind.SHAPE: (Kind.SHAPE, Kind.TITLE, Kind.DESCRIPTION, Kind.SILENT),
}
_HOMES = {
    Kind.ITEM: (Kind.LIST,),
    Kind.DEFINITION: (Kind.DEFINITIONS,),
    Kind.FRAME: (Kind.TABLE, Kind.FRAME),
    Kind.CELL: (Kind.TABLE, Kind.FRAME),
}
_PHRASES = (Kind.SPAN, Kind.FORMATTING, Kind.ANCHOR, Kind.SOFT)
_FINE, _FORBIDDEN, _CLOSES_OTHERS, _TEARS_A_PARAGRAPH = range(4)


def _placement(parent: Kind, child: Kind) -> int:
    if child is Kind.PAGE:
        return _FINE
    if parent in _ONLY_CHILDREN:
        return _FINE if child in _ONLY_CHILDREN[parent] else _FORBIDDEN
    if child in (Kind.REFUSED, Kind.OPTION, Kind.SHAPE, Kind.DESCRIPTION):
        return _FORBIDDEN
    if child in _HOMES and parent not in _HOMES[child]:
        return _CLOSES_OTHERS
    return _TEARS_A_PARAGRAPH if Kind.BLOCK <= child <= Kind.TABLE and parent in _PHRASES else _FINE


_PLACEMENT = by_pair(_placement)
_MUST_BE_INTACT = of_kind([*_ONLY_CHILDREN, Kind.SOFT, Kind.DIALOG, Kind.BUTTON, Kind.FORM])
_MAY_CLOSE_ITSELF = of_kind([Kind.SVG, Kind.SHAPE, Kind.DESCRIPTION, Kind.TITLE])
_REOPENS = of_kind([Kind.FORMATTING, Kind.ANCHOR])
_OF_A_TABLE = of_kind([Kind.TABLE, Kind.FRAME, Kind.CELL])
_SILENT = of_kind([Kind.SILENT, Kind.SILENT_IN_HTML])
_END_ALWAYS_COUNTS = named("p", "br") | _OF_A_TABLE
# In <path a=b/>, the slash is part of the value.
_PLAINLY_SELF_CLOSED = re.compile(
    rb"""<\w++(?:\s*+[\w:-]++(?:=(?:"[^"]*+"|'[^']*+'|[^\s"'>]++(?=\s)))?+)*+\s*+/>"""
).fullmatch
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n"))


def untidy_tags(data: Array, tags: Tags, first_tags: Array) -> Array:
    """Tags that make their pages untidy. `first_tags` has the index of each PAGE tag."""
    nesting = _Nesting(data, tags, first_tags)
    # A character cut in two by a tag would be whole again without it.
    healed = ((data.take(tags.stop) & 0xC0) == 0x80).nonzero()[0]
    found = [*nesting.misplaced(), *nesting.broken(), *nesting.in_tables(), nesting.sole_doubts()]
    return np.concatenate([healed, *found])


class _Nesting:
    """A start tag and an end tag are a pair if all between them is well nested. The pair is intact
    if, besides, no start tag between them may close anything."""

    def __init__(self, data: Array, tags: Tags, first_tags: Array) -> None:
        self._data, self._tags = data, tags
        self._element = element = tags.element.astype(np.intp)
        self._kind = kind = elements.KIND.take(element)
        tags_in_page = np.diff(first_tags, append=len(kind))
        self._page = first_tags.repeat(tags_in_page)
        nests = elements.NESTS.take(element)
        foreign = _MAY_CLOSE_ITSELF.take(element).nonzero()[0]
        self._self_closed = foreign[data.take(tags.stop.take(foreign) - 2) == ord("/")]
        nests[self._self_closed] = False
        self._opens, closes = nests & ~tags.closing, nests & tags.closing
        self._depth = (self._opens.view(np.int8) - closes.view(np.int8)).cumsum()
        parent = np.maximum(_parents(self._depth, self._opens), self._page)

        is_option = self._are(Kind.OPTION)  # whose end tags are optional, so neither tag nests
        stray = tags.closing & ~is_option & ~(closes & (tags.element.take(parent) == tags.element))
        ends = (closes & ~stray).nonzero()[0]
        starts, ends = _free_of(stray, parent.take(ends), ends)
        self._open_until = np.append(first_tags[1:], len(kind)).repeat(tags_in_page)
        self._open_until[starts] = ends
        self._placement = _PLACEMENT.take(kind.take(parent) * np.intp(len(Kind)) + kind)
        self._placement *= ~tags.closing | is_option | self._are(Kind.REFUSED)
        starts, ends = _free_of(self._closers(), starts, ends)
        self._intact = np.zeros(len(kind), bool)
        self._intact[starts] = self._intact[ends] = True

    def misplaced(self) -> Iterator[Array]:
        yield (self._placement == _FORBIDDEN).nonzero()[0]
        yield from map(self._nested, (Kind.BUTTON, Kind.FORM))
        yield self._self_closed[self._kind.take(self._self_closed) == Kind.TITLE]
        spans = (column.take(self._self_closed).tolist() for column in self._tags[:2])
        plainly = map(_PLAINLY_SELF_CLOSED, repeat(self._data.data), *spans)
        yield self._self_closed[~np.fromiter(map(bool, plainly), bool)]
        # Between </head> and <body>, a title is moved back past the white space.
        titles, closing = self._start_tags(Kind.TITLE), self._tags.closing
        heads = ((self._tags.element == elements.ELEMENTS[b"head"]) & closing).nonzero()[0]
        bodies = ((self._tags.element == elements.ELEMENTS[b"body"]) & ~closing).nonzero()[0]
        yield titles[(self._count(heads, titles) > 0) & (self._count(bodies, titles) == 0)]

    def broken(self) -> Iterator[Array]:
        broken = (self._opens & ~self._intact).nonzero()[0]
        yield broken[_MUST_BE_INTACT.take(self._element.take(broken))]
        # </form> leaves reopened elements open, so that the form ends only where they do.
        forms = self._are(Kind.FORM).nonzero()[0]
        yield forms[self._count(broken[_REOPENS.take(self._element.take(broken))], forms) > 0]
        # So that `page_text` gets to refuse what is nested too deeply.
        yield broken[self._count(broken, broken) > MAX_DEPTH // 2]
        yield (self._depth - self._depth.take(self._page) > MAX_DEPTH // 2).nonzero()[0]

    def in_tables(self) -> Iterator[Array]:
        """The parser moves whatever is in a table's frame, and ignores parts outside a table."""
        tags, kind = self._tags, self._kind
        parts = _OF_A_TABLE.take(self._element).nonzero()[0]
        is_table, closing = kind.take(parts) == Kind.TABLE, tags.closing.take(parts)
        opened, closed = parts[is_table & ~closing], parts[is_table & closing]
        inner = parts[~is_table | closing]
        yield inner[self._count(opened, inner) <= self._count(closed, inner)]
        in_frame = np.where(is_table, ~closing, closing | (kind.take(parts) == Kind.FRAME))
        frames = parts[in_frame]
        if not len(frames):
            return
        seen = (~_SILENT.take(self._element)).nonzero()[0]
        following = seen.take(seen.searchsorted(frames) + 1)
        new_table = (kind.take(following) == Kind.TABLE) & ~tags.closing.take(following)
        yield frames[new_table | ~_OF_A_TABLE.take(self._element.take(following))]
        before_text = spread(frames, following - frames)
        lengths = tags.start.take(before_text + 1) - tags.stop.take(before_text)
        text = self._data.take(spread(tags.stop.take(before_text), lengths))
        yield before_text.repeat(lengths)[~_IS_SPACE.take(text)]

    def sole_doubts(self) -> Array:
        """End tags that the parser may ignore, with nothing else to part the words around them."""
        tags, element = self._tags, self._element
        parts = elements.ENDS_A_WORD.take(element)
        doubtful = parts & tags.closing & ~self._intact & ~_END_ALWAYS_COUNTS.take(element)
        doubts = doubtful.nonzero()[0]
        doubts = doubts[~_IS_SPACE.take(self._data.take(tags.stop.take(doubts)))]
        if not len(doubts):
            return doubts
        runs = np.append(0, (tags.start[1:] != tags.stop[:-1]).cumsum())  # of tags with no text
        sure = parts & ~doubtful
        sure |= _IS_SPACE.take(self._data.take(tags.start - 1))
        sure |= _IS_SPACE.take(self._data.take(tags.stop))
        parted = np.zeros(runs[-1] + 1, bool)
        parted[runs[sure]] = True
        sole: Array = doubts[~parted.take(runs.take(doubts))]
        return sole

    def _closers(self) -> Array:
        """Which start tags may close an open element."""
        closers: Array = self._placement == _CLOSES_OTHERS
        torn = (self._placement == _TEARS_A_PARAGRAPH).nonzero()[0]
        paragraphs, reach = self._reach(Kind.PARAGRAPH)
        closers[torn[reach.take(paragraphs.searchsorted(torn)) > torn]] = True
        closers[self._nested(Kind.ANCHOR)] = closers[self._nested(Kind.HEADING)] = True
        return closers

    def _are(self, kind: Kind) -> Array:
        found: Array = self._kind == kind.value  # NumPy is slow to compare with an enum
        return found

    def _start_tags(self, kind: Kind) -> Array:
        found: Array = (self._are(kind) & self._opens).nonzero()[0]
        return found

    def _nested(self, kind: Kind) -> Array:
        starts, reach = self._reach(kind)
        nested: Array = starts[reach[:-1] > starts]
        return nested

    def _reach(self, kind: Kind) -> tuple[Array, Array]:
        """Start tags, and for each n, up to which tag one of the first n may be open."""
        starts = self._start_tags(kind)
        return starts, np.maximum.accumulate(np.append(0, self._open_until.take(starts)))

    def _count(self, some: Array, before: Array) -> Array:
        """How many of some tags come before each of the others, in its page."""
        counts: Array = some.searchsorted(before) - some.searchsorted(self._page.take(before))
        return counts


def _parents(depth: Array, opens: Array) -> Array:
    """For each tag, the latest start tag that left the depth at which it stands; or 0."""
    order = depth.astype(np.uint16).argsort(kind="stable")
    level = (depth.take(order) & 0xFFFF) << 32
    latest = np.maximum.accumulate(level | order * opens.take(order)) & 0xFFFFFFFF
    parents = np.zeros(len(depth) + 1, np.intp)
    parents[1:][order] = latest
    return parents[:-1]


def _free_of(marked: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The pairs with no marked tag between them."""
    if not marked.any():
        return starts, ends
    seen = marked.cumsum(dtype=np.int32)
    free = seen.take(starts) == seen.take(ends)
    return starts[free], ends[free]
