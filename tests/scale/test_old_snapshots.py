"""While an old snapshot keeps every dead row, a job costs no more for all those done before it."""

import psycopg
import pytest

from backwave import PostgresStore
from support.waiting import wait_until
from tests.scale.meters import PostgresMeter
from tests.store.rig import Rig

KEYS = 50


class Pinned(Rig):
    """Adds up the buffers and the index entries that its calls read."""

    def __init__(self, store, connection):
        super().__init__(store, None)
        self.meter = PostgresMeter(store, connection)
        self.cost = {"buffers": 0, "rows": 0}

    def counted(self, call):
        result = call()
        self.cost = {unit: n + getattr(self.meter, unit) for unit, n in self.cost.items()}
        return result

    def cost_of_round(self, jobs, *arrivals):
        """Some jobs arrive, and a worker with slots to spare runs as many."""
        self.now += 1_000
        self.cost = dict.fromkeys(self.cost, 0)
        if arrivals:
            self.admit(*arrivals)
        assert not self.counted(lambda: self.backend.settle(self.now, 1_000)).remaining
        leases = self.counted(lambda: self.claim(2 * jobs))
        assert len(leases) == jobs
        assert self.counted(lambda: self.report(leases)).stale == []
        return self.cost


@pytest.fixture
def pinned(pg_dsn):
    with (
        PostgresStore(pg_dsn, auto_migrate=True) as store,
        psycopg.connect(pg_dsn, autocommit=True) as connection,
        psycopg.connect(pg_dsn) as old,
    ):
        rig = Pinned(store, connection)
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.execute("SELECT 1")
        yield rig


def assert_flat(one_round):
    """A writer in any database of the server holds floors back, so the best round counts."""
    early = [one_round() for _ in range(10)][-1]
    for _ in range(100):
        one_round()
    wait_until(lambda: all(n <= 1.5 * early[unit] for unit, n in one_round().items()))


def test_a_queue_that_keeps_up_with_its_arrivals(pinned):
    assert_flat(lambda: pinned.cost_of_round(KEYS, pinned.run(KEYS)))


def test_order_keys_with_a_backlog(pinned):
    def arrivals():
        return [pinned.run(order_key=str(key)) for key in range(KEYS)]

    pinned.admit(*arrivals(), *arrivals())
    assert_flat(lambda: pinned.cost_of_round(KEYS, *arrivals()))


def test_children_of_jobs_that_have_just_run(pinned):
    def one_round():
        parents = pinned.add_many(KEYS - 1)
        return pinned.cost_of_round(KEYS, pinned.run(parents=tuple(parents)))

    pinned.add()
    assert_flat(one_round)
