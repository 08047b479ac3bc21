"""Why a queue's jobs are not running: the reasons that `why` gives for one job of each kind."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from backwave.core.instants import optional_datetime
from backwave.core.phrases import counted
from backwave.core.states import Stage
from backwave.core.views import Hold, Obstacle, Reason
from backwave.monitor.reasons import Circumstances
from backwave.store.reader import Reader
from backwave.store.reader_rows import Cohort

_SETTINGS_AND_ORDER = {
    Obstacle.ORDER_KEY,
    Obstacle.LIMIT,
    Obstacle.KEY_LIMIT,
    Obstacle.RATE,
    Obstacle.KEY_RATE,
    Obstacle.BUDGET,
    Obstacle.BUDGET_RESERVED,
    Obstacle.OVER_BUDGET,
    Obstacle.LAST_CHANCE,
    Obstacle.OLD_WORKERS,
}
_MAX_EXAMPLES = 8


class Survey:
    """The unfinished jobs, which may have been counted earlier, against the rules and workers."""

    def __init__(self, reader: Reader, now: int, cohorts: Iterable[Cohort]) -> None:
        self._reader = reader
        self.around = Circumstances(reader, now)

        self._cohorts: dict[str, list[Cohort]] = defaultdict(list)
        for cohort in sorted(cohorts, key=lambda each: (each.first_due_at, each.name)):
            self._cohorts[cohort.queue].append(cohort)

    def holds(self, queue: str | None = None) -> list[Hold]:
        names = sorted({*self._cohorts, *self.around.rules}) if queue is None else [queue]
        return [hold for name in names for hold in (*self.stoppages(name), *self.delays(name))]

    def stoppages(self, queue: str) -> list[Hold]:
        """What keeps jobs from starting until someone acts. This reads nothing."""
        cohorts = self._cohorts[queue]
        waiting = [each for each in cohorts if each.stage is not Stage.LEASED]
        held: dict[tuple[Reason, str | None], list[Cohort]] = defaultdict(list)
        for cohort in cohorts:
            for reason in self.around.of_workers(queue, cohort.name):
                is_of_name = reason.obstacle is Obstacle.UNKNOWN_NAME
                if not (is_of_name and cohort.stage is Stage.LEASED):
                    held[reason, cohort.name if is_of_name else None].append(cohort)
        held |= {(reason, None): waiting for reason in self.around.of_pause(queue)}
        found = [_hold(queue, reason, own, name) for (reason, name), own in held.items()]
        return [*found, *self._expired_leases(queue)]

    def runnable(self, queue: str) -> list[Cohort]:
        """The due jobs that a live worker knows and serves, longest wait first."""
        due = filter(_is_due, self._cohorts[queue])
        return [each for each in due if not any(self.around.of_workers(queue, each.name))]

    def delays(self, queue: str) -> list[Hold]:
        """What holds the runnable jobs for now. This costs a few reads."""
        runnable = self.runnable(queue)
        examples = {(each.stage, each.budgets): each.first_id for each in reversed(runnable)}
        found: dict[Obstacle, Hold] = {}
        ids = [*filter(None, examples.values())][:_MAX_EXAMPLES]
        for job in reversed(self._reader.jobs(ids) if ids else []):
            if job.state.is_final or job.worker is not None:
                continue
            for reason in self.around.obstacles(job):
                if reason.obstacle in _SETTINGS_AND_ORDER and reason.obstacle not in found:
                    message = re.sub(r"^It\b", f"Job {job.id}", reason.message)
                    message = re.sub(r"^Its\b", f"Job {job.id}'s", message)
                    found[reason.obstacle] = Hold(
                        queue=queue,
                        obstacle=reason.obstacle,
                        message=message,
                        job_ids=(job.id, *reason.job_ids),
                    )
        return [*found.values(), *self._full_workers(queue, runnable)]

    def _expired_leases(self, queue: str) -> Iterator[Hold]:
        lapsed = [each for each in self._cohorts[queue] if each.stage is Stage.LEASED and each.due]
        if jobs := sum(each.due for each in lapsed):
            yield Hold(
                queue=queue,
                obstacle=Obstacle.LEASE_EXPIRED,
                message=(
                    f"{counted(jobs, 'lease')} expired in queue {queue!r}: a worker died, froze or "
                    f"lost the database. Any live worker will put the job{'s' * (jobs > 1)} back."
                ),
                jobs=jobs,
                job_ids=(min(each.first_id or 0 for each in lapsed),),
            )

    def _full_workers(self, queue: str, runnable: list[Cohort]) -> list[Hold]:
        capacity, names = self.around.capacity, dict.fromkeys(each.name for each in runnable)
        children = (reason for name in names for reason in capacity.of_children(queue, name))
        reasons = [*capacity.of_slots(queue, names)] or islice(children, 1)
        return [Hold(queue=queue, obstacle=x.obstacle, message=x.message) for x in reasons]


def _is_due(cohort: Cohort) -> bool:
    return cohort.due > 0 and cohort.stage not in (Stage.LEASED, Stage.AWAITING_PARENTS)


def _hold(queue: str, reason: Reason, cohorts: list[Cohort], name: str | None) -> Hold:
    due = [*filter(_is_due, cohorts)]
    return Hold(
        queue=queue,
        obstacle=reason.obstacle,
        message=reason.message,
        name=name,
        jobs=sum(each.jobs for each in cohorts),
        due=sum(each.due for each in due),
        oldest_due_at=optional_datetime(min((each.first_due_at for each in due), default=None)),
    )
