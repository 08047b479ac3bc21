"""The PostgreSQL store's options."""

from backwave.core.checks import check_count, check_type, reject_unknown_kwargs
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.postgres.address import Address, Dsn
from backwave.postgres.backend import PostgresBackend
from backwave.postgres.database import Database
from backwave.store.base import Store


class PostgresStore(Store):
    """Jobs in a schema of a PostgreSQL database, shared by any number of hosts.

    `dsn` is a libpq URL or `key=value` string. `listen_dsn` reaches the same database past a pooler
    that cannot LISTEN. `pool_size` bounds the connections that are opened, each on first need.

    Where credentials rotate, give a function for either DSN. It is called for each new connection,
    from any thread.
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
        database = Database(address, listen_address, schema, hints, size)
        super().__init__(
            lambda recording: PostgresBackend(database, recording), auto_migrate, bounds, history
        )
