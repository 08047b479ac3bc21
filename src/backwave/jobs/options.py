"""The options of an enqueue. Each is one line of `Using`: its name, its type and its check."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_type_hints

from msgspec.structs import replace

from backwave.core.checks import MAX_KEY_BYTES, check_choice, check_text, nearest
from backwave.core.enqueues import EXPIRES_TOO_SOON, Options
from backwave.core.errors import BackwaveError, InvalidArguments, UnknownOption
from backwave.core.instants import Duration, instant, span
from backwave.core.results import JobId, job_id_of
from backwave.jobs.destination import shard_of_parents

MAX_TAGS = 64
MAX_PRIORITY = 100
MAX_BUDGETS = 4
"""The most budgets in one cost. Their names must fit one index entry together."""
MAX_AMOUNT = 10**12

OnParentFailure: TypeAlias = Literal["cancel", "run"]

_Check: TypeAlias = Callable[[Any, str], dict[str, Any]]
"""From an option's value and name to the fields of `Options` that it sets."""

_MAX_ITEMS = 1_000_000


def _sets(check: Callable[[Any, str], object], field: str | None = None, **also: object) -> _Check:
    """The option sets `field`, by default the one of its own name, to what `check` returns."""
    return lambda value, name: {field or name: check(value, name), **also}


def _key(value: object, name: str) -> str:
    return check_text(value, name, MAX_KEY_BYTES)


def _queue(value: object, name: str) -> str:
    return check_text(value, "A queue's name")


def _shard(value: object, name: str) -> dict[str, Any]:
    check_text(value, "A shard's name")
    return {}  # Like `tx`, it says where the job is stored, and is not stored with it.


def _parents(value: object, name: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(job_id_of, several(value, name))))


def _flag(field: str, off: str, on: str) -> _Check:
    def is_on(value: object, name: str) -> bool:
        check_choice(value, name, (off, on))
        return value == on

    return _sets(is_on, field)


def _tags(given: object, name: str) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidArguments('tags must be a list of strings, as in tags=["tenant:7"].')
    tags: dict[str, None] = {}
    for tag in several(given, name):
        tags[check_text(tag, "A tag")] = None
        if len(tags) > MAX_TAGS:
            raise InvalidArguments(f"A job can have at most {MAX_TAGS} tags.")
    return tuple(tags)


