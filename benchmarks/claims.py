"""How long one claim takes, with no worker around it."""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

import psycopg

from benchmarks.case import Case, RunFailed
from benchmarks.runs import Figures
from support.apps import open_store
from support.backlogs import SITUATIONS, Backlog, WrongClaim
from support.postgres import scratch_database

CLAIMS = 50


def one_claim(server: str, case: Case) -> Figures:
    """The median of `CLAIMS` claims with their commits, once held jobs have been stepped over."""
    with ExitStack() as exits:
        enter = exits.enter_context
        if case.store == "sqlite":
            url = f"sqlite:///{enter(tempfile.TemporaryDirectory())}/jobs.db"
        else:
            url = enter(scratch_database(server))
        backlog = Backlog(enter(open_store(url)), SITUATIONS[case.situation])
        backlog.grow(case.jobs)
        if case.store == "postgres":
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE backwave.live, backwave.parked_keys")
        try:
            return {"claim": statistics.median(backlog.measure(_timed) for _ in range(CLAIMS))}
        except WrongClaim as error:
            raise RunFailed(error) from None


def _timed(call: Callable[[], None]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1e6
