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


class Backlog:
    """A worker with two children, whose claims take a millisecond and are answered by the test."""

    def __init__(self, concurrency=20):
        group = WorkerGroup("default", Strict("q"), concurrency=concurrency)
        self.machine = Machine([group], [], max_batch=100, isolated={"apart"})
        self.now = 0
        [self.claim] = self.step(m.Children(2))

    def step(self, event):
        return self.machine.step(event, self.now)

    def answer(self, jobs=2):
        self.now += SECOND // 1_000
        leases = [Lease(n, 1, 0, "apart", "q", "{}", 0, False, None) for n in range(jobs)]
        self.held = hold(leases)
        claimed = Claimed(leases, [QueueClaimResult(jobs, None)])
        return self.step(m.ClaimDone(self.claim, claimed, self.held))

    def end(self, state=JobState.SUCCEEDED):
        """How many outcomes the next claim carries."""
        [self.claim] = self.step(m.Ended([Outcome(lease, state) for lease in self.held]))
        return len(self.claim.report.outcomes) if self.claim.report else 0

    def rounds(self, count, **ending):
        return [self.answer() and self.end(**ending) for _ in range(count)]


def test_in_a_backlog_of_short_jobs_only_some_claims_carry_successes():
    assert Backlog(concurrency=100).rounds(21) == [2, *[0] * 9, 20, *[0] * 9, 20]


def test_no_more_outcomes_wait_than_there_are_slots():
    assert Backlog(concurrency=6).rounds(7) == [2, 0, 0, 6, 0, 0, 6]
    assert Backlog(concurrency=2).rounds(3) == [2, 2, 2]


def test_a_failure_waits_for_no_later_claim():
    backlog = Backlog()
    assert backlog.rounds(2) + backlog.rounds(1, state=JobState.DEAD_LETTERED) == [2, 0, 4]


@pytest.mark.parametrize("event", [m.Timer(), m.Stop()], ids=["late", "stop"])
def test_waiting_outcomes_are_written_if_no_claim_comes(event):
    backlog = Backlog()
    assert backlog.rounds(2) == [2, 0]
    backlog.answer()
    if type(event) is m.Timer:
        backlog.now = backlog.machine.wake_at
        assert backlog.now == 21_000

    [report] = backlog.step(event)

    assert len(report.outcomes) == 2


def test_outcomes_stop_waiting_when_a_claim_may_have_come_short_for_want_of_them():
    backlog = Backlog()
    assert backlog.rounds(2) == [2, 0]

    [report] = backlog.answer(jobs=0)
    [backlog.claim] = backlog.step(m.ReportDone(report, Reported(freed=True)))

    assert backlog.rounds(5) == [2] * 5
    backlog.now += SECOND
    backlog.step(m.Timer())
    assert backlog.rounds(3) == [2, 0, 0]
