import json
import os
import socket
import sys
from datetime import UTC, datetime
from decimal import Decimal
from types import ModuleType
from typing import NamedTuple

import pytest

from backwave import App, Cause, JobState
from backwave.cli import main
from backwave.core.instants import SECOND
from backwave.core.records import Claimer, ClaimRequest, QueueQuota, Suspects
from backwave.store.rows import GroupPresence, Note, OutcomeGroup, Presence
from support.apps import Clock


class Shop:
    """An app with a few jobs, and a worker whose every step the test takes by hand."""

    def __init__(self, store):
        self.clock = Clock(datetime.now(UTC).replace(second=0, microsecond=0))
        self.app = app = App(store, clock=self.clock)
        self.monitor, self.admin = app.monitor, app.admin
        self._attempts = {}

        @app.job("send-email", queue="emails")
        def email(to: str = "") -> str:
            return to

        @app.job("charge", queue="billing")
        def charge(amount: Decimal = Decimal(1), at: datetime | None = None) -> Decimal:
            return amount

        self.email, self.charge = email, charge

    @property
    def backend(self):
        return self.app._app_context.engine.backend

    @property
    def now(self):
        return self.app._app_context.now()

    def add(self, job=None, **options):
        return (job or self.email).using(**options).enqueue().job_id

    def announce(
        self,
        queues=("emails", "billing"),
        names=("send-email", "charge"),
        name="w1",
        patterns=(),
        **more,
    ):
        groups = (GroupPresence("default", tuple(queues), 20, tuple(patterns)),)
        more = {"groups": groups, "names": names, "schedules": (), "schema": 2} | more
        presence = Presence(name, socket.gethostname(), os.getpid(), self.now, **more)
        self.backend.announce(presence, self.now + 3_600 * SECOND)

    def claim(self, count=1_000, queue="emails"):
        self.settle()
        claimer = Claimer("w1", {"send-email": 3, "charge": 3})
        request = ClaimRequest(1, 30 * SECOND, count, [QueueQuota(queue, count)], Suspects.SHARED)
        leases = self.backend.claim(self.now, claimer, request).leases
        self._attempts |= {lease.id: lease.attempt for lease in leases}
        return [lease.id for lease in leases]

    def succeed(self, ids, output=None):
        self._end(ids, JobState.SUCCEEDED, None, Note(output=output))

    def kill(self, ids, error="ValueError: no", detail=None):
        self._end(
            ids, JobState.DEAD_LETTERED, Cause.ERROR, Note(error=error, detail=detail or error)
        )

    def fail(self, ids, delay=60):
        self._end(ids, JobState.PENDING, Cause.ERROR, Note(delay=delay * SECOND))

    def _end(self, ids, state, cause, note):
        ids = sorted(ids)
        attempts = [self._attempts[job_id] for job_id in ids]
        outcome_group = OutcomeGroup(
            state, cause, int(bool(cause)), ids, attempts, dict.fromkeys(ids, note)
        )
        assert not self.backend.report(self.now, "w1", [outcome_group]).stale
        self.settle()

    def settle(self):
        while self.backend.settle(self.now, 1_000).progressed:
            pass

    def fold(self):
        self.backend.tidy(self.now, 0, 5_000)

    def states(self, *ids):
        return [self.monitor.job(job_id).state for job_id in ids]


@pytest.fixture
def make_shop(make_store, monkeypatch):
    """The command line finds the latest one as `shop:app`."""

    def make(**options):
        shop = Shop(make_store(**options))
        shop.monitor.counts()  # Migrates, which a command on a URL never does.
        module = ModuleType("shop")
        module.app = shop.app
        monkeypatch.setitem(sys.modules, "shop", module)
        return shop

    return make


@pytest.fixture
def shop(make_shop):
    return make_shop()


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, status=0, **options):
        capsys.readouterr()
        ran = Ran(main([str(each) for each in arguments], **options), *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    return run
