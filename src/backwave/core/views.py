"""What the monitor, the admin and observers show."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct

from backwave.core.queue_patterns import QueuePatterns
from backwave.core.states import Cause, JobState


class JobInfo(Struct, frozen=True, kw_only=True):
    """A job as it stood when it was read."""

    id: int
    name: str
    queue: str
    state: JobState
    attempt: int
    failures: int
    arguments: dict[str, Any]
    """The stored payload, as plain JSON data."""
    output: Any
    """The handler's return type if this app declares the job, and otherwise plain JSON data."""
    error: str | None
    """The first line of the failure detail with which the job ended, or of its latest failure."""
    tags: tuple[str, ...]
    parents: tuple[int, ...]
    context: dict[str, Any]
    progress: tuple[float, float | None] | None
    """What the handler last reported: done, and total."""
    enqueued_at: datetime
    due_at: datetime
    scheduled_for: datetime | None
    started_at: datetime | None
    """When the latest attempt was claimed."""
    finished_at: datetime | None
    worker: str | None
    lease_expires_at: datetime | None
    cancel_requested: bool
    workflow_id: int | None
    unique_key: str | None
    limit_key: str | None
    order_key: str | None
    priority: int = 0
    cost: dict[str, int] = {}
    expires_at: datetime | None = None
    gathered_by: int | None = None
    """The job whose `gather` started this one."""
    has_due_time: bool = True
    """False if it was suspended with no deadline. `due_at` is then only far in the future."""
    shard: str | None = None


class Transition(Struct, frozen=True, kw_only=True):
    """One step in a job's history."""

    job_id: int
    name: str
    queue: str
    state: JobState
    at: datetime
    attempt: int
    cause: Cause | None
    detail: str | None
    shard: str | None = None


class WorkflowInfo(Struct, frozen=True, kw_only=True):
    """A workflow as it stood when it was read. Steps that were purged are left out."""

    id: int
    """The id of its first step."""
    name: str
    state: JobState
    """`PENDING` until every step has finished; then the worst of the steps' final states."""
    enqueued_at: datetime
    counts: dict[JobState, int]


class StepInfo(Struct, frozen=True):
    """One job of a workflow. `parents` are the graph's edges, and may lie outside the workflow."""

    id: int
    name: str
    queue: str
    state: JobState
    parents: tuple[int, ...]


class Override(Struct, frozen=True):
    """A setting that an operator has changed from what the code declares."""

    setting: str
    """`limit`, `key_limit`, `rate`, `key_rate` or `fair`; or a budget's `amount`."""
    declared: int | bool
    declared_per: timedelta | None = None
    """The period of a rate or a budget."""


class QueueInfo(Struct, frozen=True, kw_only=True):
    """A queue's depth, its settings, and who serves it."""

    name: str
    counts: dict[JobState, int]
    due: int
    """The pending jobs whose time has come."""
    oldest_due_at: datetime | None
    oldest_due_age: timedelta | None
    """How long the oldest of them has been due, by the app's clock."""
    paused: bool
    limit: int | None
    key_limit: int | None
    rate: int | None
    rate_per: timedelta | None
    workers: tuple[str, ...]
    """The ids of the live workers that serve it, by name or by pattern."""
    key_rate: int | None = None
    key_rate_per: timedelta | None = None
    fair: bool = False
    overrides: tuple[Override, ...] = ()


class BudgetInfo(Struct, frozen=True, kw_only=True):
    """A budget that the jobs of all queues share."""

    name: str
    amount: int | None
    """None, like `per`, if the code declares it and an operator has lifted it."""
    per: timedelta | None
    spent: int
    """What jobs spent in the last `per`. It exceeds `amount` only if the budget has shrunk."""
    overrides: tuple[Override, ...] = ()


class WorkerInfo(Struct, frozen=True, kw_only=True):
    """A live worker process."""

    id: str
    host: str
    pid: int
    started_at: datetime
    groups: tuple[str, ...]
    queues: tuple[str, ...]
    names: tuple[str, ...]
    """The wire names that it can run."""
    concurrency: int
    """The slots of all its groups."""
    running: int
    patterns: tuple[str, ...] = ()
    """Such as `tenant-*`: it serves the queues that match these, besides `queues`."""

    def serves(self, queue: str) -> bool:
        """Whether it claims from this queue, by name or by pattern."""
        return queue in self.queues or QueuePatterns(self.patterns).entry_for(queue) is not None


class Activity(Struct, frozen=True, kw_only=True):
    """What happened in the step of time that starts at `at`."""

    at: datetime
    succeeded: int
    dead_lettered: int
    cancelled: int
    failures: int
    """Failed attempts, whether or not they were retried."""
    mean_wait: timedelta | None
    """The mean time from due to claimed, over the last attempts of the jobs that finished."""


class ErrorGroup(Struct, frozen=True, kw_only=True):
    """The dead letters that share a wire name and, but for its numbers and ids, an error."""

    name: str
    error: str
    """If their errors differ, `<*>` stands for each number and id. Empty if none was recorded."""
    count: int
    last_at: datetime
    last_job_id: int
    example: str = ""
    """One of the errors in full."""


