"""The command, the Django mount, the sample and the benchmark, each in a process of its own."""

import re
import signal
import socket
import sys

import pytest

from backwave import App
from backwave.cli import main
from backwave.dashboard import Dashboard
from benchmarks import dashboard, past
from support.apps import open_store
from support.waiting import wait_until
from support.web import Visitor

PROJECT = """
import os
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{x}" for x in ("auth", "contenttypes", "sessions")],
    DATABASES={"default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "jobs.db",
        "ATOMIC_REQUESTS": True,
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }},
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()

from django.contrib.auth import login, models
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.shortcuts import redirect
from django.urls import include, path
from backwave import App
from backwave.dashboard.django import dashboard_urls

def sign_in(request, name):
    login(request, models.User.objects.create(username=name, is_staff=name == "staff"))
    return redirect("backwave-dashboard", team="red")

async def awaited(request):
    return (await request.auser()).is_staff or redirect("/sign-in/staff")

app = App("sqlite:///jobs.db")
urlpatterns = [
    path("sign-in/<name>", sign_in),
    path("<team>/jobs/", include(dashboard_urls(app, authorize=lambda r: r.user.is_staff))),
    path("view/", include((dashboard_urls(app, authorize=awaited, read_only=True), "view"))),
]
call_command("migrate", verbosity=0)
if os.environ["KIND"] == "asgi":
    import uvicorn
    uvicorn.run(get_asgi_application(), host="127.0.0.1", port=0)
else:
    from wsgiref.simple_server import make_server
    server = make_server("127.0.0.1", 0, get_wsgi_application())
    print(f"http://127.0.0.1:{server.server_port}")
    server.serve_forever()
"""


def visitor_of(process, **options):
    def address():
        assert process.poll() is None, process.output
        return re.search(r"http://127\.0\.0\.1:\d+", process.output)

    return Visitor(wait_until(address, 150)[0], **options)


def test_the_command_serves_a_url_on_loopback_until_interrupted(shop, processes):
    shop.add()
    process = processes.python("-m", "backwave", "dashboard", shop.url, "--port=0")
    visitor = visitor_of(process)
    visitor.post(visitor.open("/").buttons["Pause emails"])
    visitor.open("/", 400, headers={"Host": "example.com"})
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert "Paused queue 'emails'" in process.output
    assert "Traceback" not in process.output


def test_the_command_takes_credentials_from_the_environment(shop, processes):
    command = ("-m", "backwave", "dashboard", shop.url, "--port=0", "--read-only")
    process = processes.python(*command, BACKWAVE_DASHBOARD_CREDENTIALS="ops:secret")
    visitor_of(process).open("/", 401)
    assert "read-only" in visitor_of(process, auth=("ops", "secret")).post("/jobs/retry", 403).text
    assert "secret" not in process.output


def test_the_command_refuses_in_a_sentence(shop, capsys, monkeypatch):
    def refusal(*arguments):
        assert main(["dashboard", *arguments]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    with monkeypatch.context() as patch:
        patch.setenv("BACKWAVE_DASHBOARD_CREDENTIALS", "")
        assert "neither part empty" in refusal(shop.url, "--port=0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal(shop.url, f"--port={taken.getsockname()[1]}")
    monkeypatch.setattr(socket, "create_server", lambda *a, **k: pytest.fail("It listened."))
    assert "There is no file" in refusal(f"{shop.url}.missing")
    assert "needs a login" in refusal(shop.url, "--host=0.0.0.0")
    for name in [name for name in sys.modules if name.startswith("backwave.dashboard")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "pip install '.[dashboard]'" in refusal(shop.url)


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_it_mounts_in_django_behind_djangos_own_login(shop, processes, kind):
    job_id = shop.add()
    process = processes.python("-c", PROJECT, KIND=kind)
    visitor = visitor_of(process)
    visitor.open("/red/jobs/metrics", 403)
    visitor.open("/sign-in/customer", 403)
    visitor.post(f"/red/jobs/jobs/{job_id}/cancel", 403)

    page = visitor.open(visitor.open("/view/").links["Jobs"])
    assert page.response.url.path == "/red/jobs/jobs"
    assert "Read-only" in visitor.open("/view/jobs").text
    visitor.open("/red/jobs/static/frame.css")
    cancel = page.buttons[f"Cancel job {job_id}"]
    assert visitor.client.post(cancel, headers={"Origin": "https://example.com"}).status_code == 403
    assert f"Cancelled job {job_id}." in visitor.post(cancel).text
    assert "Cancelled job" not in visitor.open("/red/jobs/").text
    visitor.post("/red/jobs/queue/limits?name=emails", limit=3)
    assert shop.monitor.queues()[0].limit == 3


def test_the_sample_shows_a_past_a_worker_and_something_stuck(processes):
    process = processes.python("-m", "examples.dashboard", "--port=0", "--minutes=2")
    visitor = visitor_of(process)
    wait_until(lambda: "Live workers 1" in visitor.open("/").text)
    assert "No live worker serves queue 'exports'" in visitor.open("/").text
    assert "unsupported image format" in visitor.open("/dead-letters").text
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert "Traceback" not in process.output


def test_the_benchmarks_past_is_one_that_every_page_can_show(database_url, visit):
    with open_store(database_url) as store:
        app = App(store)
        app.monitor.counts()
        past.fill(database_url, 2_020)
        assert app.job("job", queue="backlog")(lambda: None).enqueue().job_id == 2_021
        assert [*app.monitor.counts().values()] == [1, 0, 0, 1_996, 20, 4]
        assert app.monitor.job(7).tags == ("bulk",)
        visitor = visit(Dashboard(app, authorize=lambda request: True))
        for path in dashboard.pages(2_020).values():
            visitor.open(path)
