"""Which queues a worker serves, in what proportion, and with how many slots."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from backwave.core.checks import check_count, check_text, nearest, reject_unknown_fields
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration, positive_span, span
from backwave.core.queue_patterns import QueueName


def _check_queues(queues: tuple[object, ...], policy: str) -> tuple[str, ...]:
    if not queues:
        raise ConfigurationError(f"{policy} needs at least one queue.")
    names = [check_text(name, f"A queue of {policy}", error=ConfigurationError) for name in queues]
    if len(set(names)) < len(names):
        raise ConfigurationError(f"{policy} lists a queue twice: list each once.")
    return tuple(
        given if isinstance(given, QueueName) else name
        for given, name in zip(queues, names, strict=True)
    )


@dataclass(frozen=True, init=False)
class Strict:
    """Serve a queue only while every queue before it has no due work.

    A pattern, such as `"tenant-*"`, stands for all the queues that it matches, and they take turns.
    """

    queues: tuple[str, ...]

    def __init__(self, *queues: str) -> None:
        object.__setattr__(self, "queues", _check_queues(queues, "Strict"))


@dataclass(frozen=True)
class Weighted:
    """Share claims among the queues that have due work, in proportion to their weights.

    A pattern, such as `"tenant-*"`, gives its weight to each queue that it matches.
    """

    weights: Mapping[str, int]

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping):
            raise ConfigurationError('Weighted takes a dict, as in Weighted({"a": 3, "b": 1}).')
        queues = _check_queues(tuple(self.weights), "Weighted")
        weights = {q: check_count(self.weights[q], f"The weight of queue {q!r}") for q in queues}
        object.__setattr__(self, "weights", weights)

    @property
    def queues(self) -> tuple[str, ...]:
        """The queues and the patterns served."""
        return tuple(self.weights)


@reject_unknown_fields
@dataclass(frozen=True)
class WorkerGroup:
    """A set of slots that serves some queues. An invalid option raises `ConfigurationError`.

    Durations are seconds or a `timedelta`.

    Args:
        name: The name that `backwave worker --group` selects.
        policy: Which queues the group serves, and how it shares its slots between them.
        concurrency: The number of slots, which is the most jobs that it runs at once: 20 by
            default, and at most 100,000. Each running plain handler has a thread.
        lease: How long a dead worker's jobs wait to run again, 30 seconds by default. Heartbeats
            renew it, so it does not limit a job's length. An outage or a call that holds the GIL
            for longer than this makes running jobs count a failure and run again.
        poll_interval: How often an idle worker looks for jobs when no hint arrives. The default is
            1 second.
        grace: How long running handlers get at shutdown, and after their timeout. The default is 25
            seconds. At shutdown, a job that runs longer is interrupted and goes back to its queue.
        pumps: How many claims may be in flight at once: 1 by default, and at most 64. More can help
            when jobs are short and PostgreSQL is far away. They do not help on SQLite.
    """

    name: str
    policy: Strict | Weighted
    _: KW_ONLY
    concurrency: int = 20
    lease: Duration = 30
    poll_interval: Duration = 1
    grace: Duration = 25
    pumps: int = 1

    def __post_init__(self) -> None:
        check_text(self.name, "A group's name", error=ConfigurationError)
        if not isinstance(self.policy, Strict | Weighted):
            raise ConfigurationError(
                f"The policy of group {self.name!r} must be Strict(...) or Weighted(...)."
            )
        check_count(self.concurrency, "concurrency", most=100_000)
        check_count(self.pumps, "pumps", most=64)
        positive_span(self.lease, "lease")
        positive_span(self.poll_interval, "poll_interval")
        span(self.grace, "grace", ConfigurationError)


def choose_groups(
    declared: Sequence[WorkerGroup] | None,
    job_queues: Iterable[str],
    only: Sequence[str] = (),
    queues: Sequence[str] = (),
) -> list[WorkerGroup]:
    """The groups that a worker runs: `only` those if any are named, and on `queues` if any are."""
    if declared is None:
        names = (QueueName(queue) if "*" in queue else queue for queue in job_queues)
        equally = Weighted(dict.fromkeys(["default", *names], 1))
        declared = [WorkerGroup("default", equally)]
    if not isinstance(declared, Sequence) or not declared:
        raise ConfigurationError("groups must be a list of at least one WorkerGroup, or left out.")
    by_name: dict[str, WorkerGroup] = {}
    for group in declared:
        if not isinstance(group, WorkerGroup):
            raise ConfigurationError(f"groups holds a {type(group).__name__}, not a WorkerGroup.")
        if group.name in by_name:
            raise ConfigurationError(f"Two groups are named {group.name!r}: rename one of them.")
        by_name[group.name] = group
    for name in only:
        if name not in by_name:
            raise ConfigurationError(f"The app has no group {name!r}: {nearest(name, by_name)}")
    groups = [group for name, group in by_name.items() if name in only or not only]
    if not queues:
        return groups
    if len(groups) > 1:
        raise ConfigurationError(
            f"The app has several groups ({', '.join(map(repr, by_name))}): "
            "say with --group which one should serve those queues."
        )
    return [replace(groups[0], policy=Weighted(dict.fromkeys(queues, 1)))]
