"""Instances of record classes as plain data, and back, without calling their constructors.

A class is stored by name, and is looked for only among those that are loaded.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, cast

from amr.common.records import field_names
from amr.errors import UsageError

ClassName = tuple[str, str]
"""A module and a name."""
State = dict[str, Any]

_MODEL_PARTS = ("__pydantic_extra__", "__pydantic_private__")


def state_of(instance: Any, declared_only: bool) -> State:
    cls: type = type(instance)
    if isinstance(instance, Enum):
        is_named = instance.name in type(instance).__members__
        return {"name": instance.name} if is_named else {"value": instance.value}
    state = {
        name: getattr(instance, name) for name in field_names(cls) or () if hasattr(instance, name)
    }
    if hasattr(cls, "__pydantic_fields__"):
        state |= {name: getattr(instance, name, None) for name in _MODEL_PARTS}
        state["__pydantic_fields_set__"] = sorted(instance.__pydantic_fields_set__)
    return state if declared_only else state | getattr(instance, "__dict__", {})


def rebuilt(cls: Any, state: State) -> object:
    if issubclass(cls, Enum):
        return cls[state["name"]] if "name" in state else cls(state["value"])
    fields = field_names(cls) or ()
    if not all(map(state.__contains__, fields)):
        state = {
            name: state[name] if name in state else _default(cls, name) for name in fields
        } | state
    if issubclass(cls, tuple):
        return tuple.__new__(cls, map(state.__getitem__, fields))
    if hasattr(cls, "__struct_fields__"):
        from msgspec.structs import force_setattr

        instance, assign = cls(**{name: state[name] for name in fields}), force_setattr
    else:
        instance, assign = object.__new__(cls), object.__setattr__
    for name, value in state.items():
        if name in fields or hasattr(instance, "__dict__"):
            assign(instance, name, set(value) if name == "__pydantic_fields_set__" else value)
    return instance


def _default(cls: Any, name: str) -> object:
    """The value of a field that the class has gained since."""
    if (
        model_field := getattr(cls, "__pydantic_fields__", {}).get(name)
    ) and not model_field.is_required():
        return model_field.get_default(call_default_factory=True)
    if field := getattr(cls, "__dataclass_fields__", {}).get(name):
        if field.default is not dataclasses.MISSING:
            return field.default
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    if name in (defaults := getattr(cls, "_field_defaults", {})):
        return defaults[name]
    raise UsageError(
        f"the checkpoint holds a {cls.__name__} from before it had the field {name!r}; "
        "give that a default, or change `version` to make the calls again"
    )


class Classes:
    """Finds classes by their stored names: first among the `known`, which the job's steps use."""

    def __init__(
        self, known: Iterable[type] = (), found: Mapping[ClassName, type] | None = None
    ) -> None:
        self._known = [cls for cls in known if field_names(cls) is not None]
        self._found = dict(found or {})

    def __getitem__(self, name: ClassName) -> type:
        if name not in self._found:
            if not (cls := next(self._candidates(name), None)):
                raise UsageError(
                    f"the checkpoint holds a {'.'.join(name)}, and that class is not loaded; a "
                    "checkpoint imports nothing, so import it before the job starts"
                )
            self._found[name] = cls
        return self._found[name]

    def _candidates(self, name: ClassName) -> Iterator[type]:
        yield from (cls for cls in self._known if name_of(cls) == name)
        module = getattr(sys.modules.get(name[0]), "__dict__", {})
        if isinstance(cls := module.get(name[1]), type) and field_names(cls) is not None:
            yield cls
        loaded = (cls for cls in reversed(_all_classes()) if cls.__name__ == name[1])
        yield from (cls for cls in loaded if name_of(cls) == name and field_names(cls) is not None)
        yield from (cls for cls in self._known if cls.__name__ == name[1])  # it has been moved


def name_of(cls: type) -> ClassName:
    return cls.__module__, cls.__name__


def _all_classes() -> list[type]:
    """Each class's subclasses are in the order that they were defined."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        new: list[type] = [
            sub for sub in cast("list[type]", type.__subclasses__(cls)) if id(sub) not in seen
        ]
        seen.update(map(id, new))
        classes += new
    return classes
