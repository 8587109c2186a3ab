"""Which pages are tidy: those whose tags the HTML parser takes at face value.

In a tidy page every end tag closes the innermost open element, and no start tag is ignored, moves
text or closes anything, apart from a block that ends the `<p>` directly around it. Its text can
be read off in source order, with no tree. The rules here err on the side of calling a page untidy.
"""

from enum import IntEnum, auto

import numpy as np

from amr.formats.html import INLINE, VOID, VOID_IN_MEDIA


class Kind(IntEnum):
    PAGE = 0
    REFUSED = auto()
    SILENT = auto()  # comments, and elements that are skipped whole
    IGNORED = auto()  # html, head and body neither nest nor end a word
    PHRASING = auto()
    ANCHOR = auto()
    BUTTON = auto()
    TEXT_ONLY = auto()
    BLOCK = auto()
    PARAGRAPH = auto()
    HEADING = auto()
    FORM = auto()
    LIST = auto()
    ITEM = auto()
    DEFINITIONS = auto()
    DEFINITION = auto()
    TABLE = auto()
    CAPTION = auto()
    COLUMNS = auto()
    COLUMN = auto()
    ROWS = auto()
    ROW = auto()
    CELL = auto()
    SELECT = auto()
    OPTIONS = auto()
    OPTION = auto()
    SVG = auto()
    SHAPE = auto()


_NAMES = {
    Kind.PAGE: "#page",
    Kind.REFUSED: "#refused applet basefont bgsound frame frameset image isindex keygen listing "
    "marquee math nobr noembed noframes plaintext rb rp rt rtc selectedcontent template xmp "
    "script style noscript iframe",
    Kind.SILENT: "#silent",
    Kind.IGNORED: "html head body",
    Kind.ANCHOR: "a",
    Kind.BUTTON: "button",
    Kind.TEXT_ONLY: "title textarea",
    Kind.BLOCK: "address article aside blockquote center details dialog dir div fieldset "
    "figcaption figure footer header hgroup hr main nav pre search section summary",
    Kind.PARAGRAPH: "p",
    Kind.HEADING: "h1 h2 h3 h4 h5 h6",
    Kind.FORM: "form",
    Kind.LIST: "ul ol menu",
    Kind.ITEM: "li",
    Kind.DEFINITIONS: "dl",
    Kind.DEFINITION: "dd dt",
    Kind.TABLE: "table",
    Kind.CAPTION: "caption",
    Kind.COLUMNS: "colgroup",
    Kind.COLUMN: "col",
    Kind.ROWS: "thead tbody tfoot",
    Kind.ROW: "tr",
    Kind.CELL: "td th",
    Kind.SELECT: "select",
    Kind.OPTIONS: "optgroup",
    Kind.OPTION: "option",
    Kind.SVG: "svg",
    Kind.SHAPE: "circle defs ellipse g line path polygon polyline rect symbol use",
}
_KINDS = dict.fromkeys((*INLINE, *VOID, *VOID_IN_MEDIA, "acronym", "label"), Kind.PHRASING)
_KINDS |= {name: kind for kind, names in _NAMES.items() for name in names.split()}
ELEMENTS = {name.encode(): number for number, name in enumerate(_KINDS)}
MAX_ELEMENTS = 255  # numbers past ELEMENTS go to a batch's custom elements

_ONLY_CHILDREN = {
    Kind.TEXT_ONLY: (),
    Kind.TABLE: (Kind.CAPTION, Kind.COLUMNS, Kind.COLUMN, Kind.ROWS, Kind.ROW, Kind.SILENT),
    Kind.COLUMNS: (Kind.COLUMN,),
    Kind.ROWS: (Kind.ROW, Kind.SILENT),
    Kind.ROW: (Kind.CELL, Kind.SILENT),
    Kind.SELECT: (Kind.OPTIONS, Kind.OPTION),
    Kind.OPTIONS: (Kind.OPTION,),
    Kind.OPTION: (),
    Kind.SVG: (Kind.SHAPE,),
    Kind.SHAPE: (Kind.SHAPE,),
}
_NEEDS_ITS_PARENT = {kind for kinds in _ONLY_CHILDREN.values() for kind in kinds} - {Kind.SILENT}
_CLOSES_PARAGRAPH = {kind for kind in Kind if Kind.BLOCK <= kind <= Kind.TABLE}
_HOLDS_NO_TEXT = (Kind.TABLE, Kind.COLUMNS, Kind.ROWS, Kind.ROW, Kind.SVG, Kind.SHAPE)

# The open elements are summed up in one integer: a byte for the depth, then a 7-bit count for
# each kind that a later start tag might close.
_WATCHED = (
    *(Kind.PARAGRAPH, Kind.ITEM, Kind.DEFINITION),
    *(Kind.ANCHOR, Kind.BUTTON, Kind.HEADING, Kind.FORM),
)
_ONE = {kind: 1 << (8 + 7 * place) for place, kind in enumerate(_WATCHED)}
_ANY = {kind: one * 127 for kind, one in _ONE.items()}
ALWAYS = 1 << 60
TOO_DEEP = 128


def _forbidden(parent: Kind, child: Kind) -> int:
    """The open elements under which this start tag is untidy."""
    if parent in _ONLY_CHILDREN:
        return 0 if child in _ONLY_CHILDREN[parent] else ALWAYS
    if child is Kind.REFUSED or child in _NEEDS_ITS_PARENT:
        return ALWAYS
    open_elements = 0
    in_own_list = (parent, child) in ((Kind.LIST, Kind.ITEM), (Kind.DEFINITIONS, Kind.DEFINITION))
    if child is not Kind.PARAGRAPH and not in_own_list:
        open_elements |= _ANY.get(child, 0)
    if child in _CLOSES_PARAGRAPH and parent in (Kind.PHRASING, Kind.ANCHOR, Kind.BUTTON):
        open_elements |= _ANY[Kind.PARAGRAPH]
    return open_elements


def _among(*names: str) -> np.ndarray:
    return np.isin(np.arange(MAX_ELEMENTS), [ELEMENTS[name.encode()] for name in names])


# Tables by element number.
KIND = np.array([*_KINDS.values()] + [Kind.PHRASING] * (MAX_ELEMENTS - len(_KINDS)), np.uint8)
IS_VOID = _among(*VOID, *VOID_IN_MEDIA, "wbr", "#silent", "#page") | (Kind.IGNORED == KIND)
ENDS_A_WORD = ~(_among(*INLINE, "#silent") | (Kind.IGNORED == KIND))
HOLDS_NO_TEXT = np.isin(KIND, _HOLDS_NO_TEXT)
DROPS_FIRST_NEWLINE = _among("pre", "textarea")
OPENING = np.where(IS_VOID, 0, np.array([1 + _ONE.get(kind, 0) for kind in Kind]).take(KIND))
FORBIDDEN = np.array([_forbidden(parent, child) | TOO_DEEP for parent in Kind for child in Kind])
"""By `parent kind * len(Kind) + child kind`."""
