"""Why a job is not running."""

from collections.abc import Iterator

from backwave.core.instants import as_datetime, as_timedelta
from backwave.core.phrases import counted, instant, period
from backwave.core.states import JobState, Stage
from backwave.core.views import Obstacle, Reason
from backwave.monitor import showing, suspensions
from backwave.monitor.budgets import Budgets
from backwave.monitor.capacity import Capacity
from backwave.store.durable import END_OF_TIME
from backwave.store.reader import Reader
from backwave.store.reader_backlogs import Ahead, BacklogReader
from backwave.store.reader_rows import ClaimObstacles, JobRow, QueueSettings
from backwave.store.rows import EXPIRED

_PARENTS_NAMED = 5


def explain(reader: Reader, now: int, job: JobRow) -> list[Reason]:
    if job.state.is_final:
        if job.expires_at is None or job.state is not JobState.CANCELLED or job.error != EXPIRED:
            return []
        message = f"It expired at {_clock(job.expires_at)} while it waited, and was cancelled."
        return [Reason(Obstacle.EXPIRED, message)]
    if job.lease_expires is not None:
        if job.lease_expires > now:
            return []
        message = (
            f"Its lease expired at {_clock(job.lease_expires)}: worker {job.worker} died, froze or "
            "lost the database. Any live worker will put it back."
        )
        return [Reason(Obstacle.LEASE_EXPIRED, message)]
    if job.expires_at is None:
        return _of_waiting(reader, now, job)
    at = _clock(job.expires_at)
    if job.expires_at <= now:
        message = f"It expired at {at}, so it will not start. Any live worker will cancel it."
        return [Reason(Obstacle.EXPIRED, message)]
    reasons = _of_waiting(reader, now, job)
    may_be_woken = any(each.obstacle in (Obstacle.SIGNAL, Obstacle.CHILDREN) for each in reasons)
    may_start = may_be_woken or job.due_at < job.expires_at
    outlook = "unless it starts before then" if may_start else "before it is due"
    return [*reasons, Reason(Obstacle.EXPIRES, f"It expires at {at}, {outlook}.")]


class Circumstances:
    """The rules, workers and budgets as they stand at one instant."""

    def __init__(self, reader: Reader, now: int) -> None:
        self._reader = reader
        self._now = now
        self.rules = reader.rules()
        present = reader.workers(now)
        self.workers = [showing.worker(each, 0) for each in present]
        self.capacity = Capacity(reader, present)
        self.budgets = Budgets(reader, now, self.rules, self.workers)

    def rules_of(self, queue: str) -> QueueSettings:
        return self.rules.get(queue) or QueueSettings(queue)

    def obstacles(self, job: JobRow) -> list[Reason]:
        """Everything that holds a waiting job back, except the jobs ahead of it."""
        reader, now, rules = self._reader, self._now, self.rules_of(job.queue)
        around = reader.surroundings(now, job, rules)
        return [
            *_own(reader, now, job, around),
            *self.of_pause(job.queue),
            *_of_limits(job, rules, around),
            *_of_key_rate(reader.backlogs, now, job, rules),
            *self.budgets.reasons(job),
            *self.of_workers(job.queue, job.name),
            *self.capacity.of_release(job),
        ]

    def of_pause(self, queue: str) -> Iterator[Reason]:
        if self.rules_of(queue).paused:
            yield Reason(Obstacle.PAUSED, f"Queue {queue!r} is paused.")

    def of_workers(self, queue: str, name: str) -> Iterator[Reason]:
        serving = [each for each in self.workers if each.serves(queue)]
        if not serving:
            yield Reason(Obstacle.UNSERVED_QUEUE, f"No live worker serves queue {queue!r}.")
        if self.workers and not any(name in each.names for each in serving or self.workers):
            which = f" of queue {queue!r}" if serving else ""
            yield Reason(Obstacle.UNKNOWN_NAME, f"No live worker{which} knows the name {name!r}.")


def _of_waiting(reader: Reader, now: int, job: JobRow) -> list[Reason]:
    around = Circumstances(reader, now)
    if obstacles := around.obstacles(job):
        return obstacles
    children = around.capacity.of_children(job.queue, job.name)
    return [*children, *_in_line(reader.backlogs, now, job, around)] or [
        Reason(Obstacle.IN_LINE, "It is due, and runs as soon as a worker has a free slot.")
    ]


