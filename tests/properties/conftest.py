import pytest
from hypothesis import HealthCheck, settings

from backwave import App, SQLiteStore

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture
def memory_app():
    with SQLiteStore(":memory:") as store:
        yield App(store)
