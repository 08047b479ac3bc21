import pytest

from support.proxy import Proxy
from tests.faults.scene import Scene


@pytest.fixture
def scene(database_url, processes):
    """Once for each store."""
    with Scene(database_url, processes) as made:
        yield made


@pytest.fixture
def pg_scene(pg_dsn, processes):
    with Scene(pg_dsn, processes) as made:
        yield made


@pytest.fixture
def file_scene(tmp_path, processes):
    """On SQLite alone, for what no store has a part in."""
    with Scene(f"sqlite:///{tmp_path / 'jobs.db'}", processes) as made:
        yield made


@pytest.fixture
def proxy(pg_dsn):
    with Proxy(pg_dsn) as made:
        yield made
