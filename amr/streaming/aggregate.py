"""`-reducer aggregate`: mappers print `Type:id TAB value`."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, groupby, repeat
from operator import itemgetter

from amr.arrays.word_scan import cut_out
from amr.errors import InputError
from amr.report import brief
from amr.streaming.records import Records

Values = Iterable[tuple[str, int]]
"""Each with the number of times that it comes in a row."""

_LONG = re.compile(r"[+-]?0*\d{1,19}")
_DOUBLE = re.compile(r"[+-]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?[dDfF]?)", re.ASCII)
_ROWS = 20_000


def aggregated(slabs: Iterable[Records], separator: bytes) -> Iterator[bytes]:
    rows = chain.from_iterable(_rows(records, len(separator)) for records in slabs)
    for key, group in groupby(rows, itemgetter(0)):
        kind, colon, name = key.decode(errors="replace").partition(":")
        if not colon or kind.lower() not in _AGGREGATORS:
            raise InputError(
                f"aggregate takes keys like LongValueSum:name, not {brief(kind + colon + name)}"
            )
        values = ((value.decode(errors="replace"), times) for _, value, times in group)
        yield b"%b%b%b\n" % (
            name.encode(),
            separator,
            str(_AGGREGATORS[kind.lower()](values)).encode(),
        )


def _rows(records: Records, gap: int) -> Iterator[tuple[bytes, bytes, int]]:
    for start in range(0, len(records.sizes), _ROWS):
        data, starts, key_sizes, sizes, _ = some = records.take(slice(start, start + _ROWS))
        values = cut_out(data, starts + key_sizes + gap, sizes - key_sizes - gap - 1)
        yield from zip(cut_out(data, starts, key_sizes), values, some.times().tolist(), strict=True)


def _long(text: str) -> int:
    if not _LONG.fullmatch(text) or not -(1 << 63) <= int(text) < 1 << 63:
        raise InputError(f"aggregate needs a 64-bit integer, not {brief(text)}")
    return int(text)


def _double_sum(values: Values) -> str:
    total = 0.0
    for text, times in values:
        if not _DOUBLE.fullmatch(text.strip()):
            raise InputError(f"aggregate needs a number, not {brief(text)}")
        for value in repeat(float(text.strip().rstrip("dDfF")), times):
            total += value  # one by one, to round as Java does
    return java_double(total)


def java_double(value: float) -> str:
    if not math.isfinite(value):
        return str(Decimal(value))
    if not value or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    digits, exponent = f"{Decimal(repr(value)).normalize():E}".split("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"


def _histogram(values: Values) -> str:
    items: Counter[str] = Counter()
    for text, times in values:
        item, tab, number = text.rpartition("\t")
        items[item if tab else text] += times * (_long(number) if tab else 1)
    counts = sorted(items.values())
    mean, squares = sum(counts) / len(counts), 0.0
    for count in counts:
        squares += (count - mean) * (count - mean)
    spread = java_double(mean), java_double(math.sqrt(squares / len(counts)))
    return "\t".join(
        map(str, (len(counts), counts[0], counts[len(counts) // 2], counts[-1], *spread))
    )


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-be")


_AGGREGATORS: dict[str, Callable[[Values], object]] = {
    "longvaluesum": lambda values: (sum(_long(v) * n for v, n in values) + 2**63) % 2**64 - 2**63,
    "longvaluemax": lambda values: max(_long(value) for value, _ in values),
    "longvaluemin": lambda values: min(_long(value) for value, _ in values),
    "doublevaluesum": _double_sum,
    "stringvaluemax": lambda values: max((value for value, _ in values), key=_utf16),
    "stringvaluemin": lambda values: min((value for value, _ in values), key=_utf16),
    "uniqvaluecount": lambda values: len({value for value, _ in values}),
    "valuehistogram": _histogram,
}
