"""What really happened, kept outside the product: the evidence that the checks go by."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simulation.databases import Entry, Row
from simulation.meters import Meter, set_meter
from simulation.scenario import KINDS, QUEUES, Scenario

FAILED = ("dead_lettered", "cancelled")
FINAL = ("succeeded", *FAILED)
OBSERVED = ("leased", *FINAL)


@dataclass(eq=False)
class Ticket:
    """What a producer asked for. The job's one argument is the ticket's number."""

    number: int
    name: str
    queue: str
    delay: int = 0
    parents: list["Ticket"] = field(default_factory=list)
    despite_parents: bool = False
    idempotency_key: str | None = None
    idempotency_ttl: int = 0
    unique_key: str | None = None
    unique_until: str = "finished"
    limit_key: str | None = None
    order_key: str | None = None
    priority: int = 0
    cost: dict[str, int] = field(default_factory=dict)
    expires_in: int | None = None
    debounce_key: str | None = None
    max_delay: int | None = None
    workflow: object = None
    """The same for the steps of one workflow."""
    kills: bool = False
    interval: int | None = None
    """Set for a schedule's, from which each tick makes a job."""
    catch_up: str = "latest"
    jobs: list["Job"] = field(default_factory=list)
    replaced: "Job | None" = None
    """The waiting job that took its arguments."""
    refused: bool = False
    """Whether a budget could never have covered its cost."""
    plot: list[str] = field(default_factory=list)
    """The keys of its steps and waits."""
    spawner: "Job | None" = None
    """The job whose gather asked for it."""


@dataclass
class Checkpoint:
    kind: str
    state: str
    value: str | None
    deadline: int | None = None
    children: list["Job"] = field(default_factory=list, repr=False)
    open_in: int | None = None
    """The last attempt that had to wait for it."""


class Signal(NamedTuple):
    value: int
    at: int


@dataclass(eq=False)
class Job:
    ticket: Ticket
    row: Row
    tick: int | None
    priority: int
    latest: Ticket
    """The last that was debounced into it, or else its own. Its cost and expiry count."""
    enqueued_at: int
    """When `latest` was."""
    debounce_until: float = math.inf
    history: list[Entry] = field(default_factory=list)
    """All of it, however the store trims and purges."""
    purged: bool = False
    cancel_asked_at: int | None = None
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    signals: dict[str, Signal] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"job {self.row.id} ({self.ticket.name})"

    @property
    def max_attempts(self) -> int:
        return KINDS[self.ticket.name].retry.max_attempts

    @property
    def cost(self) -> dict[str, int]:
        return self.latest.cost

    @property
    def key(self) -> tuple[str, str | None]:
        return self.ticket.queue, self.ticket.limit_key

    def has_expired(self, now: int) -> bool:
        expires_in = self.latest.expires_in
        return expires_in is not None and self.enqueued_at + expires_in <= now

    @property
    def parents(self) -> list["Job"]:
        return [ticket.jobs[0] for ticket in self.ticket.parents]

    @property
    def is_orphan(self) -> bool:
        return self.ticket.spawner is not None and self.ticket.spawner.row.state == "cancelled"

    @property
    def was_retried(self) -> bool:
        return any(entry.state in FINAL for entry in self.history[:-1])


@dataclass
class Attempt:
    """One claim of a job, and what its handler then did."""

    suspect: bool
    last_chance: bool
    began_at: int | None = None
    act: str | None = None
    """How the handler ended, once it has."""
    shut_down: bool = False
    had_neighbours: bool = False
    """Whether its lease expired in a worker that held others."""
    ended: bool = False
    """Whether the store has recorded an outcome."""


class Call(NamedTuple):
    """A call of the store contract, as it reached the database."""

    method: str
    args: tuple[Any, ...]
    answer: Any

    @property
    def now(self) -> int:
        """The caller's instant, which every method that moves a job takes first."""
        if self.method == "wait" and (children := self.args[-1]):
            # They keep the instant at which they were asked for, however often that is sent again.
            return children.runs[0].origin.at
        return self.args[0]


class Move(NamedTuple):
    """A transition that one call made. `before` is None for a new job."""

    job: Job
    before: Row | None
    entry: Entry


class Ledger:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.tickets: list[Ticket] = []
        self.jobs: dict[int, Job] = {}
        self.unfinished: dict[int, Job] = {}
        self.attempts: dict[tuple[int, int], Attempt] = {}
        self.rules: dict[str, dict[str, Any]] = {queue: {} for queue in QUEUES}
        self.starts: dict[str, list[int]] = {queue: [] for queue in QUEUES}
        self.rate_set = dict.fromkeys(QUEUES, 0)
        """How many of each queue's starts came before its present rate."""
        self.key_rates: dict[str, Meter] = {}
        self.budgets: dict[str, Meter] = {}
        self.passed_by: dict[str, dict[int, dict[Any, Counter[Any]]]] = {q: {} for q in QUEUES}
        """By fair queue and priority: for each waiting key, the starts of the others meanwhile."""
        self.debounced: dict[tuple[str, str], Job] = {}
        """The newest job of each name and debounce key."""
        self.workers: dict[str, tuple[Collection[str], Collection[str]]] = {}
        """The queues and wire names of each worker that the store lists."""
        self.empty_claims: Counter[object] = Counter()
        self.crashed: set[str | None] = set()
        """Workers that have lost one of several leases, and still hold another."""
        self.latest = 0
        """The furthest instant that any caller has given the store."""
        self.furthest = 0
        """The same, of the calls that can wake a job."""
        self.undelivered: set[tuple[int, int, str, int]] = set()
        self.seen: Counter[str] = Counter()
        """How often each kind of event happened, to show that a set of seeds reaches it."""

    def ticket(self, name: str, queue: str) -> Ticket:
        self.tickets.append(Ticket(len(self.tickets), name, queue))
        return self.tickets[-1]

    def note_start(self, job: Job, now: int) -> None:
        queue, key = job.key
        self.starts[queue].append(now)
        if key and queue in self.key_rates:
            self.key_rates[queue].spend(now, 1, key)
        for name in job.cost.keys() & self.budgets.keys():
            self.budgets[name].spend(now, job.cost[name])

    def note_rules(self, queue: str, changes: dict[str, Any]) -> None:
        self.rules[queue].update(changes)
        if "rate" in changes:
            self.rate_set[queue] = len(self.starts[queue])
        if "key_rate" in changes:
            set_meter(self.key_rates, queue, changes["key_rate"], changes["key_rate_per"])
        if changes.get("fair") is False:
            self.passed_by[queue].clear()
