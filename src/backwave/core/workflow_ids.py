"""What a caller may pass where a workflow's id is wanted."""

from typing import Protocol, TypeAlias

from backwave.core.errors import InvalidArguments, NotFound
from backwave.core.results import job_id_of


class InWorkflow(Protocol):
    @property
    def workflow_id(self) -> int | None: ...


WorkflowId: TypeAlias = int | InWorkflow


def workflow_id_of(workflow: WorkflowId) -> int:
    given = getattr(workflow, "workflow_id", workflow)
    if given is None:
        raise NotFound("That has no workflow id, because it was not stored as part of a workflow.")
    if not isinstance(given, int):
        raise InvalidArguments(
            f"A workflow id is an int or a WorkflowResult, not {type(given).__name__}."
        )
    return job_id_of(given)
