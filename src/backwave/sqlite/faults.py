"""Turning SQLite's errors into errors that name the fix."""

import os
import sqlite3

from backwave.core.errors import BackwaveError, ConfigurationError, SchemaError, StoreUnavailable

MIGRATE = "run `backwave migrate sqlite:///PATH`, or pass auto_migrate=True"

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM)


def is_busy(error: BaseException | None) -> bool:
    return _code(error) in _BUSY


def lacks_table(error: BaseException) -> bool:
    """The text is all that SQLite gives, and a framework's wrapper repeats it."""
    return "no such table: backwave_" in str(error)


def still_locked(path: str, seconds: float) -> StoreUnavailable:
    return StoreUnavailable(
        f"{path} stayed locked by another transaction for {seconds:g} s: keep transactions short, "
        "pass an open one of your own as tx=, or raise busy_timeout."
    )


def translate(error: sqlite3.Error, path: str) -> BackwaveError:
    code, folder = _code(error), os.path.dirname(path)
    if lacks_table(error):
        return SchemaError(f"The backwave tables have gone from {path}: {MIGRATE}.")
    if code == sqlite3.SQLITE_NOTADB:
        return ConfigurationError(f"{path} is not a SQLite database: name another file.")
    if code == sqlite3.SQLITE_CORRUPT:
        return ConfigurationError(
            f"{path} is damaged: restore a backup, or try the sqlite3 shell's `.recover`."
        )
    if code == sqlite3.SQLITE_CANTOPEN and os.path.isdir(path):
        return ConfigurationError(f"{path} is a folder: name a file, such as jobs.db inside it.")
    if code == sqlite3.SQLITE_CANTOPEN and not os.path.isdir(folder):
        return ConfigurationError(f"The folder {folder} does not exist: create it first.")
    if code == sqlite3.SQLITE_READONLY or (code == sqlite3.SQLITE_CANTOPEN and _forbidden(path)):
        return ConfigurationError(
            f"{path} is read-only: let this user write both the file and its folder."
        )
    if code in _PASSING or code in _BUSY or code == sqlite3.SQLITE_CANTOPEN:
        return StoreUnavailable(f"SQLite could not use {path}: {error}.")
    return BackwaveError(f"SQLite refused a statement on {path}: {error}.")


def _forbidden(path: str) -> bool:
    places = (path, os.path.dirname(path))
    return any(os.path.exists(place) and not os.access(place, os.W_OK) for place in places)


def _code(error: BaseException | None) -> int:
    """The primary result code. An error that Python's module raised by itself has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
