"""The PostgreSQL store, and the migrator of its schema."""

from backwave.postgres.migrator import migrate, migration_sql, verify_schema
from backwave.postgres.store import PostgresStore
from backwave.store.async_wrappers import awaitable
from backwave.store.migrations import SCHEMA_VERSION

amigrate = awaitable(migrate)
averify_schema = awaitable(verify_schema)

__all__ = [
    "SCHEMA_VERSION",
    "PostgresStore",
    "amigrate",
    "averify_schema",
    "migrate",
    "migration_sql",
    "verify_schema",
]
