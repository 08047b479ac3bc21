"""Wherever Django can connect, the store can. Wherever a test may not, the store may not."""

import textwrap

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.postgres import Cluster, url_with
from tests.frameworks.handles import rows

# The project's `manage.py`, with a backend of its own where `BACKEND` is given.
START = """
import asyncio, json, os, sys, threading
import django
from django.conf import settings
from django.core.management import call_command
from support.waiting import wait_until

settings.configure(INSTALLED_APPS=["backwave.contrib.django"], DATABASES={{"default": {database}}})
django.setup()
from django.db import connection, transaction
from backwave.contrib.django import app

@app.job("ship")
def ship(): ...
"""
POSTGRES = "django.db.backends.postgresql"


def database_at(url, **options):
    given = conninfo_to_dict(url)
    return {"ENGINE": POSTGRES, "NAME": given.pop("dbname"), "OPTIONS": given | options}


@pytest.fixture
def run(processes):
    def run(database, script, backend=None, before="", **env):
        if backend:
            (processes.folder / "own").mkdir()
            (processes.folder / "own/base.py").write_text(backend)
        process = processes.python("-c", before + START.format(database=database) + script, **env)
        assert process.wait(150) == 0
        return process.output

    return run


@pytest.fixture(scope="module")
def guarded_server():
    """A server that asks the role `shop` for its password."""
    with Cluster({"fsync": "off"}) as cluster:
        rules = cluster.folder / "data/pg_hba.conf"
        rules.write_text("host all shop 127.0.0.1/32 password\n" + rules.read_text())
        cluster.stop()
        cluster.start()
        rows(cluster.dsn, "CREATE ROLE shop LOGIN SUPERUSER")
        yield cluster.dsn


BACKEND = """
import os
from django.db.backends.postgresql import base

class DatabaseWrapper(base.DatabaseWrapper):
{}
"""
TOKEN_MAKERS = {
    "in its parameters": """
def get_connection_params(self):
    return super().get_connection_params() | {"password": os.environ["TOKEN"]}
""",
    "in its settings": """
def get_connection_params(self):
    self.settings_dict["PASSWORD"] = os.environ["TOKEN"]
    return super().get_connection_params()
""",
    "as it connects": """
def get_new_connection(self, parameters):
    return super().get_new_connection(parameters | {"password": os.environ["TOKEN"]})
""",
}
TOKEN_CONNECTION = """
import os, psycopg

class WithToken(psycopg.Connection):
    @classmethod
    def connect(cls, *args, **parameters):
        return super().connect(*args, **parameters, password=os.environ["TOKEN"])
"""
ON_PSYCOPG2 = """
import sys
sys.modules["psycopg"] = None
import django.db.backends.postgresql.psycopg_any, django.db.backends.postgresql.base
del sys.modules["psycopg"]
"""
ROTATING = """
import psycopg
from backwave import StoreUnavailable

call_command("migrate", verbosity=0)
before = app.monitor.counts()["pending"]
with transaction.atomic():
    ship.enqueue()
    app.monitor.counts()
    transaction.set_rollback(True)
ship.enqueue()
with psycopg.connect(os.environ["ADMIN"], autocommit=True) as admin:
    admin.execute("ALTER ROLE shop PASSWORD 'it''s new'")
    end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'"
    wait_until(lambda: not admin.execute(end).rowcount)
try:
    ship.enqueue()
except StoreUnavailable as error:
    assert "password authentication failed" in str(error), error
else:
    sys.exit("The old token still works.")
os.environ["TOKEN"] = "it's new"

async def beside_a_loop():
    ship.enqueue()

asyncio.run(beside_a_loop())
assert app.monitor.counts()["pending"] == before + 2
print("driver:", connection.Database.__name__ + ".")
"""


@pytest.mark.parametrize(
    ("where", "driver"),
    [(where, "psycopg") for where in [*TOKEN_MAKERS, "in its pool"]]
    + [("as it connects", "psycopg2")],
)
def test_each_new_connection_gets_the_backends_current_token(run, guarded_server, where, driver):
    rows(guarded_server, "ALTER ROLE shop PASSWORD 'old'")
    database = database_at(url_with(guarded_server, user="shop"))
    backend, before = None, ON_PSYCOPG2 * (driver == "psycopg2")
    if where in TOKEN_MAKERS:
        database["ENGINE"] = "own"
        backend = BACKEND.format(textwrap.indent(TOKEN_MAKERS[where], "    "))
    else:
        database["OPTIONS"]["pool"] = {"connection_class": "WithToken", "min_size": 1}
        database, before = repr(database).replace("'WithToken'", "WithToken"), TOKEN_CONNECTION
    output = run(database, ROTATING, backend, before, TOKEN="old", ADMIN=guarded_server)
    assert f"driver: {driver}." in output


def test_a_service_keeps_its_options_beside_an_assumed_role(run, pg_dsn, tmp_path):
    service = conninfo_to_dict(pg_dsn) | {"options": "-c work_mem=5MB"}
    lines = (f"{name}={value}\n" for name, value in service.items())
    (tmp_path / "services").write_text("[shop]\n" + "".join(lines))
    options = {"service": "shop", "assume_role": "pg_monitor"}
    script = """
asked = "SELECT current_user::text, current_setting('work_mem')"
assert app.store._engine.raw_backend.database.query(asked) == [("pg_monitor", "5MB")]
call_command("check")

# What still runs on a test's database must not move on to the real one when the test has ended.
address = app.store._engine.raw_backend.database.address
connection.settings_dict["NAME"] = "postgres"
assert address.connect().info.dbname != "postgres"
"""
    output = run(
        {"ENGINE": POSTGRES, "OPTIONS": options}, script, PGSERVICEFILE=tmp_path / "services"
    )
    assert "(backwave.I001) psycopg2 is installed, but Django now uses psycopg 3" in output


POOLED = """
from asgiref.sync import sync_to_async
from backwave import Retry

once = Retry(max_attempts=1)

def use(wait):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        wait()
        return cursor.fetchone()[0]

plain = app.job("plain", retry=once)(lambda: use(wait))

@app.job("async", retry=once)
async def asynchronous():
    return await sync_to_async(use)(wait)

app.enqueue_many([plain.prepare()] * 15 + [asynchronous.prepare()] * 5)
app.run(burst=True)
assert app.monitor.counts()["succeeded"] == 20, app.monitor.counts()
print("sessions:", len({job.output for job in map(app.monitor.job, range(1, 21))}), "in all")
"""


def test_the_pool_grows_until_every_slot_has_a_connection(run, pg_dsn):
    script = (
        'call_command("migrate")\nconnection.close()\nwait = threading.Barrier(20, timeout=60).wait'
    )
    assert "sessions: 20 in all" in run(database_at(pg_dsn, pool=True), script + POOLED)


def test_jobs_wait_their_turn_for_a_pool_whose_size_was_set(run, pg_dsn):
    script = """
call_command("migrate")
connection.close()
pool = connection.pool
pool.wait()
pool.timeout = 0.2
wait = lambda: wait_until(lambda: pool.get_stats().get("requests_errors", 0) >= 18)
"""
    database = database_at(pg_dsn, pool={"min_size": 2, "max_size": 2})
    assert "sessions: 2 in all" in run(database, script + POOLED)


FORBIDDEN = """
import asyncio
import pytest
from django.test import SimpleTestCase
from backwave.contrib.django import app

@app.job("ship")
def ship(): ...

@app.observer("audit")
def audit(transition): ...

CALLS = [
    ship.enqueue,
    lambda: asyncio.run(ship.aenqueue()),
    app.monitor.counts,
    lambda: app.admin.pause("other"),
]

def assert_forbidden(kind, message):
    for call in CALLS:
        with pytest.raises(kind, match=message):
            call()

def test_with_no_mark():
    assert_forbidden(RuntimeError, "Database access not allowed")

class Simple(SimpleTestCase):
    def test_it(self):
        assert_forbidden((AssertionError, RuntimeError), "not allowed")

@pytest.mark.django_db(databases=["other"])
def test_with_another_database():
    assert_forbidden(AssertionError, "to 'default' are not allowed")

@pytest.mark.django_db(transaction=True)
def test_with_the_mark():
    for call in CALLS:
        call()
    assert app.monitor.counts()["pending"] == 2
"""


@pytest.mark.parametrize("chosen", ["not with_the_mark", "test"], ids=["alone", "beside marked"])
def test_a_test_with_no_right_to_the_database_fails_as_with_the_orm(
    processes, database_url, app, tmp_path, chosen
):
    app.monitor.counts()  # The real database is ready for jobs.
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "TEST": {"DEPENDENCIES": []}}
    real = sqlite | {"NAME": database_url.removeprefix("sqlite:///")}
    databases = {
        "default": real if database_url.startswith("sqlite") else database_at(database_url),
        "other": sqlite | {"NAME": ":memory:"},
    }
    (tmp_path / "settings.py").write_text(
        f"INSTALLED_APPS = ['backwave.contrib.django']\nDATABASES = {databases}"
    )
    (tmp_path / "test_shop.py").write_text(FORBIDDEN)
    tests = processes.python("-m", "pytest", "-q", "--ds=settings", "-k", chosen, "test_shop.py")
    assert tests.wait(150) == 0
    assert f"{4 if chosen == 'test' else 3} passed" in tests.output
    assert app.monitor.counts()["pending"] == 0