def check_priority(
    value: object, name: str = "priority", error: type[BackwaveError] = InvalidArguments
) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise error(f"{name} must be a whole number, not {type(value).__name__}.")
    if abs(value) > MAX_PRIORITY:
        raise error(f"{name} must be from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
    return int(value)


def _cost(given: object, name: str) -> tuple[tuple[str, int], ...]:
    if not isinstance(given, Mapping) or len(given) > MAX_BUDGETS:
        raise InvalidArguments(
            f'cost must be a dict of at most {MAX_BUDGETS} budgets, as in cost={{"tokens": 1_200}}.'
        )
    cost = {check_text(budget, "A budget's name"): amount for budget, amount in given.items()}
    for budget, amount in cost.items():
        if not isinstance(amount, int) or isinstance(amount, bool) or not 0 <= amount <= MAX_AMOUNT:
            raise InvalidArguments(
                f"The cost for budget {budget!r} must be a whole number from 0 to {MAX_AMOUNT:,}, "
                f"not {amount!r:.40}."
            )
    return tuple(sorted((budget, int(amount)) for budget, amount in cost.items() if amount))


class Using(TypedDict, total=False):
    """The options of `Job.using`. Each docstring is that option's entry in the API reference."""

    tx: Annotated[object, lambda value, name: {}]
    """Your open transaction, with which the job commits or rolls back. By default, the store
    commits on its own connection. Raises `NoOpenTransaction` if the connection is in autocommit,
    and `UnsupportedTransaction` if the store cannot write on it.
    """
    shard: Annotated[str | None, _shard]
    """For an app with shards, the one that stores the job. By default, that is the shard that `tx`
    is on, or else the running job's. Raises `ConfigurationError` if it cannot be known.
    """
    queue: Annotated[str | None, _sets(_queue)]
    """Replaces the declared queue. The job waits until some worker serves this queue."""
    delay: Annotated[Duration | None, _sets(span, due_at=None)]
    """Start no sooner than this long after the enqueue. By default, the job is due at once."""
    due_at: Annotated[datetime | None, _sets(instant, delay=0)]
    """Start no sooner than this `datetime`, which needs a time zone. Give this or `delay`."""
    after: Annotated[JobId | Iterable[JobId] | None, _sets(_parents, "parents")]
    """The job's parents, as ids or results. It starts once all have succeeded. If one does not
    exist, the result is `UNKNOWN_PARENT` and nothing is stored.
    """
    on_parent_failure: Annotated[OnParentFailure | None, _flag("despite_parents", "cancel", "run")]
    """If a parent is dead-lettered or cancelled, `"cancel"` the job (the default) or `"run"` it."""
    tags: Annotated[Iterable[str] | None, _sets(_tags)]
    """Up to 64 strings of up to 255 bytes, by which the monitor and the dashboard find the job."""
    idempotency_key: Annotated[str | None, _sets(_key)]
    """A second enqueue with this wire name and key is a `DUPLICATE`, until the first job has
    finished and `idempotency_ttl` has passed. That holds even if the first job was purged.
    """
    idempotency_ttl: Annotated[Duration | None, _sets(span)]
    """How long the idempotency key lasts, counted from the enqueue. The default is a day."""
    unique_key: Annotated[str | None, _sets(_key)]
    """A second enqueue with this wire name and key is a `DUPLICATE`, until `unique_until`."""
    unique_until: Annotated[
        Literal["finished", "started"] | None, _flag("unique_until_started", "finished", "started")
    ]
    """Hold the unique key until the job has `"finished"` (the default) or `"started"`."""
    limit_key: Annotated[str | None, _sets(_key)]
    """Groups jobs, usually by tenant, for the queue's `key_limit`, `key_rate` and `fair`. By
    default a job has no key, and neither a key limit nor a key rate applies to it.
    """
    order_key: Annotated[str | None, _sets(_key)]
    """Jobs with the same queue and key run one at a time, in enqueue order. A job that waits for a
    retry holds up the ones behind it.
    """
    priority: Annotated[int | None, _sets(check_priority, priority_is_set=True)]
    """Replaces the declared priority. It is from -100 to 100, and the highest starts first."""
    cost: Annotated[Mapping[str, int] | None, _sets(_cost)]
    """What each attempt takes from up to 4 budgets, as in `{"tokens": 1_200}`. By default, a job is
    free. If a cost is more than its whole budget, the result is `COST_OVER_BUDGET`.
    """
    expires_in: Annotated[Duration | None, _sets(span, expires_at=None)]
    """Start no attempt later than this after the enqueue, and cancel the job instead. By default, a
    job never expires. It must be longer than `delay`.
    """
    expires_at: Annotated[datetime | None, _sets(instant, expires_in=None)]
    """The expiry as a `datetime`, which needs a time zone. Give this or `expires_in`."""
    debounce_key: Annotated[str | None, _sets(_key)]
    """While a job with this wire name and key waits for its first attempt, another enqueue replaces
    its arguments and restarts its `delay`. You cannot combine it with `unique_key`,
    `idempotency_key`, `after` or `due_at`.
    """
    max_delay: Annotated[Duration | None, _sets(span)]
    """How far debouncing may move the start, counted from the first enqueue. It must be at least
    `delay`. By default there is no limit, so steady enqueues keep the job waiting.
    """


_CHECKS: dict[str, _Check] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Using, include_extras=True).items()
}
OPTION_NAMES = frozenset(_CHECKS)


def changed(options: Options, given: Using) -> Options:
    for one, other in (("delay", "due_at"), ("expires_in", "expires_at")):
        if given.get(one) is not None and given.get(other) is not None:
            raise InvalidArguments(f"Give `{one}` or `{other}`, not both.")
    changes: dict[str, Any] = {}
    for name, value in given.items():
        if name not in _CHECKS:
            raise UnknownOption(f"using() has no option {name!r}: {nearest(name, _CHECKS)}")
        if value is not None:
            changes.update(_CHECKS[name](value, name))
    if changes and (options := replace(options, **changes)).is_extended:
        _check_together(options)
    return options


def take_parents(given: Using) -> str | None:
    """The shard of the parents, if they are results. An iterator of them is replaced by a list."""
    if given["after"] is None:
        return None
    parents = given["after"] = several(given["after"], "after")
    return shard_of_parents(*(getattr(parent, "shard", None) for parent in parents))


def _check_together(options: Options) -> None:
    if options.debounce_key is not None:
        others = (
            options.idempotency_key,
            options.unique_key,
            options.parents or None,
            options.due_at,
        )
        for name, value in zip(
            ("idempotency_key", "unique_key", "after", "due_at"), others, strict=True
        ):
            if value is not None:
                raise InvalidArguments(f"`debounce_key` cannot go with `{name}`: leave one out.")
    if options.max_delay is not None and options.max_delay < options.delay:
        raise InvalidArguments("`max_delay` must be at least `delay`.")
    if options.due_at is None:
        too_late = options.expires_in is not None and options.delay >= options.expires_in
    else:
        too_late = options.expires_at is not None and options.due_at >= options.expires_at
    if too_late:
        raise InvalidArguments(EXPIRES_TOO_SOON)


def several(given: Any, what: str) -> list[Any]:
    """One value or many, as a list. An iterable with no end is refused."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    if len(items := list(islice(given, _MAX_ITEMS + 1))) > _MAX_ITEMS:
        raise InvalidArguments(f"`{what}` has more than {_MAX_ITEMS:,} items: give it fewer.")
    return items
