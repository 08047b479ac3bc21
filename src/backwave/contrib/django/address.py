"""Connecting to PostgreSQL wherever Django can, with the credentials that it has at that moment."""

import copy
import functools
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo
from psycopg.sql import SQL, Identifier

from backwave.core.errors import ConfigurationError
from backwave.postgres.address import CONNECT_TIMEOUT, Address, cannot_connect

_KEYWORDS = {option.keyword.decode() for option in Conninfo.get_defaults()}


class DjangoAddress(Address):
    def __init__(self, alias: str) -> None:
        name = connections.settings[alias]["NAME"]
        super().__init__(functools.partial(_dsn, alias, name), f"DATABASES[{alias!r}]")
        self._alias = alias
        self._name = name

    @property
    def key(self) -> Hashable:
        """Aliases of one database may differ in their `search_path`, which no store uses."""
        settings = connections.settings[self._alias]
        options = settings["OPTIONS"]
        login = (settings["USER"], options.get("service"), options.get("assume_role"))
        if _connects_its_own_way(connections[self._alias]):
            return self._alias, self._name
        return self._name, settings["HOST"], settings["PORT"], options.get("host"), *login

    def connect(self, role: str = "backwave") -> psycopg.Connection[Any]:
        connection = super().connect(role)
        # Django sets the role this way too. In `options`, a pooler would refuse it, and it would
        # hide a service's options.
        if assumed := connections.settings[self._alias]["OPTIONS"].get("assume_role"):
            try:
                connection.execute(SQL("SET ROLE {}").format(Identifier(assumed)))
            except psycopg.Error as error:
                connection.close()
                raise cannot_connect(error) from None
        return connection


def _dsn(alias: str, name: str) -> str:
    """Django's own parameters, less those that are meant for it or for the driver."""
    wrapper: Any = connections[alias]
    try:
        given = wrapper.get_connection_params()
    except ImproperlyConfigured as error:
        raise ConfigurationError(f"DATABASES[{alias!r}] cannot be used: {error}") from error
    if wrapper.settings_dict["NAME"] != name:  # A test's worker must not move to the real database.
        given["dbname"] = name or None
    if _connects_its_own_way(wrapper):
        with ThreadPoolExecutor(1) as thread:  # Django refuses to connect beside an event loop.
            given = thread.submit(_as_connected, wrapper, given).result()
    given.setdefault("dbname", given.get("database"))  # psycopg2 takes either.
    parameters = {key: value for key, value in given.items() if key in _KEYWORDS}
    return make_conninfo(given.get("conninfo") or given.get("dsn") or "", **parameters)


def _connects_its_own_way(wrapper: Any) -> bool:
    """Such a backend or pool may add a token, or choose a host, after the parameters are made."""
    is_custom = not wrapper.get_new_connection.__module__.startswith("django.")
    return is_custom or bool(_pool_options(wrapper).keys() & {"connection_class", "conninfo"})


def _pool_options(wrapper: Any) -> dict[str, Any]:
    options = wrapper.settings_dict["OPTIONS"].get("pool")
    return options if isinstance(options, dict) else {}


def _as_connected(wrapper: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Let it make a connection, outside its pool, and read what that was made with."""
    given = {"connect_timeout": CONNECT_TIMEOUT, **given}
    pool = _pool_options(wrapper)
    try:
        if pool.keys() & {"connection_class", "conninfo"}:
            dsn = pool.get("conninfo", "")
            kind = pool.get("connection_class", psycopg.Connection)
            connection = kind.connect(dsn() if callable(dsn) else dsn, **given)
        else:
            apart = copy.copy(wrapper)
            options = wrapper.settings_dict["OPTIONS"] | {"pool": False}
            apart.settings_dict = wrapper.settings_dict | {"OPTIONS": options}
            connection = apart.get_new_connection(given)
    except wrapper.Database.Error as error:
        raise cannot_connect(error) from None
    with closing(connection):
        info = connection.info
        used = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
        return {**used, "password": info.password or None}
