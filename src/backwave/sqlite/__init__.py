"""The SQLite store, and the migrator of its schema."""

from backwave.sqlite.migrator import SCHEMA_VERSION, migrate, migration_sql, verify_schema
from backwave.sqlite.store import SQLiteStore

__all__ = ["SCHEMA_VERSION", "SQLiteStore", "migrate", "migration_sql", "verify_schema"]
