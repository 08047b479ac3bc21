"""The store that an app uses while a harness is open."""

from collections.abc import Callable
from typing import Any

from backwave.core.attempts import HeldLease, Outcome
from backwave.core.states import JobState
from backwave.jobs.store_source import StoreSource
from backwave.sqlite import SQLiteStore
from backwave.store.base import (
    Store,
    has_ambient_transactions,
    is_in_own_transaction,
    on_waiting_thread,
)
from backwave.store.engine import Engine
from backwave.store.outcome_groups import encode_output
from backwave.store.rows import Admitted, Batch, OutcomeGroup
from backwave.store.scripts import T


class StandIn(StoreSource):
    """Gives the harness's store in place of the app's, which `app.close()` still closes."""

    def __init__(self, store: Store, replaced: StoreSource, admit: Callable[[], None]) -> None:
        """`admit` is called at each use of the store, and may raise."""
        super().__init__(lambda: store)
        self.replaced = replaced
        self._store = store
        self._admit = admit

    def build(self) -> Store:
        self._admit()
        return self._store

    def close(self) -> None:
        self.replaced.close()


def real_source(source: StoreSource) -> StoreSource:
    """The app's own, however many harnesses are open."""
    while isinstance(source, StandIn):
        source = source.replaced
    return source


class MemoryStore(SQLiteStore):
    """A store in memory that takes any `tx=`, and ignores it."""

    def __init__(self, real: Store | None, *, joins_as_real: bool) -> None:
        """With `joins_as_real`, an `atomic()` block on `real` still chooses this shard."""
        options: Any = {"bounds": real.bounds, "history": real.history} if real else {}
        super().__init__(":memory:", **options)
        self._engine = _IgnoringTransactions(self._engine)
        self._real = real
        self._has_ambient_transactions = bool(
            joins_as_real and real and has_ambient_transactions(real)
        )

    def _is_in_own_transaction(self) -> bool:
        return self._real is not None and is_in_own_transaction(self._real)

    async def _on_waiting_thread(self, work: Callable[[], T]) -> T | None:
        if self._real is None or not self._has_ambient_transactions:
            return None
        return await on_waiting_thread(self._real, work)


class _IgnoringTransactions(Engine):
    """An enqueue commits at once. `complete_in` sets the output, should the attempt succeed."""

    def __init__(self, plain: Engine) -> None:
        super().__init__(plain.raw_backend, plain.auto_migrate, plain.bounds, plain.history)
        self._outputs: dict[HeldLease, str | None] = {}

    def enlist(self, now: int, batch: Batch, tx: object) -> Admitted:
        return self.writer.write(now, batch)

    async def aenlist(self, now: int, batch: Batch, tx: object) -> Admitted:
        return await self.writer.awrite(now, batch)

    def joined(self, tx: object) -> None:
        return None

    def complete(self, now: int, worker: str, lease: HeldLease, output: object, tx: object) -> None:
        self._outputs[lease] = encode_output(lease.id, output, self.bounds)

    async def acomplete(
        self, now: int, worker: str, lease: HeldLease, output: object, tx: object
    ) -> None:
        self.complete(now, worker, lease, output, tx)

    def encode_result(self, lease: HeldLease, result: object) -> str | None:
        return None if lease in self._outputs else super().encode_result(lease, result)

    def grouped(self, outcomes: list[Outcome]) -> list[OutcomeGroup]:
        for outcome in outcomes:
            output = self._outputs.pop(outcome.lease, outcome.output)
            if outcome.state is JobState.SUCCEEDED:
                outcome.output = output
        return super().grouped(outcomes)
