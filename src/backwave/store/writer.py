"""Enqueues without `tx`. Callers who arrive while a commit is under way share the next one.

It belongs to no event loop. Nothing is sent again after a lost connection: it may have committed.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from operator import attrgetter

from backwave.core.enqueues import JobGroup
from backwave.core.errors import StoreUnavailable
from backwave.core.instants import SECOND
from backwave.store.contract import KeyBusy, Producing
from backwave.store.forks import reset_after_fork
from backwave.store.rows import Admitted, Batch

SHARED_JOBS = 1_000
"""The most jobs in a shared commit. A call of a quarter as many gets a commit of its own."""

_IDLE_SECONDS = 5.0
_MOMENT = SECOND // 100
_KEY_PAUSE = 0.05


class _PendingWrite:
    """One caller's batch, and where its answer goes."""

    __slots__ = ("answer", "batch", "done", "future", "now")

    def __init__(self, now: int, batch: Batch, future: asyncio.Future[None] | None) -> None:
        self.now = now
        self.batch = batch
        self.future = future
        self.answer: Admitted | BaseException
        if future is None:
            self.done = threading.Lock()
            self.done.acquire()

    @property
    def goes_alone(self) -> bool:
        batch = self.batch
        if batch.workflow is not None or batch.size >= SHARED_JOBS // 4:
            return True
        # Such a job may hold one key only for a moment, which no other caller must see.
        return any(run.options.unique_key and run.options.idempotency_key for run in batch.runs)

    def result(self) -> Admitted:
        if isinstance(self.answer, BaseException):
            raise self.answer
        return self.answer


class Writer:
    def __init__(self, backend: Callable[[], Producing]) -> None:
        self._backend = backend
        self.after_fork()
        reset_after_fork(self)

    def write(self, now: int, batch: Batch) -> Admitted:
        ticket = _PendingWrite(now, batch, None)
        if ticket.goes_alone:
            self._commit([ticket])
        elif self._take_turn(ticket):
            try:
                self._commit([ticket])  # With nobody to share with, no thread needs waking.
            finally:
                self._end_turn()
        ticket.done.acquire()
        return ticket.result()

    async def awrite(self, now: int, batch: Batch) -> Admitted:
        future = asyncio.get_running_loop().create_future()
        ticket = _PendingWrite(now, batch, future)
        if ticket.goes_alone:
            _spawn(lambda: self._commit([ticket]))
        else:
            with self._lock:
                self._waiting.append(ticket)
                lacks_thread = not self._writing and self._hand_over()
            if lacks_thread:
                self._start_thread()
        await future
        return ticket.result()

    def close(self) -> None:
        """Let a commit that is under way finish before the connections go."""
        while self._writing:
            time.sleep(0.001)

    def after_fork(self) -> None:
        # This may be made before gevent patches the process. Held across a wait, even that for a
        # thread's start, it would then stop every greenlet.
        self._lock = threading.Lock()
        self._waiting: list[_PendingWrite] = []
        self._writing = False
        self._has_thread = False
        self._wake: threading.Lock
        self._held_up: list[_PendingWrite] = []
        self._retrying = False

    def _take_turn(self, ticket: _PendingWrite) -> bool:
        with self._lock:
            if self._writing:
                self._waiting.append(ticket)
                return False
            self._writing = True
            return True

    def _end_turn(self) -> None:
        with self._lock:
            self._writing = False
            if not (self._waiting and self._hand_over()):
                return
        self._start_thread()

    def _hand_over(self) -> bool:
        """Give the turn to the writer's thread, and say if it needs starting. The lock is held."""
        self._writing = True
        if self._has_thread:
            self._wake.release()
            return False
        self._has_thread = True
        self._wake = threading.Lock()  # Made with its thread, so that it is of the same kind.
        return True

    def _start_thread(self) -> None:
        try:
            _spawn(self._serve)
        except RuntimeError:  # The system has no thread to spare, so the next caller tries again.
            with self._lock:
                self._has_thread = self._writing = False
            raise

    def _serve(self) -> None:
        while True:
            if self._wake.acquire(timeout=_IDLE_SECONDS):
                while tickets := self._next_tickets():
                    self._commit(tickets)
                continue
            with self._lock:
                if self._wake.locked():
                    self._has_thread = False
                    return

    def _next_tickets(self) -> list[_PendingWrite]:
        with self._lock:
            jobs = taken = 0
            for ticket in self._waiting:
                jobs += ticket.batch.size
                if jobs > SHARED_JOBS:
                    break
                taken += 1
            tickets = self._waiting[:taken]
            del self._waiting[:taken]
            self._writing = bool(tickets)
            return tickets

    def _commit(self, tickets: list[_PendingWrite]) -> None:
        now = max(ticket.now for ticket in tickets)  # Or a job that is due might send no hint.
        try:
            _share_out(tickets, self._backend().enqueue(now, _merged(tickets)))
        except KeyBusy:
            self._hold_up([ticket for ticket in tickets if _has_key(ticket)] or tickets)
            keyless = [ticket for ticket in tickets if not _has_key(ticket)]
            if 0 < len(keyless) < len(tickets):
                self._commit(keyless)
            return
        except Exception as error:
            if len(tickets) > 1 and not isinstance(error, StoreUnavailable):
                for ticket in tickets:  # Nothing was written, and the fault may be one caller's.
                    self._commit([ticket])
                return
            for ticket in tickets:
                ticket.answer = error
        _answer(tickets)

    def _hold_up(self, tickets: list[_PendingWrite]) -> None:
        with self._lock:
            self._held_up += tickets
            started, self._retrying = self._retrying, True
        if not started:
            _spawn(self._retry_held_up)

    def _retry_held_up(self) -> None:
        """Try each in turn, so that any number of callers wait for keys on one connection."""
        while True:
            with self._lock:
                tickets, self._held_up = self._held_up, []
                if not tickets:
                    self._retrying = False
                    return
            busy: set[Hashable] = set()
            for ticket in tickets:
                if (keys := _keys(ticket)) in busy:
                    self._hold_up([ticket])
                    continue
                self._commit([ticket])
                if not hasattr(ticket, "answer"):
                    busy.add(keys)
            if self._held_up:
                time.sleep(_KEY_PAUSE)


