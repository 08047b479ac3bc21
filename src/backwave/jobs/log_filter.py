"""Naming the job in log records."""

import logging

from backwave.core.records import Lease
from backwave.jobs.current import CurrentJob, running


class JobLogFilter(logging.Filter):
    """Adds `job_id`, `job_name`, `job_attempt` and `job_shard` to log records, or else None."""

    def filter(self, record: logging.LogRecord) -> bool:
        """Add the fields, and keep the record."""
        for name, value in log_fields(running.get(None)).items():
            record.__dict__.setdefault(name, value)
        return True


def log_fields(job: Lease | CurrentJob | None) -> dict[str, object]:
    return {
        "job_id": job and job.id,
        "job_name": job and job.name,
        "job_attempt": job and job.attempt,
        "job_shard": getattr(job, "shard", None),
    }
