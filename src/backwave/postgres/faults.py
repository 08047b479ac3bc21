"""Turning PostgreSQL's error codes into errors that name the fix."""

from backwave.core.errors import BackwaveError, ConfigurationError, SchemaError, StoreUnavailable

LOCK_TIMEOUT = "55P03"
READ_ONLY = "25006"
_NO_RIGHT = "42501"
_MISSING = ("3F000", "42883", "42P01", "42704")
_TAKEN = ("42P07", "42710", "42723")
# Connection, rollback, resource, operator and system faults, which may all be temporary.
_PASSING = ("08", "40", "53", "57", "58", LOCK_TIMEOUT, READ_ONLY)


def sqlstate(error: BaseException | None) -> str | None:
    """The code of any driver's error, or of the one that a framework wrapped."""
    while error is not None:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = error.__cause__
    return None


def migrate_command(schema: str) -> str:
    return "`backwave migrate TARGET" + ("`" if schema == "backwave" else f" --schema {schema}`")


def lasting(error: Exception, schema: str) -> BackwaveError | None:
    """Return an error if this fault lasts until someone changes the set-up."""
    code = sqlstate(error)
    if code == _NO_RIGHT:
        return ConfigurationError(
            f"The database role lacks a right ({_reason(error)}): to migrate it needs CREATE on "
            f"the database, and to work it needs USAGE on schema {schema} and its sequences, and "
            "SELECT, INSERT, UPDATE and DELETE on its tables."
        )
    if code in _MISSING:
        return SchemaError(
            f"The backwave schema {schema!r} is missing from this connection's database "
            f"({_reason(error)}): check that it is the right one, or run {migrate_command(schema)}."
        )
    if code in _TAKEN:
        return SchemaError(
            f"Schema {schema!r} holds something else under a name that backwave needs "
            f"({_reason(error)}): give backwave a schema of its own."
        )
    return None


def translate(error: Exception, schema: str) -> BackwaveError:
    """The error for anything that went wrong on one of the store's own connections."""
    code = sqlstate(error)
    if code is None or code.startswith(_PASSING):
        return StoreUnavailable(f"PostgreSQL is not available: {_reason(error)}.")
    return lasting(error, schema) or BackwaveError(f"PostgreSQL refused: {_reason(error)}.")


def _reason(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
