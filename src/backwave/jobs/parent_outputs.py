"""Reading the outputs of a job's parents, in pages that each fit one store call."""

from collections.abc import Sequence

from backwave.core.errors import NotFound, StoreUnavailable
from backwave.core.handler_exceptions import ParentOutputsUnavailable
from backwave.store.engine import Engine

_PAGE_BYTES = 4 * 2**20
_LARGEST_PAGE = 1_000


def read_parent_outputs(
    engine: Engine, job_id: int, parents: Sequence[int]
) -> dict[int, tuple[str, str | None]]:
    """The wire name and the output of each of `parents` that has succeeded, in their order."""
    try:
        outputs = _read_pages(engine, parents)
        absent = [parent for parent in parents if parent not in outputs]
        states = engine.backend.reader.states(absent) if absent else {}
    except StoreUnavailable as error:
        raise ParentOutputsUnavailable(
            f"The outputs of the parents of job {job_id} cannot be read. {error}"
        ) from error
    if purged := [parent for parent in absent if parent not in states]:
        others = f" and {len(purged) - 1:,} more" if len(purged) > 1 else ""
        raise NotFound(
            f"Job {job_id} lacks the outputs of purged parents (job {purged[0]}{others}): "
            "enqueue it again with its parents."
        )
    return {parent: outputs[parent] for parent in parents if parent in outputs}


def _read_pages(engine: Engine, ids: Sequence[int]) -> dict[int, tuple[str, str | None]]:
    outputs: dict[int, tuple[str, str | None]] = {}
    start, size, largest = 0, _PAGE_BYTES // engine.bounds.max_output_bytes, _LARGEST_PAGE
    while start < len(ids):
        page = ids[start : start + max(1, min(size, largest))]
        try:
            found = engine.backend.outputs(page)
        except StoreUnavailable:
            if len(page) == 1:
                raise
            largest = len(page) // 8  # It may have been too large for the call's time.
            continue
        outputs |= found
        start += len(page)
        weight = sum(len(output or "") for _, output in found.values())
        size = min(2 * len(page), len(page) * _PAGE_BYTES // max(weight, 1))
    return outputs
