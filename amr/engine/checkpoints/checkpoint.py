"""One run's use of a checkpoint folder, which holds inputs' output and steps' finished calls."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from hashlib import blake2b

import anyio

from amr.engine.checkpoints.call_store import CallStore
from amr.engine.checkpoints.calls import OnChange, StepLedger, find_slots
from amr.engine.checkpoints.fingerprints import STATE, Fingerprint, differences, fingerprints
from amr.engine.checkpoints.instances import Classes
from amr.engine.checkpoints.journal import Entries, StoringJournal
from amr.engine.checkpoints.keys import has_own_code, recipes
from amr.engine.checkpoints.store import Store
from amr.engine.loop.context import Context
from amr.engine.loop.failures import log
from amr.engine.loop.journal import Journal, Journals, Replaying
from amr.engine.loop.stage import Await, Branch, Stage
from amr.engine.task.calls import Call
from amr.errors import JobError
from amr.report import describe

_PLANS_2 = "plans-2"

_enclosing: ContextVar[tuple[Checkpoint, ...]] = ContextVar("amr_checkpoints", default=())
"""The checkpoints of the jobs that this code runs in, or reads the stream of."""


def keeps_first_plans(folder: str) -> bool:
    """Whether amr 0.1 began this folder. Its entries are found only by plans of the same shape."""
    exists = [
        os.path.exists(os.path.join(folder, name)) for name in ("checkpoint.sqlite", _PLANS_2)
    ]
    return exists == [True, False]


class Checkpoint(Journals):
    """A job's journals and ledgers. Making it takes the digests of the user's functions."""

    def __init__(
        self,
        folder: str,
        last: Stage,
        more: tuple[Call, ...],
        version: str | None,
        on_change: OnChange,
        prune: bool,
    ) -> None:
        self._folder, self._version, self._on_change, self._prune = (
            folder,
            version,
            on_change,
            prune,
        )
        self._recipes, self._entries = recipes(last, version), Entries()
        self._has_own_code = bool(more) or has_own_code(last)
        if self._has_own_code and version is None:
            raise ValueError(
                "a flow with your own functions needs version='...' beside checkpoint; "
                "change it to have everything done afresh"
            )
        calls = dict.fromkeys([*last.calls(), *more])
        typed = [
            step
            for branch in self._recipes
            for step in branch.steps
            if not step.builtin and hasattr(step, "kind")
        ]
        self._functions = {id(call): call.function for call in calls}
        self._functions |= {id(step): vars(step)["kind"] for step in typed}
        found = self._fingerprints()
        self._digests = {step: each.digests for step, each in found.items()}
        self._may_be_state = {step: each.may_be_state for step, each in found.items()}
        self._entries.classes = Classes(cls for each in found.values() for cls in each.classes)
        self._stored_steps = [
            s for s in calls if s.options.store and (isinstance(s, Await) or s.size)
        ]
        self._journals: list[tuple[Branch, StoringJournal]] = []
        self._enclosing = _enclosing.get()
        self.has_ended = False

    def journal_for(self, branch: object, state: Replaying) -> Journal:
        if not isinstance(branch, Branch) or not (recipe := self._recipes.get(branch)):
            return Journal()
        self._journals.append(
            (branch, journal := StoringJournal(self._entries, branch, recipe, state))
        )
        return journal

    @contextmanager
    def reading(self) -> Iterator[None]:
        _enclosing.set((*self._enclosing, self))
        try:
            yield
        finally:
            _enclosing.set(self._enclosing)

    @asynccontextmanager
    async def opened(self, context: Context) -> AsyncIterator[None]:
        in_thread, entries, report = anyio.to_thread.run_sync, self._entries, context.report
        _enclosing.set((*self._enclosing, self))
        try:
            with closing(store := self._new_store()):
                await self._claim(store, context)
                is_old = keeps_first_plans(self._folder)
                if not is_old:
                    os.close(os.open(os.path.join(self._folder, _PLANS_2), os.O_CREAT, 0o600))
                await in_thread(entries.load, store)
                async with self._calls(context, is_old and bool(entries.stored)) as prune_calls:
                    yield
                    if (
                        self._prune
                        and report.done
                        and not (report.pending or context.was_cut or report.failed)
                    ):
                        entries.drop_unseen()
                        await prune_calls()
                await in_thread(store.change, entries.superseded, [])
        finally:
            self.has_ended = True

    def _fingerprints(self) -> dict[int, Fingerprint]:
        return dict(zip(self._functions, fingerprints([*self._functions.values()]), strict=True))

    def _note_state(self, store: CallStore, ledgers: dict[Call, StepLedger]) -> None:
        """What the job itself has changed, such as a cache, is no setting of its steps."""
        if not any(self._may_be_state[id(step)] for step in ledgers):
            return
        now = self._fingerprints()
        for step, ledger in ledgers.items():
            changed = differences(self._digests[id(step)], now[id(step)].digests)
            if state := self._may_be_state[id(step)].intersection(changed):
                store.replace_digests(ledger.number, dict.fromkeys(state, STATE))

    def _new_store(self) -> Store:
        for other in self._enclosing:
            if not other.has_ended and os.path.realpath(other._folder) == os.path.realpath(
                self._folder
            ):
                raise JobError(
                    f"this job and the one that it reads from, or runs in, share {self._folder}, "
                    "so each would wait for the other. Make them one flow, or use two folders"
                )
        try:
            return Store(self._folder)
        except OSError as error:
            raise JobError(f"cannot use the checkpoint folder: {describe(error)}") from error

    async def _claim(self, store: Store, context: Context) -> None:
        if store.try_to_claim():
            return
        log.info("waiting for another run that uses %r", self._folder)
        context.report.status = "waiting for another run's checkpoint"
        while not store.try_to_claim():
            if anyio.current_time() > context.deadline:
                raise JobError(f"another run was still using {self._folder} at the deadline")
            await anyio.sleep(0.05)
        context.report.status = ""

    @asynccontextmanager
    async def _calls(
        self, context: Context, has_old_entries: bool
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Give each stored step its ledger. The block gets the function that prunes them."""
        store = CallStore(self._folder, self._prune)
        ledgers: dict[Call, StepLedger] = {}

        async def prune() -> None:
            store.finish()
            unasked = [ledger for _, j in self._journals if j.has_replayed for ledger in j.ledgers]
            used, whole = (
                [ledger.number for ledger in each] for each in (ledgers.values(), unasked)
            )
            await anyio.to_thread.run_sync(store.prune, used, whole)

        try:
            if self._has_own_code or self._prune:
                await anyio.to_thread.run_sync(store.open)
                ledgers = self._ledgers(store, context, has_old_entries)
            yield prune
        finally:
            try:
                store.finish()
                self._note_state(store, ledgers)
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(store.close)

    def _ledgers(
        self, store: CallStore, context: Context, has_old_entries: bool
    ) -> dict[Call, StepLedger]:
        digests = {step: self._digests[id(step)] for step in self._stored_steps}
        slots = find_slots(store, digests, self._version, self._on_change, has_old_entries)
        ledgers = {
            step: StepLedger(store, step, slots[step], self._entries.classes, self._entries.claims)
            for step in slots
        }
        for step, ledger in ledgers.items():
            context.running_step(step).ledger = ledger
        for branch, journal in self._journals:
            journal.ledgers = [
                ledgers[s] for s in branch.steps if isinstance(s, Call) and s in ledgers
            ]
            for ledger in journal.ledgers:
                ledger.is_covered = journal.stores
            # Output is known by the code behind it, and a coroutine's code by where its calls are.
            own = [
                ledgers[s].number if isinstance(s, Await) else self._digests.get(id(s))
                for s in branch.steps
            ]
            code = blake2b(
                ascii([sorted(d.items()) if isinstance(d, dict) else d for d in own]).encode()
            ).digest()
            if any(own) and store.first_code_of(journal.recipe, code) != code:
                journal.recipe += code
        return ledgers
