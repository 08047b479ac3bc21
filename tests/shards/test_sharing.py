"""The sharing of slots, on a simulated clock, against stores of any latency."""

import heapq
import itertools
import random
from collections import Counter

import pytest

from backwave import Strict, WorkerGroup
from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.instants import NEVER, SECOND
from backwave.core.records import Claimed, QueueClaimResult, Renewed, Reported, Suspects
from backwave.core.sharded.machine import ShardedMachine
from backwave.core.sharded.shard import OPEN, ShardMachine
from backwave.core.sharded.shares import level
from backwave.core.states import JobState

MS = SECOND // 1_000


class World:
    """Each shard is (its jobs, a call's latency, a job's length). Nothing answers after NEVER.

    The first of the jobs that start together ends `head_start` before the others.
    """

    def __init__(self, concurrency, pumps=1, suspects=0, tasks=(), head_start=0, **shards):
        group = WorkerGroup("g", Strict("q"), concurrency=concurrency, pumps=pumps)
        machines = [ShardMachine(name, [group], tasks, max_batch=1_000) for name in shards]
        self.machine = ShardedMachine(machines, [group])
        self.shards, self.concurrency = shards, concurrency
        self.backlog = {name: jobs for name, (jobs, _, _) in shards.items()}
        self.last_chances = dict.fromkeys(shards, suspects)
        self.done, self.claims, self.slot_time = Counter(), Counter(), Counter()
        self.down, self.calls, self._head_start = set(), [], head_start
        self.running, self.now, self._events, self._numbers = set(), 0, [], itertools.count(1)
        self.at(0, m.Timer())

    def at(self, delay, event):
        heapq.heappush(self._events, (self.now + delay, next(self._numbers), event))

    def run(self, seconds):
        until = self.now + seconds * SECOND
        for _ in range(200_000):
            due = self._events[0][0] if self._events else NEVER
            at = max(self.now, min(due, self.machine.wake_at))
            if at > until or self.machine.finished:
                return self
            self.now = at
            event = heapq.heappop(self._events)[2] if due <= at else m.Timer()
            if type(event) is m.Ended:
                self.running -= {each.lease for each in event.outcomes}
            for command in self.machine.step(event, at):
                self._execute(command)
            assert len(self.running) <= self.concurrency
            assert sum(lease.suspect for lease in self.running) <= 1
        raise AssertionError("The machine spins.")

    def _execute(self, command):
        match command:
            case m.Start(leases):
                self.running.update(leases)
                for shard, own in itertools.groupby(leases, lambda lease: lease.shard):
                    ended = [Outcome(lease, JobState.SUCCEEDED) for lease in own]
                    self.slot_time[shard] += len(ended) * self.shards[shard][2]
                    if self._head_start and len(ended) > 1:
                        self.at(self.shards[shard][2] - self._head_start, m.Ended([ended.pop(0)]))
                    self.at(self.shards[shard][2], m.Ended(ended))
            case m.OnShard(shard, call):
                self.at(self.shards[shard][1], m.OnShard(shard, self._answer(shard, call)))

    def _answer(self, shard, call):
        self.calls.append((shard, call))
        if shard in self.down:
            return m.Failed(call)
        match call:
            case m.MaintenanceSpec():
                return m.MaintenanceDone(call)
            case m.Claim(request=request):
                self.claims[shard] += 1
                if call.report:
                    self._answer(shard, call.report)
                if self.last_chances[shard] and request.suspects is Suspects.PROBE:
                    return m.ClaimDone(call, Claimed(last_chance=True))
                is_solo = request.suspects is Suspects.SOLO
                source = self.last_chances if is_solo else self.backlog
                taken = min(1 if is_solo else request.total, source[shard])
                source[shard] -= taken
                leases = [
                    HeldLease(next(self._numbers), 1, 0, "job", "q", "{}", 0, is_solo, None)
                    for _ in range(taken)
                ]
                return m.ClaimDone(call, Claimed(leases, [QueueClaimResult(taken, None)]), leases)
            case m.Report(outcomes):
                for each in outcomes:
                    if each.state is JobState.SUCCEEDED:
                        self.done[shard] += 1
                    else:
                        (self.last_chances if each.lease.suspect else self.backlog)[shard] += 1
                return m.ReportDone(call, Reported())
            case m.Heartbeat(leases=leases):
                return m.HeartbeatDone(call, Renewed([lease.id for lease in leases], [], []))
            case m.Release():
                return m.ReleaseDone(call)


