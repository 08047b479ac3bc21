"""The log of `backwave worker`."""

import logging
from enum import StrEnum

from backwave.core.attempts import of_shard
from backwave.jobs.current import running
from backwave.jobs.log_filter import JobLogFilter
from backwave.worker.background_log import enable_log

logger = logging.getLogger("backwave")

_FILTER = JobLogFilter()


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _NamingTheJob(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # backwave's own messages already name the job.
        job = None if record.name == logger.name else running.get(None)
        record.in_job = (
            f"[job {job.id} {job.name!r}{of_shard(job.shard)}, attempt {job.attempt}] "
            if job
            else ""
        )
        return super().format(record)


def set_up_logging(level: Level | None) -> None:
    """An app that has configured logging keeps its handlers, and its levels unless one is given."""
    enable_log()
    least = (level or Level.INFO).upper()
    if level or not (logger.level or logging.root.handlers):
        logger.setLevel(least)
    if not logger.hasHandlers():
        stderr = logging.StreamHandler()
        layout = "%(asctime)s [%(process)d] %(levelname)s %(in_job)s%(message)s"
        stderr.setFormatter(_NamingTheJob(layout))
        logging.basicConfig(level=least, handlers=[stderr])
    for handler in logging.root.handlers:
        handler.addFilter(_FILTER)
