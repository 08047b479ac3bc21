"""Upgrading a schema that is in use, one short transaction at a time.

All that a later run needs is in `migration_steps`. No lock or setting outlives a statement, so this
works through a pooler, and a migrator that is killed leaves nothing for the next one to wait for.
"""

import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg

from backwave.core.errors import StoreUnavailable
from backwave.postgres import faults
from backwave.postgres.address import Address
from backwave.postgres.migrator import script, state
from backwave.postgres.names import qualify
from backwave.store import migrations
from backwave.store.migrations import Kind, Migrations, Progress, Step
from backwave.store.scripts import Executor, Rows

SMALL_TABLE = 256 * 1024
"""A table of up to this many bytes is indexed at once, without waiting for open snapshots."""
REPORT_EVERY = 2.0

_HEAD_START = 1.0
"""Seconds. A migrator that has set out to build an index shows in pg_locks within this."""
_CANCELLED = "57014"
_PASSING = (faults.LOCK_TIMEOUT, "40P01", _CANCELLED)
_jitter = random.SystemRandom()


class Upgrade:
    """`executor` is in autocommit. With an `address`, a second connection watches index builds."""

    def __init__(
        self,
        executor: Executor,
        address: Address | None,
        schema: str,
        known: Migrations,
        progress: Progress,
    ) -> None:
        self._executor = executor
        self._address = address
        self._schema = schema
        self._known = known
        self._progress = progress
        self._step: Step | None = None
        self._advanced_at = self._reported_at = time.monotonic()
        self._builder_seen: tuple[object, float] = None, 0

    def run(self) -> None:
        while True:
            # In this order, a step that another migrator finishes meanwhile is not taken as lost.
            found = state.version(self._executor, self._schema).number
            recorded = state.recorded(self._executor, self._schema)
            if not (pending := self._known.pending(found, recorded)):
                return
            if (step := pending[0]) != self._step:
                self._step, self._advanced_at = step, time.monotonic()
                self._reported_at = self._advanced_at
                self._progress(f"Migrating: {step} ({len(pending)} to go).")
            try:
                if not found:  # Nothing uses it yet.
                    self._transact(script.whole(self._schema, self._known))
                elif step.kind is Kind.INDEX:
                    self._index(step)
                elif step.kind is Kind.BACKFILL:
                    done = (row.next_id for row in recorded if row[:2] == step[:2])
                    self._backfill(step, max(done, default=0))
                else:
                    self._apply(step, script.work_of(step))
            except Exception as error:
                if faults.sqlstate(error) not in _PASSING:
                    raise
                self._wait(step, error)

    def _wait(self, step: Step, error: Exception) -> None:
        waited = time.monotonic() - self._advanced_at
        if waited > script.PATIENCE:
            raise StoreUnavailable(
                f"An open transaction or a statement timeout has held up migration {step} of "
                f"schema {self._schema!r} for {waited:.0f} s. The schema still works as it did. "
                "End that transaction (`backwave doctor` names old ones), and migrate again."
            ) from error
        self._report(f"{step} has waited {waited:.0f} s for other transactions to end.")
        time.sleep(script.LOCK_PAUSE * _jitter.uniform(0.5, 1.5))

    def _backfill(self, step: Step, first: int) -> None:
        [(after, top)] = self._query(
            f"SELECT (SELECT id FROM backwave.jobs WHERE id >= {first} ORDER BY id "
            f"OFFSET {migrations.BACKFILL_BATCH} LIMIT 1), (SELECT max(id) FROM backwave.jobs)"
        )
        if after is None:
            self._apply(step, script.execute(step.between(first)))
            return
        note = (
            f"UPDATE backwave.migration_steps SET next_id = greatest(next_id, {after}) "
            f"WHERE {script.row_of(step)};\n"
        )
        self._apply(step, script.execute(step.between(first, after - 1)) + note, done=False)
        self._advanced_at = time.monotonic()
        self._report(f"{step} has reached job {after:,} of {top:,}.")

    def _index(self, step: Step) -> None:
        index, table = script.index_of(step)
        self._apply(step, "", done=False)
        asked = script.template("index_state", schema=self._schema, index=index, **step._asdict())
        [(valid, busy, builder)] = self._query(asked)
        if busy:
            self._advanced_at, self._builder_seen = time.monotonic(), (None, 0)
            self._report(f"{step} waits for another session's work on the schema's tables.")
            time.sleep(script.LOCK_PAUSE)
        elif valid is (True if table else None):
            self._apply(step, "")
        elif table and self._query(f"SELECT pg_relation_size('{table}')")[0][0] <= SMALL_TABLE:
            self._apply(step, script.work_of(step))
        elif self._take_turn(step, builder):
            with self._watched(step):
                self._query(f"DROP INDEX CONCURRENTLY IF EXISTS backwave.{index}")
                if table:
                    self._query(step.sql.replace("CREATE INDEX", "CREATE INDEX CONCURRENTLY", 1))
        else:
            time.sleep(script.LOCK_PAUSE)

    def _take_turn(self, step: Step, builder: object) -> bool:
        """Two concurrent builds on one table deadlock, so a migrator first signs the step's row."""
        if builder is not None:
            if builder != self._builder_seen[0]:
                self._builder_seen = builder, time.monotonic()
            if time.monotonic() < self._builder_seen[1] + _HEAD_START:
                return False
        token, row = secrets.token_hex(8), script.row_of(step)
        seen = "IS NULL" if builder is None else f"= '{state.text(builder)}'"
        signed = f"UPDATE backwave.migration_steps SET builder = '{token}' WHERE {row}"
        self._transact(qualify(f"{signed} AND builder {seen}", self._schema))
        return bool(
            self._query(f"SELECT 1 FROM backwave.migration_steps WHERE builder = '{token}'")
        )

    @contextmanager
    def _watched(self, step: Step) -> Iterator[None]:
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(step, ended), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def _watch(self, step: Step, ended: threading.Event) -> None:
        """Report how a build goes, and cancel it once it has only waited for too long."""
        began = moved_at = time.monotonic()
        while not ended.wait(REPORT_EVERY):
            now = time.monotonic()
            news = f"{step} has run for {now - began:.0f} s"
            if self._address is not None:
                with (
                    suppress(StoreUnavailable, psycopg.Error),
                    closing(self._address.connect()) as c,
                ):
                    sessions = c.execute(script.template("index_progress", schema=self._schema))
                    for pid, phase, percent, blockers in sessions.fetchall()[:1]:
                        if blockers:
                            news += f", and waits for the transaction of process {blockers}"
                        else:
                            news += f": {phase or 'dropping'}" + f", {percent}%" * bool(percent)
                            moved_at = now
                        if now - moved_at > script.PATIENCE:
                            c.execute("SELECT pg_cancel_backend(%s)", [pid])
            self._progress(f"{news}.")

    def _apply(self, step: Step, work: str, done: bool = True) -> None:
        self._transact(script.one_step(self._schema, self._known, step, work, done))

    def _transact(self, sql: str) -> None:
        # An older snapshot would not see what another migrator has just done.
        self._executor.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {sql}", ())

    def _query(self, sql: str) -> Rows:
        lines = (line for line in sql.splitlines() if not line.startswith("--"))
        return self._executor.execute(qualify("\n".join(lines), self._schema), ())

    def _report(self, news: str) -> None:
        if time.monotonic() >= self._reported_at + REPORT_EVERY:
            self._reported_at = time.monotonic()
            self._progress(news)
