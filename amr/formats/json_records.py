"""JSON Lines and JSON arrays. msgspec reads what is clean; the rest is read record by record."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, get_args

import msgspec

from amr.errors import InputError

OnError = Callable[[int, InputError], None]
"""Takes a failure, with the index of its line."""

_UNREADABLE = (msgspec.MsgspecError, ValueError, ArithmeticError, RecursionError)
_LONE_CR = re.compile(rb"\r(?!\n)")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


class _ModelDecoder:
    """Decodes by pydantic, with the interface of msgspec's decoder."""

    float_hook = None

    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter  # which the caller has, since the type is pydantic's

        self.type, self._validate = kind, TypeAdapter(kind).validate_json

    def decode(self, line: bytes) -> Any:
        try:
            return self._validate(line)
        except ValueError as error:
            problems: list[Any] = getattr(error, "errors", list)()[:3]
            reasons = (
                ": ".join(filter(None, [".".join(map(str, p["loc"])), p["msg"]])) for p in problems
            )
            raise msgspec.ValidationError("; ".join(reasons) or str(error)) from None


def decoder_for(kind: Any) -> msgspec.json.Decoder[Any]:
    """A decoder for this type, or `TypeError` if JSON cannot be decoded to it."""
    return _ModelDecoder(kind) if _is_pydantics(kind) else msgspec.json.Decoder(kind)  # type: ignore[return-value]


def _is_pydantics(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_validator__") or any(map(_is_pydantics, get_args(kind)))


def exact_number(text: str) -> float | Decimal:
    """A JSON number with a fraction or an exponent: a float, unless that would round it."""
    number = float(text)
    if (len(text) < 16 and 1e-300 < abs(number) < 1e300) or Decimal(repr(number)) == Decimal(text):
        return number
    return Decimal(text)


def clean_lines(data: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Any] | None:
    """A value for every line, or None if any line is blank or wrong."""
    if b"\r" in data and _LONE_CR.search(data):
        return None
    try:
        return list(map(decoder.decode, io.BytesIO(data)))
    except _UNREADABLE:
        return None


def clean_document(data: bytes, kind: object) -> Any:
    try:
        return msgspec.json.Decoder(kind, float_hook=exact_number).decode(data)
    except _UNREADABLE:
        return None


def each_line(
    data: bytes, decoder: msgspec.json.Decoder[Any], on_error: OnError
) -> Iterator[tuple[int, Any]]:
    for index, line in enumerate(data.splitlines()):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():  # files get concatenated
            try:
                yield index, _decode(line, decoder)
            except _UNREADABLE as error:
                on_error(index, _explain(error))


def _decode(line: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    try:
        return decoder.decode(line)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError):
            raise
        # Python's own module writes NaN and lone surrogates, so its files must be readable.
        return msgspec.convert(
            json.loads(line.decode(), parse_float=decoder.float_hook), decoder.type
        )


def each_value(data: bytes, on_error: OnError) -> Iterator[tuple[int, Any]]:
    """The values of a text that is not laid out in lines, with the elements of outer arrays in
    their place. There is no way back in after a malformed one."""
    text, read = (
        data.decode(errors="replace"),
        json.JSONDecoder(parse_float=exact_number).raw_decode,
    )
    at = line = counted = 0
    in_array = False
    try:
        while (at := _skip_space(text, at)) < len(text) or in_array:
            line, counted = line + text.count("\n", counted, at), at
            if text.startswith("]" if in_array else "[", at):
                at, in_array = at + 1, not in_array
                continue
            value, at = read(text, at)
            yield line, value
            if in_array and not text.startswith("]", at := _skip_space(text, at)):
                if not text.startswith(",", at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at += 1
    except _UNREADABLE as error:
        on_error(getattr(error, "lineno", line + 1) - 1, _explain(error))


def is_laid_out_in_lines(head: bytes) -> bool:
    """False for an array, or for objects that are spread over indented lines."""
    first, second, *_ = [*head.strip().split(b"\n", 2), b""]
    spread = not first.rstrip().endswith(b"}") and second.startswith((b" ", b"\t", b'"'))
    return not first.startswith(b"[") and not spread


def goes_on_in_lines(head: bytes) -> bool:
    """Whether objects follow, one a line, after a first line such as a banner or half a record."""
    lines = head.strip().split(b"\n", 3)[1:3]
    return len(lines) == 2 and all(re.fullmatch(rb'\{\s*".*\}\s*', line) for line in lines)


def _skip_space(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at


def _explain(error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return InputError("JSON is nested too deeply")
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg.removesuffix(" at")
        return InputError(f"malformed JSON: {reason} at column {error.colno}")
    return InputError(f"malformed record: {error}")
