"""Naming the job in log records."""

import logging

from backwave.core.records import Lease
from backwave.jobs.current import CurrentJob, running


class JobLogFilter(logging.Filter):
    """Gives each log record `job_id`, `job_name` and `job_attempt`: None outside a handler."""

    def filter(self, record: logging.LogRecord) -> bool:
        for name, value in log_fields(running.get(None)).items():
            record.__dict__.setdefault(name, value)
        return True


def log_fields(job: Lease | CurrentJob | None) -> dict[str, object]:
    return {
        "job_id": job and job.id,
        "job_name": job and job.name,
        "job_attempt": job and job.attempt,
    }
