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
    """The sizes past which a store rejects, clamps or truncates."""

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
    """How much of a job's past is written. Each rung adds to the one below."""

    OFF = 0
    TRANSITIONS = 1
    TRANSITIONS_AND_FAILURE_DETAIL = 2


@reject_unknown_fields
@dataclass(frozen=True)
class Retention:
    """How long finished jobs are kept. Cancelled ones follow `succeeded` unless set apart."""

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
