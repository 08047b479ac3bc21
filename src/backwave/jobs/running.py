"""Which job the code in this thread or task works for."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backwave.jobs.current import CurrentJob

running: ContextVar["CurrentJob"] = ContextVar("backwave.current_job")
