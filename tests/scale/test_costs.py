"""What a call costs PostgreSQL, in buffers, which a plan fixes whatever the machine's speed."""

import psycopg
import pytest

from backwave import JobState, PostgresStore
from backwave.core.enqueues import JobGroup, Options, Origin
from backwave.core.instants import DAY, SECOND
from backwave.core.records import Claimer, ClaimRequest, QueueQuota, Suspects
from backwave.store.rows import Batch, OutcomeGroup
from tests.scale.meters import PostgresMeter

NOW = 1_800_000_000 * SECOND
CLAIMER = Claimer("worker", {"job": 3})
FINAL = (JobState.SUCCEEDED, JobState.DEAD_LETTERED, JobState.CANCELLED)


class Meter(PostgresMeter):
    cursor = None

    def add(self, jobs, queue="q", at=NOW, **options):
        run = JobGroup(Options("job", queue, **options), Origin(at), ["{}"] * jobs)
        return self.backend.enqueue(at, Batch([run], jobs)).ids

    def claim(self, jobs, queues=("q",), cursor=None):
        quotas = [QueueQuota(queue, jobs, cursor) for queue in queues]
        request = ClaimRequest(1, 30 * SECOND, jobs, quotas, Suspects.PROBE)
        return self.backend.claim(NOW + SECOND, CLAIMER, request)

    def work(self, jobs, queues=("q",), cursor=None, expected=None):
        """Take some jobs through their life, and return the buffers of each call on the way."""
        backend, costs = self.backend, {}
        claimed = self.claim(jobs, queues, cursor)
        costs["claim"], self.cursor = self.buffers, claimed.results[-1].cursor
        attempts = {lease.id: lease.attempt for lease in claimed.leases}
        assert len(attempts) == (expected or jobs)
        renewed = backend.heartbeat(NOW + SECOND, "worker", attempts, 30 * SECOND, {}).renewed
        costs["heartbeat"] = self.buffers
        assert len(renewed) == len(attempts)
        ids = sorted(attempts)
        outcome_group = OutcomeGroup(
            JobState.SUCCEEDED, None, 0, ids, [attempts[each] for each in ids], {}
        )
        assert backend.report(NOW + SECOND, "worker", [outcome_group]).stale == []
        costs["outcome"] = self.buffers
        return costs

    def keep_house(self, jobs):
        """Reap and purge nothing, as most calls do, and then that many jobs."""
        backend, costs, later = self.backend, {}, NOW + 60 * SECOND
        assert len(self.claim(jobs).leases) == jobs
        assert backend.reap(NOW + SECOND, 100, None) == 0
        costs["idle reap"] = self.buffers
        assert backend.reap(later, 100, None) == jobs
        costs["reap"] = self.buffers
        assert backend.purge(later, JobState.SUCCEEDED, dict.fromkeys(FINAL, NOW - DAY), 100) == 0
        costs["idle purge"] = self.buffers
        assert backend.purge(later, JobState.SUCCEEDED, dict.fromkeys(FINAL, later), jobs) == jobs
        costs["purge"] = self.buffers
        return costs

    def finish_by_hand(self, ids):
        """Move jobs to the table that a purge reads, several times quicker than working them."""
        self.sql.execute(
            "WITH gone AS (DELETE FROM backwave.live WHERE id BETWEEN %s AND %s RETURNING *) "
            "INSERT INTO backwave.finished "
            "(id, finished_at, due_at, state, attempt, failures, name, queue, history) "
            "SELECT id, due_at + 2000000, due_at, 'succeeded', 1, 0, name, queue, '{}' FROM gone",
            [ids[0], ids[-1]],
        )

    def count(self, table):
        return self.sql.execute(f"SELECT count(*) FROM backwave.{table}").fetchone()[0]

    def add_unclaimable(self, jobs, queue, due_at):
        """Straight into the table that claims read, which is several times quicker."""
        self.sql.execute(
            "INSERT INTO backwave.live (id, due_at, stage, name, queue, history) "
            "SELECT nextval('backwave.job_ids'), %s, 'ready', 'job', %s, '{}' "
            "FROM generate_series(1, %s)",
            [due_at, queue, jobs],
        )


