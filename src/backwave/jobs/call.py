"""A call that has been checked and encoded, and is yet to be enqueued."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct

from backwave.core.enqueues import Options
from backwave.core.errors import InvalidArguments
from backwave.jobs.destination import combined, destination_of
from backwave.store.admission import MAX_CALL_JOBS

if TYPE_CHECKING:
    # Checkers bring their own copy. With the default, a bare `Call` is a whole annotation.
    from typing_extensions import TypeVar

    R_co = TypeVar("R_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    R_co = TypeVar("R_co", covariant=True)


class Call(Struct, Generic[R_co], frozen=True):
    """A job with its arguments and options, ready for `enqueue_many`, a workflow or a schedule."""

    _options: Options
    _payload: str
    _tx: object = None
    """A transaction, or a `Destination`."""

    @property
    def name(self) -> str:
        """The job's wire name."""
        return self._options.name

    def __repr__(self) -> str:
        return f"<Call of {self.name!r}>"


def options_of(call: Call) -> Options:
    return call._options


def parts_of(call: Call) -> tuple[Options, str, object]:
    """The options, the payload and the transaction."""
    return call._options, call._payload, call._tx


def shard_of(call: Call) -> str | None:
    return destination_of(call._tx).shard


def check_call(call: object, what: str) -> None:
    if not isinstance(call, Call):
        raise InvalidArguments(
            f"{what} must be a prepared call, as in job.prepare(...), not {type(call).__name__}."
        )


def on_one_tx(given: Iterable[Call], tx: object) -> tuple[list[Call], object]:
    """The calls, and the transaction that they or the caller named."""
    if not isinstance(given, Iterable):
        raise InvalidArguments("The calls must be a list, as in [job.prepare(...)].")
    calls = list(itertools.islice(given, MAX_CALL_JOBS + 1))
    last: object = None
    for call in calls:
        if type(call) is not Call:
            check_call(call, "Each job to enqueue")
        if call._tx is not None and call._tx is not last:
            last = call._tx
            tx = last if tx is None else combined(tx, last)
    return calls, tx