def _spawn(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="backwave-enqueue", daemon=True).start()


def _has_key(ticket: _PendingWrite) -> bool:
    return any(run.options.keyed for run in ticket.batch.runs)


def _keys(ticket: _PendingWrite) -> Hashable:
    options = (run.options for run in ticket.batch.runs)
    return ticket.batch.workflow, *(
        (o.name, o.idempotency_key, o.unique_key, o.debounce_key) for o in options
    )


def _merged(tickets: list[_PendingWrite]) -> Batch:
    if len(tickets) == 1:
        return tickets[0].batch
    runs = [run for ticket in tickets for run in ticket.batch.runs]
    return Batch(_as_one(runs) or runs, sum(ticket.batch.size for ticket in tickets))


def _as_one(runs: list[JobGroup]) -> list[JobGroup] | None:
    """Calls that differ only by a moment take the latest one's instant, and cost far less."""
    options, origin = runs[0].options, max((run.origin for run in runs), key=attrgetter("at"))
    if options.is_plain and all(
        run.options == options
        and run.origin.at > origin.at - _MOMENT
        and run.origin.context == origin.context
        and run.origin.trace == origin.trace
        for run in runs
    ):
        return [JobGroup(options, origin, [payload for run in runs for payload in run.payloads])]
    return None


def _share_out(tickets: list[_PendingWrite], admitted: Admitted) -> None:
    if len(tickets) == 1:
        tickets[0].answer = admitted
        return
    ids, verdicts, end = admitted.ids, admitted.verdicts, 0
    for ticket in tickets:
        start, end = end, end + ticket.batch.size
        ticket.answer = Admitted(ids[start:end], verdicts and verdicts[start:end])


def _answer(tickets: list[_PendingWrite]) -> None:
    by_loop = defaultdict(list)
    for ticket in tickets:
        if ticket.future is None:
            ticket.done.release()
        else:
            by_loop[ticket.future.get_loop()].append(ticket.future)
    for loop, futures in by_loop.items():
        try:
            loop.call_soon_threadsafe(_resolve, futures)
        except RuntimeError:
            pass  # The loop has closed, so nobody waits.


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
