"""The results of steps, in commits that all of a worker's handlers share."""

import asyncio
from collections.abc import Callable

from backwave.core.errors import StoreUnavailable
from backwave.store.durable import Checkpointing, StepResult
from backwave.store.shared_commits import SHARED_WEIGHT, SharedCommits, Ticket, wake

_CHARACTERS_PER_WEIGHT = 4_096


class _PendingSave(Ticket):
    __slots__ = ("answer", "now", "step")

    def __init__(self, now: int, step: StepResult, future: asyncio.Future[None] | None) -> None:
        weight = 1 + len(step.value) // _CHARACTERS_PER_WEIGHT
        Ticket.__init__(self, min(weight, SHARED_WEIGHT), future)
        self.now = now
        self.step = step
        self.answer: bool | Exception = True

    def result(self) -> bool:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class Saver:
    """Both ways to save return False if the fence refused the step."""

    def __init__(self, backend: Callable[[], Checkpointing]) -> None:
        self._backend = backend
        self._commits = SharedCommits("backwave-checkpoints", self._commit)
        self.close = self._commits.close

    def save(self, now: int, step: StepResult) -> bool:
        ticket = _PendingSave(now, step, None)
        self._commits.send(ticket)
        ticket.wait()
        return ticket.result()

    async def asave(self, now: int, step: StepResult) -> bool:
        future = asyncio.get_running_loop().create_future()
        ticket = _PendingSave(now, step, future)
        self._commits.send_later(ticket)
        await future
        return ticket.result()

    def _commit(self, tickets: list[_PendingSave]) -> None:
        try:
            steps = [ticket.step for ticket in tickets]
            for position in self._backend().save_checkpoints(tickets[-1].now, steps):
                tickets[position].answer = False
        except Exception as error:
            if len(tickets) > 1 and not isinstance(error, StoreUnavailable):
                for ticket in tickets:  # Nothing was written, and only one caller may be at fault.
                    self._commit([ticket])
                return
            for ticket in tickets:
                ticket.answer = error
        wake(tickets)
