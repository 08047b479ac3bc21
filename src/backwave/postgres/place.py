"""Telling whether a caller's transaction is on the store's database.

Anything stored would be copied with a template, a dump or a disk, and an address may be a pooler's.
So a location is the instant at which the server started, and the database's name there. When a
caller's differs from the store's, the store asks again: its server may have restarted, or its
address may now lead to a restored dump or a promoted replica.
"""

import functools
import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from backwave.core.errors import BackwaveError, StoreUnavailable, WrongDatabase
from backwave.postgres.database import Database
from backwave.store import forks
from backwave.store.scripts import Script

logger = logging.getLogger("backwave")

# In hex, so that no setting, encoding or codec of the caller's connection changes it.
_HERE = (
    "encode(byteacat(timestamptz_send(pg_postmaster_start_time()), "
    "convert_to(current_database(), 'SQL_ASCII')), 'hex')"
)
_SCHEMAS_HERE = (
    f"SELECT {_HERE}, coalesce(string_agg(CAST(nspname AS text), ','), '') "
    "FROM pg_catalog.pg_namespace WHERE nspname = ANY (string_to_array(CAST(? AS text), ','))"
)
_MAY_READ_LINEAGE = "SELECT 1 WHERE has_function_privilege('pg_control_system()', 'EXECUTE')"
_LINEAGE = (
    "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_catalog.pg_database "
    "WHERE datname = current_database()"
)
"""A physical replica has its primary's."""

_NOT_HERE = (
    "The transaction is not on the database where the job's shard {}, so nothing was written: "
    "pass one on `current_job().shard`."
)
_ASK_AGAIN_SECONDS = 60


class Server:
    is_remote = True

    def __init__(self, database: Database) -> None:
        self.schema = database.schema
        self.is_shard = False
        self._database = database
        self.location = ""
        self._lineage: str | None = None
        self._quiet_until: dict[str, float] = {}
        self._shared: dict[Hashable, Any] = {}

    def become_shard(self, connections: dict[Hashable, Any]) -> None:
        self._database.share(connections)
        self._shared, self.is_shard = connections, True

    def migration_turn(self) -> threading.Lock:
        """For a database's shards: each migration holds a connection, and hundreds of locks."""
        key = "migrating", self._database.address.key, forks.depth
        turn: threading.Lock = self._shared.setdefault(key, threading.Lock())
        return turn

    def look_out(
        self, poll: Callable[[], None], now: Callable[[], int], interval: int
    ) -> Callable[[], None]:
        return self._database.look_out(poll, now, interval)

    def learn(self) -> None:
        query = self._database.query
        [(location,)] = query(f"SELECT {_HERE}")
        if self.is_shard and (location != self.location or self._lineage is None):
            self._lineage = _text(query(_LINEAGE)[0][0]) if query(_MAY_READ_LINEAGE) else None
        self.location = _text(location)

    def learnt(self) -> Any:
        return self.location, self._lineage

    def adopt(self, learnt: Any) -> None:
        self.location, self._lineage = learnt

    def is_at(self, location: str) -> bool:
        return location == self.location

    def ask(self, schemas: Sequence[str]) -> Script[tuple[str, Sequence[str]]]:
        [(location, present)] = yield _SCHEMAS_HERE, (",".join(schemas),)
        return _text(location), _text(present).split(",")

    def is_on_replica(self) -> Script[bool]:
        if self._lineage is None or not (yield _MAY_READ_LINEAGE, ()):
            return False
        return _text((yield _LINEAGE, ())[0][0]) == self._lineage

    def move_to(self, location: str) -> None:
        self.location = location

    def select(self, call: str, values: Sequence[str | int | None]) -> Script[str]:
        """Run `SELECT function(...)` on a caller's transaction, and check its place on the way."""
        if not self.is_shard:
            [(answer, theirs)] = yield f"{call}, {_HERE}", values
            if theirs != self.location:
                theirs = _text(theirs)
                if theirs != self.location and time.monotonic() > self._quiet_until.get(theirs, 0):
                    yield functools.partial(self._warn_if_elsewhere, theirs)
            return _text(answer)
        while not (rows := (yield f"{call} WHERE {_HERE} = '{self.location}'", values)):
            theirs = _text((yield f"SELECT {_HERE}", ())[0][0])
            try:
                yield self.learn
            except StoreUnavailable as error:
                raise WrongDatabase(_NOT_HERE.format("last was")) from error
            if not self.is_at(theirs):
                raise WrongDatabase(_NOT_HERE.format("is"))
        return _text(rows[0][0])

    def _warn_if_elsewhere(self, theirs: str) -> None:
        self._quiet_until[theirs] = time.monotonic() + _ASK_AGAIN_SECONDS
        try:
            self.learn()
        except BackwaveError:
            return  # The caller may have followed a failover first.
        if not self.is_at(theirs):
            ours = self.location
            logger.warning(
                "The transaction given as tx= is on another database (%s) than the store (%s). "
                "The write goes to the transaction's database, where this app's workers do not "
                "look. If both hold jobs, make them shards: App({name: url, ...}).",
                repr(_name(theirs)) + (" on another server" if theirs[:16] != ours[:16] else ""),
                repr(_name(ours)),
            )


def _text(value: object) -> str:
    """On a SQL_ASCII database, psycopg gives bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _name(location: str) -> str:
    return bytes.fromhex(location[16:]).decode(errors="replace")
