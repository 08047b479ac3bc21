"""Which jobs a listing, a count or a bulk action is about."""

from msgspec import Struct

from backwave.core.checks import check_text, nearest
from backwave.core.errors import InvalidArguments
from backwave.core.failures import WILDCARD
from backwave.core.states import JobState

EVERY_STATE = frozenset(JobState)


class Match(Struct, frozen=True):
    """A filter on jobs. Already validated."""

    states: frozenset[JobState] = EVERY_STATE
    queue: str | None = None
    name: str | None = None
    tag: str | None = None
    error: str | None = None
    """Of dead letters only. Empty for those that have none."""

    @property
    def has_pattern(self) -> bool:
        """Whether `error` stands for a group of errors that differ by their numbers and ids."""
        return WILDCARD in (self.error or "")


def matching(
    state: JobState | str | None = None,
    queue: str | None = None,
    name: str | None = None,
    tag: str | None = None,
    error: str | None = None,
    *,
    default: frozenset[JobState] = EVERY_STATE,
) -> Match:
    """Check a caller's filter. `default` holds the states that match when none is given."""
    if state is not None and state not in list(JobState):
        advice = nearest(str(state), map(str, JobState))
        raise InvalidArguments(f"{state!r:.80} is not a job state: {advice}")
    states = default if state is None else frozenset({JobState(state)})
    if error is not None:
        states &= {JobState.DEAD_LETTERED}

    def text(value: str | None, what: str) -> str | None:
        return None if value is None else check_text(value, what, None)

    return Match(
        states,
        text(queue, "queue"),
        text(name, "name"),
        text(tag, "tag"),
        "" if error == "" else text(error, "error"),
    )
