"""How long to wait before trying the outside world again."""

import random

_FIRST, _LONGEST = 0.1, 10.0
_jitter = random.Random()  # not the module's: the host application may have seeded that


def backoff(attempts: int) -> float:
    """Doubles with each failed attempt. Jitter keeps many inputs from returning together."""
    return min(_FIRST * 2.0 ** min(attempts - 1, 20), _LONGEST) * _jitter.uniform(0.5, 1.5)
