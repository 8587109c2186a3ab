"""Sorting a block of records by Hadoop's comparators, stably."""

from __future__ import annotations

import re
from collections import Counter
from decimal import Decimal

import numpy as np

from amr.arrays import word_scan
from amr.arrays.base import Array
from amr.arrays.decimals import decimals
from amr.arrays.row_order import Sorter, ranks
from amr.streaming.records import Records
from amr.streaming.spec import Ordering

_LEADING_NUMBER = re.compile(rb"(-?)(\d*)(?:\.(\d*))?")


def sort(records: Records, ordering: Ordering) -> tuple[Array, bool]:
    """The records' sorted order, and whether any two compare equal."""
    sorter = Sorter(len(records.starts))
    if not ordering.sort_by:
        sorter.by_bytes(records.data, records.starts, records.key_sizes, reverse=False)
    for wanted in ordering.sort_by:
        if len(sorter.places):
            starts, lengths = records.key_range(wanted, ordering.field_separator)
            if lengths.min() < 0:  # a missing field comes first
                sorter.by_digit(
                    (lengths >= 0).take(sorter.rows()).astype(np.uint64), wanted.reverse
                )
            by = _by_number if wanted.numeric else Sorter.by_bytes
            by(sorter, records.data, starts, np.maximum(lengths, 0), wanted.reverse)
    return sorter.finish(), bool(len(sorter.places))


def fold_duplicates(records: Records, ordering: Ordering) -> Records:
    """Each distinct line once, with a count, where that leaves the sorted result the same."""
    sample = records.data[:32768].splitlines()
    longest = int(records.sizes.max(initial=0))
    if not longest or len(set(sample)) > 0.7 * len(sample):
        return records
    firsts, repeats = [], []
    for width, chosen in word_scan.by_width(records.sizes):
        spans = records.starts.take(chosen), records.sizes.take(chosen)
        if width and len(chosen):
            rows = word_scan.pack(records.data, *spans, width)
            order, runs, _ = word_scan.group_rows(rows)
            firsts.append(chosen.take(order.take(runs)))
            repeats.append(np.diff(runs, append=len(order)))
        elif len(chosen):
            lines = list(word_scan.cut_out(records.data, *spans))
            place, counts = dict(zip(lines, chosen.tolist(), strict=True)), Counter(lines)
            firsts.append(np.array(list(place.values())))
            repeats.append(np.array(list(counts.values())))
    folded = (
        records.take(np.concatenate(firsts))._replace(repeats=np.concatenate(repeats)).compact()
    )
    _, tied = sort(folded, ordering)
    return records if tied else folded  # a key's different values must keep their order


def _by_number(sorter: Sorter, data: bytes, starts: Array, lengths: Array, reverse: bool) -> None:
    rows = sorter.rows()
    starts, lengths = starts.take(rows), lengths.take(rows)
    values = _plain_numbers(data, starts, lengths)
    if values is None:
        values = ranks(list(word_scan.cut_out(data, starts, lengths)), _as_hadoop_reads)
    sorter.by_digit(values, reverse)


def _plain_numbers(data: bytes, starts: Array, lengths: Array) -> Array | None:
    """The values, if all are decimals like -12.5 that are short enough to be held exactly."""
    found = decimals(data, starts, lengths) if len(starts) and lengths.min() else None
    if not found or not found[1].any():
        return found[0] if found else None
    return found[0] / 10.0 ** found[1] if lengths.max() <= 15 else None


def _as_hadoop_reads(text: bytes) -> tuple[Decimal, int]:
    """A field as Hadoop's `-n` sees it: its leading number, or else near 0 by its first byte."""
    match = _LEADING_NUMBER.match(text)
    assert match
    sign, whole, fraction = match.groups(b"")
    if whole or fraction:
        return Decimal((b"%b0%b.%b0" % (sign, whole, fraction)).decode()), ord("0")
    return Decimal(0), int.from_bytes(text[:1], signed=True)
