"""Whether the live workers could take a job that no rule holds back."""

from collections.abc import Collection, Iterator
from functools import cached_property

from backwave.core.phrases import counted
from backwave.core.queue_patterns import QueuePatterns, entry_of
from backwave.core.views import Obstacle, Reason
from backwave.store.reader import Reader
from backwave.store.reader_rows import JobRow, Running
from backwave.store.rows import GroupPresence, Presence


class Capacity:
    """It sees one store, so it misses the slots and children that other shards' jobs fill."""

    def __init__(self, reader: Reader, workers: list[Presence]) -> None:
        self._reader = reader
        self._workers = workers

    def of_slots(self, queue: str, names: Collection[str]) -> Iterator[Reason]:
        able = self._able(queue, names)
        if able and all(self._is_full(each, queue) for each in able):
            slots = sum(_slots(_groups(each, queue)) for each in able)
            message = (
                f"The workers of queue {queue!r} have {counted(slots, 'slot')}, and none is free."
            )
            yield Reason(Obstacle.IN_LINE, message)

    def of_children(self, queue: str, name: str) -> Iterator[Reason]:
        able = self._able(queue, [name])
        busy = [each for each in able if name in each.isolated and self._has_no_child(each)]
        if busy and all(each in busy or self._is_full(each, queue) for each in able):
            children = sum(each.children for each in busy)
            processes = f"{children:,} child {'process' if children == 1 else 'processes'}"
            message = (
                f"Jobs named {name!r} are isolated. The workers of queue {queue!r} have "
                f"{processes} for such jobs, and none is free."
            )
            yield Reason(Obstacle.NO_FREE_CHILD, message)

    def of_release(self, job: JobRow) -> Iterator[Reason]:
        able = self._able(job.queue, [job.name])
        are_old = able and all(each.schema == 1 for each in able)
        if are_old and self._reader.backlogs.needs_schema_2(job):
            message = (
                f"It uses a feature that backwave 0.1 lacks, and queue {job.queue!r} has no newer "
                "worker that can run it."
            )
            yield Reason(Obstacle.OLD_WORKERS, message)

    def _able(self, queue: str, names: Collection[str]) -> list[Presence]:
        serving = (each for each in self._workers if _groups(each, queue))
        return [each for each in serving if any(name in each.names for name in names)]

    def _is_full(self, worker: Presence, queue: str) -> bool:
        """A job of a queue that another group serves too may be in that group's slots."""
        own, running = _groups(worker, queue), self._running.get(worker.id, [])
        others = [group for group in worker.groups if group not in own]
        shared = sum(x.jobs for x in running if any(g in others for g in _groups(worker, x.queue)))
        return sum(x.jobs for x in running) - min(shared, _slots(others)) >= _slots(own)

    def _has_no_child(self, worker: Presence) -> bool:
        running = self._running.get(worker.id, [])
        return sum(each.jobs for each in running if each.name in worker.isolated) >= worker.children

    @cached_property
    def _running(self) -> dict[str, list[Running]]:
        return self._reader.running()


def _slots(groups: Collection[GroupPresence]) -> int:
    return sum(group.concurrency for group in groups)


def _groups(worker: Presence, queue: str) -> list[GroupPresence]:
    return [
        group
        for group in worker.groups
        if queue in group.queues
        or QueuePatterns(map(entry_of, group.patterns)).entry_for(queue) is not None
    ]
