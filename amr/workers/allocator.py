"""glibc hands large buffers back to the kernel at once, and so pays for their pages again and
again. For work in NumPy, that can double the time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_ABOVE, _MAP_ABOVE = 48 << 20, 32 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUALLY_MAP_ABOVE = 128 << 10

KEEPING_BUFFERS = {
    "MALLOC_TRIM_THRESHOLD_": str(_TRIM_ABOVE),
    "MALLOC_MMAP_THRESHOLD_": str(_MAP_ABOVE),
}
"""The environment for a process of our own."""


@contextmanager
def keeping_buffers() -> Iterator[None]:
    """For one task in a Dask worker, whose nanny has set it to trim eagerly."""
    import ctypes

    theirs = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not theirs.isdecimal() or not (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        yield
        return
    mallopt(_M_TRIM_THRESHOLD, _TRIM_ABOVE)
    mallopt(_M_MMAP_THRESHOLD, _MAP_ABOVE)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(theirs))
        mallopt(_M_MMAP_THRESHOLD, _USUALLY_MAP_ABOVE)
