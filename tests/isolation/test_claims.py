"""The machine claims no job that needs a child unless one is free, and keeps the rest flowing."""

import random

import pytest

from backwave import JobState, Strict, WorkerGroup
from backwave.core import messages as m
from backwave.core.attempts import Outcome, hold
from backwave.core.instants import SECOND
from backwave.core.machine import Machine
from backwave.core.records import Claimed, Lease, QueueClaimResult, Renewed, Reported

NAMES = {m.Takes.ANY: {"apart", "here"}, m.Takes.ISOLATED: {"apart"}, m.Takes.UNISOLATED: {"here"}}


@pytest.mark.parametrize("seed", range(30))
def test_in_any_order_of_events_a_burst_runs_every_job_within_its_children(seed):
    chance = random.Random(seed)
    children, share = chance.randint(1, 4), chance.choice([0.05, 0.5, 0.95])
    groups = [
        WorkerGroup(q, Strict(q), concurrency=chance.randint(2, 9), pumps=chance.randint(1, 2))
        for q in "ab"
    ]
    machine = Machine(groups, [], max_batch=10, burst=True, isolated={"apart"}, is_mixed=True)
    waiting = [
        Lease(n, 1, 0, "apart" if chance.random() < share else "here", q, "{}", 0, False, None)
        for n, q in enumerate(chance.choices("ab", k=80))
    ]
    events, running, now = [m.Children(children)], set(), 0

    def answer(claim):
        [quota] = claim.request.quotas
        fitting = [x for x in waiting if x.queue == quota.queue and x.name in NAMES[claim.takes]]
        taken = fitting[: claim.request.total]
        waiting[:] = [x for x in waiting if x not in taken]
        return m.ClaimDone(claim, Claimed(taken, [QueueClaimResult(len(taken), None)]), hold(taken))

    while not machine.finished:
        assert now < SECOND, "a job waited for a poll"
        now = now + 100 if events else machine.wake_at
        event = events.pop(chance.randrange(len(events))) if events else m.Timer()
        if type(event) is m.Ended:
            running.discard(event.outcomes[0].lease)
        for command in machine.step(event, now):
            match command:
                case m.Claim():
                    events.append(answer(command))
                case m.Start(leases):
                    running.update(x for x in leases if x.name == "apart")
                    events += (m.Ended([Outcome(x, JobState.SUCCEEDED)]) for x in leases)
                case m.Report():
                    events.append(m.ReportDone(command, Reported()))
                case m.Heartbeat():
                    events.append(m.HeartbeatDone(command, Renewed([], [], [])))
        assert len(running) <= children

    assert waiting == []
