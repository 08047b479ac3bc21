"""The work that a store's calls do, in units that a plan fixes whatever the machine's speed."""

from contextlib import contextmanager
from unittest.mock import patch

COUNTERS = """
    SELECT
        sum(pg_stat_get_xact_blocks_fetched(oid))::bigint,
        sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid))::bigint,
        sum(pg_stat_get_xact_tuples_updated(oid))::bigint
    FROM pg_class WHERE relnamespace = 'backwave'::regnamespace
"""


class PostgresMeter:
    """A backend whose calls all run on one connection, which keeps the plans that it first made."""

    def __init__(self, store, connection):
        self.backend = store._engine.backend
        self.sql = connection
        self.backend.database.use = self._use
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'backwave'"
        for (table,) in connection.execute(tables).fetchall():
            connection.execute(f"ALTER TABLE backwave.{table} SET (autovacuum_enabled = off)")

    def _use(self, work, *args, **options):
        with self.sql.transaction():
            before = self.sql.execute(COUNTERS).fetchone()
            result = work(self.sql)
            self.buffers, self.rows, self.updated = (
                a - b for a, b in zip(self.sql.execute(COUNTERS).fetchone(), before, strict=True)
            )
        return result

    def cost_of(self, call):
        call()
        return {"buffers": self.buffers, "rows": self.rows}

    def vacuum(self):
        self.sql.execute("VACUUM backwave.live, backwave.parked_keys")


@contextmanager
def instructions(backend, unit=1):
    """A list that gains an item for each `unit` instructions that a SQLite store runs."""
    pool, steps = backend.connections, []
    links = [link.connection() for link in (pool._writer, *pool._readers)]
    # The clock decides when a write is due to pause, and each time it first reads the schema.
    with patch.object(pool._pauses, "before_write", lambda now: 0):
        for link in links:
            link.set_progress_handler(lambda: steps.append(1), unit)
        try:
            yield steps
        finally:
            for link in links:
                link.set_progress_handler(None, 0)


class SQLiteMeter:
    def __init__(self, store):
        self._backend = store._engine.backend

    def cost_of(self, call):
        with instructions(self._backend) as steps:
            call()
        return {"instructions": len(steps)}

    def vacuum(self):
        """SQLite keeps no dead rows."""
