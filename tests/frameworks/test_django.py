"""The project in `site/`, driven through `manage.py`."""

import json
import re
import signal
from pathlib import Path

import django
import pytest
from psycopg.conninfo import conninfo_to_dict

from backwave import App
from support.apps import open_store
from support.processes import ROOT
from support.waiting import wait_until
from tests.frameworks.handles import rows

SITE = Path(__file__).parent / "site"
TASKS_API = "django_tasks" if django.VERSION < (6,) else "django.tasks"
SQLITE = "django.db.backends.sqlite3"

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Site:
    def __init__(self, processes, url):
        self.processes = processes
        self.settings = {}
        if url.startswith("sqlite"):
            options = {"transaction_mode": "IMMEDIATE", "timeout": 60}
            self.database = {"ENGINE": SQLITE, "NAME": url.removeprefix("sqlite:///")}
        else:
            options = conninfo_to_dict(url) | {"application_name": "site"}
            fields = {"NAME": "dbname", "USER": "user", "HOST": "host", "PORT": "port"}
            self.database = {field: options.pop(name, "") for field, name in fields.items()}
            self.database["ENGINE"] = "django.db.backends.postgresql"
        self.database["OPTIONS"] = options

    def python(self, *arguments, **env):
        database, settings = json.dumps(self.database), json.dumps(self.settings)
        return self.processes.python(
            *arguments, SITE_DATABASE=database, SITE_SETTINGS=settings, **env
        )

    def start(self, *arguments):
        return self.python(SITE / "manage.py", *arguments)

    def plain(self, *arguments, settings="config.settings"):
        env = {"DJANGO_SETTINGS_MODULE": settings, "PYTHONPATH": f"{SITE}:{ROOT}"}
        return self.python("-m", "backwave", *arguments, **env)

    def manage(self, *arguments, status=0):
        return ended(self.start(*arguments), status)

    def migrate(self):
        self.manage("migrate", "--run-syncdb")


def ended(process, status=0):
    assert process.wait(150) == status, process.output
    return process.output


@pytest.fixture
def site(processes, database_url):
    return Site(processes, database_url)


@pytest.fixture
def outside(database_url):
    """The site's jobs as another program sees them. It installs no schema."""
    with open_store(database_url, auto_migrate=False) as store:
        app = App(store)
        app.record = app.job("record")(lambda note: None)
        app.record_async = app.job("record-async")(lambda note: None)
        yield app


def enqueue(app, wire_name, **arguments):
    def handler(name=None, args=None, kwargs=None): ...

    return App(app.store).job(wire_name)(handler).enqueue(**arguments)


