"""`--reload`: one supervisor after another, each for as long as the code stays the same."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from backwave.core.phrases import counted, harmless
from backwave.worker.background_log import logger
from backwave.worker.signals import StopSignals
from backwave.worker.supervisor.parent import Supervisor
from backwave.worker.supervisor.sources import SourceWatcher

AFTER_OUTAGE = 5.0
"""No save will bring a database back, so a start that could not reach it is tried again."""

_TICK = 0.05


class Reloader:
    def __init__(self, new_supervisor: Callable[[], Supervisor], sources: SourceWatcher) -> None:
        self._new_supervisor = new_supervisor
        self._sources = sources
        self._supervisor: Supervisor | None = None

    @property
    def live(self) -> bool:
        return (supervisor := self._supervisor) is None or supervisor.live

    @property
    def ready(self) -> bool:
        return (supervisor := self._supervisor) is not None and supervisor.ready

    def run(self, signals: StopSignals) -> int:
        """Go on until a signal comes, and return the exit status."""
        with closing(self._sources) as sources:
            folders = ", ".join(map(str, sources.folders))
            logger.info("Watching the Python files in %s.", harmless(folders))
            while not signals.count:
                supervisor = self._supervisor = self._new_supervisor()
                status = supervisor.run(signals, is_outdated=self._is_outdated)
                self._supervisor = None
                if signals.count:
                    return status
                if not sources.changed:
                    self._wait_for_change(signals, supervisor.met_outage)
                while sources.look() and not signals.count:  # A checkout changes many files.
                    time.sleep(_TICK)
                sources.forget()
        return 0

    def _is_outdated(self) -> bool:
        sources = self._sources
        if not sources.changed and sources.look():
            logger.info("Reloading, as %s changed.", harmless(_describe(sources.changed)))
        return bool(sources.changed)

    def _wait_for_change(self, signals: StopSignals, met_outage: bool) -> None:
        if met_outage:
            logger.warning("No worker is running. Another starts in %g s.", AFTER_OUTAGE)
        else:
            logger.warning("No worker is running. Another starts when a Python file is saved.")
        until = time.monotonic() + (AFTER_OUTAGE if met_outage else math.inf)
        while not (signals.count or self._is_outdated()) and time.monotonic() < until:
            time.sleep(_TICK)


def _describe(files: set[Path]) -> str:
    others = f" and {counted(len(files) - 1, 'other file')}" if len(files) > 1 else ""
    return f"{min(files)}{others}"
