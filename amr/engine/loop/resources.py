"""What the jobs of one runtime share: workers, memory and a scratch folder."""

from __future__ import annotations

from collections.abc import Sequence

from amr.workers.executor import Executor
from amr.workers.initializer import Initializer
from amr.workers.supervisor import Supervisor
from amr.workers.thread import ThreadExecutor


class Resources:
    """A runtime's workers, scratch folder and memory budget.

    An eighth of `memory` is for blocks that wait in the caller's process, and a third for the
    tables of running tasks. The rest is for their copies, and for inputs and messages on their way.
    """

    def __init__(
        self,
        executor: Executor,
        memory: int,
        supervisor: Supervisor,
        initializer: Initializer | None = None,
    ) -> None:
        self.initializer = initializer
        self.executor, self.memory, self.supervisor = executor, memory, supervisor
        self.thread = executor if isinstance(executor, ThreadExecutor) else ThreadExecutor()
        self.held = self.jobs = 0
        self._folder: str | None = None

    @property
    def folder(self) -> str:
        if self._folder is None:
            self._folder = self.supervisor.acquire_folder()
        return self._folder

    def warm_up(self, preload: Sequence[str]) -> None:
        profile = self.executor.profile
        if profile.pickles and not profile.remote:
            _ = self.folder  # with it comes the process that clears up after workers
        self.executor.warm_up(preload)

    async def close(self) -> None:
        await self.executor.close()
        if self._folder is not None:
            self._folder = None
            self.supervisor.release_folder()
