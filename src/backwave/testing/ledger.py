"""What has been enqueued under a harness, read from its store."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct, json

from backwave.client import Client, app_context_of
from backwave.core import signatures
from backwave.core.errors import InvalidArguments
from backwave.core.views import JobInfo


class EnqueuedCall(Struct, frozen=True, kw_only=True):
    """A job that was stored, whether or not it has run since."""

    id: int
    name: str
    arguments: dict[str, Any]
    """By parameter name, as the handler receives them."""
    queue: str
    tags: tuple[str, ...]
    enqueued_at: datetime
    due_at: datetime
    scheduled_for: datetime | None
    limit_key: str | None = None
    order_key: str | None = None
    unique_key: str | None = None
    priority: int = 0
    cost: dict[str, int] = {}
    expires_at: datetime | None = None
    shard: str | None = None


class Ledger:
    def __init__(self, app: Client) -> None:
        self._app = app
        self._kept: dict[int, JobInfo] = {}
        self._newest_kept = 0
        self._unfinished: set[int] = set()

    def keep(self) -> None:
        """Remember the new jobs, before a purge takes them."""
        new = {job.id: job for job in self._stored(None, after=self._newest_kept)}
        if self._unfinished:
            # A debounce or an operator may have changed these since they were first seen.
            final = app_context_of(self._app).engine.backend.reader.final(self._unfinished)
            ended = (self._app.monitor.job(job_id) for job_id in final if final[job_id])
            new |= {job.id: job for job in ended if job}
        self._unfinished -= new.keys()
        self._unfinished |= {job.id for job in new.values() if job.finished_at is None}
        self._kept |= new
        self._newest_kept = max([*new, self._newest_kept])

    def calls(self, name: str | None) -> list[EnqueuedCall]:
        jobs = {job.id: job for job in self._kept.values() if name in (None, job.name)}
        jobs |= {job.id: job for job in self._stored(name, after=0)}
        return [self._call(jobs[job_id]) for job_id in sorted(jobs)]

    def _stored(self, name: str | None, after: int) -> Iterator[JobInfo]:
        limit, before = 4, None
        while page := self._app.monitor.jobs(name=name, limit=limit, before=before):
            for job in page:
                if job.id <= after:
                    return
                yield job
            limit, before = 1_000, page[-1].id

    def _call(self, info: JobInfo) -> EnqueuedCall:
        arguments = info.arguments
        if spec := app_context_of(self._app).jobs.get(info.name):
            with suppress(InvalidArguments):  # An enqueue by name checks nothing.
                args, kwargs = spec.codec.decode(json.encode(arguments).decode())
                arguments = _by_name(spec.function, args, kwargs)
        return EnqueuedCall(
            id=info.id,
            name=info.name,
            arguments=arguments,
            queue=info.queue,
            tags=info.tags,
            enqueued_at=info.enqueued_at,
            due_at=info.due_at,
            scheduled_for=info.scheduled_for,
            limit_key=info.limit_key,
            order_key=info.order_key,
            unique_key=info.unique_key,
            priority=info.priority,
            cost=info.cost,
            expires_at=info.expires_at,
            shard=info.shard,
        )


def _by_name(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """A decorator may take parameters of its own, and supply any of the handler's."""
    parameters = signatures.with_extras(inspect.signature(function), signatures.wrappers(function))
    signature = inspect.Signature([each.replace(default=each.empty) for each in parameters])
    return signature.bind_partial(*args, **kwargs).arguments
