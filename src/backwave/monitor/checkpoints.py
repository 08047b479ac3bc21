"""A job's checkpoints and signals as the monitor shows them."""

from backwave.core.durable_views import CheckpointInfo, CheckpointState, SignalInfo
from backwave.core.instants import as_datetime, optional_datetime
from backwave.core.plain_codec import decode_plain
from backwave.core.states import JobState
from backwave.store.durable import END_OF_TIME, CheckpointRow, Kind
from backwave.store.reader_durable import SignalRow


def checkpoint(
    row: CheckpointRow, job_state: JobState, counts: dict[JobState, int]
) -> CheckpointInfo:
    has_value = row.kind is Kind.STEP or row.has_signal
    return CheckpointInfo(
        key=row.key,
        kind=row.kind.value,
        state=_state(row, job_state),
        at=as_datetime(row.at),
        attempt=row.attempt or None,
        value=decode_plain(row.value) if has_value and row.value is not None else None,
        value_omitted=has_value and row.value is None,
        deadline=optional_datetime(deadline_of(row)),
        children=row.children,
        counts=counts if row.kind is Kind.GATHER else None,
    )


def signals(rows: list[SignalRow], checkpoints: list[CheckpointRow]) -> list[SignalInfo]:
    received = {row.key for row in checkpoints if row.has_signal}
    return [
        SignalInfo(
            name=row.name,
            at=as_datetime(row.at),
            value=None if row.value is None else decode_plain(row.value),
            value_omitted=row.value is None,
            received=row.name in received,
        )
        for row in rows
    ]


def deadline_of(row: CheckpointRow) -> int | None:
    return None if row.deadline == END_OF_TIME else row.deadline


def _state(row: CheckpointRow, job_state: JobState) -> CheckpointState:
    if row.state != "waiting":
        return CheckpointState(row.state)
    if row.has_signal:
        return CheckpointState.DONE
    if not row.attempt:
        return CheckpointState.FAILED
    return CheckpointState.ABANDONED if job_state.is_final else CheckpointState.WAITING
