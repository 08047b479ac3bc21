"""The checks fail when a promise is broken. The mutants show more of that for the stores."""

import pytest

from backwave.core import verdicts
from backwave.core.machine import Machine
from backwave.core.pumps import Pumps
from backwave.core.records import Suspects
from backwave.core.slots import Slots
from backwave.sqlite import settling
from backwave.sqlite.claiming.keys import KeyRules
from backwave.store import outcome_groups
from backwave.worker.observing import Delivering
from simulation.run import SeedFailed, simulate


def ignore_running_jobs(patch):
    room = Pumps.room
    patch(Pumps, "room", lambda self, now, running, *rest: room(self, now, 0, *rest))


def mix_suspects(patch):
    patch(
        Machine,
        "_suspects_for",
        lambda self, p, *_: Suspects.SOLO if p.wants_solo else Suspects.PROBE,
    )


def send_no_heartbeats(patch):
    tick = Slots.tick
    patch(Slots, "tick", lambda *args: [x for x in tick(*args) if not hasattr(x, "progress")])


def count_snoozes_as_failures(patch):
    patch(outcome_groups, "FAILURES", outcome_groups.FAILURES | {verdicts.Cause.SNOOZE})


def drop_deliveries(patch):
    patch(Delivering, "_deliver", lambda self, batch: self._delivered.extend(x.id for x in batch))


def never_time_out(patch):
    patch(Slots, "set_deadline", lambda *args: None)


def never_pass_an_order_key_on(patch):
    patch(settling.sql, "make_ready", lambda ids: settling.sql.drop_orders(last=0))


def take_a_key_in_use_for_saturated(patch):
    rooms = KeyRules.rooms

    def understated(self, keys):
        found = yield from rooms(self, keys)
        return {key: 0 if room < (self._limit or 0) else room for key, room in found.items()}

    patch(KeyRules, "rooms", understated)


FIRST_SEEDS = {send_no_heartbeats: 18, never_time_out: 12}
"""Where the search for a seed starts, if those before it are known to miss the fault."""


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (ignore_running_jobs, "runs more jobs than"),
        (mix_suspects, "one has a single attempt left"),
        (send_no_heartbeats, "nothing had disturbed its worker"),
        (count_snoozes_as_failures, "snooze.* 1 failures"),
        (drop_deliveries, "undelivered"),
        (never_time_out, "not told of its timeout"),
        (never_pass_an_order_key_on, "passed over .* next on its order key"),
        (take_a_key_in_use_for_saturated, "within its key's rules|waits for its own"),
    ],
)
def test_a_broken_promise_is_caught_by_a_seed_that_replays(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch.setattr)
    with pytest.raises(SeedFailed, match=complaint) as first:
        for seed in range(FIRST_SEEDS.get(sabotage, 1), 200):
            simulate(seed)
    assert f"--seed {seed} " in str(first.value)
    with pytest.raises(SeedFailed) as again:
        simulate(seed)
    assert str(again.value) == str(first.value)
