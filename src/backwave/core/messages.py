"""The commands that the worker's state machine gives, and the events that it takes."""

from enum import Enum
from typing import TypeAlias

from msgspec import Struct

from backwave.core.attempts import HeldLease, Outcome
from backwave.core.records import Claimed, ClaimRequest, Renewed, Reported


class Takes(Enum):
    """Which of the worker's jobs a claim may take."""

    ANY = "any"
    ISOLATED = "isolated"
    UNISOLATED = "unisolated"


# Commands that call the store. Each is answered by exactly one event: its own, or `Failed`.


class Claim(Struct, frozen=True, eq=False):
    group: int
    pump: int
    request: ClaimRequest
    issued: int
    takes: Takes = Takes.ANY
    report: "Report | None" = None
    """Written in the same call, and answered with it."""


class Release(Struct, frozen=True, eq=False):
    """Put back whatever these claims leased. They got no reply."""

    group: int
    claims: tuple[int, ...]


class ListQueues(Struct, frozen=True, eq=False):
    """Ask which queues have waiting jobs, for a group that has a pattern."""

    group: int


class Report(Struct, frozen=True, eq=False):
    outcomes: list[Outcome]


class Heartbeat(Struct, frozen=True, eq=False):
    """Renew `leases`, save their `progress`, and ask which of the worker's jobs are cancelled."""

    group: int
    leases: list[HeldLease]
    progress: dict[int, str]
    length: int
    issued: int


class MaintenanceSpec(Struct, frozen=True, eq=False):
    """Housekeeping that every worker does, with no leader."""

    name: str
    interval: int | None
    """None for the task that settles, which runs when the store says that it should."""
    follows_reports: bool = False
    holds_burst: bool = True
    polls: bool = False
    """Its interval is how often it looks for work, so a `Poll` runs it too."""


Call: TypeAlias = Claim | Release | ListQueues | Report | Heartbeat | MaintenanceSpec

# Commands for whatever runs the handlers.


class Start(Struct, frozen=True):
    leases: list[HeldLease]


class Interrupt(Struct, frozen=True):
    """Interrupt these handlers, for the reason in each lease's stop signal."""

    leases: list[HeldLease]


class Abandon(Struct, frozen=True):
    """Stop waiting for these handlers: answer with `Ended`, as if they had obeyed."""

    leases: list[HeldLease]


class Stuck(Struct, frozen=True):
    """These handlers still run a grace after their timeout."""

    leases: list[HeldLease]


class OnShard(Struct, frozen=True):
    """For a worker with shards: a call to one of their stores, or what comes from there."""

    shard: str
    message: "Call | Answer | Hint | Poll"


Command: TypeAlias = Call | Start | Interrupt | Abandon | Stuck | OnShard

# Events.


class ClaimDone(Struct, frozen=True):
    claim: Claim
    claimed: Claimed
    leases: list[HeldLease] = []
    """Those of `claimed`, as the worker holds them."""


class ReleaseDone(Struct, frozen=True):
    release: Release


class QueuesListed(Struct, frozen=True):
    group: int
    queues: list[str]


class ReportDone(Struct, frozen=True):
    report: Report
    reported: Reported
    locked: list[Outcome] = []
    """Not written yet: the transaction that `complete_in` was given is still open."""


class HeartbeatDone(Struct, frozen=True):
    heartbeat: Heartbeat
    renewed: Renewed


class MaintenanceDone(Struct, frozen=True):
    spec: MaintenanceSpec
    made_work: bool = False
    wait: int | None = None
    """Set when the task knows that it is needed again sooner than its interval."""
    unfinished: bool = False


class Failed(Struct, frozen=True):
    call: Call


class Began(Struct, frozen=True):
    """A handler that has a timeout is about to be called."""

    lease: HeldLease
    timeout: int
    killable: bool = False
    """An `Interrupt` is sure to end it, so it is never stuck."""


class Children(Struct, frozen=True):
    """How many child processes are ready for isolated jobs, with those that run one."""

    count: int


class Ended(Struct, frozen=True):
    outcomes: list[Outcome]


class Hint(Struct, frozen=True):
    queue: str | None
    """None for every queue."""


class Poll(Struct, frozen=True):
    """For a shard that seldom polls by itself: its store may have work of any kind."""


class Timer(Struct, frozen=True):
    pass


class Stop(Struct, frozen=True):
    hurry: bool = False
    """Skip what is left of the grace."""


Answer: TypeAlias = (
    ClaimDone | ReleaseDone | QueuesListed | ReportDone | HeartbeatDone | MaintenanceDone | Failed
)
Event: TypeAlias = Answer | Began | Children | Ended | Hint | Poll | Timer | Stop | OnShard