@pytest.fixture
def meter(pg_dsn):
    with PostgresStore(pg_dsn, auto_migrate=True) as store:
        with psycopg.connect(pg_dsn, autocommit=True) as connection:
            yield Meter(store, connection)


def assert_flat(small, large):
    """A large index is three levels deep where a small one is one. A scan would be far more."""
    for call, buffers in large.items():
        assert 0 < buffers <= 3 * small[call] + 10, (call, small, large)


@pytest.mark.parametrize("analyzed", ["empty", "full"])
def test_calls_cost_the_same_among_200_000_jobs_whenever_the_tables_were_analyzed(meter, analyzed):
    meter.sql.execute("ANALYZE")
    meter.add(40)
    small = meter.work(20) | meter.keep_house(20)

    meter.finish_by_hand(meter.add(200_000)[-50_000:])
    if analyzed == "full":
        meter.sql.execute("ANALYZE")
    assert [meter.count(table) for table in ("live", "finished")] == [150_020, 50_000]

    assert_flat(small, meter.work(20) | meter.keep_house(20))


def test_a_claim_of_one_changes_one_row_when_the_statistics_know_of_one_job(meter):
    meter.add(1)
    meter.sql.execute("ANALYZE")
    meter.add(100)

    assert len(meter.claim(1).leases) == 1
    assert meter.updated == 1


def test_a_million_paused_and_future_jobs_add_nothing_to_a_claim(meter):
    queues = ("paused", "future", "q")
    meter.backend.change_queue(NOW, "paused", {"paused": True})
    meter.add(1)
    small = meter.work(5, queues, expected=1)

    meter.add_unclaimable(500_000, "paused", NOW)
    meter.add_unclaimable(500_000, "future", NOW + DAY)
    meter.sql.execute("ANALYZE backwave.live")
    meter.add(1)
    assert meter.count("live") == 1_000_001

    assert_flat(small, meter.work(5, queues, expected=1))


def test_a_claim_from_its_cursor_skips_the_dead_rows_that_an_old_snapshot_keeps(meter, pg_dsn):
    with psycopg.connect(pg_dsn) as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.execute("SELECT 1")
        meter.add(20_100)
        first = meter.work(5)
        for _ in range(20):
            meter.work(1_000, cursor=meter.cursor)

        from_cursor = meter.work(5, cursor=meter.cursor)
        from_head = meter.work(5)

    assert from_cursor["claim"] <= 1.5 * first["claim"] < from_head["claim"]
    assert from_cursor["outcome"] <= 2 * first["outcome"]


def test_a_long_backlog_of_few_keys_is_not_written_to_pass_over_it(meter):
    meter.backend.change_queue(NOW, "q", {"key_limit": 2})
    for key in "abc":
        meter.add(1_000, limit_key=key)

    assert (len(meter.claim(10).leases), meter.updated) == (6, 6)
    assert (len(meter.claim(10).leases), meter.updated) == (0, 0)


def test_a_saturated_key_is_stepped_over_once_and_not_by_every_claim(meter):
    meter.backend.change_queue(NOW, "q", {"key_limit": 1})
    meter.add(2, limit_key="busy")
    assert len(meter.claim(5).leases) == 1
    meter.add(1, limit_key="other")
    small = meter.work(5, expected=1)

    meter.add(20_000, limit_key="busy")
    while meter.claim(5).again:
        pass
    meter.sql.execute("VACUUM backwave.live")
    meter.add(1, limit_key="other")
    meter.work(5, expected=1)  # The vacuum dropped the plans, and planning reads every index.
    meter.add(1, limit_key="other")

    assert_flat(small, meter.work(5, expected=1))
