"""Looking at an app's jobs, queues and workers, and the records that come back."""

from backwave.core.durable_views import (
    CheckpointInfo,
    CheckpointState,
    GatherInfo,
    SignalInfo,
    TreeNode,
)
from backwave.core.views import (
    Activity,
    BudgetInfo,
    ErrorGroup,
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
    "Activity",
    "BudgetInfo",
    "CheckpointInfo",
    "CheckpointState",
    "ErrorGroup",
    "GatherInfo",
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
