"""What an enqueue asks a store to keep. Instants and spans are microseconds."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import astuple

from backwave.core.instants import DAY

EXPIRES_TOO_SOON = (
    "The job would expire before it is due: give it a later expiry, or an earlier start."
)


class Options(Struct, frozen=True, omit_defaults=True, gc=False):
    """Everything about an enqueue but the arguments and the instant. Already validated.

    A store's SQL reads each field under its name here. A schedule stores them all as JSON.
    """

    name: str
    queue: str
    delay: int = 0
    due_at: int | None = None
    priority_is_set: bool = False
    """The user chose `priority`, even if as 0. No store reads this, so the job stays plain."""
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
    # Version 1 of the schema knows none of the fields from here on.
    priority: int = 0
    cost: tuple[tuple[str, int], ...] = ()
    """Budgets and amounts, sorted."""
    expires_in: int | None = None
    expires_at: int | None = None
    debounce_key: str | None = None
    max_delay: int | None = None

    @property
    def keyed(self) -> bool:
        return bool(self.idempotency_key or self.unique_key or self.debounce_key)

    @property
    def can_be_refused(self) -> bool:
        """Whether the store may refuse the job.

        A schedule's job waits instead, since no caller would be told.
        """
        return self.keyed or bool(self.parents or (self.cost and self.scheduled_for is None))

    @property
    def is_plain(self) -> bool:
        """Whether nothing but a name, a queue and a due time is asked for."""
        return astuple(self)[_FIRST_EXTRA:] == _DEFAULTS[_FIRST_EXTRA:]

    @property
    def is_extended(self) -> bool:
        """Whether it has an option that the workers of schema version 1 would overlook."""
        return astuple(self)[_FIRST_EXTENDED:] != _DEFAULTS[_FIRST_EXTENDED:]


_DEFAULTS = astuple(Options("", ""))
_FIRST_EXTRA = Options.__struct_fields__.index("parents")
_FIRST_EXTENDED = Options.__struct_fields__.index("priority")
EXTENDED_FIELDS = (*Options.__struct_fields__[_FIRST_EXTENDED:], "debounce_until")


class Origin(Struct, frozen=True, gc=False):
    """When an enqueue was called, and what its caller captured then, as JSON."""

    at: int
    context: str | None = None
    trace: str | None = None


class JobGroup(Struct, gc=False):
    """Consecutive jobs that differ only in their arguments. A keyed job is a group of its own."""

    options: Options
    origin: Origin
    payloads: list[str]

    @property
    def due_at(self) -> int:
        options = self.options
        return self.origin.at + options.delay if options.due_at is None else options.due_at

    def fields(self) -> dict[str, Any]:
        """Every option that is not at its default, with the instants that follow from them."""
        options, origin = self.options, self.origin
        fields: dict[str, Any] = to_builtins(options)
        fields["enqueued_at"], fields["due_at"] = origin.at, self.due_at
        if origin.context or origin.trace:
            fields["context"], fields["trace"] = origin.context, origin.trace
        if options.idempotency_key is not None:
            fields["key_expires_at"] = origin.at + options.idempotency_ttl
        if options.cost:
            fields["cost"] = dict(options.cost)
        if options.expires_in is not None:
            fields["expires_at"] = origin.at + options.expires_in
        if options.max_delay is not None:
            fields["debounce_until"] = origin.at + options.max_delay
        return fields


class WorkflowHead(Struct, frozen=True):
    """Marks an enqueue's jobs as the steps of one workflow: all are stored, or none."""

    name: str
    idempotency_key: str | None
    idempotency_ttl: int
