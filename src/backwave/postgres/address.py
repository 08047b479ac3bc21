"""Where a server is and how to connect to it. No message from here shows the password."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from backwave.core.errors import ConfigurationError, StoreUnavailable

_DRIVER = re.compile(r"\Apostgres(?:ql)?\+\w+://")
_PORTS = re.compile(r"[0-9,]*")

# A dead link is noticed only with both keepalives and `tcp_user_timeout`. The DSN may override all.
_DEFAULTS = {
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_CONNECT_TIMEOUT = 5


class Address:
    def __init__(self, dsn: str, what: str = "The DSN") -> None:
        if not isinstance(dsn, str):
            raise ConfigurationError(f"{what} must be a string, not {type(dsn).__name__}.")
        dsn = _DRIVER.sub("postgresql://", dsn)
        try:
            self._parameters: dict[str, Any] = conninfo_to_dict(dsn)
        except (psycopg.Error, UnicodeError):
            raise _malformed(what) from None  # libpq's own message quotes the DSN.
        given = {name: str(value) for name, value in self._parameters.items()}.get
        # An unescaped "@" or "/" in a password spills the rest of it into these fields.
        if (
            "@" in given("host", "")[1:]
            or not _PORTS.fullmatch(given("port", ""))
            or "@" in dsn.partition("://")[2].partition("/")[2].partition("?")[0]
        ):
            raise _malformed(what)

    def connect(self, role: str = "backwave") -> psycopg.Connection[Any]:
        """A connection in autocommit that prepares no statements, as PgBouncer may have none."""
        defaults: dict[str, Any] = {**_DEFAULTS, "fallback_application_name": role}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = _CONNECT_TIMEOUT
        parameters = {**defaults, **self._parameters, "client_encoding": "utf8"}
        try:
            return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
            raise StoreUnavailable(
                f"Cannot connect to PostgreSQL ({' '.join(reason.split())}): check the DSN's host, "
                "port, database, user and password, and that the server is up."
            ) from None


def _malformed(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"{what} is not one that libpq can read: write postgresql://USER@HOST:PORT/DATABASE or "
        "key=value pairs, and percent-encode any special character in a URL's password."
    )
