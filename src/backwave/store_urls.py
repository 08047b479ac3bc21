"""Building the right kind of store from a database URL."""

import os
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from backwave.core.errors import ConfigurationError
from backwave.platforms import path_in_uri
from backwave.postgres import PostgresStore
from backwave.sqlite import SQLiteStore
from backwave.sqlite.connections import BUSY_TIMEOUT
from backwave.store.base import Store

_ABOUT_THE_DRIVER = {
    "cache",
    "cached_statements",
    "check_same_thread",
    "detect_types",
    "isolation_level",
}
"""Options of a SQLAlchemy URL that tune the application's connections, and not the store's."""


def store_for(url: str, schema: str | None = None) -> Store:
    """The store at a `sqlite:///` URL, or else at a PostgreSQL DSN."""
    scheme, is_url, rest = url.partition("://")
    kind = scheme.partition("+")[0]
    if is_url and kind == "sqlite":
        if schema is not None:
            raise ConfigurationError("SQLite has no schemas: leave that option out.")
        return _sqlite_store(rest)
    if (is_url and kind in ("postgres", "postgresql")) or ("=" in scheme):
        return PostgresStore(url, schema=schema or "backwave")
    raise ConfigurationError(
        "That is not a database URL that backwave knows: "
        "write postgresql://USER@HOST/DATABASE, or sqlite:///jobs.db."
    )


def _sqlite_store(rest: str) -> SQLiteStore:
    """From what follows `sqlite://`, as SQLAlchemy reads it."""
    place, _, query = rest.partition("?")
    if place and not place.startswith("/"):
        raise ConfigurationError(
            "A SQLite URL has three slashes before a relative path, as in sqlite:///jobs.db, "
            "and four before an absolute one."
        )
    path = place[1:] or ":memory:"
    # SQLAlchemy percent-encodes the path from 2.1 on. Before that, it stood as it was.
    folder = os.path.dirname(path)
    if not (os.path.exists(path) or ("%" in folder and os.path.isdir(folder))):
        path = unquote(path)
    timeout = BUSY_TIMEOUT
    options = dict(parse_qsl(query, keep_blank_values=True))
    if options.pop("uri", "").lower() in ("true", "1", "yes", "on") and path.startswith("file:"):
        path = path_in_uri(unquote(urlsplit(path).path))
    for name, value in options.items():
        if name == "timeout" and re.fullmatch(r"\d+(\.\d*)?", value):
            timeout = float(value)
        elif name == "mode" and value in ("rw", "rwc", "memory"):
            path = ":memory:" if value == "memory" else path
        elif name not in _ABOUT_THE_DRIVER:
            raise ConfigurationError(
                f"The store cannot use {name}={value} in a SQLite URL: leave it out, "
                "or give SQLiteStore the path and its own options."
            )
    return SQLiteStore(path, busy_timeout=timeout)
