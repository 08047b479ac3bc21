"""Turning each form of an app's `lifespan` into one function that opens it."""

import inspect
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeAlias

from backwave.core.errors import ConfigurationError

Lifespan: TypeAlias = (
    Callable[..., AbstractAsyncContextManager[Any]] | AbstractAsyncContextManager[Any]
)
OpenLifespan: TypeAlias = Callable[[], AbstractAsyncContextManager[object]]


def lifespan_opener(lifespan: Any, app: object) -> OpenLifespan:
    if lifespan is None:
        return nullcontext
    if isinstance(lifespan, AbstractAsyncContextManager):
        return _ready_made_opener(lifespan)
    advice = "lifespan must be an async context manager: decorate it with @asynccontextmanager."
    if not callable(lifespan) or inspect.isasyncgenfunction(lifespan):
        raise ConfigurationError(advice)

    def open_lifespan() -> AbstractAsyncContextManager[object]:
        parameters = inspect.signature(lifespan).parameters.values()
        takes_app = any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        opened = lifespan(app) if takes_app else lifespan()
        if not isinstance(opened, AbstractAsyncContextManager):
            raise ConfigurationError(advice)
        return opened

    return open_lifespan


@asynccontextmanager
async def _from_a_generator() -> AsyncIterator[None]:
    yield


def _ready_made_opener(
    lifespan: AbstractAsyncContextManager[object],
) -> OpenLifespan:
    openings = itertools.count()

    def open_lifespan() -> AbstractAsyncContextManager[object]:
        if next(openings) and type(lifespan) is type(_from_a_generator()):
            raise ConfigurationError(
                "This lifespan has been opened before, and what @asynccontextmanager returns opens "
                "only once: pass the function, as in lifespan=resources, without calling it."
            )
        return lifespan

    return open_lifespan
