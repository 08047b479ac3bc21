"""Why a job is not running."""

from collections.abc import Iterator

from backwave.core.instants import as_datetime, as_timedelta
from backwave.core.phrases import counted, instant, period
from backwave.core.states import JobState, Stage
from backwave.core.views import Obstacle, Reason
from backwave.store.reader import MAX_AHEAD, Reader
from backwave.store.reader_rows import ClaimObstacles, JobRow, QueueSettings
from backwave.store.rows import Presence

_PARENTS_NAMED = 5


def explain(reader: Reader, now: int, job: JobRow, rules: QueueSettings) -> list[Reason]:
    if job.state.is_final:
        return []
    if job.lease_expires is not None:
        if job.lease_expires > now:
            return []
        message = (
            f"Its lease expired at {_clock(job.lease_expires)}: worker {job.worker} died, froze or "
            "lost the database. Any live worker will put it back."
        )
        return [Reason(Obstacle.LEASE_EXPIRED, message)]

    around = reader.surroundings(now, job, rules)
    reasons = [
        *_own(reader, now, job, around),
        *_of_queue(job, rules, around),
        *_of_workers(job, reader.workers(now)),
    ]
    if reasons:
        return reasons
    if not around.ahead:
        return [
            Reason(Obstacle.IN_LINE, "It is due, and runs as soon as a worker has a free slot.")
        ]
    ahead = f"{'at least ' * (around.ahead == MAX_AHEAD)}{_jobs(around.ahead)}"
    return [Reason(Obstacle.IN_LINE, f"It is due, and waits its turn behind {ahead}.")]


def _own(reader: Reader, now: int, job: JobRow, around: ClaimObstacles) -> Iterator[Reason]:
    if job.stage is Stage.AWAITING_PARENTS:
        yield _parents(job, reader.states(job.parents or ()))
    if job.due_at > now:
        again = f" again, after attempt {job.attempt}," if job.attempt else ""
        yield Reason(Obstacle.NOT_DUE, f"It is not due{again} until {_clock(job.due_at)}.")
    if around.order_head not in (None, job.id):
        message = f"It waits behind job {around.order_head}, for order key {job.order_key!r}."
        yield Reason(Obstacle.ORDER_KEY, message, (around.order_head,))
    if job.stage is Stage.LAST_CHANCE:
        message = (
            "Its last lease expired and it has one attempt left, so it waits for a worker that "
            "runs no other job whose lease expired."
        )
        yield Reason(Obstacle.LAST_CHANCE, message)


def _parents(job: JobRow, states: dict[int, JobState]) -> Reason:
    unmet = sorted(
        parent
        for parent, state in states.items()
        if not (state.is_final if job.despite_parents else state is JobState.SUCCEEDED)
    )
    if not unmet:
        return Reason(
            Obstacle.PARENTS, "Its parents have finished, and a worker has yet to see that."
        )
    named = ", ".join(f"job {parent} ({states[parent]})" for parent in unmet[:_PARENTS_NAMED])
    more = f" and {len(unmet) - _PARENTS_NAMED:,} more" if len(unmet) > _PARENTS_NAMED else ""
    parents = "parent" if len(unmet) == 1 else "parents"
    return Reason(Obstacle.PARENTS, f"It waits for its {parents}: {named}{more}.", tuple(unmet))


def _of_queue(job: JobRow, rules: QueueSettings, around: ClaimObstacles) -> Iterator[Reason]:
    queue = f"Queue {job.queue!r}"
    if rules.paused:
        yield Reason(Obstacle.PAUSED, f"{queue} is paused.")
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


def _of_workers(job: JobRow, workers: list[Presence]) -> Iterator[Reason]:
    serving = [each for each in workers if any(job.queue in group.queues for group in each.groups)]
    if not serving:
        yield Reason(Obstacle.UNSERVED_QUEUE, f"No live worker serves queue {job.queue!r}.")
    if workers and not any(job.name in each.names for each in serving or workers):
        which = f" of queue {job.queue!r}" if serving else ""
        yield Reason(Obstacle.UNKNOWN_NAME, f"No live worker{which} knows the name {job.name!r}.")


def _jobs(count: int) -> str:
    return counted(count, "job")


def _clock(at: int) -> str:
    return instant(as_datetime(at))
