"""Elements by what the HTML parser does with them, as tables for `tidy_rules`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import IntEnum, auto

import numpy as np

from amr.formats.arrays import Array
from amr.formats.html import INLINE, VOID, VOID_IN_MEDIA


class Kind(IntEnum):
    PAGE = 0
    REFUSED = auto()
    SILENT = auto()  # comments, and elements that are skipped whole
    SILENT_IN_HTML = auto()  # the same, if SVG would read them differently
    IGNORED = auto()  # html, head and body neither nest nor end a word
    EMPTY = auto()
    SPAN = auto()
    FORMATTING = auto()  # if left open, the parser opens it again further on
    ANCHOR = auto()
    SOFT = auto()  # it ends a word, and yet an inline tag can close it; as are unknown elements
    BUTTON = auto()
    TITLE = auto()
    TEXTAREA = auto()
    SELECT = auto()
    OPTION = auto()
    SVG = auto()
    SHAPE = auto()
    DESCRIPTION = auto()
    BLOCK = auto()  # from here to TABLE, a start tag closes an open paragraph
    DIALOG = auto()
    PARAGRAPH = auto()
    HEADING = auto()
    FORM = auto()
    LIST = auto()
    ITEM = auto()
    DEFINITIONS = auto()
    DEFINITION = auto()
    TABLE = auto()
    FRAME = auto()
    CELL = auto()


_NAMES = {
    Kind.PAGE: "#page",
    Kind.REFUSED: "#refused applet basefont bgsound frame frameset image isindex keygen listing "
    "marquee math nobr noembed noframes plaintext rb rp rt rtc selectedcontent template xmp "
    "script style noscript iframe",
    Kind.SILENT: "#silent",
    Kind.SILENT_IN_HTML: "#silent-in-html",
    Kind.IGNORED: "html head body",
    Kind.FORMATTING: "b big code em font i s small strike strong tt u",
    Kind.ANCHOR: "a",
    Kind.SOFT: "acronym label legend picture",
    Kind.BUTTON: "button",
    Kind.TITLE: "title",
    Kind.TEXTAREA: "textarea",
    Kind.SELECT: "select",
    Kind.OPTION: "option optgroup",
    Kind.SVG: "svg",
    Kind.SHAPE: "circle clippath defs ellipse g line lineargradient mask path polygon polyline "
    "radialgradient rect stop symbol text tspan use",
    Kind.DESCRIPTION: "desc",
    Kind.BLOCK: "address article aside blockquote center details dir div fieldset figcaption "
    "figure footer header hgroup hr main nav pre section summary",
    Kind.DIALOG: "dialog search",
    Kind.PARAGRAPH: "p",
    Kind.HEADING: "h1 h2 h3 h4 h5 h6",
    Kind.FORM: "form",
    Kind.LIST: "ul ol menu",
    Kind.ITEM: "li",
    Kind.DEFINITIONS: "dl",
    Kind.DEFINITION: "dd dt",
    Kind.TABLE: "table",
    Kind.FRAME: "col colgroup thead tbody tfoot tr",
    Kind.CELL: "caption td th",
}
_EMPTY = (*VOID, *VOID_IN_MEDIA, "wbr")
_KINDS = dict.fromkeys(INLINE, Kind.SPAN) | dict.fromkeys(_EMPTY, Kind.EMPTY)
_KINDS |= {name: kind for kind, names in _NAMES.items() for name in names.split()}

ELEMENTS = {name.encode(): number for number, name in enumerate(_KINDS)}
MAX_ELEMENTS = 255  # numbers past ELEMENTS go to a batch's custom elements
KIND = np.array([*_KINDS.values()] + [Kind.SOFT] * (MAX_ELEMENTS - len(_KINDS)), np.uint8)


def named(*names: str) -> Array:
    """A table by element number."""
    return np.isin(np.arange(MAX_ELEMENTS), [ELEMENTS[name.encode()] for name in names])


def of_kind(kinds: Collection[Kind]) -> Array:
    """A table by element number."""
    return np.isin(KIND, list(kinds))


def by_pair(rule: Callable[[Kind, Kind], int]) -> Array:
    """A table by `parent kind * len(Kind) + child kind`."""
    return np.array([rule(parent, child) for parent in Kind for child in Kind], np.uint8)


_UNSEEN = of_kind([Kind.SILENT, Kind.SILENT_IN_HTML, Kind.IGNORED])
ENDS_A_WORD = ~(named(*INLINE) | _UNSEEN)
NESTS = ~(named(*_EMPTY) | _UNSEEN | of_kind([Kind.PAGE, Kind.REFUSED, Kind.OPTION]))
DROPS_FIRST_NEWLINE = named("pre", "textarea")
