"""The few children that a view of one job has room for."""

from backwave.core.durable_views import CheckpointInfo
from backwave.core.states import JobState
from backwave.core.views import JobInfo
from backwave.monitor.api import Monitor

_GATHERS, _CHILDREN = 5, 10
_TELLING_FIRST = (
    JobState.DEAD_LETTERED,
    JobState.LEASED,
    JobState.PENDING,
    JobState.CANCELLED,
    JobState.SUCCEEDED,
)


def some_children(
    monitor: Monitor, job_id: int, checkpoints: list[CheckpointInfo], whole: bool = False
) -> list[tuple[CheckpointInfo, list[JobInfo]]]:
    """For each of the latest gathers: dead letters first, and then those that are unfinished."""
    samples = []
    for gather in [each for each in checkpoints if each.children][-_GATHERS:]:
        counts = gather.counts or {}
        found: dict[int, JobInfo] = {}
        for state in _TELLING_FIRST:
            if wanted := min(counts.get(state, 0), _CHILDREN - len(found)):
                children = monitor.children(job_id, gather.key, state, wanted, whole=whole)
                found |= {child.id: child for child in children}
        samples.append((gather, [*found.values()]))
    return samples
