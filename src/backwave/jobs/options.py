"""Checking what `using(...)` is given."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any, Literal, TypeAlias, TypedDict

from msgspec.structs import replace

from backwave.core.checks import MAX_KEY_BYTES, check_choice, check_text, nearest
from backwave.core.enqueues import Options
from backwave.core.errors import InvalidArguments, UnknownOption
from backwave.core.instants import Duration, instant, span
from backwave.core.results import JobId, job_id_of

MAX_TAGS = 64

OnParentFailure: TypeAlias = Literal["cancel", "run"]

_MAX_ITEMS = 1_000_000
_KEYS = ("idempotency_key", "unique_key", "limit_key", "order_key")


class Using(TypedDict, total=False):
    """The options of an enqueue. `None` leaves one as it was."""

    tx: object
    queue: str | None
    delay: Duration | None
    due_at: datetime | None
    after: JobId | Iterable[JobId] | None
    on_parent_failure: OnParentFailure | None
    tags: Iterable[str] | None
    idempotency_key: str | None
    idempotency_ttl: Duration | None
    unique_key: str | None
    unique_until: Literal["finished", "started"] | None
    limit_key: str | None
    order_key: str | None


def changed(options: Options, given: Using) -> Options:
    if given.get("delay") is not None and given.get("due_at") is not None:
        raise InvalidArguments("Give `delay` or `due_at`, not both.")
    changes: dict[str, Any] = {}
    for name, value in given.items():
        if name not in Using.__optional_keys__:
            known = Using.__optional_keys__
            raise UnknownOption(f"using() has no option {name!r}: {nearest(name, known)}")
        if value is not None and name != "tx":
            changes.update(_checked(name, value))
    return replace(options, **changes) if changes else options


def _checked(name: str, value: Any) -> dict[str, Any]:
    if name in _KEYS:
        return {name: check_text(value, name, MAX_KEY_BYTES)}
    match name:
        case "queue":
            return {"queue": check_text(value, "A queue's name")}
        case "delay":
            return {"delay": span(value, name), "due_at": None}
        case "due_at":
            return {"delay": 0, "due_at": instant(value, name)}
        case "after":
            return {"parents": tuple(dict.fromkeys(map(job_id_of, several(value, name))))}
        case "on_parent_failure":
            check_choice(value, name, ("cancel", "run"))
            return {"despite_parents": value == "run"}
        case "tags":
            return {"tags": _tags(value)}
        case "unique_until":
            check_choice(value, name, ("finished", "started"))
            return {"unique_until_started": value == "started"}
    return {"idempotency_ttl": span(value, name)}


def several(given: Any, what: str) -> list[Any]:
    """One value or many, as a list. An iterable with no end is refused."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    if len(items := list(islice(given, _MAX_ITEMS + 1))) > _MAX_ITEMS:
        raise InvalidArguments(f"`{what}` has more than {_MAX_ITEMS:,} items: give it fewer.")
    return items


def _tags(given: object) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidArguments('tags must be a list of strings, as in tags=["tenant:7"].')
    tags: dict[str, None] = {}
    for tag in several(given, "tags"):
        tags[check_text(tag, "A tag")] = None
        if len(tags) > MAX_TAGS:
            raise InvalidArguments(f"A job can have at most {MAX_TAGS} tags.")
    return tuple(tags)
