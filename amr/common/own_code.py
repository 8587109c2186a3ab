"""Tells the user's own code from that of Python and of installed libraries."""

import functools
import os
import sys
import sysconfig
from types import FunctionType


def is_installed(path: str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    return "-packages" + os.sep in path or path.startswith(_standard_library())


@functools.lru_cache(1024)
def is_own_class(cls: type) -> bool:
    """Whether the user wrote this class and all of its bases."""
    return cls is not object and all(map(_is_own_module, (c.__module__ for c in cls.__mro__[:-1])))


def is_own_function(function: FunctionType) -> bool:
    """Whether the user wrote this function's code. A decorator may have changed its names."""
    return _is_own_module(function.__globals__.get("__name__", "__main__"))


def _is_own_module(name: str) -> bool:
    if name.partition(".")[0] in ("amr", *sys.stdlib_module_names):
        return False
    return name == "__main__" or not is_installed(
        getattr(sys.modules.get(name), "__file__", "") or ""
    )


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep
