import secrets
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from backwave import App
from backwave.postgres import doctor as on_postgres
from backwave.sqlite import doctor as on_sqlite
from support.postgres import scratch_database, url_with
from support.waiting import wait_until

postgres_only = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def problems(cli):
    """What doctor finds wrong, as "message fix" by check."""

    def find(target, *options):
        report = cli("doctor", target, "--json", *options, status=1).json
        assert report["ok"] is False
        found = {}
        for each in report["checks"]:
            if not each["ok"]:
                found[each["check"]] = (
                    f"{found.get(each['check'], '')}{each['message']} {each['fix']}\n"
                )
        return found

    return find


def test_a_healthy_store_passes_every_check(shop, cli, database_url):
    shop.add()
    shop.announce()
    rows = cli("doctor", database_url).rows
    checks = ["schema", "rights", "hints", "clock", "transactions", "bloat", "queues", "names"]
    assert [row[:2] for row in rows[:8]] == [["ok", f"{check}:"] for check in checks]


def test_unserved_queues_and_unknown_names_are_named(shop, cli, problems, database_url):
    shop.add(), shop.add(shop.charge)
    shop.announce(queues=["emails"], names=("send-emails", "charge"))
    found = problems(database_url)
    assert found.keys() == {"queues", "names"}
    assert "backwave worker APP --queues billing" in found["queues"]
    assert "named 'send-email'" in found["names"] and "mean 'send-emails'?" in found["names"]
    assert "cancel TARGET --name send-email --queue emails" in found["names"]  # Not other queues'.
    assert "2 problems found." in cli("doctor", database_url, status=1).out


@sqlite_only
def test_with_no_worker_names_are_held_against_the_app(shop, problems):
    App(shop.app.store).job("retired")(lambda: None).enqueue()
    assert "'retired', which this app does not declare" in problems("shop:app")["names"]


def test_a_missing_schema_is_the_only_problem_and_is_not_installed(problems, pg_dsn):
    for _ in range(2):
        found = problems(pg_dsn)
        assert found.keys() == {"schema"} and "backwave migrate" in found["schema"]


@postgres_only
def test_the_grants_that_it_suggests_mend_a_role(shop, cli, database_url):
    role = f"role_{secrets.token_hex(4)}"
    limited = url_with(database_url, user=role, password=role)
    with psycopg.connect(database_url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{role}'")
        try:
            checks = cli("doctor", limited, "--json", status=1).json["checks"]
            grants = [each["fix"] for each in checks if each["check"] == "rights"]
            assert grants[0] == f"GRANT USAGE ON SCHEMA backwave TO {role};"
            owner.execute("".join(grants))
            cli("doctor", limited)
            owner.execute(f"REVOKE DELETE ON backwave.live FROM {role}")
            assert "lacks DELETE on live" in cli("doctor", limited, status=1).out
        finally:
            owner.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


@postgres_only
def test_hints_that_do_not_arrive_are_noticed(make_shop, problems, pg_server, monkeypatch):
    monkeypatch.setattr(on_postgres, "HINT_PATIENCE", 0.3)
    with scratch_database(pg_server) as elsewhere:
        make_shop(listen_dsn=elsewhere)
        assert "listen_dsn" in problems("shop:app")["hints"]


@postgres_only
@pytest.mark.parametrize(
    ("hours", "word"), [(3.5, "3 h 30 min ahead of"), (-3.5, "3 h 30 min behind")]
)
def test_clock_skew_is_measured(shop, problems, hours, word):
    shop.clock.now = datetime.now(UTC)
    shop.clock.advance(hours=hours)
    assert word in problems("shop:app")["clock"]


@postgres_only
def test_an_old_snapshot_is_named_by_its_age_or_by_the_jobs_that_passed(
    shop, cli, problems, database_url, monkeypatch
):
    monkeypatch.setattr(on_postgres, "MAX_JOBS_PASSED", 20)
    with psycopg.connect(database_url, application_name="nightly-export") as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.execute("SELECT 'a secret'")
        cli("doctor", database_url, "--old-after", 3_600)
        by_age = problems(database_url, "--old-after", 0)["transactions"]

        shop.clock.now = datetime.now(UTC)
        shop.app.enqueue_many([shop.email.prepare()] * 20)
        shop.succeed(shop.claim())
        by_jobs = problems(database_url, "--old-after", 3_600)["transactions"]
        for message in (by_age, by_jobs):
            assert "nightly-export" in message and "secret" not in message
            assert f"pg_terminate_backend({old.info.backend_pid})" in message
    cli("doctor", database_url)


@postgres_only
def test_dead_rows_are_reported_until_the_suggested_vacuum(
    shop, cli, problems, database_url, monkeypatch
):
    monkeypatch.setattr(on_postgres, "MAX_DEAD_ROWS", 50)
    shop.app.enqueue_many([shop.email.prepare()] * 100)
    shop.succeed(shop.claim())
    shop.app.store.close()  # A backend hands over its statistics when it exits.
    with psycopg.connect(database_url, autocommit=True) as connection:
        dead = "SELECT FROM pg_stat_user_tables WHERE relname = 'live' AND n_dead_tup > 50"
        wait_until(lambda: connection.execute(dead).rowcount)
        assert "VACUUM backwave.live;" in problems(database_url)["bloat"]
        connection.execute("VACUUM backwave.live")
        wait_until(lambda: not connection.execute(dead).rowcount)
    cli("doctor", database_url)


@sqlite_only
def test_a_held_write_lock_a_long_log_and_free_space_are_reported(
    shop, problems, database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(on_sqlite, "LOCK_PATIENCE", 0.05)
    monkeypatch.setattr(on_sqlite, "MAX_WAL_BYTES", 2**20)
    monkeypatch.setattr(on_sqlite, "MAX_FREE_BYTES", 2**20)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as other:
        other.executescript("CREATE TABLE big AS SELECT zeroblob(2e6); DROP TABLE big")
        other.execute("BEGIN IMMEDIATE")
        found = problems(database_url)
    assert "write lock" in found["transactions"] and "wal_checkpoint" in found["transactions"]
    assert "VACUUM" in found["bloat"]
