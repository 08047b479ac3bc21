"""Orders of events that random seeds reach too seldom, given to the machine directly."""

import itertools

import pytest

from backwave import JobState, Strict, WorkerGroup
from backwave.core import messages as m
from backwave.core.attempts import Outcome, hold
from backwave.core.cursors import RESCAN
from backwave.core.instants import SECOND
from backwave.core.machine import SOLO_HEAD_START, Machine
from backwave.core.pumps import Pumps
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
    [claim] = machine.step(m.Ended([Outcome(first, JobState.DEAD_LETTERED)]), SECOND)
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


def machine_with_a_claim(concurrency=4, max_batch=10, **group):
    groups = [WorkerGroup("default", Strict("q"), concurrency=concurrency, **group)]
    machine = Machine(groups, [], max_batch=max_batch)
    [claim] = machine.step(m.Timer(), 0)
    return machine, claim


def give(machine, claim, ids, now, suspect=False):
    leases = [Lease(n, 1, 0, "job", "q", "{}", 0, suspect, None) for n in ids]
    held = hold(leases)
    claimed = Claimed(leases, [QueueClaimResult(len(leases), None)])
    return held, machine.step(m.ClaimDone(claim, claimed, held), now)


def only(kind, commands):
    return [command for command in commands if isinstance(command, kind)]


@pytest.mark.parametrize("stop_first", [True, False])
def test_a_worker_does_not_stop_before_it_has_released_a_lost_claim(stop_first):
    machine, claim = machine_with_a_claim()
    events = [m.Stop(), m.Failed(claim)] if stop_first else [m.Failed(claim), m.Stop()]
    commands = [command for event in events for command in machine.step(event, 0)]
    [release] = commands or machine.step(m.Timer(), machine.wake_at)
    assert (release.claims, machine.finished) == ((claim.request.number,), False)
    machine.step(m.ReleaseDone(release), SECOND)
    assert machine.finished


def test_a_claim_that_hangs_at_shutdown_is_released_but_an_outage_delays_the_exit_little():
    machine, claim = machine_with_a_claim(grace=1)
    machine.step(m.Stop(), 0)
    released = set()
    while not machine.finished:
        now = machine.wake_at
        for release in only(m.Release, machine.step(m.Timer(), now)):
            released.update(release.claims)
            machine.step(m.Failed(release), now)
    assert (released, now) == ({claim.request.number}, 3 * SECOND)


def test_a_lost_claim_is_released_again_until_its_lease_ends_as_it_may_commit_late():
    machine, claim = machine_with_a_claim(poll_interval=100)
    machine.step(m.Failed(claim), 0)
    instants = []
    while (now := machine.wake_at) < 90 * SECOND:
        [release] = machine.step(m.Timer(), now)
        instants.append(now / SECOND)
        [claim] = machine.step(m.ReleaseDone(release), now)
        give(machine, claim, [], now)
    assert instants == [0.5, 1.5, 3.5, 7.5, 15, 22.5]


def test_a_claim_that_is_too_large_for_its_time_shrinks_until_it_works():
    machine, claim = machine_with_a_claim(concurrency=8)
    totals = []
    for _ in range(4):
        totals.append(claim.request.total)
        machine.step(m.Failed(claim), claim.issued)
        [release] = machine.step(m.Timer(), now := machine.wake_at)
        [claim] = machine.step(m.ReleaseDone(release), now)
    _, commands = give(machine, claim, [1], now)
    assert (totals, only(m.Claim, commands)[0].request.total) == ([8, 4, 2, 1], 2)


def test_an_outcome_that_cannot_be_written_holds_up_no_other():
    machine, claim = machine_with_a_claim(concurrency=8)
    leases, _ = give(machine, claim, range(8), 0)
    commands = machine.step(m.Ended([Outcome(x, JobState.SUCCEEDED) for x in leases]), 0)
    for now in range(0, 10 * SECOND, SECOND // 10):
        event = m.Timer()
        for carrier in only(m.Claim, commands):
            event = m.Failed(carrier) if carrier.report else event
        for report in only(m.Report, commands):
            is_refused = any(outcome.lease.id == 0 for outcome in report.outcomes)
            event = m.Failed(report) if is_refused else m.ReportDone(report, Reported())
        commands = machine.step(event, now)
    assert machine.unreported == 1


def test_a_job_on_its_last_chance_keeps_fresh_ones_back_for_a_while():
    machine, probe = machine_with_a_claim()
    [solo] = machine.step(m.ClaimDone(probe, Claimed(last_chance=True)), 0)
    assert solo.request.suspects is Suspects.SOLO
    _, commands = give(machine, solo, [1], 0, suspect=True)
    now = 0
    while not only(m.Claim, commands):
        commands = machine.step(m.Timer(), now := machine.wake_at)
    assert (now, only(m.Claim, commands)[0].request.suspects) == (SOLO_HEAD_START, Suspects.NONE)


def test_outcomes_go_with_the_next_claim_and_are_answered_by_it():
    machine, lease = machine_running_one_job()
    [claim] = machine.step(m.Ended([Outcome(lease, JobState.SUCCEEDED)]), 0)
    assert [outcome.lease for outcome in claim.report.outcomes] == [lease]
    assert machine.unreported == 1
    assert machine.step(m.ClaimDone(claim, Claimed()), 0) == []
    assert machine.unreported == 0


@pytest.mark.parametrize(
    ("count", "throttled", "rides"), [(2, False, True), (3, False, False), (3, True, True)]
)
def test_many_outcomes_go_beside_the_claim_unless_it_needs_their_room(count, throttled, rides):
    group = WorkerGroup("default", Strict("q"), concurrency=count)
    machine = Machine([group], [], max_batch=10, most_riding=2)
    [claim] = machine.step(m.Timer(), 0)
    leases = [Lease(n, 1, 0, "job", "q", "{}", 0, False, None) for n in range(count)]
    claimed = Claimed(leases, [QueueClaimResult(count, None)], throttled=throttled)
    machine.step(m.ClaimDone(claim, claimed, held := hold(leases)), 0)
    *reports, claim = machine.step(m.Ended([Outcome(x, JobState.SUCCEEDED) for x in held]), 0)
    assert (len(reports), claim.report is not None) == (0 if rides else 1, rides)


def test_outcomes_that_failed_with_a_claim_are_sent_again_alone():
    machine, lease = machine_running_one_job()
    [claim] = machine.step(m.Ended([Outcome(lease, JobState.SUCCEEDED)]), 0)
    assert machine.step(m.Failed(claim), 0) == []
    [report] = only(m.Report, machine.step(m.Timer(), SECOND))
    assert [outcome.lease for outcome in report.outcomes] == [lease]


def test_an_outcome_that_may_wait_for_a_lock_holds_up_no_claim():
    machine, lease = machine_running_one_job()
    lease.enlisted = True
    report, claim = machine.step(m.Ended([Outcome(lease, JobState.SUCCEEDED)]), 0)
    assert (type(report), claim.report) == (m.Report, None)
