"""What a page is given to work with."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from backwave.app import App
from backwave.dashboard.recent import Recent
from backwave.dashboard.request import PageRequest

T = TypeVar("T")

PAGE_SIZE = 50


@dataclass(frozen=True)
class PageContext:
    app: App
    request: PageRequest
    recent: Recent

    def shared(self, reading: Callable[..., T], *arguments: Hashable) -> T:
        """For a reading whose cost grows with the store. Only a self-refresh gets an older one."""
        return self.recent.read(reading, *arguments, fresh=not self.request.is_refresh)

    @property
    def page_size(self) -> int:
        """One more than this is asked for, to learn whether there is a next page."""
        return max(1, min(PAGE_SIZE, self.app.store.bounds.max_page_size - 1))
