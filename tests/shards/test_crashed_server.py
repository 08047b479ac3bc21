"""The short form of `make chaos ARGS="--only shards"`, and proof that its audit can fail."""

from dataclasses import replace

import pytest

from chaos import shards

SOUND = shards.Shard({1}, {1, 2}, [(1, "b", 1, 0), (2, "b", 1, 0)])


def test_one_of_three_servers_crashes_and_nothing_is_lost(tmp_path):
    outcome = shards.run(tmp_path, seconds=0, workers=1)
    assert outcome.mishaps + shards.audit(outcome.shards) == []
    assert all(len(shard.orders) >= 60 for shard in outcome.shards.values())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"acknowledged": {3}}, "commits were lost"),
        ({"orders": {1, 2, 3}}, "had no effect"),
        ({"orders": {1}}, "never committed"),
        ({"effects": SOUND.effects * 2}, "twice"),
        ({"effects": [(1, "b", 1, 0), (2, "a", 1, 0)]}, "from another shard"),
        ({"effects": [(1, "b", 1, 0), (2, "b", 2, 0)]}, "lost an attempt"),
    ],
)
def test_the_audit_notices(change, complaint):
    assert shards.audit({"b": SOUND}) == []
    [finding] = shards.audit({"b": replace(SOUND, **change)})
    assert complaint in finding
