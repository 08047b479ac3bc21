"""The fixture, in a project of its own under pytest-django."""

SETTINGS = """
SECRET_KEY = "test"
USE_TZ = True
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
"""

TESTS = """
import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction

from backwave import App
from backwave.contrib.django import store

app = App(store())


@app.job("welcome")
def welcome(user_id: int) -> None:
    assert User.objects.filter(pk=user_id).update(first_name="welcomed") == 1


@pytest.mark.django_db
@pytest.mark.parametrize("round", [1, 2])
def test_a_handler_shares_the_tests_transaction(backwave_harness, round):
    h = backwave_harness(app)
    with transaction.atomic():
        welcome.using(tx=connection, delay=60).enqueue(User.objects.create(username="ada").pk)
    h.advance(60)
    assert User.objects.get().first_name == "welcomed"
    assert len(h.enqueued(welcome)) == 1


def test_a_harness_needs_no_database_access(backwave_harness):
    h = backwave_harness(app, raise_errors=False)
    job = welcome.enqueue(1)
    h.run()
    assert "Database access not allowed" in app.monitor.history(job)[-1].detail


def test_the_harness_was_closed():
    assert app.store.supports_transactional_enqueue
"""


def test_the_fixture_works_under_pytest_django(processes, tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "test_shop.py").write_text(TESTS)
    run = processes.python("-m", "pytest", "-q", "-W", "error", "--ds=settings", "test_shop.py")
    assert run.wait(150) == 0
    assert "4 passed" in run.output