@pytest.mark.parametrize(
    "database_url, on_disk, options",
    [
        ("postgres", False, ["--parallel=2"]),
        ("sqlite", False, []),
        ("sqlite", True, ["--parallel=2"]),
    ],
    indirect=["database_url"],
)
def test_djangos_test_runner_keeps_jobs_in_the_test_database(site, database_url, on_disk, options):
    if on_disk:
        site.database["TEST"] = {"NAME": "test.db"}
    output = site.manage("test", "--noinput", "--pattern=checks_*.py", *options, "store", "letters")
    assert int(re.search(r"Ran (\d+) tests", output)[1]) > 30
    assert "Warning" not in output
    if database_url.startswith("sqlite"):
        assert list(site.processes.folder.glob("*.db*")) == []
    else:
        assert rows(database_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'backwave'") == []
        named = f"datname LIKE 'test_{site.database['NAME']}%'"
        assert rows(database_url, f"SELECT 1 FROM pg_database WHERE {named}") == []


def test_migrate_flush_and_a_worker_with_child_processes(site, outside):
    site.migrate()
    flushed = outside.record.enqueue("flushed")
    site.manage("flush", "--noinput")
    assert outside.monitor.job(flushed) is None
    jobs = [
        enqueue(outside, "greet", name="Ada"),
        enqueue(outside, "letters.tasks.echo", args=[1], kwargs={}),
        enqueue(outside, "config.urls.beside_a_view", args=[], kwargs={}),
    ]
    site.manage("backwave", "worker", "--burst", "--processes=2", "--settings=config.settings")
    assert [outside.monitor.job(job).output for job in jobs] == ["Hello, Ada", [[1], {}], "found"]


@on_postgres
def test_without_migrate_the_error_says_to_run_it(site):
    output = site.manage("backwave", "status", "config.jobs:app", status=1)
    assert "run `manage.py migrate`" in output
    assert "Traceback" not in output


@on_sqlite
def test_mistaken_settings_are_named(site):
    assert "check DJANGO_SETTINGS_MODULE" in ended(site.plain("status", "a:b", settings="nope"), 1)
    site.settings = {"BACKWAVE_APP": "config.jobs:ap", "TASKS": {}}
    assert "BACKWAVE_APP is 'config.jobs:ap'" in site.manage("backwave", "status", status=1)
    site.settings = {"BACKWAVE_ON_REFUSAL": "raise"}
    assert "pass on_refusal to App" in site.manage("check", status=1)


@on_sqlite
def test_a_project_with_tasks_alone_needs_no_app(site, tmp_path):
    files = {
        "__init__.py": "",
        "settings.py": "from config.settings import *",
        "tasks.py": f"from {TASKS_API} import task\n@task\ndef double(n): return 2 * n",
    }
    (tmp_path / "alone").mkdir()
    for name, text in files.items():
        (tmp_path / "alone" / name).write_text(text)
    site.settings = {"INSTALLED_APPS": ["backwave.contrib.django"], "ROOT_URLCONF": None}
    site.settings["BACKWAVE_ON_REFUSAL"] = "raise"
    script = """
from alone.tasks import double
from backwave import EnqueueRefused
from backwave.contrib.django import app
try:
    app.job("child")(lambda: None).using(after=10**9).enqueue()
except EnqueueRefused as error:
    print("refused", error.status)
from django.core.management import call_command
result = double.enqueue(7)
call_command("backwave", "worker", "--burst")
result.refresh()
print("returned", result.return_value)
"""
    output = site.manage("shell", "--settings=alone.settings", "-c", script)
    assert "returned 14" in output
    assert "refused unknown_parent" in output


@on_postgres
def test_options_reach_the_stores_own_connections(site, database_url, outside):
    role = f"{site.database['NAME'][-12:]} owner"
    rows(database_url, f'CREATE ROLE "{role}" SUPERUSER')
    site.database["OPTIONS"] |= {
        "assume_role": role,
        "isolation_level": 3,
        "server_side_binding": True,
        "prepare_threshold": 0,
        "options": "-c work_mem=5MB",
    }
    site.migrate()
    owner = "SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'backwave'"
    assert rows(database_url, owner) == [(role,)]
    script = """
from django.db import transaction
from store.jobs import app, record
old = record.enqueue("old")
with transaction.atomic():
    assert app.monitor.job(record.enqueue("new"))
    app.admin.cancel(old)
"""
    site.manage("shell", "-c", script)
    assert [job.state for job in outside.monitor.jobs()] == ["pending", "cancelled"]


@on_postgres
@pytest.mark.parametrize("max_age", [0, None])
def test_handlers_get_healthy_connections_and_leak_none(site, database_url, outside, max_age):
    def run(plain, asynchronous):
        calls = [outside.record.prepare("a")] * plain
        outside.enqueue_many(calls + [outside.record_async.prepare("b")] * asynchronous)
        total = outside.monitor.counts()
        wait_until(lambda: not (now := outside.monitor.counts())["pending"] + now["leased"], 150)
        assert outside.monitor.counts()["succeeded"] + len(deaths) == sum(total.values())

    def die():
        deaths.append(enqueue(outside, "fail"))
        audits = "SELECT 1 FROM store_order WHERE note = 'dead fail'"
        wait_until(lambda: len(rows(database_url, audits)) == len(deaths))

    orm = (
        "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'site' "
        "AND query LIKE '%store_order%'"
    )
    deaths = []
    site.database["CONN_MAX_AGE"] = max_age
    site.migrate()
    options = ("worker", "--concurrency=4")
    worker = site.start("backwave", *options) if max_age == 0 else None
    worker = worker or site.plain(*options, "config.jobs:app")
    outside.enqueue_many([App(outside.store).job("leave-open")(lambda: None).prepare()] * 4)
    run(20 if max_age == 0 else 1_000, 20)
    die()
    kept = 0 if max_age == 0 else 4 + 1  # One for each slot, and the observer's.
    wait_until(lambda: len(rows(database_url, f"SELECT 1 {orm}")) <= kept)
    ended_now = rows(database_url, f"SELECT pg_terminate_backend(pid, 30000) {orm}")
    assert bool(ended_now) == bool(kept)
    run(20, 5)
    die()
    counts = rows(database_url, "SELECT note, count(*) FROM store_order GROUP BY 1 ORDER BY 1")
    assert counts == [("a", 40 if max_age == 0 else 1_020), ("b", 25), ("dead fail", 2)]
    worker.send_signal(signal.SIGTERM)
    assert "Observer" not in ended(worker)


@on_postgres
def test_a_worker_inside_a_process_leaves_no_connection_behind(site):
    site.database["CONN_MAX_AGE"] = None
    site.migrate()
    script = """
import gc
from django.db import connection
from store.jobs import app, record, record_async
from store.models import Order
from support.waiting import wait_until

@app.job("decorated")
def decorated():
    return record_async("c")

@app.observer("async", states=["succeeded"])
async def observe(transition):
    await Order.objects.acreate(note="observed")

def others():
    with connection.cursor() as cursor:
        cursor.execute("SELECT datname FROM pg_stat_activity WHERE application_name = 'site'")
        return cursor.fetchall().count((connection.settings_dict["NAME"],)) - 1

gc.disable()
app.enqueue_many([record.prepare("a"), record_async.prepare("b"), decorated.prepare()] * 5)
app.run(burst=True)
assert app.monitor.counts()["succeeded"] == Order.objects.filter(note="observed").count() == 15
app.store.close()
wait_until(lambda: not others(), 30)
"""
    site.manage("shell", "-c", script)
