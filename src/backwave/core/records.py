"""What passes between workers and stores. Instants and spans are microseconds."""

from enum import StrEnum

from msgspec import Struct, field

from backwave.core.states import JobState

SERVES_SHARDS = "+"
"""It ends the id of a worker with several stores, none of which sees all the jobs that it holds."""


class Subscription(Struct, frozen=True):
    observer: str
    states: tuple[JobState, ...]


class Extras(Struct, frozen=True, array_like=True):
    """What only some jobs have."""

    tags: tuple[str, ...] | None
    context: str | None
    trace: str | None
    scheduled_for: int | None
    parents: tuple[int, ...] | None


class Lease(Struct, array_like=True, eq=False, gc=False):
    """One attempt at a job, as a claim returns it. The stores fill its fields by position."""

    id: int
    attempt: int
    failures: int
    name: str
    queue: str
    payload: str
    enqueued_at: int
    suspect: bool
    """Whether the job's last lease expired, so that it may be what killed a process."""
    extras: Extras | None


class Suspects(StrEnum):
    """What a claim does about jobs whose last lease expired."""

    NONE = "none"
    SHARED = "shared"
    """Take those that have attempts to spare."""
    PROBE = "probe"
    """The same, but if a job on its last chance could run, take nothing and report that."""
    SOLO = "solo"
    """Take one that is on its last chance, and nothing else."""


class QueueQuota(Struct, frozen=True):
    queue: str
    jobs: int
    cursor: tuple[int, int] | None = None
    """The due time and id after which the claim may start to look."""


class ClaimRequest(Struct, frozen=True):
    """Up to `total` jobs, from the queues in order, and no more from each than its quota."""

    number: int
    """Counts the worker's claims, so that one whose reply was lost can be found again."""
    lease: int
    total: int
    quotas: list[QueueQuota]
    suspects: Suspects


class Claimer(Struct, frozen=True, eq=False):
    """A worker as the store sees it."""

    worker: str
    max_attempts: dict[str, int]
    """By wire name. Jobs under any other name are left alone."""


class QueueClaimResult(Struct, frozen=True, array_like=True):
    taken: int
    cursor: tuple[int, int] | None


class Claimed(Struct, frozen=True):
    leases: list[Lease] = []
    results: list[QueueClaimResult] = field(default=[], name="yields")
    """One for each quota that the claim reached, in order. Released workers read it as `yields`."""
    wait: int | None = None
    """How long until a job in these queues falls due, or a rate lets one through."""
    again: bool = False
    """The claim stopped early to stay bounded, and there may be more."""
    throttled: bool = False
    """A limit or a rate holds due jobs back."""
    last_chance: bool = False
    unsettled: bool = False
    """Edges or order keys wait for `settle`."""
    stale: list[int] = []
    freed: bool = False
    """These two are as in `Reported`, of the outcomes that went with the claim."""


class Reported(Struct, frozen=True):
    stale: list[int] = []
    """The ids of the jobs whose outcome did not land."""
    unsettled: bool = False
    freed: bool = False
    """A job that waited for one of these, as its child or for its order key, is now due."""


class Renewed(Struct, frozen=True):
    """A heartbeat's answer, in job ids. A row that is locked is neither renewed nor stale."""

    renewed: list[int]
    stale: list[int]
    cancelled: list[int]


class Settled(Struct, frozen=True):
    progressed: bool
    remaining: bool
