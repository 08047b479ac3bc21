"""Looking at an app's jobs, queues and workers, and the records that come back."""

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
    "ErrorGroup",
    "Known",
    "Monitor",
    "ObserverInfo",
    "Obstacle",
    "Override",
    "QueueInfo",
    "Reason",
    "StepInfo",
    "WorkerInfo",
]
