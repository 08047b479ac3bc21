"""What an enqueue asks a store to keep. Instants and spans are microseconds."""

from msgspec import Struct

from backwave.core.instants import DAY


class Options(Struct, frozen=True, omit_defaults=True, gc=False):
    """Everything about an enqueue but the arguments and the instant. Already validated."""

    name: str
    queue: str
    delay: int = 0
    due_at: int | None = None
    parents: tuple[int, ...] = ()
    """Job ids. In a workflow, `-n` is the workflow's own n-th step."""
    despite_parents: bool = False
    tags: tuple[str, ...] = ()
    idempotency_key: str | None = None
    idempotency_ttl: int = DAY
    unique_key: str | None = None
    unique_until_started: bool = False
    limit_key: str | None = None
    order_key: str | None = None
    scheduled_for: int | None = None

    @property
    def keyed(self) -> bool:
        return self.idempotency_key is not None or self.unique_key is not None

    @property
    def is_plain(self) -> bool:
        """Whether nothing but a name, a queue and a due time is asked for."""
        linked = self.parents or self.tags or self.limit_key or self.order_key
        return not (linked or self.keyed) and self.scheduled_for is None


class Origin(Struct, frozen=True, gc=False):
    """When an enqueue was called, and what its caller captured then, as JSON."""

    at: int
    context: str | None = None
    trace: str | None = None


class JobGroup(Struct, gc=False):
    """Consecutive jobs that differ only in their arguments. A keyed job is a run of its own."""

    options: Options
    origin: Origin
    payloads: list[str]

    @property
    def due_at(self) -> int:
        options = self.options
        return self.origin.at + options.delay if options.due_at is None else options.due_at


class WorkflowHead(Struct, frozen=True):
    """Marks an enqueue's jobs as the steps of one workflow: all are stored, or none."""

    name: str
    idempotency_key: str | None
    idempotency_ttl: int
