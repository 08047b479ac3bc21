"""What checkpoints and waits raise."""

from backwave.core.errors import BackwaveError
from backwave.core.handler_exceptions import PermanentFailure
from backwave.core.states import JobState


class Suspended(BaseException):
    """Ends this run of the handler, because the job waits or must stop. Do not catch it."""


class CheckpointError(BackwaveError, PermanentFailure):
    """A checkpoint or a wait was used wrongly. If uncaught, it dead-letters the job at once."""


class ChildFailed(BackwaveError):
    """A child of a `gather` was dead-lettered or cancelled.

    `state` is None if an operator has retried the child since. `error` is its last failure.
    """

    def __init__(self, job_id: int, name: str, state: JobState | None, error: str | None) -> None:
        super().__init__(job_id, name, state, error)
        self.job_id = job_id
        self.name = name
        self.state = state
        self.error = error

    def __str__(self) -> str:
        fate = f"is {self.state}" if self.state else "had failed, and is being retried"
        cause = f": {self.error}" if self.error else "."
        return f"Child job {self.job_id} ({self.name!r}) {fate}{cause}"
