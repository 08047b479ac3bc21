"""Whether an enqueue stored its job, and the advice for each answer."""

from enum import StrEnum


class EnqueueStatus(StrEnum):
    """Whether a job was stored, and if not, why."""

    OK = "ok"
    """The job was stored."""
    DUPLICATE = "duplicate"
    """Another job holds the key, and `job_id` is that job's."""
    UNKNOWN_PARENT = "unknown_parent"
    """A parent never existed, was purged, or is not visible to the transaction."""
    PAYLOAD_TOO_LARGE = "payload_too_large"
    """The arguments are larger than `Bounds.max_payload_bytes`."""
    WIRE_NAME_TOO_LONG = "wire_name_too_long"
    """The wire name is longer than `Bounds.max_wire_name_length`."""
    TOO_MANY_PARENTS = "too_many_parents"
    """The job has more parents than `Bounds.max_parents`."""
    COST_OVER_BUDGET = "cost_over_budget"
    """The job costs more than a whole budget."""

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        return _ADVICE[self]


REFUSALS = frozenset(EnqueueStatus) - {EnqueueStatus.OK, EnqueueStatus.DUPLICATE}
"""The answers that lose a job."""

_ADVICE = {
    EnqueueStatus.OK: "it was stored.",
    EnqueueStatus.DUPLICATE: "another job holds its key.",
    EnqueueStatus.UNKNOWN_PARENT: (
        "a parent does not exist, was purged, or is not visible to this transaction."
    ),
    EnqueueStatus.PAYLOAD_TOO_LARGE: (
        "its arguments exceed max_payload_bytes; pass a reference to the data, or raise the bound."
    ),
    EnqueueStatus.WIRE_NAME_TOO_LONG: (
        "its wire name exceeds max_wire_name_length; shorten it, or raise the bound."
    ),
    EnqueueStatus.TOO_MANY_PARENTS: (
        "it has more than max_parents parents; fan in by stages, or raise the bound."
    ),
    EnqueueStatus.COST_OVER_BUDGET: (
        "its cost is more than a whole budget; split the work, or raise the budget."
    ),
}
