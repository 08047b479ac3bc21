"""SQL that finds the ids of the newest jobs that match a filter.

No index serves every filter, as each job would pay for it. So each query walks one index from the
newest id down, and checks the rest of the filter by key. None joins two tables, which leaves a
planner with stale statistics nothing to get wrong.
"""

from backwave.core.states import FINAL, JobState
from backwave.store.filters import EVERY_STATE, Match

STATE_OF_STAGE = (
    "CASE stage WHEN 'leased' THEN 'leased' WHEN 'awaiting_parents' THEN 'awaiting_parents' "
    "ELSE 'pending' END"
)

ERROR_PATTERN = "error_pattern(error)"
"""A store whose SQL has no such function puts its own expression in this one's place."""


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
    if match.has_pattern:
        # The start is compared first, as that costs far less.
        return (
            "CASE WHEN substr(error, 1, length(:error_start)) = :error_start "
            f"THEN error = :error OR {ERROR_PATTERN} = :error END"
        )
    return "error = :error" if match.error else "error IS NULL"


def tagged(match: Match) -> str:
    """The tag's entries from `:floor` to `:before` that have the right wire name and queue."""
    return (
        "FROM backwave.tags t WHERE tag = :tag AND job_id >= :floor AND job_id < :before "
        f"AND {kind(match)}"
    )


def by_tag(match: Match) -> str:
    """Walks the tag's jobs."""
    found = _in_state(match, "t.job_id")
    return f"SELECT job_id {tagged(match)} AND {found} ORDER BY job_id DESC LIMIT :limit"


def candidates(match: Match, within: str, listed_id: str) -> str:
    """Every job from `:floor` to `:before` that is in the right state, and perhaps others.

    It discards next to no row that it reads, so its length is its cost. `within` is the store's
    query for finished jobs.
    """

    def window(table: str, condition: str, key: str) -> str:
        return (
            f"SELECT id FROM backwave.{table} "
            f"WHERE {condition} AND {key} >= :floor AND {key} < :before"
        )

    parts = []
    if match.states - FINAL == {JobState.LEASED}:
        parts.append(window("live", "stage = 'leased'", "id + 0"))
    elif match.states - FINAL:
        parts.append(window("live", "true", "id"))

    if match.error is not None and not match.has_pattern:
        parts.append(window("finished", f"state = 'dead_lettered' AND {error(match)}", listed_id))
    elif match.states & FINAL:
        parts.append(within.format(kinds=f"{kind(match)} AND {final_states(match)}"))
    return _union(parts)


def by_candidate(match: Match, candidates: str) -> str:
    """Looks each candidate up under the tag."""
    has_tag = (
        f"(SELECT true FROM backwave.tags WHERE tag = :tag AND job_id = c.id AND {kind(match)})"
    )
    found = f"CASE WHEN {has_tag} THEN {_in_state(match, 'c.id')} END"
    return f"SELECT id FROM ({candidates}) c WHERE {found} ORDER BY id + 0 DESC LIMIT :limit"


def by_kind(match: Match, merge: str, listed_id: str) -> str:
    """For a filter with no tag.

    `merge` is the store's query for finished jobs, and `listed_id` the id as its listing indexes
    hold it.
    """

    def newest(table: str, condition: str, key: str = "id", first: str = "") -> str:
        return (
            f"SELECT id FROM backwave.{table} WHERE {condition} AND {key} < :before "
            f"ORDER BY {first} {key} DESC LIMIT :limit"
        )

    parts = []
    if match.states - FINAL == {JobState.LEASED}:
        # These are few, so sorting them beats walking past every waiting job.
        parts.append(newest("live", f"stage = 'leased' AND {kind(match)}", "id + 0"))
    elif match.states - FINAL:
        parts.append(newest("live", live(match)))

    if match.error is not None and not match.has_pattern:
        condition = f"state = 'dead_lettered' AND {error(match)} AND {_unindexed(kind(match))}"
        parts.append(newest("finished", condition, listed_id, "error DESC,"))
    elif match.states >= FINAL and match.name is None and match.queue is None:
        parts.append(newest("finished", "true"))
    elif match.states & FINAL:
        kinds = f"{kind(match)} AND {final_states(match)}"
        parts.append(merge.format(kinds=kinds, error=error(match)))
    return f"SELECT id FROM ({_union(parts)}) parts ORDER BY id DESC LIMIT :limit"


def _in_state(match: Match, job_id: str) -> str:
    if match.states == EVERY_STATE:
        return "true"
    checks = []
    if match.states - FINAL:
        checks.append(f"(SELECT true FROM backwave.live WHERE id = {job_id} AND {live(match)})")
    if match.states & FINAL:
        rest = _unindexed(f"{final_states(match)} AND {error(match)}")
        checks.append(f"(SELECT true FROM backwave.finished WHERE id = {job_id} AND {rest})")
    return f"({' OR '.join(checks)})"


def _union(parts: list[str]) -> str:
    return " UNION ALL ".join(f"SELECT id FROM ({part}) part" for part in parts)


def _unindexed(condition: str) -> str:
    """Inside a CASE, a condition cannot lead the planner to another index."""
    return f"CASE WHEN {condition} THEN true END"


def _quoted(states: frozenset[JobState]) -> str:
    return ", ".join(f"'{state}'" for state in sorted(states))
