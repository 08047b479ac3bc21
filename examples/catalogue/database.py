"""The application's own table, in the database that also holds its jobs."""

import os
import sqlite3
import threading

import psycopg

from backwave import PostgresStore, SQLiteStore

TABLE = """
    CREATE TABLE IF NOT EXISTS catalogue_files (
        run     text    NOT NULL,
        number  integer NOT NULL,
        path    bytea   NOT NULL,  -- A file's name need not be valid text.
        sha256  text,
        lines   bigint,
        problem text,
        worker  integer,           -- The process that catalogued the file; NULL until one has.
        PRIMARY KEY (run, number)
    )
"""

_thread = threading.local()


def sqlite_path() -> str | None:
    """The file that DATABASE_URL names, or None if it names a PostgreSQL database."""
    url = os.environ["DATABASE_URL"]
    return url.removeprefix("sqlite:///") if url.startswith("sqlite:///") else None


def open_store() -> PostgresStore | SQLiteStore:
    """Where backwave keeps the jobs."""
    if path := sqlite_path():
        return SQLiteStore(path)
    return PostgresStore(os.environ["DATABASE_URL"], auto_migrate=True)


def connection() -> psycopg.Connection | sqlite3.Connection:
    """This thread's connection. Its writes wait for `commit()`."""
    if not hasattr(_thread, "connection"):
        if path := sqlite_path():
            _thread.connection = sqlite3.connect(path, timeout=60)
            # No flush for each file: the commit of its job's outcome flushes the row too.
            _thread.connection.execute("PRAGMA synchronous = NORMAL")
        else:
            _thread.connection = psycopg.connect(os.environ["DATABASE_URL"])
    return _thread.connection


def execute(sql: str, *values: object) -> psycopg.Cursor | sqlite3.Cursor:
    """Run a statement that has `?` placeholders."""
    return connection().execute(sql if sqlite_path() else sql.replace("?", "%s"), values)
