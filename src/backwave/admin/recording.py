"""Recording who did what. The dashboard and the command line do; an application's calls do not."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from backwave.core.errors import BackwaveError, StoreUnavailable
from backwave.core.failures import storable
from backwave.core.phrases import counted
from backwave.core.views import BulkResult
from backwave.jobs.app_context import AppContext
from backwave.store.actions import ActionRow

logger = logging.getLogger("backwave")

_BETWEEN_UPDATES = 0.5
_MAX_NAME, _MAX_TEXT = 600, 2_000


class Operator(NamedTuple):
    name: str
    source: str


class AlreadySent(Exception):
    """An action with this token has been begun."""

    def __init__(self, action: ActionRow) -> None:
        super().__init__(action.id)
        self.action = action


class Record:
    """One action's row. It is written first, so that no change goes unrecorded or is made twice."""

    def __init__(
        self,
        app_context: AppContext,
        operator: Operator,
        subject: str,
        description: str,
        token: str | None = None,
    ) -> None:
        self._now, self._log = app_context.now, app_context.engine.backend.actions
        self._updated = 0.0
        self._progress: tuple[int, int] | None = None
        self.outcome = "Done."
        self.should_stop = False
        name, subject = (storable(text)[:_MAX_NAME] for text in (operator.name, subject))
        row = name, operator.source, subject, token, storable(description)[:_MAX_TEXT]
        while (action_id := self._log.begin(self._now(), *row)) is None:
            if earlier := self._log.with_token(token or ""):
                raise AlreadySent(earlier)
        self.id = action_id

    def advance(self, done: int, total: int) -> None:
        self._progress = done, total
        if done == total or time.monotonic() - self._updated >= _BETWEEN_UPDATES:
            self._updated = time.monotonic()
            self.should_stop = self._log.advance(self._now(), self.id, done, total)

    def summarize(self, verb: str, result: BulkResult, descendants: int) -> str:
        """Make a bulk action's result the outcome. `verb` is as in "Cancelled"."""
        self.outcome = f"{verb} {counted(result.changed, 'job')}."
        if not result.matched:
            self.outcome = "No job matched, so nothing was changed."
        if self._progress and self._progress[0] < self._progress[1]:
            self.outcome += " It was stopped before the end."
        elif descendants and result.changed:
            most = "up to " * (result.changed < result.matched)
            self.outcome += f" That passes on to {most}{counted(descendants, 'descendant')}."
        if result.refused:
            first = next(iter(result.refused.values()))
            self.outcome += f" {len(result.refused):,} refused, such as: {first}"
        return self.outcome

    @contextmanager
    def acting(self) -> Iterator["Record"]:
        """A refusal changed nothing, so it leaves no row. Any other failure may have."""
        try:
            yield self
        except BackwaveError as error:
            is_refusal = not (isinstance(error, StoreUnavailable) or self._progress)
            self._end(None if is_refusal else f"It may have been done in part: {error}")
            raise
        except BaseException as error:
            self._end(f"It was interrupted by {type(error).__name__}, and may be done in part.")
            raise
        self._end(self.outcome)

    def _end(self, outcome: str | None) -> None:
        try:
            if outcome is None:
                return self._log.withdraw(self.id)
            if self._progress:
                self._log.advance(self._now(), self.id, *self._progress)
            self._log.end(self._now(), self.id, storable(outcome)[:_MAX_TEXT])
        except BackwaveError as error:
            logger.warning("The outcome of action %d could not be recorded: %s", self.id, error)
