"""Everything that backwave raises."""

from collections.abc import Sequence
from typing import Any

from backwave.core.enqueue_status import EnqueueStatus


class BackwaveError(Exception):
    """The base of every error that backwave raises."""


class ConfigurationError(BackwaveError, ValueError):
    """A setting, a declaration or a DSN is invalid, or the database role lacks a right."""


class UnknownOption(ConfigurationError, TypeError):
    """A keyword argument that does not exist. It is a `TypeError`, as Python's own would be."""


class SchemaError(BackwaveError):
    """The database has no backwave schema, or one that this version cannot use."""


class InvalidArguments(BackwaveError, ValueError, TypeError):
    """A job's arguments do not fit its handler, or a value cannot be stored as it is."""


class UnsupportedTransaction(BackwaveError, TypeError):
    """`tx` is not something that this store can write on."""


class WrongDatabase(UnsupportedTransaction):
    """`tx` is on another database than the one that the write is for. Nothing was written."""


class NoOpenTransaction(BackwaveError):
    """A write on `tx` would commit by itself, so nothing was written."""


class StoreUnavailable(BackwaveError):
    """The database could not be reached, or did not answer in time."""


class StaleLease(BackwaveError):
    """The attempt no longer holds its job's lease, so its write changed nothing."""


class NotFound(BackwaveError, LookupError):
    """There is no such job, workflow or schedule. It may have been purged."""


class OperationRefused(BackwaveError):
    """An operator's action is not possible in the current state. Nothing was changed."""


class EnqueueRejected(BackwaveError):
    """`raise_for_status()` found that the enqueue has no job id. `status` says why."""

    def __init__(self, status: EnqueueStatus) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"The job was not enqueued ({self.status.name}): {self.status.advice}"


class EnqueueRefused(EnqueueRejected):
    """An app with `on_refusal="raise"` could not store a job or a workflow.

    `result` is the refused `EnqueueResult` or `WorkflowResult`, and `name` is the name of the job
    or workflow. After `enqueue_many`, they describe the first refusal, and `results` holds the
    result of every call.
    """

    def __init__(self, name: str, result: Any, results: Sequence[Any] = ()) -> None:
        super().__init__(result.status)
        self.args = (name, result)
        self.name = name
        self.result = result
        self.results = list(results) or [result]

    def __str__(self) -> str:
        text = f"{self.name!r:.200} was not enqueued ({self.status.name}): {self.status.advice}"
        if len(self.results) > 1:
            stored = sum(map(bool, self.results))
            text += f" Of the {len(self.results):,} calls, {stored:,} were enqueued: see `results`."
        return text


class JobOutputTooLarge(BackwaveError):
    """A handler's output is larger than `Bounds.max_output_bytes`."""

    def __init__(self, job_id: int, actual_bytes: int, max_output_bytes: int) -> None:
        super().__init__(job_id, actual_bytes, max_output_bytes)
        self.job_id = job_id
        self.actual_bytes = actual_bytes
        self.max_output_bytes = max_output_bytes

    def __str__(self) -> str:
        return (
            f"The output of job {self.job_id} is {self.actual_bytes} bytes, but max_output_bytes "
            f"is {self.max_output_bytes}: return a reference to the data, or raise the bound. "
            "If nothing reads it, declare the job with @app.job(store_output=False)."
        )


class HandlerStuck(BackwaveError):
    """`App.run` stopped because a handler outlived its timeout. Restart the process."""
