"""A backend that is verified on first use, and the calls that apply the store's options to it."""

import asyncio
import threading
from collections.abc import Callable, Sequence

from backwave.core.attempts import HeldLease, Outcome
from backwave.core.errors import BackwaveError, StaleLease, UnsupportedTransaction
from backwave.core.records import Reported, Subscription
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.store.contract import Backend
from backwave.store.forks import reset_after_fork
from backwave.store.handles import arun_enlisted, run_enlisted
from backwave.store.outcome_groups import encode_output, outcome_groups
from backwave.store.rows import Admitted, Batch, Note, OutcomeGroup
from backwave.store.saver import Saver
from backwave.store.scripts import Script, T
from backwave.store.writer import Writer

before_open: list[Callable[[], None]] = []
"""Each may refuse the first use of any store in this process, by raising."""


class Engine:
    def __init__(
        self, backend: Backend, auto_migrate: bool, bounds: Bounds, history: HistoryPolicy
    ) -> None:
        self.raw_backend = backend
        self.auto_migrate = auto_migrate
        self.bounds = bounds
        self.history = history
        self.can_enlist = backend.can_enlist
        self.is_open = False
        self.unsubscribed: list[Subscription] = []
        self.writer = Writer(lambda: self.backend, lambda: self.is_open)
        self.saver = Saver(lambda: self.backend)
        self._verified = False
        self._subscriptions: set[Subscription] = set()
        self._lock = threading.Lock()
        reset_after_fork(self)

    @property
    def backend(self) -> Backend:
        if not self.is_open:
            self.open()
        return self.raw_backend

    @property
    def records_detail(self) -> bool:
        return self.history is HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL

    def open(self) -> None:
        for check in before_open:
            check()
        # With no lock held, callers who meet an outage fail side by side, not one after another.
        if not self._verified:
            self.raw_backend.open(self.auto_migrate)
            self._verified = True
        if sent := self.unsubscribed:
            self.raw_backend.subscribe(sent)
        with self._lock:
            self.unsubscribed = [each for each in self.unsubscribed if each not in sent]
            self.is_open = not self.unsubscribed

    def subscribe(self, subscriptions: Sequence[Subscription]) -> None:
        """Have these stored before the next call, so that they see what that call does."""
        with self._lock:
            if new := [each for each in subscriptions if each not in self._subscriptions]:
                self._subscriptions.update(new)
                self.unsubscribed = [*self.unsubscribed, *new]
                self.is_open = False

    # On a caller's transaction

    def enlist(self, now: int, batch: Batch, tx: object) -> Admitted:
        self._check_can_enlist()
        backend = self.raw_backend
        if not (self.is_open or backend.enlists_unopened):
            self.open()
        return run_enlisted(backend.enlist(now, batch, self.unsubscribed), tx, backend.dialect)

    async def aenlist(self, now: int, batch: Batch, tx: object) -> Admitted:
        self._check_can_enlist()
        backend = self.raw_backend
        if not (self.is_open or backend.enlists_unopened):
            await asyncio.to_thread(self.open)
        script = backend.enlist(now, batch, self.unsubscribed)
        return await arun_enlisted(script, tx, backend.dialect)

    def joined(self, tx: object) -> object | None:
        """`tx`, unless this store writes by itself what it is asked to write there."""
        self._check_can_enlist()
        return tx

    def run_on(self, tx: object, script: Script[T]) -> T:
        if not (self.is_open or self.raw_backend.enlists_unopened):
            self.open()
        return run_enlisted(script, tx, self.raw_backend.dialect)

    async def arun_on(self, tx: object, script: Script[T]) -> T:
        if not (self.is_open or self.raw_backend.enlists_unopened):
            await asyncio.to_thread(self.open)
        return await arun_enlisted(script, tx, self.raw_backend.dialect)

    def complete(self, now: int, worker: str, lease: HeldLease, output: object, tx: object) -> None:
        script = self.completion(now, worker, lease, output)
        run_enlisted(script, tx, self.backend.dialect)

    async def acomplete(
        self, now: int, worker: str, lease: HeldLease, output: object, tx: object
    ) -> None:
        script = self.completion(now, worker, lease, output)
        await arun_enlisted(script, tx, self.backend.dialect)

    def completion(self, now: int, worker: str, lease: HeldLease, output: object) -> Script[None]:
        """The statements of `complete_in`. They raise `StaleLease` if the fence stops them."""
        note = Note(output=encode_output(lease.id, output, self.bounds), progress=lease.progress)
        self._check_can_enlist()
        return self._complete(now, worker, lease, note)

    def _complete(self, now: int, worker: str, lease: HeldLease, note: Note) -> Script[None]:
        # Set first: from the write on, a heartbeat may find the job gone, which is no lost lease.
        before, lease.completing, lease.enlisted = lease.completing, True, True
        script = self.backend.complete(now, worker, lease.id, lease.attempt, note)
        try:
            if not (yield from script):
                raise StaleLease(
                    f"Attempt {lease.attempt} at job {lease.id} no longer holds its lease, so it "
                    "cannot complete: roll back, as another attempt does the work."
                )
        except BackwaveError:
            lease.completing = before
            raise

    def _check_can_enlist(self) -> None:
        if not self.can_enlist:
            raise UnsupportedTransaction(
                "A store in memory cannot share your transaction: "
                "use a SQLite file, which takes a sqlite3 Connection, or leave out `tx=`."
            )

    # Outcomes

    def encode_result(self, lease: HeldLease, result: object) -> str | None:
        """The output to store for what a handler returned: none, after `complete_in`."""
        return None if lease.completing else encode_output(lease.id, result, self.bounds)

    def grouped(self, outcomes: list[Outcome]) -> list[OutcomeGroup]:
        return outcome_groups(outcomes, self.bounds, self.records_detail)

    def report(self, now: int, worker: str, outcomes: list[Outcome]) -> Reported:
        return self.backend.report(now, worker, self.grouped(outcomes))

    def close(self) -> None:
        self.writer.close()
        self.saver.close()
        self.raw_backend.close()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
