"""What a store refuses, records and keeps."""

from dataclasses import dataclass, fields
from datetime import timedelta
from enum import IntEnum

from backwave.core.checks import check_count, reject_unknown_fields
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration, span
from backwave.core.weighing import CEILING

_CEILINGS = {
    "max_wire_name_length": 400,  # With a key beside it, a name must fit one index entry.
    "max_payload_bytes": CEILING,
    "max_output_bytes": CEILING,
    "max_checkpoint_bytes": CEILING,
    "max_failure_detail_bytes": 2**20,
}


@reject_unknown_fields
@dataclass(frozen=True, kw_only=True)
class Bounds:
    """The size limits of a store. Give every process the same ones.

    Each is from 1 to 1,000,000 unless it says otherwise. Others raise `ConfigurationError`.

    Args:
        max_payload_bytes: A job's arguments as UTF-8 JSON: 64 KiB by default, and at most 16 MiB. A
            larger job is refused with `PAYLOAD_TOO_LARGE`. It limits a signal's value too.
        max_wire_name_length: 128 characters by default, and at most 400. A job with a longer name
            is refused with `WIRE_NAME_TOO_LONG`.
        max_parents: 1,000 by default. A job with more is refused with `TOO_MANY_PARENTS`.
        max_output_bytes: A handler's return value as JSON: 64 KiB by default, and at most 16 MiB. A
            larger one dead-letters its job with `JobOutputTooLarge`.
        max_claim_batch: The most jobs in one claim or report, 1,000 by default. Raising a bound on
            bytes makes the batches smaller.
        max_page_size: 200 rows by default. The monitor lowers a larger `limit` to this.
        max_purge_batch: The most jobs that one transaction purges, 5,000 by default.
        max_failure_detail_bytes: A failure's message and traceback: 8 KiB by default, and at most 1
            MiB. A longer one is cut, and keeps the exception's line and the innermost frames.
        max_transitions_per_job: 64 by default. Past it, the oldest are dropped from the history.
        max_recorded_skipped_ticks: 32 for each schedule by default. Past it, the oldest are
            dropped.
        max_checkpoint_bytes: A step's result as JSON: 1 MiB by default, and at most 16 MiB. A
            larger one raises `CheckpointError`, and is not stored.
        max_checkpoints_per_job: 10,000 steps and waits by default. One more raises
            `CheckpointError` before it starts.
        max_signals_per_job: 1,000 by default. For one more, `app.signal` raises `InvalidArguments`.
    """

    max_payload_bytes: int = 65_536
    max_wire_name_length: int = 128
    max_parents: int = 1_000
    max_output_bytes: int = 65_536
    max_claim_batch: int = 1_000
    max_page_size: int = 200
    max_purge_batch: int = 5_000
    max_failure_detail_bytes: int = 8_192
    max_transitions_per_job: int = 64
    max_recorded_skipped_ticks: int = 32
    max_checkpoint_bytes: int = 1_048_576
    max_checkpoints_per_job: int = 10_000
    max_signals_per_job: int = 1_000

    def __post_init__(self) -> None:
        for field in fields(self):
            check_count(
                getattr(self, field.name), field.name, most=_CEILINGS.get(field.name, 1_000_000)
            )


class HistoryPolicy(IntEnum):
    """How much of a job's history a store records. Each level adds to the one before."""

    OFF = 0
    """Record no transitions. An app that has an observer then refuses to start a worker."""
    TRANSITIONS = 1
    """Record each change of state, with its time, attempt and cause."""
    TRANSITIONS_AND_FAILURE_DETAIL = 2
    """Also record each failure's message and traceback. This is the default."""


@reject_unknown_fields
@dataclass(frozen=True)
class Retention:
    """How long workers keep a finished job before they delete it with its history.

    Each is seconds or a `timedelta`, from 0 to 100 years. Others raise `ConfigurationError`.

    Args:
        succeeded: 24 hours by default. After that, you can no longer read the job's output.
        dead_lettered: 14 days by default. After that, you can no longer retry the job.
        cancelled: The same as `succeeded` by default.
    """

    succeeded: Duration = timedelta(hours=24)
    dead_lettered: Duration = timedelta(days=14)
    cancelled: Duration | None = None

    def __post_init__(self) -> None:
        retention_spans(self)


def retention_spans(retention: Retention) -> dict[str, int]:
    """How long jobs are kept, by final state."""
    kept = {
        "succeeded": retention.succeeded,
        "dead_lettered": retention.dead_lettered,
        "cancelled": retention.succeeded if retention.cancelled is None else retention.cancelled,
    }
    return {
        state: span(length, f"Retention's {state}", ConfigurationError)
        for state, length in kept.items()
    }


DEFAULT_RETENTION = Retention()
