"""What a page is given to work with."""

import hashlib
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from backwave.admin.recording import Operator, Record
from backwave.app import App
from backwave.client import Client, app_context_of
from backwave.core.errors import BackwaveError, InvalidArguments
from backwave.dashboard import sources
from backwave.dashboard.recent import StillReading
from backwave.dashboard.request import PageRequest
from backwave.dashboard.sources import Source, answering
from backwave.jobs.app_context import AppContext
from backwave.monitor.surveys import survey
from backwave.store.reader import Reader
from backwave.store.reader_rows import Cohort

T = TypeVar("T")

PAGE_SIZE = 50
LARGE = 50_000
"""In a store whose ids span more than this, no page waits long for a costly reading."""
READING_TIME = 0.15


class ShardNeeded(Exception):
    """The page is about one shard, and its address names none."""


@dataclass
class Gaps:
    """How a page falls short of showing everything as it is now."""

    began: float = field(default_factory=time.monotonic)
    age: float = 0
    """Of its oldest reading, in seconds."""
    is_pending: bool = False
    """A reading is under way, so it is worth asking again soon."""
    down: dict[str, str] = field(default_factory=dict)
    """Why, for each shard that did not answer."""
    unread: list[str] = field(default_factory=list)
    """The shards that are still being read."""


@dataclass(frozen=True)
class PageContext:
    app: App
    request: PageRequest
    sources: list[Source]
    """One, or every shard for an address that names none."""
    gaps: Gaps = field(default_factory=Gaps)

    @property
    def is_of_all_shards(self) -> bool:
        return len(self.sources) > 1

    @property
    def source(self) -> Source:
        if self.is_of_all_shards:
            raise ShardNeeded
        return self.sources[0]

    @property
    def client(self) -> Client:
        return self.source.client

    @property
    def app_context(self) -> AppContext:
        return app_context_of(self.client)

    @property
    def reader(self) -> Reader:
        return self.app_context.engine.backend.reader

    @property
    def page_size(self) -> int:
        """One more than this is asked for, to learn whether there is a next page."""
        return max(1, min(PAGE_SIZE, self.client.store.bounds.max_page_size - 1))

    def each(self, read: Callable[["PageContext"], T]) -> dict[str | None, T]:
        """By shard, for those that answer. On a page about one store, the only key is None."""
        if not self.is_of_all_shards:
            return {None: read(self)}

        def ask(source: Source) -> T | StillReading:
            try:
                return read(replace(self, sources=[source]))
            except StillReading as unread:
                return unread

        asked = {source: source for source in answering(self.sources)}
        answers = survey(asked, ask, patience=sources.PATIENCE)
        found: dict[str | None, T] = {}
        for source in self.sources:
            answer = answers.get(source, source.fault or StillReading())
            if isinstance(answer, StillReading):
                self.gaps.unread.append(source.name or "")
                self.gaps.is_pending = True
            elif isinstance(answer, InvalidArguments):
                raise answer
            elif isinstance(answer, BackwaveError):
                source.fault = answer
                self.gaps.down[source.name or ""] = str(answer)
            else:
                found[source.name] = answer
        return found

    def shared(self, reading: Callable[..., T], *arguments: Hashable, may_be_old: bool = True) -> T:
        """For a reading whose cost grows with the store. It may raise `StillReading`.

        A page that a person asked for reads afresh, and one that refreshes itself may share.
        """
        recent, fresh, gaps = self.source.recent, not self.request.is_refresh, self.gaps
        if not self._is_large:
            return recent.read(reading, *arguments, fresh=fresh)
        left = max(0.01, gaps.began + READING_TIME - time.monotonic())
        try:
            found = recent.read_within(
                left, reading, *arguments, fresh=fresh, may_be_old=may_be_old
            )
        except StillReading:
            gaps.is_pending = True
            raise
        gaps.age = max(gaps.age, found.age)
        gaps.is_pending |= found.is_superseded
        return found.value

    def cohorts(self) -> list[Cohort]:
        """The one pass over the unfinished jobs that all pages share."""
        return self.shared(_cohorts, self.app_context)

    def naming_shard(self, message: str) -> str:
        """Each shard has its own ids and names, so a message about a change says which."""
        return message if (name := self.source.name) is None else f"Shard {name!r}: {message}"

    def record(self, subject: str, description: str) -> Record:
        """Raises `AlreadySent` if this very form has been sent before, to any process."""
        request, token = self.request, None
        if request.form.get("once"):
            sent = request.path, sorted(request.query.items()), sorted(request.form.items())
            token = hashlib.sha256(ascii(sent).encode()).hexdigest()
        operator = Operator(request.operator, "dashboard")
        return Record(self.app_context, operator, subject, description, token)

    def recorded(self, subject: str, description: str) -> AbstractContextManager[Record]:
        return self.record(subject, description).acting()

    @property
    def _is_large(self) -> bool:
        lowest, highest = self.reader.id_range()
        return highest - lowest > LARGE


def _cohorts(app_context: AppContext) -> list[Cohort]:
    return app_context.engine.backend.reader.cohorts(app_context.now())
