"""Stores and workers inside the test's own process."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from backwave import App, PostgresStore, SQLiteStore, Store


def open_store(url: str, **options: Any) -> Store:
    """The store at `url`, which migrates on first use."""
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"), **options)
    return PostgresStore(url, **{"auto_migrate": True, **options})


class Clock:
    """A clock for `App(clock=...)` that moves only when it is told to."""

    def __init__(self, now: datetime = datetime(2027, 1, 1, tzinfo=UTC)) -> None:
        self.now = now

    def __call__(self) -> datetime:
        return self.now

    def advance(self, **length: float) -> None:
        """Move on, by the keyword arguments of a `timedelta`."""
        self.now += timedelta(**length)


@contextmanager
def working(app: App) -> Iterator[None]:
    """Run `app.worker()` on a thread while the block runs. It may be entered several times over."""
    started, leave = threading.Event(), threading.Event()
    errors: list[BaseException] = []

    async def work() -> None:
        try:
            async with app.worker():
                started.set()
                await asyncio.to_thread(leave.wait)
        except BaseException as error:
            errors.append(error)
            started.set()

    thread = threading.Thread(target=asyncio.run, args=(work(),), daemon=True)
    thread.start()
    started.wait()
    try:
        if not errors:
            yield
    finally:
        leave.set()
        thread.join()
    if errors:
        raise errors[0]
