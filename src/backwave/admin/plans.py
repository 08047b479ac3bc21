"""What a cancel or a retry of many jobs will touch, found before anything is changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from backwave.admin.moves import FAILED, IDS_PER_READ, BulkAction
from backwave.core.phrases import counted
from backwave.core.views import BulkResult
from backwave.jobs.app_context import AppContext
from backwave.store.reader import Reader

Verb: TypeAlias = Literal["cancel", "retry"]
Find: TypeAlias = Callable[[BulkAction], list[int]]

DONE = {"cancel": "Cancelled", "retry": "Retried"}

_NOT_SHOWN = "Job {} was left as it is, because that would also touch job {}, which was not shown."


@dataclass(frozen=True)
class Plan:
    verb: Verb
    ids: list[int]
    """The jobs that match, newest first."""
    descendants: list[int]
    """The other jobs that follow them, newest first."""
    up_to: int
    """No job had a higher id when the plan was made."""
    left_out: dict[int, str]
    """Why, for each job that matches and must not be touched."""

    def __str__(self) -> str:
        jobs = counted(len(self.ids), "job")
        if not self.descendants:
            return jobs
        return f"{jobs} and {counted(len(self.descendants), 'descendant')}"


def make_plan(
    app_context: AppContext,
    verb: Verb,
    find: Find,
    was_shown: Callable[[int], bool] = lambda job_id: True,
) -> Plan:
    """`was_shown` keeps it within an earlier plan, also by way of a job's descendants."""
    moves = BulkAction(app_context)
    reader, ids = moves.reader, sorted(filter(was_shown, find(moves)), reverse=True)
    causes = _causes(reader, verb, ids)
    if verb == "retry":
        _drop_unretriable(reader, app_context.now(), ids, causes)

    blamed = {job_id: job_id for job_id in causes if not was_shown(job_id)}
    for job_id in sorted(causes, reverse=True):  # A job is always newer than its causes.
        if job_id in blamed:
            blamed |= dict.fromkeys(causes[job_id], blamed[job_id])
    left_out = {x: _NOT_SHOWN.format(x, blamed[x]) for x in ids if x in blamed}
    if left_out:
        ids = [job_id for job_id in ids if job_id not in left_out]
    matched = set(ids if causes else ())
    touched = matched.copy()
    for job_id in sorted(causes):
        if not touched.isdisjoint(causes[job_id]):
            touched.add(job_id)
    return Plan(verb, ids, sorted(touched - matched, reverse=True), reader.id_range()[1], left_out)


def described(**filters: object) -> str:
    """As in "with queue 'emails', tag 'old'"."""
    given = (f"{name} {str(value)!r}" for name, value in filters.items() if value is not None)
    return f"with {', '.join(given)}"


def carry_out(plan: Plan, moves: BulkAction) -> BulkResult:
    result = (moves.cancel if plan.verb == "cancel" else moves.retry)(plan.ids)
    matched = result.matched + len(plan.left_out)
    return BulkResult(matched, result.changed, plan.left_out | result.refused)


def _causes(reader: Reader, verb: Verb, ids: list[int]) -> dict[int, list[int]]:
    """For each job that the action passes on to, the jobs from which it does."""
    causes: dict[int, list[int]] = defaultdict(list)
    seen, level = set(ids), ids
    while level:
        following = set()
        for part in _parts(level):
            found = reader.dependents(
                "cancelled_with" if verb == "cancel" else "retried_with", part
            )
            for cause, job_id in found:
                causes[job_id].append(cause)
                following.add(job_id)
        level = sorted(following - seen)
        seen.update(level)
    return dict(causes)


def _drop_unretriable(
    reader: Reader, now: int, ids: list[int], causes: dict[int, list[int]]
) -> None:
    """A job comes back only if it has not expired, and if all its failed parents come back."""
    related = sorted({*causes, *(cause for each in causes.values() for cause in each)})
    jobs = [job for part in _parts(related) for job in reader.dependencies(part)]
    others = sorted({parent for job in jobs for parent in job.parents or ()}.difference(related))
    failed = set(related)
    for part in _parts(others):
        failed.update(job_id for job_id, state in reader.states(part).items() if state in FAILED)
    matched, back = set(ids if related else ()), set[int]()
    for job in sorted(jobs, key=lambda job: job.id):
        is_reached = job.id in matched or not back.isdisjoint(causes[job.id])
        has_expired = job.expires_at is not None and job.expires_at <= now
        is_free = job.despite_parents or back.issuperset(failed.intersection(job.parents or ()))
        if is_reached and is_free and not has_expired:
            back.add(job.id)
    for job_id in set(causes) - back:
        del causes[job_id]


def _parts(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + IDS_PER_READ] for start in range(0, len(ids), IDS_PER_READ))
