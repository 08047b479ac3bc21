"""The pytest plugin, which pytest loads by itself wherever backwave is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from backwave.testing.harness import Harness


@pytest.fixture
def backwave_harness() -> Iterator[Callable[..., Harness]]:
    """Opens a `Harness` until the test ends: `h = backwave_harness(app, raise_errors=False)`."""
    with ExitStack() as stack:
        yield lambda app, **options: stack.enter_context(Harness(app, **options))
