"""The PostgreSQL store's options."""

from backwave.core.checks import check_count, check_type, reject_unknown_kwargs
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.postgres.address import Address, Dsn
from backwave.postgres.backend import PostgresBackend
from backwave.postgres.database import Database
from backwave.store.base import Store


class PostgresStore(Store):
    """Keeps jobs in one schema of a PostgreSQL database, which any number of hosts can share.

    An invalid option raises `ConfigurationError`.

    Args:
        dsn: A libpq URL or `key=value` string. If credentials rotate, pass a function that returns
            one. Any thread may call it, once for each new connection.
        auto_migrate: With `True`, the first use installs or upgrades the schema. By default, a
            missing or outdated schema raises `SchemaError`.
        schema: `"backwave"` by default. It has up to 63 letters, digits and underscores, and case
            counts. Two schemas are independent.
        bounds: The size limits, `Bounds()` by default.
        history: What is recorded of each job's past. The default is every transition, with
            tracebacks.
        hints: By default, an enqueue wakes idle workers with `NOTIFY`. With `False`, a job waits
            for up to a `poll_interval`.
        listen_dsn: Where workers listen for hints, by default `dsn`. Behind a transaction pooler,
            point it at the server itself, or no hint arrives.
        pool_size: The most connections that the pool opens, 5 by default. A call waits when all are
            busy.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        dsn: Dsn,
        *,
        auto_migrate: bool = False,
        schema: str = "backwave",
        bounds: Bounds = Bounds(),
        history: HistoryPolicy = HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL,
        hints: bool = True,
        listen_dsn: Dsn | None = None,
        pool_size: int = 5,
    ) -> None:
        check_type(hints, "hints", bool)
        address = Address(dsn)
        listen_address = address if listen_dsn is None else Address(listen_dsn, "listen_dsn")
        size = check_count(pool_size, "pool_size")
        self._address = address.server
        database = Database(address, listen_address, schema, hints, size)
        super().__init__(
            lambda recording: PostgresBackend(database, recording), auto_migrate, bounds, history
        )
