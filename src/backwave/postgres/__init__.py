"""The PostgreSQL store, and the migrator of its schema."""

from backwave.postgres.migrator import SCHEMA_VERSION, migrate, migration_sql, verify_schema
from backwave.postgres.store import PostgresStore
from backwave.store.async_wrappers import awaitable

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
