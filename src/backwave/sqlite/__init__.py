"""The SQLite store, and the migrator of its schema."""
