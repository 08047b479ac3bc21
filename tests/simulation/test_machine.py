"""Orders of events that random seeds reach too seldom, given to the machine directly."""

from backwave import JobState, Strict, WorkerGroup
from backwave.core import messages as m
from backwave.core.instants import SECOND
from backwave.core.machine import Machine
from backwave.core.records import Claimed, Lease, Outcome, Renewed, Reported, Told, Yield


def machine_running_one_job():
    machine = Machine([WorkerGroup("default", Strict("q"), concurrency=1)], [], max_batch=10)
    [claim] = machine.step(m.Timer(), 0)
    return machine, hand_over(machine, claim, attempt=1, now=0)


def hand_over(machine, claim, attempt, now):
    lease = Lease(7, attempt, 0, "job", "q", "{}", 0, False, None)
    machine.step(m.ClaimDone(claim, Claimed([lease], [Yield(1, None)])), now)
    return lease


def test_late_word_of_a_cancellation_spares_the_operators_retry_of_that_job():
    machine, first = machine_running_one_job()
    [heartbeat] = machine.step(m.Timer(), SECOND)
    _, claim = machine.step(m.Ended([Outcome(first, JobState.DEAD_LETTERED)]), SECOND)
    second = hand_over(machine, claim, attempt=2, now=SECOND)
    machine.step(m.HeartbeatDone(heartbeat, Renewed([], [], cancelled=[7])), SECOND)
    assert second.told is None

    [heartbeat] = machine.step(m.Timer(), 2 * SECOND)
    machine.step(m.HeartbeatDone(heartbeat, Renewed([], [], cancelled=[7])), 2 * SECOND)
    assert second.told is Told.CANCELLED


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
    assert (lease.told, machine.finished) == (None, True)


def test_a_stop_during_a_drain_starts_the_grace():
    machine, lease = machine_running_one_job()
    machine.drain()
    machine.step(m.Stop(), 0)
    machine.step(m.Timer(), 25 * SECOND)
    assert lease.told is Told.SHUTDOWN
