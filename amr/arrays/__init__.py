"""NumPy kernels that words, counts, the index and streaming share."""

import sys

_WORTH_NUMPY = 128 << 10


def worth_numpy(size: int) -> bool:
    """Whether this many bytes of work repay the time that importing NumPy takes."""
    return size >= (_WORTH_NUMPY // 16 if "numpy" in sys.modules else _WORTH_NUMPY)
