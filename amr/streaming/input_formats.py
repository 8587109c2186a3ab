"""Hadoop's input formats: a split's lines as records, and as a mapper reads them."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from amr.streaming.settings import KEY_VALUE_SEPARATOR
from amr.streaming.spec import Separator, Spec
from amr.streaming.splits import Split, plain_lines


def keyed_lines(split: Split, spec: Spec) -> tuple[Iterator[bytes], Separator]:
    """The input format's records, and the separator between key and value in them."""
    if spec.input_format == "KeyValueTextInputFormat":
        blocks = (plain_lines(block, not offset) for offset, block in split.blocks())
        return blocks, Separator(spec.settings.separator(KEY_VALUE_SEPARATOR)[:1])

    def with_offsets(offset: int, block: bytes) -> bytes:
        offsets = accumulate(map(len, block.splitlines(True)), initial=offset)
        lines = plain_lines(block, not offset).splitlines(True)
        return b"".join(map(b"%d\t%b".__mod__, zip(offsets, lines, strict=False)))

    return (with_offsets(*block) for block in split.blocks()), Separator(b"\t")


def mapper_input(split: Split, spec: Spec) -> Iterator[bytes]:
    has_keys = spec.input_format == "KeyValueTextInputFormat"
    if spec.settings.flag("stream.map.input.ignoreKey", spec.input_format == "TextInputFormat"):
        lines = (plain_lines(block, not offset) for offset, block in split.blocks())
        if not has_keys:
            return lines
        key = re.compile(rb"(?m)^[^\n%b]*+[^\n]?" % re.escape(keyed_lines(split, spec)[1].text))
        return (key.sub(b"", block) for block in lines)
    joiner = spec.settings.separator("stream.map.input.field.separator")
    return rejoined(*keyed_lines(split, spec), joiner)


def rejoined(blocks: Iterable[bytes], separator: Separator, joiner: bytes) -> Iterator[bytes]:
    from amr.streaming.records import PADDING, Records

    return (Records.parse(block, separator, joiner).data[: -len(PADDING)] for block in blocks)
