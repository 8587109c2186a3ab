"""A bar chart as an SVG file, which needs no script, font file or other resource."""

from __future__ import annotations

import re
import unicodedata
from html import escape
from typing import Any

from amr.formats.output import Chart

_FONT, _ROW, _MARGIN, _BARS, _GAP = 14, 26, 24, 480, 10  # pixels
_WIDEST_LABEL = 420
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FONTS = "system-ui, 'Segoe UI', Helvetica, Arial, 'Hiragino Sans', 'Noto Sans CJK JP', sans-serif"


class BarChart(Chart):
    """Draws each row's first number as a bar, labelled by the row's text."""

    def end(self) -> bytes:
        columns = self.columns or [""]
        keys = (
            sum(isinstance(cell, str) for cell in self.rows[0]) if self.rows else len(columns) - 1
        )
        title = f"{columns[keys]} by {', '.join(columns[:keys])}"
        if self.rows and not keys:  # one row of numbers, each of which gets a bar
            title, keys, self.rows = "totals", 1, list(zip(columns, self.rows[0], strict=True))
        labels = [" · ".join(key or "(none)" for key in row[:keys]) for row in self.rows]
        values = [row[keys] for row in self.rows]
        left = _MARGIN + max(map(_width, map(_shortened, labels)), default=0) + _GAP
        right = _GAP + max((_width(f"{value:,}") for value in values), default=0) + _MARGIN
        width = max(
            left + _BARS + right, 2 * _MARGIN + max(_width(self.caption), _width(title) * 5 // 4)
        )
        top = _MARGIN + 3 * _ROW // 2
        bottom = top + len(values) * _ROW
        height = bottom + _MARGIN + _ROW * bool(self.caption)
        low, high = float(min(0, *values, 0)), float(max(0, *values, 0))
        scale = _BARS / ((high - low) or 1)
        bars = (
            _bar(label, value, left, left - low * scale, scale, top + place * _ROW)
            for place, (label, value) in enumerate(zip(labels, values, strict=True))
        )
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" font-size="{_FONT}" '
            'fill="#1f2933" role="img">',
            f"<title>{_text(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            f'<text x="{_MARGIN}" y="{_MARGIN + _FONT}" font-size="16" font-weight="600">'
            f"{_text(title[:1].upper() + title[1:])}</text>",
            *bars,
            f'<text x="{_MARGIN}" y="{bottom + _ROW}" fill="#616e7c">{_text(self.caption)}</text>',
            "</svg>\n",
        ]
        return "\n".join(lines).encode()


def _bar(label: str, value: Any, left: int, zero: float, scale: float, top: int) -> str:
    length, baseline = float(value) * scale, top + _FONT
    return (
        f"<g><title>{_text(label)}: {value:,}</title>"
        f'<text x="{left - _GAP}" y="{baseline}" text-anchor="end">'
        f"{_text(_shortened(label))}</text>"
        f'<rect x="{zero + min(length, 0):.1f}" y="{top}" width="{max(abs(length), 1):.1f}" '
        'height="18" rx="2" fill="#2680c2"/>'
        f'<text x="{zero + max(length, 0) + _GAP - 3:.1f}" y="{baseline}" fill="#616e7c">'
        f"{value:,}</text></g>"
    )


def _text(text: str) -> str:
    return escape(_NOT_TEXT.sub("\ufffd", text), quote=False)


def _shortened(label: str) -> str:
    shown = label[:100]
    while _width(shown) > _WIDEST_LABEL:
        shown = shown[:-1]
    return label if shown == label else f"{shown[:-1]}…"


def _width(text: str) -> int:
    """Pixels, on the generous side, since the font is the reader's."""
    return round(_FONT * sum(map(_ems, text)))


def _ems(char: str) -> float:
    if unicodedata.combining(char):
        return 0
    if unicodedata.east_asian_width(char) in "WF" or char in "mwMW@%…шщжюыф":
        return 1.25 if char > "\U0001f000" else 1.02
    return 0.4 if char in " iljtfr.,:'" else 0.8 if char.isupper() else 0.68
