"""What a suspended job waits for."""

from backwave.core.checks import misspelling_of
from backwave.core.instants import as_datetime
from backwave.core.phrases import instant
from backwave.core.views import Obstacle, Reason
from backwave.monitor.checkpoints import deadline_of
from backwave.store.durable import CheckpointRow, Kind
from backwave.store.reader import Reader
from backwave.store.reader_rows import JobRow

_UNSEEN = "and no worker has noticed yet."


def reasons(reader: Reader, job: JobRow) -> list[Reason]:
    """The waits of a job that is not due. Empty if something else delays it."""
    return [
        (_children if row.kind is Kind.GATHER else _sleep_or_signal)(reader, job, row)
        for row in reader.durable.suspending_waits(job)
    ]


def _sleep_or_signal(reader: Reader, job: JobRow, row: CheckpointRow) -> Reason:
    deadline = deadline_of(row)
    until = "with no deadline" if deadline is None else f"until {instant(as_datetime(deadline))}"
    if row.kind is Kind.SLEEP:
        return Reason(Obstacle.SLEEP, f"It sleeps at {row.key!r}, {until}.")
    if row.has_signal:
        return Reason(Obstacle.SIGNAL, f"Its signal {row.key!r} has come, {_UNSEEN}")
    message = f"It waits for the signal {row.key!r}, {until}."
    if sent := misspelling_of(row.key, reader.durable.unawaited_signals(job.id)):
        message += f" It was sent {sent!r}, which may be a misspelling."
    return Reason(Obstacle.SIGNAL, message)


def _children(reader: Reader, job: JobRow, row: CheckpointRow) -> Reason:
    counts = reader.durable.counts_of_gather(job.id, row.id)
    left = sum(jobs for state, jobs in counts.items() if not state.is_final)
    if not left:
        return Reason(Obstacle.CHILDREN, f"The children of {row.key!r} have finished, {_UNSEEN}")
    size = f"{row.children:,} {'child' if row.children == 1 else 'children'}"
    return Reason(Obstacle.CHILDREN, f"It waits at {row.key!r} for {left:,} of {size}.")
