"""Recurring jobs: declared in code, or added and changed at run time."""

from backwave.core.ticks import SkipReason
from backwave.schedules.catalogue import Schedules
from backwave.schedules.info import ScheduleInfo, SkippedTick

__all__ = ["ScheduleInfo", "Schedules", "SkipReason", "SkippedTick"]
