"""The names that `backwave` itself offers."""

from backwave.app import App
from backwave.client import Shard
from backwave.core.errors import (
    BackwaveError,
    ConfigurationError,
    EnqueueRefused,
    EnqueueRejected,
    HandlerStuck,
    InvalidArguments,
    JobOutputTooLarge,
    NoOpenTransaction,
    NotFound,
    OperationRefused,
    SchemaError,
    StaleLease,
    StoreUnavailable,
    UnsupportedTransaction,
)
from backwave.core.groups import Strict, Weighted, WorkerGroup
from backwave.core.handler_exceptions import PermanentFailure, RetryAfter, Snooze
from backwave.core.results import EnqueueResult, EnqueueStatus
from backwave.core.retry import Retry
from backwave.core.settings import Bounds, HistoryPolicy, Retention
from backwave.core.states import Cause, JobState
from backwave.core.views import JobInfo, Transition, WorkflowInfo
from backwave.jobs.call import Call
from backwave.jobs.current import CurrentJob, current_job
from backwave.jobs.durable.children import Outputs
from backwave.jobs.durable.errors import CheckpointError, ChildFailed, Suspended
from backwave.jobs.durable.signals import SignalResult, SignalStatus
from backwave.jobs.job import Job
from backwave.jobs.log_filter import JobLogFilter
from backwave.jobs.registry import Jobs
from backwave.postgres import PostgresStore
from backwave.schedules import ScheduleInfo
from backwave.sqlite import SQLiteStore
from backwave.store.base import Store
from backwave.workflows import Step, Workflow, WorkflowResult

__all__ = [
    "App",
    "BackwaveError",
    "Bounds",
    "Call",
    "Cause",
    "CheckpointError",
    "ChildFailed",
    "ConfigurationError",
    "CurrentJob",
    "EnqueueRefused",
    "EnqueueRejected",
    "EnqueueResult",
    "EnqueueStatus",
    "HandlerStuck",
    "HistoryPolicy",
    "InvalidArguments",
    "Job",
    "JobInfo",
    "JobLogFilter",
    "JobOutputTooLarge",
    "JobState",
    "Jobs",
    "NoOpenTransaction",
    "NotFound",
    "OperationRefused",
    "Outputs",
    "PermanentFailure",
    "PostgresStore",
    "Retention",
    "Retry",
    "RetryAfter",
    "SQLiteStore",
    "ScheduleInfo",
    "SchemaError",
    "Shard",
    "SignalResult",
    "SignalStatus",
    "Snooze",
    "StaleLease",
    "Step",
    "Store",
    "StoreUnavailable",
    "Strict",
    "Suspended",
    "Transition",
    "UnsupportedTransaction",
    "Weighted",
    "WorkerGroup",
    "Workflow",
    "WorkflowInfo",
    "WorkflowResult",
    "current_job",
]
