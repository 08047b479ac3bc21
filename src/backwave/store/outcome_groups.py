"""Outcomes as a backend takes them: grouped, bounded, and within the history policy."""

from operator import attrgetter

from backwave.core.attempts import Outcome
from backwave.core.codec import TooLarge, encode_plain
from backwave.core.errors import JobOutputTooLarge
from backwave.core.failures import headline, truncate
from backwave.core.settings import Bounds
from backwave.core.states import FAILURES, Cause, JobState
from backwave.store.rows import Note, OutcomeGroup

_BY_ATTEMPT = attrgetter("lease.attempt")


def encode_output(job_id: int, value: object, bounds: Bounds) -> str | None:
    """Raises `JobOutputTooLarge`, or `InvalidArguments` for a value that has no JSON form."""
    if value is None:
        return None
    try:
        return encode_plain(value, f"The output of job {job_id}", bounds.max_output_bytes)
    except TooLarge as refusal:
        raise JobOutputTooLarge(job_id, refusal.size, bounds.max_output_bytes) from None


def outcome_groups(
    outcomes: list[Outcome], bounds: Bounds, with_detail: bool
) -> list[OutcomeGroup]:
    by_job = {outcome.lease.id: outcome for outcome in outcomes}
    if len(by_job) < len(outcomes):  # Only the newest attempt at a job can still hold its lease.
        by_job = {outcome.lease.id: outcome for outcome in sorted(outcomes, key=_BY_ATTEMPT)}
    groups: dict[tuple[JobState, Cause | None], OutcomeGroup] = {}
    group = None
    for job_id in sorted(by_job):
        outcome = by_job[job_id]
        lease, state, cause = outcome.lease, outcome.state, outcome.cause
        if group is None or group.state is not state or group.cause is not cause:
            new = OutcomeGroup(state, cause, int(cause in FAILURES), [], [], {})
            group = groups.setdefault((state, cause), new)
        group.ids.append(job_id)
        group.attempts.append(lease.attempt)
        if cause is not None or outcome.output is not None or lease.progress is not None:
            group.notes[job_id] = _note(outcome, bounds, with_detail)
    return list(groups.values())


def _note(outcome: Outcome, bounds: Bounds, with_detail: bool) -> Note:
    note = Note(output=outcome.output, progress=outcome.lease.progress, delay=outcome.delay)
    if outcome.detail and with_detail:
        note.detail = truncate(outcome.detail, bounds.max_failure_detail_bytes)
        note.error = headline(note.detail)
    return note
