"""`why` does the same work in a queue of ten times the size, whatever the queue holds."""

import os
import socket
from collections import Counter

from backwave import App
from backwave.core.instants import NEVER
from backwave.monitor import budgets
from backwave.store import reader_backlogs
from backwave.store.rows import GroupPresence, Presence

KINDS = [
    {},
    {"priority": 3, "limit_key": "k"},
    {"priority": 9, "delay": 3_600},
    {"priority": 3, "cost": {"tokens": 1}},
    {"priority": -2, "cost": {"tokens": 1}, "limit_key": "k"},
    {"queue": "fair", "limit_key": "a"},
    {"queue": "fair", "limit_key": "a", "cost": {"tokens": 1}, "delay": 3_600},
    {"queue": "fair", "limit_key": "b", "cost": {"tokens": 1}},
]


def test_why_costs_the_same_at_ten_times_the_size(metered, monkeypatch):
    monkeypatch.setattr(reader_backlogs, "MAX_AHEAD", 10)
    monkeypatch.setattr(budgets, "_LOOK_AHEAD", 10)
    store, meter = metered
    app, reader, cost = App(store), store._engine.backend.reader, Counter()
    job = app.job("job")(lambda: None)
    app.admin.set_fair("fair")
    app.admin.set_budget("tokens", 10**6)
    group = GroupPresence("all", ("default", "fair"), 1)
    worker = Presence("w", socket.gethostname(), os.getpid(), 0, (group,), ("job",), (), schema=2)
    store._engine.backend.announce(worker, NEVER)
    query = reader._query

    def counted(*arguments):
        rows = []
        cost.update(meter.cost_of(lambda: rows.extend(query(*arguments))))
        return rows

    def costs_after_adding(count):
        ids = [app.enqueue_many([job.using(**kind).prepare()] * count)[-1] for kind in KINDS]
        app.monitor.why(ids[0])  # The first read also opens a connection.
        cost.clear()
        with monkeypatch.context() as patch:
            patch.setattr(reader, "_query", counted)
            obstacles = {reason.obstacle for each in ids for reason in app.monitor.why(each)}
        assert obstacles == {"priority", "in_line", "fair_turn", "not_due"}
        return dict(cost)

    small, large = costs_after_adding(100), costs_after_adding(900)
    unit = "rows" if "rows" in small else "instructions"
    assert 0 < large[unit] <= 1.1 * small[unit]
