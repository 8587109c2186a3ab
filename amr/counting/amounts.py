"""Numbers as people and spreadsheets write them, summed exactly."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Context, Decimal
from typing import Any

from amr.errors import InputError
from amr.formats.json_paths import MISSING
from amr.report import brief

PLACES = 24
UNIT: int = 10**PLACES
"""Sums are whole numbers of 1/UNIT, so they do not depend on the order of adding."""
_TOO_LARGE = 10**60 * UNIT
_WIDTH = _TOO_LARGE.bit_length() + 64  # with room for the carries of any number of records
_EXACT = Context(prec=400)
_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '\xa0\u202f])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_LAKHS = re.compile(r"[+-]?[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?")
_CODES = "USD EUR GBP JPY CNY CHF CAD AUD NZD SEK NOK DKK PLN CZK HUF INR BRL MXN ZAR kr zł Kč Ft"
_CURRENCY = re.compile(
    rf"\b[A-Z]{{1,2}}\$|[$£¥\u20a0-\u20c0円元]|\b(?:{_CODES.replace(' ', '|')})\b"
)
_ACCOUNTS = re.compile(r"\(\s*(\d[^()]*?)\s*\)|(\d[^()-]*?)\s*-|-\s+(\d.*)")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_LAST_MARK = re.compile(r"([.,])\d+(?:[eE][+-]?\d+)?$")

MarkFinder = Callable[[], str]
"""A column's decimal mark, or "" if nothing in the column shows it. It may have to read a file."""


def amount(value: object, decimal_mark: MarkFinder = str) -> int:
    """A field's value in units of 1/UNIT. `decimal_mark` is asked only where it decides: 1,250."""
    if type(value) is int:
        return value * UNIT
    if isinstance(value, list):
        return sum(amount(item, decimal_mark) for item in value)
    text = "" if value is None or value is MISSING else _tidied(str(value))
    if not text:
        return 0
    number = _without_grouping(text, decimal_mark) if isinstance(value, str) else text
    if isinstance(value, bool | dict) or not _PLAIN.fullmatch(number):
        raise InputError(f"cannot sum {brief(value)}: it is not a number")
    return round(Decimal(number).scaleb(PLACES, _EXACT))


def currencies_in(cells: Sequence[object]) -> set[str]:
    texts = [cell for cell in cells if isinstance(cell, str) and not _PLAIN.fullmatch(cell)]
    return {
        sign[0] for text in texts if (sign := _CURRENCY.search(text)) and _is_number(_tidied(text))
    }


def column_mark(slices: Iterable[Sequence[str]], separator: str, beside: Sequence[str] = ()) -> str:
    """The decimal mark that a column's cells show, or "". Slices are read until one shows it.

    With no such cell, it is a point in a comma- or tab-separated file whose numbers have points,
    since programs write them so; and where 1,250 stands beside whole numbers such as 900. But
    not if the cells `beside` it, which are looked at last, have decimal commas.
    """
    hundreds = commas = False
    for cells in slices:
        marked = [_tidied(cell) for cell in cells if "." in cell or "," in cell]
        if marks := {*map(_mark_shown_by, marked)} - {""}:
            return marks.pop() if len(marks) == 1 else ""
        commas = commas or any("," in cell and _AMBIGUOUS.fullmatch(cell) for cell in marked)
        hundreds = hundreds or any(len(cell) == 3 and cell.isdecimal() for cell in cells)
    if {_mark_shown_by(_tidied(cell)) for cell in beside} - {""} == {","}:
        return ""
    return "." if (hundreds and separator == "," if commas else separator != ";") else ""


def _mark_shown_by(text: str) -> str:
    if _AMBIGUOUS.fullmatch(text):
        return ""
    if (grouped := _GROUPED.fullmatch(text)) and not grouped[3]:
        return {".": ",", ",": "."}.get(grouped[2], "")
    if _LAKHS.fullmatch(text):
        return "."
    return last[1] if _is_number(text) and (last := _LAST_MARK.search(text)) else ""


def _is_number(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_PLAIN, _GROUPED, _DECIMAL_COMMA, _LAKHS))


def _tidied(text: str) -> str:
    """A number without its currency, and with a minus sign for what accountants write."""
    if _PLAIN.fullmatch(text):
        return text
    sides = _CURRENCY.split(text.replace("\u2212", "-").replace("\u2019", "'"), 1)
    if sum(any(map(str.isdigit, side)) for side in sides) > 1:
        return text  # such as 5€50
    bare = "".join(sides).strip()
    if negative := _ACCOUNTS.fullmatch(bare):
        return "-" + negative[negative.lastindex or 0]
    return "0" if bare in ("-", "\u2013") else bare or text.strip()


def _without_grouping(text: str, decimal_mark: MarkFinder) -> str:
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        if not (mark := decimal_mark()):
            raise InputError(
                f"cannot sum {text!r}: {ambiguous[1]!r} may mark thousands or decimals, and the "
                "other numbers do not settle it; pass --decimal-mark . or --decimal-mark ,"
            )
        return text.replace(ambiguous[1], "." if ambiguous[1] == mark else "")
    if _LAKHS.fullmatch(text):
        return text.replace(",", "")
    if grouped := _GROUPED.fullmatch(text):
        whole, mark, fraction = grouped.groups()
        return f"{whole.replace(mark, '')}.{fraction or 0}"
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def as_number(units: int) -> int | Decimal:
    whole, rest = divmod(units, UNIT)
    return Decimal(units).scaleb(-PLACES, _EXACT).normalize(_EXACT) if rest else whole


def packed(amounts: Sequence[int]) -> int:
    """Several amounts as one integer. Such integers add up each amount, and sort by the first."""
    if len(amounts) > 1 and max(map(abs, amounts)) >= _TOO_LARGE:
        raise InputError("cannot sum a number of over 60 digits beside another sum or a count")
    return int(joined_amounts(amounts))


def joined_amounts(amounts: Iterable[Any]) -> Any:
    """`packed` without its check, which also takes an array for each amount."""
    return functools.reduce(lambda high, low: (high << _WIDTH) + low, amounts)


def unpacked(totals: list[int], count: int) -> list[list[int]]:
    """A column for each of so many amounts in sums of what `packed` gave."""
    columns: list[list[int]] = []
    half = 1 << _WIDTH - 1
    for _ in range(count - 1):
        highs = [total + half >> _WIDTH for total in totals]
        columns.append(
            [total - (high << _WIDTH) for total, high in zip(totals, highs, strict=True)]
        )
        totals = highs
    return [totals, *reversed(columns)]
