"""The checks of a PostgreSQL server. Nothing else reads the server's clock."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from backwave.core.errors import BackwaveError
from backwave.core.instants import SECOND
from backwave.core.phrases import length
from backwave.postgres.database import Database
from backwave.store.findings import Check, Finding
from backwave.store.reader import statement

HINT_PATIENCE = 3.0
MAX_SKEW = 1.0
MAX_JOBS_PASSED = 50_000
"""Each leaves dead rows that an older transaction keeps from vacuum, however young it is."""
MAX_XID_AGE = 100_000
MAX_DEAD_ROWS = 100_000
MAX_EMPTY_BYTES = 512 * 2**20

_sql = partial(statement, folder="postgres/sql/doctor")


def checks(database: Database, now: Callable[[], int], old_after: float) -> dict[str, Check]:
    return {
        "rights": partial(_rights, database),
        "hints": partial(_hints, database),
        "clock": partial(_clock, database, now),
        "transactions": partial(_transactions, database, now, old_after),
        "bloat": partial(_bloat, database),
    }


def _rights(database: Database) -> list[Finding]:
    [(role, read_only)] = database.query(
        "SELECT quote_ident(current_user), current_setting('transaction_read_only') = 'on'"
    )
    findings = [
        Finding(f"Role {role} lacks {rights} on {names}.", f"GRANT {rights} ON {scope} TO {role};")
        for rights, scope, names in database.query(_sql("rights"), {"schema": database.schema})
    ]
    if read_only:
        fix = "Connect to the primary, as a role whose default_transaction_read_only is off."
        findings.append(Finding("This connection is read-only.", fix))
    return findings or [Finding(f"Role {role} has every right that a worker needs.")]


def _hints(database: Database) -> list[Finding]:
    if not database.hints:
        return [Finding("They are turned off, so a job may wait for a poll interval.")]
    if database.check_hints(HINT_PATIENCE):
        return [Finding("A notification reached a listener.")]
    return [
        Finding(
            f"A notification reached no listener in {HINT_PATIENCE:g} s, so jobs wait for a poll.",
            "Behind a pooler in transaction mode, give PostgresStore a listen_dsn that goes "
            "straight to the same database, or pass hints=False.",
        )
    ]


def _clock(database: Database, now: Callable[[], int]) -> list[Finding]:
    before = now()
    [(server,)] = database.query("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint")
    # The server read its clock at some point between our two readings.
    ahead = (max(0, before - server) + min(0, now() - server)) / SECOND
    if abs(ahead) <= MAX_SKEW:
        return [Finding(f"This host's clock is within {MAX_SKEW:g} s of the server's.")]
    return [
        Finding(
            f"This host's clock is {length(timedelta(seconds=abs(ahead)))} "
            f"{'ahead of' if ahead > 0 else 'behind'} the server's. Skew between workers makes "
            "jobs early, late or repeated.",
            "Run NTP (chrony or systemd-timesyncd) on every host.",
        )
    ]


def _transactions(database: Database, now: Callable[[], int], old_after: float) -> list[Finding]:
    findings = []
    for holder, seconds, xid_age, fix in database.query(_sql("transactions")):
        # The start of another role's transaction is hidden from all but pg_read_all_stats.
        if seconds is None:
            old, age = xid_age > MAX_XID_AGE, f"{xid_age:,} transactions"
        else:
            old = seconds >= old_after or _many_passed(database, now() - round(seconds * SECOND))
            age = length(timedelta(seconds=seconds))
        if old:
            message = f"{holder} is {age} old, and keeps vacuum from removing finished jobs' rows."
            findings.append(Finding(message, f"Have its owner end it, or: {fix}"))
    return findings or [Finding("This role can see no old transaction.")]


def _many_passed(database: Database, since: int) -> bool:
    try:
        return bool(database.query(_sql("passed"), (since, MAX_JOBS_PASSED - 1)))
    except BackwaveError:
        return False  # The schema or a right is missing, which has been reported.


def _bloat(database: Database) -> list[Finding]:
    findings = []
    if database.query("SHOW autovacuum") == [("off",)]:
        fix = "ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf();"
        findings.append(Finding("Autovacuum is off, so dead rows will slow every claim.", fix))
    for table, live, dead, size, neglected in database.query(_sql("bloat"), (database.schema,)):
        if dead > max(MAX_DEAD_ROWS, live) and neglected:
            message = f"Table {table} has {dead:,} dead rows beside {live:,} live ones."
            findings.append(Finding(message, f"End any old transaction, then: VACUUM {table};"))
        elif table.endswith(".live") and size > MAX_EMPTY_BYTES + (live + dead) * 2_000:
            message = f"Table {table} takes {size / 2**20:,.0f} MiB for {live:,} rows."
            findings.append(
                Finding(message, f"While workers may wait for it: VACUUM FULL {table};")
            )
    return findings or [Finding("Vacuum is keeping up.")]
