"""A primary with a synchronous standby, each behind a proxy, and one DSN that names both."""

from contextlib import ExitStack
from typing import Self

import psycopg

from support.postgres import NO_DURABILITY, Cluster
from support.proxy import Proxy
from support.waiting import wait_until

_SETTINGS = {**NO_DURABILITY, "wal_retrieve_retry_interval": "100ms", "max_wal_size": "256MB"}


class Standby(Cluster):
    def __init__(self, primary: Cluster) -> None:
        super().__init__()
        self._source = primary.dsn

    def promote(self) -> None:
        self._run("pg_ctl", "promote", "--wait", "--timeout=120")

    def _create(self) -> None:
        copy = ("--dbname", self._source, "--checkpoint=fast", "--no-sync", "--write-recovery-conf")
        self._run("pg_basebackup", *copy, "--create-slot", "--slot=standby")
        with (self.folder / "data" / "postgresql.conf").open("a") as conf:
            conf.write(f"port = {self.port}\n")


class Servers:
    """`primary` is whichever takes writes now."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.primary: Cluster = stack.enter_context(Cluster(_SETTINGS))
            self._standby = stack.enter_context(Standby(self.primary))
            self.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self.query("SELECT pg_reload_conf()")
            replicas = "SELECT sync_state FROM pg_stat_replication"
            wait_until(lambda: self.query(replicas) == [("sync",)])
            pair = (self.primary, self._standby)
            self._proxies = {each: stack.enter_context(Proxy(each.dsn)) for each in pair}
            self._stack = stack.pop_all()
        hosts = ",".join(f"127.0.0.1:{proxy.port}" for proxy in self._proxies.values())
        self.dsn = (
            f"postgresql://postgres@{hosts}/postgres"
            "?target_session_attrs=read-write&sslmode=disable&connect_timeout=5"
        )
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @property
    def proxy(self) -> Proxy:
        """The one in front of the primary."""
        return self._proxies[self.primary]

    def query(self, sql: str) -> list[tuple]:
        """Straight to the primary."""
        with psycopg.connect(self.primary.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def fail_over(self) -> None:
        self.primary.stop("immediate")
        self._standby.promote()
        self.primary = self._standby
