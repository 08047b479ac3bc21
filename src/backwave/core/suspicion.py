"""What a process knows of its suspects: the jobs whose last lease expired."""

from dataclasses import dataclass, field

from backwave.core.attempts import HeldLease
from backwave.core.instants import SECOND

SOLO_HEAD_START = 2 * SECOND
"""How long jobs on their last chance keep fresh ones back, which might kill the process too.

As long again passes before the next time, so that many of them cannot starve the rest.
"""


@dataclass
class Suspicion:
    held: set[HeldLease] = field(default_factory=set)
    solo: HeldLease | None = None
    """The one on its last chance."""
    head_start_ends_at: int = -SOLO_HEAD_START
