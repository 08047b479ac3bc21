"""Reading a queue's waiting jobs in the order in which they are claimed."""

from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.json import Decoder

from backwave.core.instants import NEVER
from backwave.sqlite.statements import Statements, gathered, one
from backwave.store.rounds import Round
from backwave.store.scripts import Script, Statement

sql = Statements("backlog")

HEAD = (-NEVER, 0)
"""The cursor that skips nothing."""

Turn: TypeAlias = tuple[int, str]
"""A lap of a fair queue's rounds, and a key."""

_EARLY_KEYS = 32
_EARLY_JOBS = 64
_FOLLOWING_JOBS = 2_048
_WAKE_BATCH = 2_000


class Rules(Struct, array_like=True):
    name: str
    paused: bool = False
    job_limit: int | None = None
    key_limit: int | None = None
    rate: int | None = None
    rate_per: int | None = None
    rate_used: int = 0
    key_rate: int | None = None
    key_rate_per: int | None = None
    fair: bool = False
    turns: dict[int, dict[str, Round]] = {}
    """By priority and set of budgets."""


class Candidate(Struct, array_like=True, gc=False):
    """A job that a claim may take. With the id 0, it marks how far a search came."""

    id: int
    due_at: int
    name: str
    key: str
    cost: dict[str, int] | None
    budgets: str = ""
    turn: Turn = (0, "")


_candidates = Decoder(list[Candidate]).decode


def age(job: Candidate) -> tuple[int, int]:
    return job.due_at, job.id


