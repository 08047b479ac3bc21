"""The calls that run on a caller's transaction, through whichever driver that has."""

from base64 import b64encode
from collections.abc import Sequence
from typing import cast

from msgspec.json import Decoder, encode

from backwave.core.errors import UnsupportedTransaction
from backwave.postgres import faults, wire
from backwave.postgres.names import qualify
from backwave.postgres.place import Server
from backwave.store import durable, rows
from backwave.store.scripts import Script

# Text in and text out, so that the codecs of the caller's connection change nothing.
_ENLIST = "SELECT backwave.enqueue(CAST(? AS text)::backwave.stamp, CAST(? AS text)::jsonb)"
_ENLIST_RUN = (
    "SELECT backwave.enqueue_run(CAST(? AS text)::backwave.stamp, CAST(? AS text), "
    "CAST(? AS text), CAST(? AS text)::bigint, CAST(? AS text)::bigint, CAST(? AS text), "
    "CAST(? AS text), CAST(? AS text))"
)
_COMPLETE = (
    "SELECT backwave.complete(CAST(? AS text)::backwave.stamp, CAST(? AS text), "
    "CAST(? AS bigint), CAST(? AS integer), CAST(? AS text)::jsonb)"
)
_CHECKPOINT = (
    "SELECT backwave.save_checkpoints(CAST(? AS text)::backwave.stamp, CAST(? AS text)::jsonb)"
)
_SIGNAL = (
    "SELECT backwave.signal(CAST(? AS text)::backwave.stamp, CAST(? AS bigint), CAST(? AS text), "
    "CAST(? AS text), CAST(? AS integer), true)"
)
_FROM_BASE64 = "convert_from(decode(?, 'base64'), 'UTF8')"

_admitted = Decoder(rows.Admitted).decode


class EnlistedCalls:
    """`stamp` is the text of a `backwave.stamp`, with `%d` for the time."""

    def __init__(self, place: Server, stamp: str) -> None:
        self._place = place
        self._stamp = stamp

    def enqueue(self, now: int, batch: rows.Batch) -> Script[rows.Admitted]:
        if run := wire.plain_run(batch):
            return _admitted((yield from self._select(_ENLIST_RUN, now, *run)))
        request = encode(wire.request(batch, patient=True)).decode()
        return _admitted((yield from self._select(_ENLIST, now, request)))

    def complete(
        self, now: int, worker: str, job_id: int, attempt: int, note: rows.Note
    ) -> Script[bool]:
        notes = encode({job_id: note}).decode()
        answer = yield from self._select(_COMPLETE, now, worker, job_id, attempt, notes)
        if answer == "isolation":
            raise _needs_read_committed("complete_in")
        return answer == "ok"

    def checkpoint(self, now: int, step: durable.StepResult) -> Script[bool]:
        answer = yield from self._select(_CHECKPOINT, now, encode([step]).decode())
        if answer == "isolation":
            raise _needs_read_committed("checkpoint_in")
        return answer == "[]"

    def signal(
        self, now: int, job_id: int, name: str, value: str, most: int
    ) -> Script[durable.Sent]:
        return cast(
            durable.Sent, (yield from self._select(_SIGNAL, now, job_id, name, value, most))
        )

    def _select(self, sql: str, now: int, *values: str | int | None) -> Script[str]:
        schema = self._place.schema
        for value in values:
            if isinstance(value, str) and not value.isascii():
                sql, values = _in_ascii(sql, values)
                break
        try:
            stamp = self._stamp % now
            return (yield from self._place.select(qualify(sql, schema), (stamp, *values)))
        except Exception as error:
            # The transaction is the caller's, and so are its deadlocks and lost connections.
            if fault := faults.lasting(error, schema):
                raise fault from error
            raise


def _needs_read_committed(call: str) -> UnsupportedTransaction:
    return UnsupportedTransaction(
        f"{call} needs a READ COMMITTED transaction, "
        "because heartbeats change the job's row while the handler runs."
    )


def _in_ascii(
    sql: str, values: Sequence[str | int | None]
) -> tuple[str, tuple[str | int | None, ...]]:
    """The same call in ASCII alone, since the caller's client encoding may hold little else."""
    before_stamp, after_stamp, *parts = sql.split("?")
    sql, sent = f"{before_stamp}?{after_stamp}", []
    for value, part in zip(values, parts, strict=True):
        if isinstance(value, str) and not value.isascii():
            sql += _FROM_BASE64 + part
            value = b64encode(value.encode()).decode()
        else:
            sql += "?" + part
        sent.append(value)
    return sql, tuple(sent)
