"""NumPy kernels that words, counts, the index and streaming share."""

import sys

_WORTH_NUMPY = 128 << 10


def worth_numpy(size: int) -> bool:
    """For this many bytes of work. Importing it costs more than it saves on a small job."""
    return size >= (_WORTH_NUMPY // 16 if "numpy" in sys.modules else _WORTH_NUMPY)
