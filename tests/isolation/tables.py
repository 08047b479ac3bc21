"""The application's own connection, on either store."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg


@contextmanager
def connect(url):
    """It commits at the end of the block, and closes."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
    else:
        with psycopg.connect(url) as connection:
            yield connection
