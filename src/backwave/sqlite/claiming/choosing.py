"""Choosing from a queue that has key rules or ranked jobs, one priority at a time."""

from collections import Counter
from collections.abc import Callable
from operator import attrgetter

from backwave.core.instants import NEVER
from backwave.sqlite.claiming import backlog
from backwave.sqlite.claiming.backlog import Backlog, Candidate
from backwave.sqlite.claiming.budgets import Budgets, is_over
from backwave.sqlite.claiming.keys import KeyRules, Opening
from backwave.store.scripts import Script

_ROUNDS = 4
_WIDEST_WINDOW = 2_000


class Chooser:
    """One claim's turn at one queue."""

    def __init__(self, jobs: Backlog, budgets: Budgets, now: int) -> None:
        self.again = False
        """It stopped early to stay bounded."""
        self.throttled = False
        self.opens_at = NEVER
        self.turned = False
        """Whether a fair queue's turns have moved."""
        self._backlog = jobs
        self._budgets = budgets
        self._keys = KeyRules(jobs.rules, now)
        self._now = now
        self._woke = False

    def last_chance(self) -> Script[Candidate | None]:
        """The first job on its last chance that its key and budgets allow."""
        for job in (yield from self._backlog.last_chances()):
            if job.key and (yield from self._keys.rooms([job.key]))[job.key] <= 0:
                if (opens_at := (yield from self._keys.opens_at(job.key))) != NEVER:
                    self._wait(opens_at)
                continue
            _, paid_at = yield from self._budgets.room(job.cost or {}, {})
            if paid_at is None:
                return job
            if not is_over(job.cost or {}, self._budgets.known):
                self._wait(paid_at)
        return None

    def charge(self, jobs: list[Candidate]) -> Script[None]:
        yield from self._keys.charge(jobs)
        if self._budgets.known:
            yield from self._budgets.charge(jobs)

    def take(
        self, count: int, cursor: tuple[int, int], lease: Callable[[list[int]], Script[None]]
    ) -> Script[None]:
        if self._keys.exist:
            opening = yield from self._keys.find_parked(count, self._backlog.visible)
            self._woke, self.again = bool(opening.jobs), opening.more
            if certain := (yield from self._takes_just(opening, count)):
                # Leasing them where they are saves writing each twice.
                jobs = sorted(opening.jobs, key=attrgetter("rank", "due_at", "id"))
                yield from self._keys.charge(jobs)
                yield from lease([job.id for job in jobs])
                self.again = bool(self._keys.rate)
            else:
                yield from self._keys.unpark(opening.jobs)
            yield from self._keys.close(opening)
            if certain:
                return
        if self._backlog.rules.fair:
            self.again |= yield from self._backlog.wake_early_jobs()
        held_last_chance, self.throttled = self.throttled, False
        taken = yield from self._by_priority(count, cursor, lease)
        # Jobs that came back may all have been set aside, with others behind them.
        # And the next claim is the one to find out when the rates of parked keys will open.
        self.again |= self._woke and (bool(self._keys.rate) if taken else not self.throttled)
        self.throttled |= held_last_chance

    def _takes_just(self, opening: Opening, count: int) -> Script[bool]:
        """Whether the claim is sure to take these jobs and no others."""
        if self._backlog.rules.fair or opening.more or not 0 < len(opening.jobs) <= count:
            return False
        if not all(job.may_run and job.is_free and job.due_at <= self._now for job in opening.jobs):
            return False
        return (yield from self._backlog.first_due(-NEVER, self._now)) == NEVER

    def _by_priority(
        self, count: int, cursor: tuple[int, int], lease: Callable[[list[int]], Script[None]]
    ) -> Script[int]:
        left, rounds = count, 0
        priority = yield from self._backlog.next_priority(101)
        while priority is not None:
            window = left
            while True:
                rooms, cut = (yield from self._affordable(priority)), False
                if self._backlog.rules.fair:
                    jobs, cut = yield from self._backlog.fairly(priority, [*rooms], window)
                else:
                    jobs = yield from self._backlog.in_order(priority, [*rooms], window, cursor)
                chosen, set_aside, unpaid = yield from self._sift(priority, jobs, rooms, left)
                if chosen:
                    yield from self.charge(chosen)
                    yield from lease([job.id for job in chosen])
                self.throttled |= unpaid
                if not (left := left - len(chosen)):
                    return count
                if not ((len(jobs) == window or unpaid or cut) and (set_aside or cut or chosen)):
                    break
                # No lower priority may start before the rest of this one has been seen.
                if cut or (rounds := rounds + 1) == _ROUNDS:
                    self.again = True
                    return count - left
                window = max(window, min(window * 8, _WIDEST_WINDOW))
            priority = yield from self._backlog.next_priority(priority)
        return count - left

    def _affordable(self, priority: int) -> Script[dict[str, dict[str, int]]]:
        """The sets of budgets whose next job can be paid for, each with what is left for it."""
        rooms: dict[str, dict[str, int]] = {"": {}}
        for budgets in (yield from self._backlog.budget_sets(priority))[1:]:
            job = yield from self._backlog.next_job(priority, budgets)
            if job is None or job.cost is None:
                continue
            room, paid_at = yield from self._budgets.room(job.cost, {})
            hopeless = is_over(job.cost, self._budgets.known)  # It goes on, to be set aside.
            if paid_at is None or hopeless:
                kept = yield from self._budgets.reserved(priority, job)
                room, paid_at = yield from self._budgets.room(job.cost, kept)
            if paid_at is None or hopeless:
                rooms[budgets] = room
            else:
                self._wait(paid_at)
        return rooms

    def _sift(
        self, priority: int, jobs: list[Candidate], rooms: dict[str, dict[str, int]], count: int
    ) -> Script[tuple[list[Candidate], bool, bool]]:
        """Those that keys and budgets allow; whether any was set aside; whether any is unpaid.

        What a key holds back, or no budget can cover, is stepped over once and not by every claim.
        """
        rules, keys = self._backlog.rules, self._keys
        key_rooms = yield from keys.rooms(
            list({x.key for x in jobs if x.key}) if keys.exist else []
        )
        following = yield from keys.following_parked(priority, jobs, self._backlog.visible)
        last: dict[str, Candidate] = {}
        chosen: list[Candidate] = []
        parked, over, refused = [], [], set[str]()
        spent: Counter[str] = Counter()
        for job in jobs:
            if len(chosen) == count:
                break
            if job.budgets in refused:
                continue
            if job.cost and is_over(job.cost, self._budgets.known):
                over.append(job.id)
            elif key_rooms.get(job.key, 1) <= 0 or job.id in following:
                parked.append(job)
            elif job.cost and any(
                spent[name] + job.cost[name] > room for name, room in rooms[job.budgets].items()
            ):
                refused.add(job.budgets)  # No cheaper job may pass it.
            else:
                if job.id:
                    chosen.append(job)
                if job.cost:
                    spent.update(job.cost)
                if job.key in key_rooms:
                    key_rooms[job.key] -= 1
                last[job.budgets] = job
        for job in last.values() if rules.fair else ():
            yield from self._backlog.pass_turn(priority, job)
            self.turned = True
        if parked:
            yield from keys.park(parked)
        if over:
            yield backlog.sql.hold(ids=over, hold="over_budget", stage="behind")
        self._woke |= bool((parked or over) and keys.rate)
        return chosen, bool(parked or over), bool(refused)

    def _wait(self, opens_at: int) -> None:
        self.throttled, self.opens_at = True, min(self.opens_at, opens_at)
