"""The handlers of a worker that has children."""

from collections.abc import Callable

from backwave.core import messages as m
from backwave.core.attempts import HeldLease
from backwave.jobs.current import CurrentJob
from backwave.worker.handlers import Handlers
from backwave.worker.isolation.children import Children
from backwave.worker.isolation.endings import Assignment
from backwave.worker.plan import Plan


class IsolatingHandlers(Handlers):
    def __init__(self, plan: Plan, feed: Callable[[m.Event], None], children: Children) -> None:
        super().__init__(plan, feed)
        self._plan = plan
        self._children = children

    def start(self, leases: list[HeldLease]) -> None:
        isolated, others = self._split(leases)
        app_context, worker = self._plan.app_context, self._plan.claimer.worker
        jobs = [(x, CurrentJob(x, app_context.holding(x), worker)) for x in isolated]
        self._children.start(
            [Assignment(x, self._jobs[x.name], job, self._feed) for x, job in jobs]
        )
        super().start(others)

    def interrupt(self, leases: list[HeldLease]) -> None:
        isolated, others = self._split(leases)
        self._children.interrupt(isolated)
        super().interrupt(others)

    def given_up(self, leases: list[HeldLease]) -> m.Ended:
        self._children.kill(self._split(leases)[0])
        return super().given_up(leases)

    def _split(self, leases: list[HeldLease]) -> tuple[list[HeldLease], list[HeldLease]]:
        names = self._plan.isolated
        return [x for x in leases if x.name in names], [x for x in leases if x.name not in names]
