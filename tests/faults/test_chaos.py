"""The short form of `make chaos`, and proof that its audit can fail."""

from collections import Counter
from dataclasses import replace

import pytest

from chaos.ledger import Book, Evidence, Fact, Fate, Sight, audit
from chaos.run import Settings, run

BATCHES = {
    5: (Fate.COMMITTED, 2),
    10: (Fate.COMMITTING, 1),
    15: (Fate.COMMITTING, 1),
    20: (Fate.ROLLED_BACK, 1),
    25: (Fate.BEGUN, 1),
}
RUNS = Counter({(5, 0): 1, (5, 1): 2, (10, 0): 1})
EFFECTS = Counter([(5, 0), (10, 0)])
SIGHTS = {
    *((batch, sight) for batch in (5, 10) for sight in (Sight.ROW, Sight.LAST_ARGUMENTS)),
    *((5, Sight.DUPLICATE), (5, Sight.NO_ROW), (20, Sight.DEBOUNCED), (20, Sight.FIRST_ARGUMENTS)),
}
FACTS = {
    **{(batch, fact): {batch} for batch in (5, 10) for fact in (Fact.DRAWN, Fact.RECEIVED)},
    **{(batch, fact): {1, 2, 3} for batch in (5, 10) for fact in (Fact.CHILD, Fact.GATHERED)},
}
STATES = {"succeeded": 3, "pending": 0}
SOUND = Evidence(BATCHES, RUNS, {5, 10}, EFFECTS, STATES, SIGHTS, FACTS, Counter([5, 10]))


@pytest.mark.timeout(400)
def test_no_job_is_lost_or_invented_through_every_fault_and_a_failover(tmp_path):
    outcome = run(Settings(jobs=2_000, seed=1, workers=2, producers=1, calm=0), tmp_path)

    assert outcome.mishaps + audit(outcome.evidence) == []
    assert len(outcome.evidence.committed) >= 2_000
    assert outcome.evidence.effects.total() >= 300
    assert {Fate.ROLLED_BACK, Fate.COMMITTING} <= {f for f, _ in outcome.evidence.batches.values()}
    assert outcome.faults["fail_over"] == 1 and len(outcome.faults) == 14
    saw, batches = outcome.evidence.saw, outcome.evidence.committed_batches
    assert batches & saw(Sight.DUPLICATE) & saw(Sight.NO_ROW)
    assert batches & saw(Sight.DEBOUNCED)


def test_the_audit_accepts_a_job_that_ran_twice():
    assert audit(SOUND) == []


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"rows": {10}}, "acknowledged commits are not in the database"),
        ({"runs": RUNS - Counter([(5, 0)])}, "committed jobs never ran"),
        ({"runs": RUNS - Counter([(10, 0)])}, "committed jobs never ran"),
        ({"runs": RUNS + Counter([(15, 0)])}, "never committed"),
        ({"runs": RUNS + Counter([(20, 0)])}, "never committed"),
        ({"runs": RUNS + Counter([(25, 0)])}, "never committed"),
        ({"effects": Counter([(5, 0)])}, "effects are missing"),
        ({"effects": EFFECTS + Counter([(5, 0)])}, "more than once"),
        ({"effects": EFFECTS + Counter([(20, 0)])}, "belong to no committed job"),
        ({"sights": SIGHTS - {(5, Sight.ROW)}}, "seen by no run of their unique job"),
        ({"sights": SIGHTS - {(10, Sight.LAST_ARGUMENTS)}}, "debounced arguments never ran"),
        ({"sights": SIGHTS | {(20, Sight.UNCOMMITTED)}}, "without their commit"),
        ({"sights": SIGHTS - {(20, Sight.FIRST_ARGUMENTS)}}, "lost the earlier"),
        ({"facts": FACTS | {(5, Fact.DRAWN): {1, 2}}}, "checkpoints ran again"),
        ({"facts": FACTS | {(5, Fact.CHILD): {1, 2, 3, 4}}}, "doubled or lost a child"),
        ({"facts": FACTS | {(5, Fact.GATHERED): {1, 2}}}, "doubled or lost a child"),
        ({"facts": FACTS | {(5, Fact.RECEIVED): set()}}, "wake-ups were lost"),
        ({"steps": Counter([5, 5, 10])}, "checkpoint_in did not happen once"),
        ({"steps": Counter([5, 10, 20])}, "checkpoint_in did not happen once"),
        ({"states": {"succeeded": 4}}, "the store has"),
        ({"states": {"succeeded": 3, "leased": 1}}, "the store has"),
    ],
)
def test_the_audit_finds_each_kind_of_broken_promise(change, finding):
    [found] = audit(replace(SOUND, **change))

    assert finding in found


def test_a_line_that_a_kill_cut_short_is_not_read(tmp_path):
    with Book(tmp_path / "book") as book:
        book.write(1, 2)
        with (tmp_path / "book").open("a") as file:
            file.write("\n3 4")
        assert list(book.news()) == [["1", "2"]]

        book.write(5, 6)
        assert list(book.news()) == [["5", "6"]]
