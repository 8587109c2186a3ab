"""Classes that travel by value, and that cloudpickle alone would rebuild wrongly."""

from __future__ import annotations

import os
import sys
import weakref
from enum import Enum
from types import FunctionType
from typing import Any

Reduction = tuple[Any, ...]

_names: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_structs: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "array_like", "gc", "repr_omit_defaults", "omit_defaults"),
    *("forbid_unknown_fields", "weakref", "dict", "cache_hash", "tag", "tag_field"),
)


def corrected(cls: type, reduction: Reduction) -> Reduction:
    build, arguments, state, *_, fill = reduction
    state[0].pop("__msgspec_cache__", None)  # msgspec leaves it, and it will not pickle
    if issubclass(cls, Enum):
        members = cls.__members__.items()
        added = {n: {k: v for k, v in vars(m).items() if k[-1] != "_"} for n, m in members}
        return build, arguments, (fill, state, added), None, None, _fill_enum
    if "msgspec" in sys.modules and issubclass(cls, sys.modules["msgspec"].Struct):
        return _reduce_struct(cls, fill)
    return reduction


def _fill_enum(cls: Any, contents: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    """Fill a copied enum, with the attributes that `__init__` gave each member."""
    fill, state, added = contents
    fill(cls, state)
    for name, attributes in added.items():
        vars(cls[name]).update(attributes | vars(cls[name]))


def _reduce_struct(cls: Any, fill: Any) -> Reduction:
    """Pickle a Struct class whole: its fields are fixed when it is made."""
    import msgspec

    _structs[name := _names.setdefault(cls, os.urandom(16))] = cls
    fields = [
        (field.name, field.type, field.encode_name, field.default, field.default_factory)
        for field in msgspec.structs.fields(cls)
        if field.name in cls.__annotations__
    ]
    options = {option: getattr(cls.__struct_config__, option) for option in _STRUCT_OPTIONS}
    options |= {"bases": cls.__bases__, "module": cls.__module__}
    options["kw_only"] = any(field[0] not in cls.__match_args__ for field in fields)
    kinds = (FunctionType, property, classmethod, staticmethod)
    own = {k: v for k, v in vars(cls).items() if isinstance(v, kinds) or k.strip("_") == k}
    rest = {k: v for k, v in own.items() if k not in cls.__struct_fields__}
    if "__post_init__" in rest:  # msgspec looks for it once, so one that forwards stands in
        options["namespace"] = {"__post_init__": _post_init}
    return _make_struct, (name, cls.__name__, fields, options), (rest, {}), None, None, fill


def _post_init(self: Any) -> None:
    type(self).__post_init__(self)


def _make_struct(name: bytes, title: str, fields: list[Any], options: dict[str, Any]) -> type:
    import msgspec

    if (cls := _structs.get(name)) is None:
        described = [
            (field, kind, msgspec.field(name=encoded, default=default, default_factory=factory))  # type: ignore[call-overload]
            for field, kind, encoded, default, factory in fields
        ]
        cls = _structs[name] = msgspec.defstruct(title, described, **options)
        _names[cls] = name
    return cls
