"""SQL that finds the ids of the newest jobs that match a filter.

No index serves every filter, as each job would pay for it. So each query walks one index from the
newest id down, and checks the rest of the filter by key. None joins two tables, which leaves a
planner with stale statistics nothing to get wrong.
"""

from backwave.core.states import FINAL, JobState
from backwave.store.readings import EVERY_STATE, Match

STATE_OF_STAGE = (
    "CASE stage WHEN 'leased' THEN 'leased' WHEN 'awaiting_parents' THEN 'awaiting_parents' "
    "ELSE 'pending' END"
)

_TAGGED = "(SELECT true FROM backwave.tags WHERE tag = :tag AND job_id = j.id)"


def kind(match: Match) -> str:
    """The conditions on wire name and queue, which most tables can check."""
    named = [f"{column} = :{column}" for column in ("name", "queue") if getattr(match, column)]
    return " AND ".join(named) or "true"


def final_states(match: Match) -> str:
    return f"state IN ({_quoted(match.states & FINAL)})"


def live(match: Match) -> str:
    return f"{kind(match)} AND {STATE_OF_STAGE} IN ({_quoted(match.states - FINAL)})"


def error(match: Match) -> str:
    if match.error is None:
        return "true"
    return "error = :error" if match.error else "error IS NULL"


def tagged(match: Match) -> str:
    """The tag's entries from `:floor` to `:before` that have the right wire name and queue."""
    return (
        "FROM backwave.tags t WHERE tag = :tag AND job_id >= :floor AND job_id < :before "
        f"AND {kind(match)}"
    )


def by_tag(match: Match) -> str:
    """Walks the tag's jobs."""
    checks = []
    if match.states - FINAL:
        checks.append(f"(SELECT true FROM backwave.live WHERE id = t.job_id AND {live(match)})")
    if match.states & FINAL:
        rest = _unindexed(f"{final_states(match)} AND {error(match)}")
        checks.append(f"(SELECT true FROM backwave.finished WHERE id = t.job_id AND {rest})")
    found = "true" if match.states == EVERY_STATE else " OR ".join(checks)
    return f"SELECT job_id {tagged(match)} AND ({found}) ORDER BY job_id DESC LIMIT :limit"


def by_kind(match: Match, merge: str, listed_id: str) -> str:
    """Walks the jobs that match all but the tag.

    `merge` is the store's query for finished jobs, and `listed_id` the id as its listing indexes
    hold it.
    """
    has_tag = "true" if match.tag is None else _TAGGED

    def newest(table: str, condition: str, key: str = "id", first: str = "") -> str:
        return (
            f"SELECT id FROM backwave.{table} j WHERE {condition} AND {key} < :before "
            f"AND {has_tag} ORDER BY {first} {key} DESC LIMIT :limit"
        )

    parts = []
    if match.states - FINAL == {JobState.LEASED}:
        # These are few, so sorting them beats walking past every waiting job.
        parts.append(newest("live", f"stage = 'leased' AND {kind(match)}", "id + 0"))
    elif match.states - FINAL:
        parts.append(newest("live", live(match)))

    if match.error is not None:
        condition = f"state = 'dead_lettered' AND {error(match)} AND {_unindexed(kind(match))}"
        parts.append(newest("finished", condition, listed_id, "error DESC,"))
    elif match.states >= FINAL and match.name is None and match.queue is None:
        parts.append(newest("finished", "true"))
    elif match.states & FINAL:
        parts.append(merge.format(kinds=f"{kind(match)} AND {final_states(match)}", tagged=has_tag))

    union = " UNION ALL ".join(f"SELECT id FROM ({part}) part" for part in parts)
    return f"SELECT id FROM ({union}) parts ORDER BY id DESC LIMIT :limit"


def _unindexed(condition: str) -> str:
    """Inside a CASE, a condition cannot lead the planner to another index."""
    return f"CASE WHEN {condition} THEN true END"


def _quoted(states: frozenset[JobState]) -> str:
    return ", ".join(f"'{state}'" for state in sorted(states))
