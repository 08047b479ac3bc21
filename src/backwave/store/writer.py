"""Enqueues without `tx`, in shared commits.

Nothing is sent again after a lost connection: it may have committed.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from operator import attrgetter

from backwave.core.enqueues import JobGroup
from backwave.core.errors import StoreUnavailable
from backwave.core.instants import SECOND
from backwave.store.contract import KeyBusy, Producing
from backwave.store.forks import reset_after_fork
from backwave.store.rows import Admitted, Batch
from backwave.store.shared_commits import SHARED_WEIGHT, SharedCommits, Ticket, spawn, wake

_THREAD = "backwave-enqueue"
_MOMENT = SECOND // 100
_KEY_PAUSE = 0.05
_SURELY_LONE = 3


class _PendingWrite(Ticket):
    """One caller's batch, which weighs as many jobs as it has, and its answer."""

    __slots__ = ("answer", "batch", "now")

    def __init__(self, now: int, batch: Batch, future: asyncio.Future[None] | None) -> None:
        Ticket.__init__(self, batch.size, future)
        self.now = now
        self.batch = batch
        self.answer: Admitted | BaseException

    @property
    def goes_alone(self) -> bool:
        batch = self.batch
        if batch.workflow is not None or batch.size >= SHARED_WEIGHT // 4:
            return True
        # Such a job may hold one key only for a moment, which no other caller must see.
        return any(run.options.unique_key and run.options.idempotency_key for run in batch.runs)

    def result(self) -> Admitted:
        if isinstance(self.answer, BaseException):
            raise self.answer
        return self.answer


class Writer:
    _is_on_loop: bool

    def __init__(self, backend: Callable[[], Producing], is_open: Callable[[], bool]) -> None:
        self._backend = backend
        self._is_open = is_open
        self._commits = SharedCommits(_THREAD, self._commit)
        self.close = self._commits.close
        self.after_fork()
        reset_after_fork(self)

    def write(self, now: int, batch: Batch) -> Admitted:
        ticket = _PendingWrite(now, batch, None)
        if ticket.goes_alone:
            self._commit([ticket])
        else:
            self._commits.send(ticket)
        ticket.wait()
        return ticket.result()

    async def awrite(self, now: int, batch: Batch) -> Admitted:
        # A lone caller saves waking a thread and being woken by it. It takes no turn, since a
        # loop that stalls would keep that. Callers who meet it share their commits as usual.
        if self._is_on_loop:
            self._lone_commits = 0
        elif self._lone_commits >= _SURELY_LONE and batch.size == 1 and self._is_open():
            self._is_on_loop = True
            try:
                if admitted := await self._backend().try_enqueue(now, batch):
                    return admitted
            finally:
                self._is_on_loop = False
        future = asyncio.get_running_loop().create_future()
        ticket = _PendingWrite(now, batch, future)
        if ticket.goes_alone:
            spawn(lambda: self._commit([ticket]), _THREAD)
        else:
            self._commits.send_later(ticket)
        await future
        return ticket.result()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._held_up: list[_PendingWrite] = []
        self._retrying = False
        self._is_on_loop = False
        self._lone_commits = 0
        """How many in a row have worked, each for one caller."""

    def _commit(self, tickets: list[_PendingWrite]) -> None:
        now = max(ticket.now for ticket in tickets)  # Or a job that is due might send no hint.
        try:
            _share_out(tickets, self._backend().enqueue(now, _merged(tickets)))
            self._lone_commits = self._lone_commits + 1 if len(tickets) == 1 else 0
        except KeyBusy:
            self._hold_up([ticket for ticket in tickets if _has_key(ticket)] or tickets)
            keyless = [ticket for ticket in tickets if not _has_key(ticket)]
            if 0 < len(keyless) < len(tickets):
                self._commit(keyless)
            return
        except Exception as error:
            if len(tickets) > 1 and not isinstance(error, StoreUnavailable):
                for ticket in tickets:  # Nothing was written, and only one caller may be at fault.
                    self._commit([ticket])
                return
            for ticket in tickets:
                ticket.answer = error
        wake(tickets)

    def _hold_up(self, tickets: list[_PendingWrite]) -> None:
        with self._lock:
            self._held_up += tickets
            started, self._retrying = self._retrying, True
        if not started:
            spawn(self._retry_held_up, _THREAD)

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
