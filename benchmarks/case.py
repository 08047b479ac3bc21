"""The conditions of one measurement."""

from dataclasses import dataclass
from typing import Literal

Shape = Literal[
    "independent", "key-limited", "ordered", "fan-in", "priorities", "fair", "fair, a key each"
]

KEYS = 200
"""Job `n` of a key-limited or ordered queue has the key `n % KEYS`."""
KEY_LIMIT = 5
FAN = 100
"""In a fan-in, the last job of every `FAN` waits for the others."""
PRIORITIES = 7
"""With mixed priorities, neighbouring jobs differ, and these lie on both sides of 0."""
TENANTS = 10
"""The keys of a fair queue. Each enqueues all its jobs before the next begins."""


@dataclass(frozen=True)
class Case:
    """A library and a workload. Job `n` carries `n`, and `payload` characters of random text."""

    library: Literal[
        "backwave", "release", "pgqueuer", "huey", "dbos", "celery", "multiprocessing"
    ] = "backwave"
    store: Literal["postgres", "sqlite"] = "postgres"
    jobs: int = 0
    payload: int = 0
    shape: Shape = "independent"
    tuned: bool = True
    """False leaves every setting of the library at its default."""
    plain: bool = False
    """The handler is a plain `def`, which runs in a thread, and an enqueue blocks its caller."""
    pumps: int = 0
    """Of backwave, or 0 for as many as suit its slots."""
    processes: int = 1
    callers: int = 1
    """How many enqueue at once in each process."""
    hints: bool = True
    round_trip: float = 0
    flush: float = 0
    """Seconds that the server adds to each flush of its log."""
    served: bool = False
    """A worker runs the jobs while they are being enqueued."""
    old_snapshot: bool = False
    paced: bool = False
    """Jobs arrive one by one at an idle worker."""
    timed: int = 0
    """If not 0, a drain ends when this many jobs have started, and leaves the others."""
    situation: str = ""
    """For the cost of one claim: one of `support.backlogs.SITUATIONS`, of the size `jobs`."""
    waiting: int = 0
    """How many other jobs wait for a signal meanwhile."""
    shards: int = 1
    in_schemas: bool = False
    """The shards are schemas of one database, and not databases."""
    slots: int = 0
    """DBOS's `worker_concurrency`, or 0 for no limit."""
    children: int = 0
    """How many processes run the handlers, if those are isolated."""
    isolated: Literal["these jobs", "another job", "nothing"] = "these jobs"
    """What the app isolates, if it has `children`."""
    loops: int = 0
    """How many times such a handler goes round a loop of arithmetic."""


class RunFailed(Exception):
    """A run lost or repeated a job, or did not finish, so it gives no figure."""
