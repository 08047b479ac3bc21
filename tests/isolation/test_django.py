"""The Django project of `tests/frameworks/site`, with its handlers in children."""

from backwave import App
from support.waiting import wait_until
from tests.frameworks.handles import rows
from tests.frameworks.test_django import Site, ended, enqueue, on_sqlite, outside  # noqa: F401


def test_the_orm_transactions_and_tasks_work_in_a_child(processes, database_url, outside):  # noqa: F811
    def run(name, *args):
        job = App(outside.store).job(name)(lambda note=None: None).enqueue(*args)
        return outside.wait(job, timeout=90)

    site = Site(processes, database_url)
    site.database["CONN_MAX_AGE"] = None
    site.migrate()
    worker = site.start("backwave", "worker", "--isolate", "--children=1")

    for name, *args in (["leave-open"], ["record", "a"], ["record-once", "b"]):
        assert run(name, *args).state == "succeeded"
    if database_url.startswith("postgres"):
        orm = "FROM pg_stat_activity WHERE datname = current_database() AND query = 'COMMIT'"
        assert rows(database_url, f"SELECT pg_terminate_backend(pid, 30000) {orm}") == [(True,)]
    approval = enqueue(outside, "approve")
    wait_until(lambda: "suspended" in [each.cause for each in outside.monitor.history(approval)])
    outside.signal(approval, "review", "fine")
    assert outside.wait(approval, timeout=90).output == "fine"
    task = enqueue(outside, "letters.tasks.echo", args=[1], kwargs={})
    assert outside.wait(task, timeout=90).output == [[1], {}]

    worker.ask_to_stop()
    assert "in 1 child process" in ended(worker)
    notes = rows(database_url, "SELECT note FROM store_order ORDER BY id")
    assert notes == [("a",), ("b",), ("before",), ("within",)]


@on_sqlite
def test_a_child_follows_its_worker_to_the_test_database(processes, database_url):
    site = Site(processes, database_url)
    site.database["TEST"] = {"NAME": "test.db"}
    (processes.folder / "apart.py").write_text("""
from django.db import transaction
from django.test import TransactionTestCase
from config.jobs import app
from store.jobs import record
from store.models import Order

@app.job("order", isolate=True)
def order() -> None:
    with transaction.atomic():
        Order.objects.create(note="in the child")
        record.enqueue("committed")
    with transaction.atomic():
        assert app.monitor.job(record.enqueue("rolled back"))
        transaction.set_rollback(True)

class Test(TransactionTestCase):
    def test(self):
        order.enqueue()
        app.run(burst=True)
        notes = Order.objects.order_by("id").values_list("note", flat=True)
        assert list(notes) == ["in the child", "committed"]
""")
    assert "Ran 1 test" in site.manage("test", "--noinput", "apart")
    assert list(processes.folder.glob("*.db*")) == []