def test_the_smallest_holdings_rise_first():
    assert level([0, 0, 0], 7) == [3, 2, 2]
    assert level([5, 0, 1], 4) == [0, 3, 1]
    assert level([9, 2], 1) == [0, 1]
    assert level([1, 0], 1) == [0, 1]


@pytest.mark.parametrize("concurrency", [1, 7, 20])
@pytest.mark.parametrize("length", [1 * MS, 100 * MS])
def test_busy_shards_get_equal_time_and_idle_ones_take_none(concurrency, length):
    busy, idle = (10**6, MS, length), (0, MS, length)
    seconds = length // MS / 5 + 1
    world = World(concurrency, a=busy, b=busy, c=busy, d=idle, e=idle).run(seconds)
    alone = World(concurrency, a=busy).run(seconds)
    assert min(world.done[name] for name in "abc") > 0.9 * alone.done["a"] / 3


def test_quick_jobs_are_claimed_in_whole_batches():
    world = World(20, **dict.fromkeys("abcd", (10**6, MS, MS))).run(1)
    assert world.done.total() / world.claims.total() > 19


@pytest.mark.parametrize("pumps", [1, 2])
def test_jobs_that_are_shorter_than_their_claim_keep_its_size_though_they_end_apart(pumps):
    shards = dict.fromkeys("abcd", (10**6, 40 * MS, 10 * MS))
    world = World(200, pumps, head_start=MS, **shards).run(2)
    assert world.done.total() / world.claims.total() > 40
    assert min(world.done.values()) > 0.9 * 50 * 2 / 0.05


def test_long_jobs_leave_quick_ones_their_half():
    world = World(20, long=(10**6, MS, SECOND), quick=(10**6, MS, MS)).run(2)
    assert Counter(lease.shard for lease in world.running)["long"] == 10


@pytest.mark.parametrize("concurrency", [1, 20])
@pytest.mark.parametrize("latency", [2 * SECOND, 1_000 * SECOND])
def test_a_slow_shard_keeps_slots_from_the_others_only_once(concurrency, latency):
    fast = 10**6, MS, 30 * MS
    world = World(concurrency, slow=(0, latency, MS), fast=fast).run(10)
    assert world.done["fast"] > 0.95 * World(concurrency, fast=fast).run(10).done["fast"]


@pytest.mark.parametrize(("length", "seconds"), [(100 * MS, 10), (5 * SECOND, 60)])
def test_a_slow_shard_is_not_starved(length, seconds):
    world = World(2, slow=(5, SECOND, MS), fast=(10**6, MS, length)).run(seconds)
    assert world.done["slow"] == 5


def test_a_shard_that_is_down_is_asked_one_thing_every_two_seconds_until_it_returns():
    tasks = [m.MaintenanceSpec(OPEN, 15 * SECOND), m.MaintenanceSpec("reap", SECOND)]
    world = World(4, tasks=tasks, a=(0, MS, MS), b=(0, MS, MS)).run(1.5)
    world.down.add("a")
    world.run(5).calls.clear()
    assert [call for shard, call in world.run(19).calls if shard == "a"] == [tasks[0]] * 9
    world.backlog["a"], world.down, world.calls = 3, set(), []
    assert world.run(2.1).done["a"] == 3
    kinds = [type(call) for shard, call in world.calls if shard == "a"]
    assert kinds.index(m.Release) < kinds.index(m.Claim)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_drains_within_its_slots_and_keeps_suspects_apart(seed):
    pick = random.Random(seed).choice
    shards = {
        name: (pick([0, 3, 30]), pick([1, 20, 400, 1_500]) * MS, pick([1, 50, 1_500]) * MS)
        for name in "abcd"
    }
    suspects = pick([0, 2])
    world = World(pick([2, 3, 10]), pick([1, 2]), suspects, **shards).run(400)
    assert world.done == +Counter({name: each[0] + suspects for name, each in shards.items()})
    world.at(0, m.Stop())
    assert world.run(60).machine.finished
