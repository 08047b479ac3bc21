"""From a database URL to the store of its kind."""

from backwave.core.errors import ConfigurationError
from backwave.postgres import PostgresStore
from backwave.sqlite import SQLiteStore
from backwave.store.base import Store


def store_for(url: str, schema: str | None = None) -> Store:
    """The store at a `sqlite:///` URL, or else at a PostgreSQL DSN."""
    scheme, is_url, rest = url.partition("://")
    kind = scheme.partition("+")[0]
    if is_url and kind == "sqlite":
        if schema is not None:
            raise ConfigurationError("SQLite has no schemas: leave that option out.")
        if rest and not rest.startswith("/"):
            raise ConfigurationError(
                "A SQLite URL has three slashes before a relative path, as in sqlite:///jobs.db, "
                "and four before an absolute one."
            )
        if "?" in rest:
            raise ConfigurationError("A SQLite URL takes no options: give them to SQLiteStore.")
        return SQLiteStore(rest[1:] or ":memory:")
    if (is_url and kind in ("postgres", "postgresql")) or ("=" in scheme):
        return PostgresStore(url, schema=schema or "backwave")
    raise ConfigurationError(
        "That is not a database URL that backwave knows: "
        "write postgresql://USER@HOST/DATABASE, or sqlite:///jobs.db."
    )