class ObserverInfo(Struct, frozen=True, kw_only=True):
    """An observer's stored subscription, and what it has yet to be given."""

    name: str
    states: tuple[JobState, ...]
    backlog: int
    most_tries: int
    """The most tries of any waiting delivery. More than one means that the observer has failed."""


class Known(Struct, frozen=True):
    """The wire names and queues of stored jobs, of live workers and of this app, sorted."""

    names: tuple[str, ...]
    queues: tuple[str, ...]
    unfinished: tuple[tuple[str, str], ...]
    """The pairs of wire name and queue that unfinished jobs have."""


class Obstacle(StrEnum):
    """What can keep a job from running."""

    PARENTS = "parents"
    """The job waits for the parents in `job_ids`."""
    NOT_DUE = "not_due"
    """The job is delayed, snoozed or backing off."""
    PAUSED = "paused"
    """Its queue is paused."""
    ORDER_KEY = "order_key"
    """It waits for an earlier job with the same `order_key`."""
    LIMIT = "limit"
    """Its queue is running as many jobs as its limit allows."""
    KEY_LIMIT = "key_limit"
    """Its `limit_key` is running as many jobs as the key limit allows."""
    RATE = "rate"
    """Its queue has used up its rate. The message says when there is room again."""
    UNSERVED_QUEUE = "unserved_queue"
    """No live worker serves its queue, by name or by pattern."""
    UNKNOWN_NAME = "unknown_name"
    """No live worker of its queue knows its wire name."""
    LAST_CHANCE = "last_chance"
    """It lost its last lease and has one attempt left, so it runs apart from other such jobs."""
    LEASE_EXPIRED = "lease_expired"
    """Its worker has gone, and no other worker has put it back yet."""
    IN_LINE = "in_line"
    """It only waits for its turn. The jobs ahead of it are counted up to 10,000."""
    PRIORITY = "priority"
    """Due jobs of its queue have a higher priority."""
    FAIR_TURN = "fair_turn"
    """It only waits for its key's turn in a fair queue."""
    KEY_RATE = "key_rate"
    """Its `limit_key` has used up the key rate."""
    BUDGET = "budget"
    """Too little is left of a budget. The message gives the earliest time that enough is back."""
    BUDGET_RESERVED = "budget_reserved"
    """Enough is left, but another job goes first: by priority, by age or by its fair turn."""
    OVER_BUDGET = "over_budget"
    """It costs more than a whole budget, and waits until that is raised."""
    DEBOUNCED = "debounced"
    """It is not due, and another enqueue can move its start. The message says how far."""
    EXPIRED = "expired"
    """It has expired, and will not start."""
    EXPIRES = "expires"
    """It will expire. This is no obstacle yet, and comes after the job's other reasons."""
    SLEEP = "sleep"
    """It is suspended until the end of a `sleep`."""
    SIGNAL = "signal"
    """It is suspended until a signal arrives."""
    CHILDREN = "children"
    """It is suspended until the children of a `gather` have finished."""
    NO_FREE_CHILD = "no_free_child"
    """It is isolated, and every child process that could run it is busy."""
    OLD_WORKERS = "old_workers"
    """Only workers of 0.1 could take it, and they leave such a job to newer ones."""


class Reason(Struct, frozen=True):
    """One reason why a job is not running, as a sentence, with the jobs that it waits for."""

    obstacle: Obstacle
    message: str
    job_ids: tuple[int, ...] = ()


class Hold(Struct, frozen=True, kw_only=True):
    """One reason why jobs of a queue are not running."""

    queue: str
    obstacle: Obstacle
    message: str
    name: str | None = None
    """The wire name, if it is one that no worker knows."""
    jobs: int | None = None
    """How many it holds. None for a limit, a budget or an order key, which hold jobs in turn."""
    due: int | None = None
    """How many of those are due."""
    oldest_due_at: datetime | None = None
    job_ids: tuple[int, ...] = ()
    """A job that it holds, and then those that this job waits for."""


class KeyBacklog(Struct, frozen=True, kw_only=True):
    """The unfinished jobs of a queue that have one limit key, such as a tenant's."""

    key: str | None
    """None stands for the jobs that have no key."""
    waiting: int
    """All that are not running, due or not."""
    due: int
    running: int
    oldest_due_age: timedelta | None
    """How long the oldest of its due jobs has waited."""


class ActionInfo(Struct, frozen=True, kw_only=True):
    """Something that an operator did from the dashboard or the command line."""

    id: int
    at: datetime
    operator: str
    source: str
    """`dashboard` or `command line`."""
    subject: str
    """Such as `job 7`, `queue emails`, `schedule nightly` or `budget tokens`; `jobs` for many."""
    description: str
    """What was asked for."""
    outcome: str | None
    """What came of it. None while it is under way, and if its process died."""
    progress: tuple[int, int] | None
    """Of an action on many jobs: done, and total."""
    updated_at: datetime


class BulkResult(Struct, frozen=True):
    """What a retry or cancel of many jobs did."""

    matched: int
    changed: int
    """Those of the matched jobs that were retried, cancelled, or told to stop."""
    refused: dict[int, str]
    """The reason for each refusal, by job id. Other unchanged jobs had changed state meanwhile."""
