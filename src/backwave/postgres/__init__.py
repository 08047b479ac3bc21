"""The PostgreSQL store, and the migrator of its schema."""

from backwave.postgres.migrator import SCHEMA_VERSION, migrate, migration_sql, verify_schema
from backwave.postgres.store import PostgresStore

__all__ = ["SCHEMA_VERSION", "PostgresStore", "migrate", "migration_sql", "verify_schema"]
