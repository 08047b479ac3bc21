"""Looking at an app's jobs, queues and workers, and the records that come back."""

from backwave.core.durable_views import (
    CheckpointInfo,
    CheckpointState,
    GatherInfo,
    SignalInfo,
    TreeNode,
)
from backwave.core.views import (
    ActionInfo,
    Activity,
    BudgetInfo,
    ErrorGroup,
    Hold,
    KeyBacklog,
    Known,
    ObserverInfo,
    Obstacle,
    Override,
    QueueInfo,
    Reason,
    StepInfo,
    WorkerInfo,
)
from backwave.monitor.api import Monitor

__all__ = [
    "ActionInfo",
    "Activity",
    "BudgetInfo",
    "CheckpointInfo",
    "CheckpointState",
    "ErrorGroup",
    "GatherInfo",
    "Hold",
    "KeyBacklog",
    "Known",
    "Monitor",
    "ObserverInfo",
    "Obstacle",
    "Override",
    "QueueInfo",
    "Reason",
    "SignalInfo",
    "StepInfo",
    "TreeNode",
    "WorkerInfo",
]
