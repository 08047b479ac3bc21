"""Orders of events that random seeds reach too seldom, given to the machine directly."""

import itertools

from backwave import JobState, Strict, WorkerGroup
from backwave.core import messages as m
from backwave.core.attempts import Outcome, hold
from backwave.core.instants import SECOND
from backwave.core.machine import Machine
from backwave.core.pumps import RESCAN, Pumps
from backwave.core.records import Claimed, Lease, QueueClaimResult, Renewed, Reported, Suspects
from backwave.core.stop_signal import StopReason


def machine_running_one_job():
    machine = Machine([WorkerGroup("default", Strict("q"), concurrency=1)], [], max_batch=10)
    [claim] = machine.step(m.Timer(), 0)
    return machine, hand_over(machine, claim, attempt=1, now=0)


def hand_over(machine, claim, attempt, now):
    leases = [Lease(7, attempt, 0, "job", "q", "{}", 0, False, None)]
    [lease] = hold(leases)
    machine.step(m.ClaimDone(claim, Claimed(leases, [QueueClaimResult(1, None)]), [lease]), now)
    return lease


def test_late_word_of_a_cancellation_spares_the_operators_retry_of_that_job():
    machine, first = machine_running_one_job()
    [heartbeat] = machine.step(m.Timer(), SECOND)
    _, claim = machine.step(m.Ended([Outcome(first, JobState.DEAD_LETTERED)]), SECOND)
    second = hand_over(machine, claim, attempt=2, now=SECOND)
    machine.step(m.HeartbeatDone(heartbeat, Renewed([], [], cancelled=[7])), SECOND)
    assert second.stop.reason is None

    [heartbeat] = machine.step(m.Timer(), 2 * SECOND)
    machine.step(m.HeartbeatDone(heartbeat, Renewed([], [], cancelled=[7])), 2 * SECOND)
    assert second.stop.reason is StopReason.CANCELLED


def test_a_draining_worker_outwaits_its_grace_and_claims_no_more():
    machine, lease = machine_running_one_job()
    machine.drain()
    for now in range(SECOND, 100 * SECOND, SECOND):
        [heartbeat] = machine.step(m.Timer(), now)
        machine.step(
            m.HeartbeatDone(heartbeat, Renewed([x.id for x in heartbeat.leases], [], [])), now
        )
    [report] = machine.step(m.Ended([Outcome(lease, JobState.SUCCEEDED)]), now)
    machine.step(m.ReportDone(report, Reported()), now)
    assert (lease.stop.reason, machine.finished) == (None, True)


def test_a_stop_during_a_drain_starts_the_grace():
    machine, lease = machine_running_one_job()
    machine.drain()
    machine.step(m.Stop(), 0)
    machine.step(m.Timer(), 25 * SECOND)
    assert lease.stop.reason is StopReason.SHUTDOWN


def test_one_pump_rescans_and_the_other_neither_repeats_it_nor_leads_past_its_cursor():
    pumps = Pumps(0, WorkerGroup("default", Strict("q"), concurrency=2, pumps=2), max_batch=10)
    numbers = itertools.count()

    def claim(now, expected):
        made = pumps.claim(now, next(numbers), 1, Suspects.SHARED)
        assert [quota.cursor for quota in made.request.quotas] == [expected]
        return made

    def answer(made, cursor):
        pumps.done(made.issued, made, Claimed([], [QueueClaimResult(1, cursor)]))

    answer(claim(0, None), (0, 100))
    early = claim(RESCAN - 1, (0, 100))
    rescan = claim(RESCAN, None)
    answer(early, (0, 101))
    beside = claim(RESCAN, (0, 100))
    answer(rescan, (0, 5))  # It found a job that had committed late.
    answer(beside, (0, 102))
    answer(claim(RESCAN + 1, (0, 5)), (0, 103))
    claim(RESCAN + 2, (0, 103))
