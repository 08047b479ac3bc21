"""The pytest plugin, which pytest loads by itself wherever backwave is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from backwave.testing.harness import Harness


@pytest.fixture
def backwave_harness() -> Iterator[Callable[..., "Harness"]]:
    """Opens a `Harness` until the test ends: `h = backwave_harness(app, raise_errors=False)`."""
    from backwave.testing.harness import Harness  # Only now, since it loads the drivers.

    with ExitStack() as stack:
        yield lambda app, **options: stack.enter_context(Harness(app, **options))
