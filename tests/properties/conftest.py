import pytest

from backwave import App, SQLiteStore
from support.properties import use_fixed_examples

use_fixed_examples()


@pytest.fixture
def memory_app():
    with SQLiteStore(":memory:") as store:
        yield App(store)
