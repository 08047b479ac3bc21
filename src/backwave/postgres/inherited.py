"""The connections that a forked child finds open, and that are its parent's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psycopg

# Collecting these would warn.
_kept: list[psycopg.Connection[Any]] = []


def disown(connections: Iterable[psycopg.Connection[Any]]) -> None:
    """Close their sockets without telling the server, so that each session ends with the parent.

    A listening connection that is never read would otherwise keep the server from discarding hints.
    """
    for connection in connections:
        _kept.append(connection)
        with suppress(psycopg.OperationalError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
