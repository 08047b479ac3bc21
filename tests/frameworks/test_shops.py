"""The example shops, over HTTP."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from backwave import App
from backwave.postgres import migrate
from support.postgres import free_port
from support.processes import ROOT
from support.waiting import wait_until

DJANGO_SHOP = ROOT / "examples/shop_django"


@pytest.fixture
def client():
    with httpx.Client(
        base_url=f"http://127.0.0.1:{free_port()}", timeout=60, trust_env=False
    ) as it:
        yield it


@pytest.fixture
def monitor(pg_dsn):
    with closing(App(pg_dsn)) as app:
        yield app.monitor


def trade(server, client, monitor):
    """Eight customers want two each of ten teapots. Returns the ids of the orders that stand."""

    def is_up():
        assert server.poll() is None, server.output
        with suppress(httpx.ConnectError):
            return client.get("/orders/1").status_code == 404

    def order(product="teapot", quantity=2):
        return client.post("/orders", json={"product": product, "quantity": quantity})

    wait_until(is_up, 150)
    assert [order("kettle").status_code, order(quantity=0).status_code] == [409, 422]
    with ThreadPoolExecutor(8) as customers:
        answers = list(customers.map(lambda _: order(), range(8)))
    assert sorted(answer.status_code for answer in answers) == [201] * 5 + [409] * 3
    placed = sorted(answer.json()["id"] for answer in answers if answer.is_success)
    assert sorted(job.arguments["order_id"] for job in monitor.jobs(name="invoice")) == placed
    wait_until(lambda: len(monitor.jobs("succeeded", name="invoice")) == 5, 150)
    shown = [client.get(f"/orders/{order_id}") for order_id in range(1, 10)]
    invoiced = {each.json()["id"]: each.json()["invoiced"] for each in shown if each.is_success}
    assert invoiced == dict.fromkeys(placed, 60)
    return placed


def test_the_fastapi_shop_works_in_its_lifespan(processes, pg_dsn, client, monitor):
    migrate(pg_dsn)
    command = ("uvicorn", "examples.shop_fastapi.web:api", "--port", client.base_url.port)
    server = processes.python("-m", *command, DATABASE_URL=pg_dsn)
    trade(server, client, monitor)
    assert len(monitor.workers()) == 1
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    assert "Application shutdown complete" in server.output


def test_the_django_shop_under_gunicorn_with_preload(processes, pg_dsn, client, monitor, tmp_path):
    def manage(*arguments):
        return processes.python(DJANGO_SHOP / "manage.py", *arguments, DATABASE_URL=pg_dsn)

    # The store has a connection open by the time that the workers are forked.
    (tmp_path / "gunicorn.conf.py").write_text(
        "def when_ready(server):\n    from orders.jobs import remind\n    assert remind.enqueue(0)"
    )
    assert manage("migrate").wait(150) == 0
    manage("backwave", "worker")
    options = ("--preload", "--workers=2", f"--bind=127.0.0.1:{client.base_url.port}")
    command = ("gunicorn", *options, "--pythonpath", DJANGO_SHOP, "config.wsgi")
    server = processes.python("-m", *command, DATABASE_URL=pg_dsn, HOME=tmp_path)
    order = f"/orders/{trade(server, client, monitor)[0]}"
    with ThreadPoolExecutor(8) as staff:
        jobs = set(staff.map(lambda _: client.post(f"{order}/reminders").json()["job"], range(24)))
    assert len(jobs) == 24
    wait_until(lambda: monitor.counts(name="remind")["succeeded"] == 25)
    assert client.get(order).json()["reminders"] == 24