class Backlog:
    """`visible` holds `now`, `names` as JSON or None for any, and `suspects`.

    Unless the queue `has_ranked` jobs, or may get some, no other priority or cost is looked for.
    """

    def __init__(self, rules: Rules, visible: dict[str, Any], has_ranked: bool = True) -> None:
        self._has_ranked = has_ranked
        self.rules = rules
        self.visible = visible
        self._now: int = visible["now"]
        self._values = {**visible, "queue": rules.name}

    def next_priority(self, below: int) -> Script[int | None]:
        """0 is always among them."""
        found: int | None = None
        if self._has_ranked:
            found = yield from one(sql.next_priority(queue=self.rules.name, below=below))
        return max(found or 0, 0) if below > 0 else found

    def budget_sets(self, priority: int) -> Script[list[str]]:
        """The first is always that of the jobs with no cost."""
        sets = [""]
        if self._has_ranked:
            sets = yield from gathered(sql.budget_sets(queue=self.rules.name, priority=priority))
        return sets

    def oldest(
        self,
        priority: int,
        budgets: str,
        count: int,
        cursor: tuple[int, int] = HEAD,
        until: int | None = None,
        keyed: bool = True,
    ) -> Script[list[Candidate]]:
        statement = sql.oldest(
            priority=priority,
            budgets=budgets,
            count=count,
            after_due=cursor[0],
            after_id=cursor[1],
            until=self._now if until is None else until,
            keyed=keyed,
            **self._values,
        )
        return _read(statement, budgets)

    def first_due(self, after: int, until: int) -> Script[int]:
        first, priority = NEVER, (yield from self.next_priority(101))
        while priority is not None:
            for budgets in (yield from self.budget_sets(priority)):
                for job in (yield from self.oldest(priority, budgets, 1, (after + 1, 0), until)):
                    first = min(first, job.due_at)
            priority = yield from self.next_priority(priority)
        return first

    def last_chances(self) -> Script[list[Candidate]]:
        return _read(sql.last_chance(**self._values), "")

    def in_order(
        self, priority: int, sets: list[str], count: int, cursor: tuple[int, int]
    ) -> Script[list[Candidate]]:
        # The cursor saves nothing here. It is honoured so that both stores choose the same jobs.
        jobs: list[Candidate] = []
        for start in dict.fromkeys([HEAD if priority else cursor, HEAD]):
            jobs = []
            for budgets in sets:
                jobs += yield from self.oldest(priority, budgets, count, HEAD if budgets else start)
            if len(jobs) >= count:
                break
        return sorted(jobs, key=age)[:count] if len(sets) > 1 else jobs

    def fairly(
        self, priority: int, sets: list[str], count: int
    ) -> Script[tuple[list[Candidate], bool]]:
        """Also says whether keys with nothing due ended the search early.

        Some of their jobs are then put out of its way, so that it does not pay for them again.
        """
        jobs: list[Candidate] = []
        cut = False
        for budgets in sets:
            found, early = yield from self._by_turn(priority, budgets, count)
            jobs += found
            if early:
                cut = True
                span = self._now, NEVER
                later = yield from self._of_keys(priority, budgets, early, span, _EARLY_JOBS)
                yield sql.hold(ids=[job.id for job in later], hold="early", stage="ready")
                # The keys that follow are likely to be the same.
                level = {"priority": priority, "budgets": budgets, **self._values}
                yield sql.hold_following(after=early[-1], count=_FOLLOWING_JOBS, **level)
        return sorted(jobs, key=lambda job: (job.turn, job.due_at, job.id))[:count], cut

    def wake_early_jobs(self) -> Script[bool]:
        """Bring back those that have fallen due. True if there may be more."""
        if ids := (yield from gathered(sql.early_and_due(count=_WAKE_BATCH, **self._values))):
            yield sql.hold(ids=ids, hold=None, stage="ready")
        return len(ids) == _WAKE_BATCH

    def next_job(self, priority: int, budgets: str) -> Script[Candidate | None]:
        """The oldest, with the cost of the one that would start next."""
        for oldest in (yield from self.oldest(priority, budgets, 1)):
            if self.rules.fair:
                found, _ = yield from self._by_turn(priority, budgets, 1)
                if found and found[0].id:
                    oldest.cost = found[0].cost
            return oldest
        return None

    def pass_turn(self, priority: int, job: Candidate) -> Script[None]:
        """Note that the job was chosen."""
        (lap, key), turns = job.turn, self.rules.turns.setdefault(priority, {})
        before = turns.get(job.budgets)
        if before is None or key <= before.key or before.is_closed:
            turns[job.budgets] = Round(lap, key)
        elif key > before.end:
            level = {"priority": priority, "budgets": job.budgets, **self._values}
            end = max(key, (yield from one(sql.last_key(**level))) or "")
            turns[job.budgets] = Round(lap, key, end, before.extensions + 1)
        else:
            turns[job.budgets] = Round(lap, key, before.end, before.extensions)

    def _turn(self, priority: int, budgets: str) -> tuple[int, str | None]:
        """A set whose budget held it back goes on from its own key, at most one lap behind.

        There is no key if the round is closed.
        """
        turns = self.rules.turns.get(priority, {})
        lap, key, *_ = max(turns.values(), default=Round(0, ""))
        own = turns.get(budgets) or Round(lap, key)
        return max(own.lap, lap - 1), None if own.is_closed else own.key

    def _by_turn(
        self, priority: int, budgets: str, count: int
    ) -> Script[tuple[list[Candidate], list[str]]]:
        first_lap, last_key = self._turn(priority, budgets)
        heads: list[Candidate] = []
        early: list[str] = []
        for lap, after, until in ((first_lap, last_key, None), (first_lap + 1, "", last_key)):
            if lap > first_lap:
                for job in (yield from self.oldest(priority, budgets, 1, keyed=False)):
                    job.turn = lap, ""
                    heads.append(job)
            hops = sql.heads_by_key(
                priority=priority,
                budgets=budgets,
                after=after,
                until=until,
                count=count - len(heads),
                early=_EARLY_KEYS - len(early),
                **self._values,
            )
            for job in (yield from _read(hops, budgets)):
                job.turn = lap, job.key
                heads.append(job) if job.due_at <= self._now else early.append(job.key)
            if len(early) == _EARLY_KEYS:
                return [*heads, Candidate(0, NEVER, "", "", None, budgets, (lap, early[-1]))], early
            if len(heads) >= count:
                break
        return (yield from self._deepen(priority, budgets, heads, count)), []

    def _deepen(
        self, priority: int, budgets: str, heads: list[Candidate], count: int
    ) -> Script[list[Candidate]]:
        """Go further into each key, until the slots are filled or the keys run out."""
        jobs, depth, deepest = heads, 1, len(heads)
        laps = {key: lap for lap, key in (head.turn for head in heads)}
        while len(jobs) < count and deepest:
            depth += -((len(jobs) - count) // deepest)
            by_key: dict[str, list[Candidate]] = {key: [] for key in laps}
            span = -NEVER, self._now
            for job in (yield from self._of_keys(priority, budgets, [*laps], span, depth)):
                by_key[job.key].append(job)
            if "" in laps:
                by_key[""] = yield from self.oldest(priority, budgets, depth, keyed=False)
            jobs, deepest = [], sum(len(own) == depth for own in by_key.values())
            for key, own in by_key.items():
                for lap, job in enumerate(sorted(own, key=age), laps[key]):
                    job.turn = lap, key
                    jobs.append(job)
        return jobs

    def _of_keys(
        self, priority: int, budgets: str, keys: list[str], span: tuple[int, int], count: int
    ) -> Script[list[Candidate]]:
        level = {"priority": priority, "budgets": budgets, **self._values}
        return _read(
            sql.of_keys(keys=keys, after=span[0], until=span[1], count=count, **level), budgets
        )


def _read(statement: Statement, budgets: str) -> Script[list[Candidate]]:
    jobs = _candidates((yield from one(statement)))
    for job in jobs if budgets else ():
        job.budgets = budgets
    return jobs
