"""A semaphore that is fair between owners, not between waiters."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable


class FairSemaphore:
    """A free place goes to the waiting owner that holds the fewest; equals take turns."""

    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self._held: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    @property
    def idle(self) -> bool:
        return not self._held and not self._waiting

    async def acquire(self, owner: Hashable) -> None:
        if self.free > 0:
            self._take(owner)
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(turn)
        try:
            await turn
        except BaseException:
            if not turn.cancelled():
                self.release(owner)
            raise

    def release(self, owner: Hashable) -> None:
        self.free += 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]
        while self.free > 0 and self._waiting:
            self._admit(min(self._waiting, key=self._held.__getitem__))

    def overbook(self) -> None:
        """Admit one owner that holds nothing, although no place is free; up to twice the places."""
        starved = next((owner for owner in self._waiting if not self._held[owner]), None)
        if starved is not None and self.free > -self.size:
            self._admit(starved)

    def _admit(self, owner: Hashable) -> None:
        turns = self._waiting.pop(owner)
        turn = turns.popleft()
        if turns:
            self._waiting[owner] = turns
        if not turn.cancelled():
            self._take(owner)
            turn.set_result(None)

    def _take(self, owner: Hashable) -> None:
        self.free -= 1
        self._held[owner] += 1
