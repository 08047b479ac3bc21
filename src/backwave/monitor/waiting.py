"""Polling for a job until it is final."""

import asyncio
import time
from collections.abc import Iterator

from backwave.core.errors import NotFound
from backwave.core.instants import SECOND, Duration, span
from backwave.core.results import JobId, job_id_of
from backwave.core.views import JobInfo
from backwave.monitor.api import Monitor


def wait(monitor: Monitor, job_id: JobId, timeout: Duration | None) -> JobInfo:
    pauses = _pauses(job_id, timeout)
    while (job := _if_final(monitor, job_id)) is None:
        time.sleep(next(pauses))
    return job


async def await_job(monitor: Monitor, job_id: JobId, timeout: Duration | None) -> JobInfo:
    pauses = _pauses(job_id, timeout)
    while (job := await asyncio.to_thread(_if_final, monitor, job_id)) is None:
        await asyncio.sleep(next(pauses))
    return job


def _if_final(monitor: Monitor, job_id: JobId) -> JobInfo | None:
    if (job := monitor.job(job_id)) is None:
        raise NotFound(
            f"There is no job {job_id_of(job_id)}: it was purged, or its enqueue has not committed."
        )
    return job if job.state.is_final else None


def _pauses(job_id: JobId, timeout: Duration | None) -> Iterator[float]:
    seconds = float("inf") if timeout is None else span(timeout, "timeout") / SECOND
    deadline = time.monotonic() + seconds

    def pauses() -> Iterator[float]:
        pause = 0.005
        while (left := deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 1.5, 0.25)
        raise TimeoutError(f"Job {job_id_of(job_id)} did not finish within {seconds:g} s.")

    return pauses()
