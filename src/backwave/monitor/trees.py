"""The tree of jobs that gathers have made, cut down to a size that can be shown."""

from collections import defaultdict

from backwave.core.durable_views import GatherInfo, TreeNode
from backwave.core.errors import NotFound
from backwave.store.reader import Reader
from backwave.store.reader_rows import JobRow


def tree(reader: Reader, job: JobRow, per_gather: int, most: int) -> TreeNode:
    """Read level by level, so that the limit `most` drops the deepest jobs."""
    root, path = _climb(reader, job)
    durable, left = reader.durable, most - 1
    level, levels = [root], []
    while level:
        gathers, shown = durable.gathers(level), {}
        for gather in gathers:
            wanted = min(per_gather, gather.size, left)
            ids = durable.children(gather.job_id, gather.id, wanted) if wanted else []
            left -= len(ids)
            shown[gather.id] = sorted({*ids, path[gather.id]}) if gather.id in path else ids
        levels.append((durable.members(level), gathers, durable.counts(level), shown))
        level = [child for ids in shown.values() for child in ids]

    nodes: dict[int, TreeNode] = {}
    for members, gathers, counts, shown in reversed(levels):
        of_job = defaultdict(list)
        for gather in gathers:
            children = tuple(nodes[child] for child in shown[gather.id] if child in nodes)
            of_job[gather.job_id].append(
                GatherInfo(
                    key=gather.key, size=gather.size, counts=counts[gather.id], children=children
                )
            )
        for each in members:
            own = tuple(of_job[each.id])
            nodes[each.id] = TreeNode(
                id=each.id, name=each.name, queue=each.queue, state=each.state, gathers=own
            )
    if root not in nodes:
        raise NotFound(f"The tree of job {job.id} has just been purged.")
    return nodes[root]


def _climb(reader: Reader, job: JobRow) -> tuple[int, dict[int, int]]:
    """The highest job above this one, and for each gather on the way, the child that leads down.

    A retry from a checkpoint forgets a gather, whose children then head trees of their own.
    """
    path = {}
    while job.spawner is not None and (above := reader.jobs([job.spawner])):
        gather = reader.durable.gather_of(job.id)
        if gather is None or gather not in {x.id for x in reader.durable.gathers([job.spawner])}:
            break
        path[gather], job = job.id, above[0]
    return job.id, path
