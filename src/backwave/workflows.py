"""A graph of jobs that is enqueued whole or not at all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from backwave.core.checks import MAX_KEY_BYTES, check_text, reject_unknown_kwargs
from backwave.core.enqueues import WorkflowHead
from backwave.core.errors import EnqueueRejected, InvalidArguments
from backwave.core.instants import Duration, span
from backwave.core.results import EnqueueStatus, JobId
from backwave.jobs.call import Call, check_call, parts_of
from backwave.jobs.destination import Destination, combined, shard_of_parents
from backwave.jobs.options import OnParentFailure, changed, several
from backwave.store.admission import Submission


@dataclass(frozen=True, eq=False)
class Step:
    """A job's place in a workflow, for `after=` and for `WorkflowResult.job_id`."""

    name: str
    _workflow: Workflow = field(repr=False)
    _position: int = field(repr=False)


class Workflow:
    """A named graph of jobs. Build it with `add`, and store it with `app.enqueue_workflow`."""

    def __init__(self, name: str) -> None:
        self.name = check_text(name, "A workflow's name")
        self._calls: list[Call] = []

    @reject_unknown_kwargs
    def add(
        self,
        call: Call,
        after: Step | JobId | Iterable[Step | JobId] = (),
        *,
        on_parent_failure: OnParentFailure | None = None,
    ) -> Step:
        """Add a step, and return it for use in a later step's `after`.

        Args:
            call: The job, from `job.prepare(...)`. It cannot have a `debounce_key`.
            after: Steps of this workflow, or the ids of existing jobs. By default, the step is due
                at once. A step of another workflow raises `InvalidArguments`.
            on_parent_failure: If a parent is dead-lettered or cancelled, `"cancel"` the step (the
                default) or `"run"` it.
        """
        check_call(call, "A workflow's step")
        parents = several(after, "after")
        steps = [-self._position(each) - 1 for each in parents if isinstance(each, Step)]
        options, payload, tx = parts_of(call)
        jobs = [*options.parents, *(x for x in parents if not isinstance(x, Step))]
        if shard := shard_of_parents(*(getattr(each, "shard", None) for each in jobs)):
            tx = combined(tx, Destination(parents_shard=shard))
        if parents or on_parent_failure is not None:
            options = changed(options, {"after": jobs, "on_parent_failure": on_parent_failure})
            options = replace(options, parents=(*options.parents, *dict.fromkeys(steps)))
        self._calls.append(Call(options, payload, tx))
        return Step(call.name, self, len(self._calls) - 1)

    def __len__(self) -> int:
        return len(self._calls)

    def _position(self, step: Step) -> int:
        if not isinstance(step, Step):
            raise InvalidArguments(f"A step is what `add` returns, not {type(step).__name__}.")
        if step._workflow is not self:
            raise InvalidArguments(
                f"Step {step.name!r} belongs to another workflow ({step._workflow.name!r}), not to "
                f"{self.name!r}: enqueue that one first, and use the step's job id."
            )
        return step._position


class WorkflowResult:
    """What `enqueue_workflow` returns. It is true only when the steps were stored."""

    def __init__(self, workflow: Workflow, submission: Submission) -> None:
        self.status = submission.refusal or EnqueueStatus.OK
        self.shard = submission.shard
        self._workflow = workflow
        ids = (
            submission.earlier_steps
            if submission.refusal
            else [x.job_id for x in submission.results]
        )
        self.workflow_id = (ids[0] or None) if ids else None
        """The id of the first step; for a repeated idempotency key, of the earlier workflow's."""
        self._ids = ids if len(ids) == len(workflow) else []

    def __bool__(self) -> bool:
        return self.status is EnqueueStatus.OK

    def __repr__(self) -> str:
        return f"WorkflowResult(status={self.status!r}, workflow_id={self.workflow_id!r})"

    def job_id(self, step: Step) -> int | None:
        """Return the step's job id, or None. For a duplicate, it is the earlier workflow's job."""
        position = self._workflow._position(step)
        return (self._ids[position] or None) if position < len(self._ids) else None

    def raise_for_status(self) -> int:
        """Return the workflow's id, or raise `EnqueueRejected` when there is none."""
        if self.workflow_id is None:
            raise EnqueueRejected(self.status)
        return self.workflow_id


def calls_of(workflow: Workflow) -> list[Call]:
    return workflow._calls


def head_of(workflow: Workflow, key: str | None, ttl: Duration) -> WorkflowHead:
    if not isinstance(workflow, Workflow) or not len(workflow):
        raise InvalidArguments("enqueue_workflow takes a Workflow that has at least one step.")
    if key is not None:
        key = check_text(key, "idempotency_key", MAX_KEY_BYTES)
    return WorkflowHead(workflow.name, key, span(ttl, "idempotency_ttl"))