def _in_line(
    backlogs: BacklogReader, now: int, job: JobRow, around: Circumstances
) -> Iterator[Reason]:
    """A job that no worker knows delays no other, so it is not counted."""
    queue, fair = job.queue, around.rules_of(job.queue).fair
    names = list({name for each in around.workers if each.serves(queue) for name in each.names})
    rivals = backlogs.of_queue(queue, job.priority)
    rivals = [each for each in rivals if each.holds(job) or not around.budgets.is_spent_for(each)]
    above = [each for each in rivals if each.priority > job.priority]
    higher = backlogs.count(queue, above, (now + 1, 0), names, plain=job.priority < 0)
    if higher.jobs:
        message = (
            f"It is due, and waits behind {_many(higher)} with a priority above {job.priority}."
        )
        yield Reason(Obstacle.PRIORITY, message)

    level, place = [x for x in rivals if x.priority == job.priority], (job.due_at, job.id)
    if fair and job.limit_key is not None:
        ahead = Ahead.total([backlogs.count_of_key(x, job.limit_key, place, names) for x in level])
    else:
        ahead = backlogs.count(queue, level, place, names, plain=not job.priority, keyed=not fair)
    if fair:
        among = "with no key" if job.limit_key is None else f"of key {job.limit_key!r}"
        where = f"behind {_many(ahead)}" if ahead.jobs else "the first of those"
        message = f"Queue {queue!r} serves its limit keys in turn, and it is {where} {among}."
        yield Reason(Obstacle.FAIR_TURN, message)
    elif ahead.jobs and higher.jobs:
        yield Reason(Obstacle.IN_LINE, f"Then it waits behind {_many(ahead)} of its own priority.")
    elif ahead.jobs:
        yield Reason(Obstacle.IN_LINE, f"It is due, and waits its turn behind {_many(ahead)}.")


def _own(reader: Reader, now: int, job: JobRow, around: ClaimObstacles) -> Iterator[Reason]:
    if job.stage is Stage.AWAITING_PARENTS:
        yield _parents(job, reader.states(job.parents or ()))
    if job.due_at > now:
        yield from suspensions.reasons(reader, job) or [_not_due(reader.backlogs, job)]
    if around.order_head not in (None, job.id):
        message = f"It waits behind job {around.order_head}, for order key {job.order_key!r}."
        yield Reason(Obstacle.ORDER_KEY, message, (around.order_head,))
    if job.stage is Stage.LAST_CHANCE:
        message = (
            "Its last lease expired and it has one attempt left, so it waits for a worker that "
            "runs no other job whose lease expired."
        )
        yield Reason(Obstacle.LAST_CHANCE, message)


def _not_due(backlogs: BacklogReader, job: JobRow) -> Reason:
    if job.due_at == END_OF_TIME:
        return Reason(Obstacle.NOT_DUE, "It has no due time.")
    is_debounced, latest = backlogs.debounce(job)
    if not is_debounced:
        again = f" again, after attempt {job.attempt}," if job.attempt else ""
        return Reason(Obstacle.NOT_DUE, f"It is not due{again} until {_clock(job.due_at)}.")
    bound = "with no max_delay" if latest is None else f"to {_clock(latest)} at the latest"
    message = f"It is debounced until {_clock(job.due_at)}. A further enqueue moves that, {bound}."
    return Reason(Obstacle.DEBOUNCED, message)


def _parents(job: JobRow, states: dict[int, JobState]) -> Reason:
    unmet = sorted(
        parent
        for parent, state in states.items()
        if not (state.is_final if job.despite_parents else state is JobState.SUCCEEDED)
    )
    if not unmet:
        return Reason(Obstacle.PARENTS, "Its parents have finished, and no worker has noticed yet.")
    named = ", ".join(f"job {parent} ({states[parent]})" for parent in unmet[:_PARENTS_NAMED])
    more = f" and {len(unmet) - _PARENTS_NAMED:,} more" if len(unmet) > _PARENTS_NAMED else ""
    parents = "parent" if len(unmet) == 1 else "parents"
    return Reason(Obstacle.PARENTS, f"It waits for its {parents}: {named}{more}.", tuple(unmet))


def _of_limits(job: JobRow, rules: QueueSettings, around: ClaimObstacles) -> Iterator[Reason]:
    queue = f"Queue {job.queue!r}"
    if rules.job_limit and around.running >= rules.job_limit:
        yield Reason(
            Obstacle.LIMIT, f"{queue} is at its limit of {_jobs(rules.job_limit)} at once."
        )
    if rules.key_limit and around.running_with_key >= rules.key_limit:
        message = f"Key {job.limit_key!r} is at its limit of {_jobs(rules.key_limit)} at once."
        yield Reason(Obstacle.KEY_LIMIT, message)
    if rules.rate and rules.rate_per and around.first_start and around.started >= rules.rate:
        rate = f"{_jobs(rules.rate)} per {period(as_timedelta(rules.rate_per))}"
        until = _clock(around.first_start + rules.rate_per)
        message = f"{queue} has used its rate of {rate}, until {until}."
        yield Reason(Obstacle.RATE, message)


def _of_key_rate(
    backlogs: BacklogReader, now: int, job: JobRow, rules: QueueSettings
) -> Iterator[Reason]:
    if not (job.limit_key and rules.key_rate and rules.key_rate_per):
        return
    if at := backlogs.frees_at(
        now, job.queue, job.limit_key, rules.key_rate_per, rules.key_rate - 1
    ):
        rate = f"{_jobs(rules.key_rate)} per {period(as_timedelta(rules.key_rate_per))}"
        message = f"Key {job.limit_key!r} has used its rate of {rate}, until {_clock(at)}."
        yield Reason(Obstacle.KEY_RATE, message)


def _jobs(count: int) -> str:
    return counted(count, "job")


def _many(ahead: Ahead) -> str:
    return f"{'at least ' * ahead.is_partial}{_jobs(ahead.jobs)}"


def _clock(at: int) -> str:
    return instant(as_datetime(at))
