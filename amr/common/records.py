"""Which classes are records with named fields."""

from __future__ import annotations

import dataclasses
from enum import Enum


def field_names(cls: type) -> tuple[str, ...] | None:
    """None unless it is a dataclass, named tuple or enum, or a pydantic, attrs or msgspec model."""
    if issubclass(cls, Enum):
        return ()
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    for name in (
        "__pydantic_fields__",
        "model_fields",
        "__struct_fields__",
        *["_fields"] * issubclass(cls, tuple),
    ):
        if isinstance(fields := getattr(cls, name, None), dict | tuple):
            return tuple(fields)
    return None
