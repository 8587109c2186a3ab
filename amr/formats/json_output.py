"""Records as JSON that reads back as the same values."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec

from amr.errors import UsageError


def encode_lines(records: Sequence[object]) -> bytes:
    try:
        with suppress(UnicodeError):
            lines = _JSON.encode_lines(records)
            if b"null" not in lines or not _may_hold_nan(records):
                return lines
        return b"".join(_exact_json(record) + b"\n" for record in records)
    except (TypeError, RecursionError) as error:
        raise UsageError(f"a record cannot be written as JSON: {error}") from None


def _as_plain_data(value: object) -> Any:
    """Convert what msgspec does not know: pydantic's models, NumPy's values and paths."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist") and not hasattr(value, "index"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_JSON = msgspec.json.Encoder(enc_hook=_as_plain_data, decimal_format="number")


_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")  # a float, in MessagePack


def _may_hold_nan(records: Sequence[object]) -> bool:
    """Whether msgspec's JSON may hide a NaN or infinity as null. Its MessagePack shows them."""
    try:
        return bool(_NOT_FINITE.search(msgspec.msgpack.encode(records, enc_hook=_as_plain_data)))
    except (OverflowError, ValueError):
        return True


def _exact_json(value: object) -> bytes:
    """JSON with NaN, infinities and lone surrogates, as Python's own module writes them."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value).encode()
    if isinstance(value, str) and not value.isprintable():
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    if isinstance(value, list | tuple | set | frozenset):
        return b"[%b]" % b",".join(map(_exact_json, value))
    if isinstance(value, dict):
        names = (key if isinstance(key, str) else _json_key(key) for key in value)
        pairs = zip(map(_exact_json, names), map(_exact_json, value.values()), strict=True)
        return b"{%b}" % b",".join(map(b":".join, pairs))
    if type(value) in (str, int, float, bool, NoneType, Decimal):
        return _JSON.encode(value)
    return _exact_json(msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=_as_plain_data))


def _json_key(key: object) -> str:
    return str(next(iter(json.loads(_JSON.encode({key: 0})))))
