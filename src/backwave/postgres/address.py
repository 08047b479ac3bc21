"""Where a server is and how to connect to it. No message from here shows the password."""

import os
import re
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict

from backwave.core.errors import BackwaveError, ConfigurationError, StoreUnavailable
from backwave.postgres.sqlalchemy_urls import as_libpq
from backwave.store.places import server_address

Dsn: TypeAlias = str | Callable[[], str]

_URL = re.compile(r"postgres(?:ql)?://")
_PORTS = re.compile(r"[0-9,]*")

# Noticing a dead link takes both keepalives and `tcp_user_timeout`. The DSN may override these.
_DEFAULTS = {
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
CONNECT_TIMEOUT = 5


class Address:
    """A DSN, or a function that gives one for each new connection."""

    def __init__(self, dsn: Dsn, what: str = "The DSN") -> None:
        if not (isinstance(dsn, str) or callable(dsn)):
            raise ConfigurationError(
                f"{what} must be a string, or a function that returns one, "
                f"not {type(dsn).__name__}."
            )
        self._what = what
        self._source = dsn if callable(dsn) else _parse(dsn, what)

    @property
    def key(self) -> Hashable:
        """The same for two addresses whose connections can stand in for each other."""
        return self._source if callable(self._source) else frozenset(self._source.items())

    @property
    def server(self) -> Hashable:
        """Its host, port and database. None if a function gives them."""
        if callable(self._source):
            return None
        return server_address(*map(self._source.get, ("host", "port", "dbname")))

    def connect(self, role: str = "backwave") -> psycopg.Connection[Any]:
        """A connection in autocommit, on which psycopg prepares nothing: it may be a pooler's."""
        defaults: dict[str, Any] = {**_DEFAULTS, "fallback_application_name": role}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = CONNECT_TIMEOUT
        parameters = {**defaults, **self._parameters(), "client_encoding": "utf8"}
        try:
            return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except psycopg.Error as error:
            raise cannot_connect(error) from None

    def _parameters(self) -> dict[str, Any]:
        if not callable(self._source):
            return self._source
        try:
            dsn = self._source()
        except BackwaveError:
            raise
        except Exception as error:  # Whoever issues the credentials can have an outage too.
            raise StoreUnavailable(
                f"{self._what} is not known: the function that gives it raised "
                f"{type(error).__name__}. It is asked again for the next connection."
            ) from error
        if not isinstance(dsn, str):
            raise ConfigurationError(
                f"{self._what} must be a string, but its function returned {type(dsn).__name__}: "
                "write a plain `def` that returns the DSN."
            )
        return _parse(dsn, self._what)


def cannot_connect(error: Exception) -> StoreUnavailable:
    reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
    return StoreUnavailable(
        f"Cannot connect to PostgreSQL ({' '.join(reason.split())}): check the DSN's host, "
        "port, database, user and password, and that the server is up."
    )


def _parse(dsn: str, what: str) -> dict[str, Any]:
    try:
        dsn = as_libpq(dsn)
        parameters: dict[str, Any] = conninfo_to_dict(dsn)
    except (psycopg.Error, ValueError, OverflowError):
        raise _malformed(what) from None  # libpq's own message quotes the DSN.
    given = {name: str(value) for name, value in parameters.items()}.get
    # An unescaped "@" or "/" in a password spills the rest of it into these fields.
    path = dsn.partition("://")[2].partition("/")[2].partition("?")[0]
    if (
        "@" in given("host", "")[1:]
        or not _PORTS.fullmatch(given("port", ""))
        or ("@" in path and _URL.match(dsn))
    ):
        raise _malformed(what)
    return parameters


def _malformed(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"{what} is not one that libpq can read: write postgresql://USER@HOST:PORT/DATABASE or "
        "key=value pairs, and percent-encode any special character in a URL's password."
    )
