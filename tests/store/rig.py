"""Drives a store's backend directly, at instants that the test chooses."""

from backwave.core.enqueues import JobGroup, Options, Origin
from backwave.core.instants import SECOND
from backwave.core.records import Claimer, ClaimRequest, QueueQuota, Suspects
from backwave.core.states import FAILURES, FINAL, Cause, JobState
from backwave.store.handles import run_enlisted
from backwave.store.rows import Batch, Note, OutcomeGroup

START = 1_800_000_000 * SECOND
LEASE = 30 * SECOND


def ids(leases):
    return [lease.id for lease in leases]


class Rig:
    def __init__(self, store, connect):
        self.store = store
        self.backend = store._engine.backend
        self.reader = self.backend.reader
        self.connect = connect
        """Opens an application's connection to the same database."""
        self.now = START

    def run(self, jobs=1, *, name="job", queue="q", **options):
        return JobGroup(Options(name, queue, **options), Origin(self.now), ["{}"] * jobs)

    def admit(self, *runs, workflow=None, tx=None):
        batch = Batch(list(runs), sum(len(run.payloads) for run in runs), workflow)
        if tx is None:
            return self.backend.enqueue(self.now, batch)
        return run_enlisted(self.backend.enlist(self.now, batch, ()), tx, self.backend.dialect)

    def verdict(self, **options):
        return self.admit(self.run(**options)).verdicts[0]

    def add_many(self, jobs, *, tx=None, **options):
        admitted = self.admit(self.run(jobs, **options), tx=tx)
        assert not any(verdict is not None for verdict in admitted.verdicts or ())
        return admitted.ids

    def add(self, **options):
        return self.add_many(1, **options)[0]

    def claimed(
        self,
        total=100,
        *,
        quotas=None,
        worker="w",
        number=1,
        suspects=Suspects.SHARED,
        names=None,
        outcomes=(),
    ):
        request = ClaimRequest(number, LEASE, total, quotas or [QueueQuota("q", total)], suspects)
        return self.backend.claim(self.now, Claimer(worker, names or {"job": 3}), request, outcomes)

    def claim(self, total=100, **how):
        return self.claimed(total, **how).leases

    def leased(self, **options):
        """The lease of a new job, which must be the only one that is due."""
        job = self.add(**options)
        self.settle()
        (lease,) = self.claim()
        assert lease.id == job
        return lease

    def report(self, leases, state=JobState.SUCCEEDED, cause=None, *, worker="w", **note):
        leases = sorted(leases, key=lambda lease: lease.id)
        notes = {lease.id: Note(**note) for lease in leases if note}
        attempts = [lease.attempt for lease in leases]
        outcome_group = OutcomeGroup(
            state, cause, int(cause in FAILURES), ids(leases), attempts, notes
        )
        return self.backend.report(self.now, worker, [outcome_group])

    def fail(self, leases, **note):
        return self.report(leases, JobState.PENDING, Cause.ERROR, **note)

    def bury(self, leases, **note):
        return self.report(leases, JobState.DEAD_LETTERED, Cause.ERROR, **note)

    def heartbeat(self, leases, *, worker="w", progress=None):
        attempts = {lease.id: lease.attempt for lease in leases}
        return self.backend.heartbeat(self.now, worker, attempts, LEASE, progress or {})

    def complete(self, lease, tx, *, worker="w", **note):
        script = self.backend.complete(self.now, worker, lease.id, lease.attempt, Note(**note))
        return run_enlisted(script, tx, self.backend.dialect)

    def expire(self):
        """Let every lease run out, and reap them."""
        self.now += LEASE
        return self.backend.reap(self.now, 1_000, "expired")

    def settle(self):
        while (settled := self.backend.settle(self.now, 1_000)).remaining:
            assert settled.progressed

    def purge(self, state=JobState.SUCCEEDED, limit=1_000, **cutoffs):
        """Every job has expired, but for the states that are given an instant."""
        return self.backend.purge(self.now, state, dict.fromkeys(FINAL, self.now) | cutoffs, limit)

    def tidy(self, limit=1_000):
        return self.backend.tidy(self.now, 0, limit)

    def cancel(self, *jobs):
        return self.backend.cancel(self.now, jobs)

    def retry(self, *jobs):
        return self.backend.retry(self.now, jobs)

    def rule(self, queue="q", **changes):
        self.backend.change_queue(self.now, queue, changes)

    def budget(self, name, amount, per=SECOND):
        self.backend.change_budget(self.now, name, {"amount": amount, "per": per})

    def job(self, job):
        return next(iter(self.reader.jobs([job])), None)

    def states(self, *jobs):
        found = self.reader.states(jobs)
        return [found.get(job) for job in jobs]

    def history(self, job):
        return self.reader.history(job)[2]

    def moves(self, job):
        return [(entry.state, entry.attempt, entry.cause) for entry in self.history(job)]

    def count(self, table):
        """Rows of a table that the contract has no way to look at."""
        prefix = "backwave_" if self.backend.dialect == "SQLite" else "backwave."
        connection = self.connect()
        (rows,) = connection.execute(f"SELECT count(*) FROM {prefix}{table}").fetchone()
        connection.close()
        return rows
