"""What becomes of a lease: it is renewed, reported, released or reaped."""

from collections.abc import Sequence

from msgspec.json import decode

from backwave.core.records import SERVES_SHARDS, Renewed, Reported
from backwave.core.states import Cause, JobState
from backwave.sqlite import moves, settling
from backwave.sqlite.statements import Stamp, Statements, gathered, one
from backwave.store.rows import EXPIRED, Note, OutcomeGroup
from backwave.store.scripts import Script, Statement

sql = Statements("outcomes")


def report(stamp: Stamp, worker: str, outcome_groups: list[OutcomeGroup]) -> Script[Reported]:
    stale: list[int] = []
    freed = False
    for group in outcome_groups:
        attempts = dict(zip(group.ids, group.attempts, strict=True))
        held, flagged = yield from _fence(stamp, worker, attempts)
        how = group.cause, group.spent, group.notes
        if group.state is JobState.PENDING:
            yield from moves.put_back(stamp, _without(held, flagged), flagged, *how)
        else:
            freed |= yield from settling.finish_and_free(stamp, held, group)
        if len(held) < len(attempts):
            stale += _without(list(attempts), held)
    return Reported(stale, (yield from moves.unsettled()), freed)


def complete(stamp: Stamp, worker: str, job_id: int, attempt: int, note: Note) -> Script[bool]:
    held, _ = yield from _fence(stamp, worker, {job_id: attempt})
    yield from moves.finish(stamp, held, JobState.SUCCEEDED, None, notes={job_id: note})
    return bool(held)


def heartbeat(
    stamp: Stamp, worker: str, attempts: dict[int, int], lease: int, progress: dict[int, str]
) -> Script[Renewed]:
    held, _ = yield from _fence(stamp, worker, attempts)
    if held:
        reported = {job_id: progress.get(job_id) for job_id in held}
        yield sql.renew(expires=stamp.now + lease, progress=reported)
    cancelled = yield from gathered(sql.cancelling(worker=worker))
    return Renewed(held, _without(list(attempts), held), cancelled)


def release_claims(stamp: Stamp, worker: str, numbers: Sequence[int]) -> Script[None]:
    held, flagged = yield from _lists(
        sql.claimed(worker=worker, numbers=list(numbers), now=stamp.now)
    )
    yield from moves.put_back(stamp, _without(held, flagged), flagged, Cause.RELEASED)


def reap(stamp: Stamp, limit: int, detail: str | None) -> Script[int]:
    leases = yield from _end_expired_leases(stamp, limit, detail)
    late = sorted((yield from gathered(sql.late(now=stamp.now, limit=limit - leases))))
    yield from moves.finish(stamp, late, JobState.CANCELLED, None, detail=EXPIRED)
    return leases + len(late)


def _end_expired_leases(stamp: Stamp, limit: int, detail: str | None) -> Script[int]:
    """An expiry spends a job's last attempt only if the job may be to blame."""
    if not (expired := sorted((yield from gathered(sql.expired(now=stamp.now, limit=limit))))):
        return 0
    held, crashed = map(decode, (yield sql.leases_by_worker())[0])
    shared = {*crashed, *(worker for _, worker, *_ in expired if held[worker] > 1)}
    shared.update(worker for _, worker, *_ in expired if worker.endswith(SERVES_SHARDS))
    dead: list[int] = []
    back: list[int] = []
    spared: list[int] = []
    flagged: list[int] = []
    for job_id, worker, is_last, suspect, cancel_requested in expired:
        held[worker] -= 1
        if cancel_requested or not is_last:
            (flagged if cancel_requested else back).append(job_id)
        else:
            (dead if suspect or worker not in shared else spared).append(job_id)
    cause = Cause.LEASE_EXPIRED
    yield from moves.finish(stamp, dead, JobState.DEAD_LETTERED, cause, 1, detail=detail)
    yield from moves.put_back(stamp, back, flagged, cause, 1, detail=detail)
    yield from moves.put_back(stamp, spared, [], cause, 0, detail=detail)
    # A worker's leases expire at different times, and the last must not seem to have been alone.
    yield sql.forget_crashes()
    yield sql.note_crashes(workers=[worker for worker in shared if held.get(worker)])
    return len(expired)


def outputs(ids: Sequence[int]) -> Script[dict[int, tuple[str, str | None]]]:
    found = yield from one(sql.outputs(ids=list(ids)))
    return decode(found, type=dict[int, tuple[str, str | None]])


def _fence(stamp: Stamp, worker: str, attempts: dict[int, int]) -> Script[list[list[int]]]:
    return _lists(sql.fence(worker=worker, attempts=attempts, now=stamp.now))


def _lists(statement: Statement) -> Script[list[list[int]]]:
    return [sorted(decode(ids)) for ids in (yield statement)[0]]


def _without(ids: list[int], others: list[int]) -> list[int]:
    return sorted(set(ids).difference(others))
