"""The worker of an app with shards."""

from typing import Any

from backwave.worker.plan import Plan
from backwave.worker.runtime import Worker
from backwave.worker.sharded.runtime import ShardedWorker


def worker_for(plan: Plan, **options: Any) -> Worker:
    """The options are those of `Worker`."""
    return (ShardedWorker if plan.shards else Worker)(plan, **options)
