"""Turning an enqueue's calls into a batch, and the batch's answer into one result each."""

import logging
from collections.abc import Mapping, Sequence
from typing import Protocol

from backwave.core.enqueues import EXPIRES_TOO_SOON, JobGroup, Options, Origin, WorkflowHead
from backwave.core.errors import InvalidArguments
from backwave.core.instants import NEVER
from backwave.core.results import EnqueueResult, EnqueueStatus
from backwave.core.settings import Bounds
from backwave.store.rows import OVER_BUDGET, UNKNOWN_PARENT, Admitted, Batch

logger = logging.getLogger("backwave")

MAX_CALL_JOBS = 1_000_000
MAX_CALL_BYTES = 128 * 2**20

_OK = EnqueueStatus.OK
_REFUSALS: dict[int | None, EnqueueStatus] = {
    UNKNOWN_PARENT: EnqueueStatus.UNKNOWN_PARENT,
    OVER_BUDGET: EnqueueStatus.COST_OVER_BUDGET,
}


class Prepared(Protocol):
    @property
    def _options(self) -> Options: ...
    @property
    def _payload(self) -> str: ...


def oversize(
    options: Options, payload: str, bounds: Bounds, budgets: Mapping[str, int] | None = None
) -> EnqueueStatus | None:
    if len(options.name) > bounds.max_wire_name_length:
        return EnqueueStatus.WIRE_NAME_TOO_LONG
    if len(payload if payload.isascii() else payload.encode()) > bounds.max_payload_bytes:
        return EnqueueStatus.PAYLOAD_TOO_LARGE
    if len(options.parents) > bounds.max_parents:
        return EnqueueStatus.TOO_MANY_PARENTS
    if budgets and any(cost > budgets.get(name, cost) for name, cost in options.cost):
        return EnqueueStatus.COST_OVER_BUDGET
    return None


class Submission:
    """Write `batch` and pass the answer to `take`, for as long as there is a batch."""

    def __init__(
        self,
        calls: Sequence[Prepared],
        origin: Origin,
        bounds: Bounds,
        workflow: WorkflowHead | None = None,
        budgets: Mapping[str, int] | None = None,
        shard: str | None = None,
    ) -> None:
        if len(calls) > MAX_CALL_JOBS:
            raise _too_much(f"{len(calls):,} jobs")
        self.batch: Batch | None = None
        self.results: list[EnqueueResult] = []
        self.refusal: EnqueueStatus | None = None
        """For a workflow: why none of its steps was stored."""
        self.earlier_steps: list[int] = []
        self.shard = shard
        self._calls = calls
        self._origin = origin
        self._bounds = bounds
        self._budgets = budgets
        self._workflow = workflow
        self._places: Sequence[int] = range(len(calls))
        self._gather()

    def take(self, admitted: Admitted) -> None:
        assert self.batch is not None
        runs, ids, verdicts, self.batch = self.batch.runs, admitted.ids, admitted.verdicts, None
        if admitted.earlier_steps is not None:
            self.refusal, self.earlier_steps = EnqueueStatus.DUPLICATE, admitted.earlier_steps
            return
        shard = self.shard
        results = [EnqueueResult(_OK, job_id, shard) for job_id in ids]
        again = self._judge(runs, ids, verdicts, results) if verdicts else []
        if not self.results:
            self.results = results
        else:
            for place, result in zip(self._places, results, strict=True):
                self.results[place] = result
        if again and not self._workflow:
            self._places = [self._places[position] for position in again]
            self._gather()

    def _gather(self) -> None:
        calls, bounds = self._calls, self._bounds
        surely_fits = bounds.max_payload_bytes // 4
        runs: list[JobGroup] = []
        refused: dict[int, EnqueueStatus] = {}
        payloads: list[str] = []
        shared = None
        weight = 0
        for place in self._places:
            call = calls[place]
            options, payload = call._options, call._payload  # noqa: SLF001
            if options is not shared or len(payload) > surely_fits:
                if status := oversize(options, payload, bounds, self._budgets):
                    refused[place] = self._refuse(options, status)
                    continue
                if shared is None or options != shared:
                    payloads = []
                    runs.append(JobGroup(options, self._origin, payloads))
                    if options.is_extended:
                        _check_timing(runs[-1], self._workflow)
                    shared = None if options.keyed else options
            payloads.append(payload)
            weight += len(payload)
        if weight > MAX_CALL_BYTES:
            raise _too_much(f"{weight // 2**20:,} MiB of arguments")
        if refused:
            self.results = [
                EnqueueResult(refused.get(place, _OK), None, self.shard) for place in self._places
            ]
            self._places = [place for place in self._places if place not in refused]
        if runs and not (refused and self._workflow):
            self.batch = Batch(runs, len(self._places), self._workflow)

    def _judge(
        self,
        runs: list[JobGroup],
        ids: list[int],
        verdicts: list[int | None],
        results: list[EnqueueResult],
    ) -> list[int]:
        """Replace the results of refused jobs. Returns the positions of those to send again."""
        first = 0
        for run in runs:
            size, verdict = len(run.payloads), verdicts[first]
            if verdict in _REFUSALS:
                status = self._refuse(run.options, _REFUSALS[verdict])
                results[first : first + size] = [EnqueueResult(status, None, self.shard)] * size
            elif verdict is not None and run.options.debounce_key is not None:
                results[first] = EnqueueResult(_OK, verdict, self.shard)
            elif verdict is not None:
                results[first] = EnqueueResult(EnqueueStatus.DUPLICATE, verdict or None, self.shard)
                self.refusal = self.refusal or EnqueueStatus.DUPLICATE
            first += size
        # A job with two keys may take one from another job of the batch, and then lose the other.
        unused = {job_id for job_id, result in zip(ids, results, strict=True) if not result}
        return [position for position, verdict in enumerate(verdicts) if verdict in unused]

    def _refuse(self, options: Options, status: EnqueueStatus) -> EnqueueStatus:
        self.refusal = status
        logger.error(
            "Job %.200r was not enqueued (%s): %s", options.name, status.name, status.advice
        )
        return status


def _check_timing(group: JobGroup, workflow: WorkflowHead | None) -> None:
    """Check what `using` cannot, because it knows neither the later options nor the time."""
    options = group.options
    if options.max_delay is not None and options.debounce_key is None:
        raise InvalidArguments(
            "`max_delay` applies only to a debounced job: give a `debounce_key` too."
        )
    if workflow and options.debounce_key is not None:
        raise InvalidArguments("A workflow's step cannot have a `debounce_key`.")
    # A job that is due at once and has just expired is no mistake, so it is stored and cancelled.
    if group.due_at > group.origin.at and group.due_at >= group.fields().get("expires_at", NEVER):
        raise InvalidArguments(EXPIRES_TOO_SOON)


def _too_much(what: str) -> InvalidArguments:
    return InvalidArguments(
        f"One call cannot enqueue {what}: split it into calls of at most {MAX_CALL_JOBS:,} jobs "
        f"and {MAX_CALL_BYTES // 2**20} MiB, on one `tx=` if they must commit together."
    )
