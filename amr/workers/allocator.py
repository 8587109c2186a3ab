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


def keep_buffers() -> None:
    """Keep freed memory for the rest of this process, which must be amr's own."""
    _set_thresholds(_TRIM_ABOVE, _MAP_ABOVE)


@contextmanager
def keeping_buffers() -> Iterator[None]:
    """Keep freed memory for one task in a Dask worker, whose nanny has it trim eagerly."""
    if not (theirs := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdecimal():
        yield
        return
    keep_buffers()
    try:
        yield
    finally:
        _set_thresholds(int(theirs), _USUALLY_MAP_ABOVE)


def _set_thresholds(trim_above: int, map_above: int) -> None:
    import ctypes  # which a small job has no need to load

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, trim_above)
        mallopt(_M_MMAP_THRESHOLD, map_above)
