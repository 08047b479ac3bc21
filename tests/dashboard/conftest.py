import pytest

from backwave import App, PermanentFailure, current_job
from backwave.dashboard import Dashboard
from backwave.testing import Harness
from support.apps import open_store
from support.web import Visitor, serving


class Shop:
    """An app with a few jobs. Its dashboard is given only the database's URL."""

    def __init__(self, url):
        self.url, self.store = url, open_store(url)
        self.app = app = App(self.store)
        self.monitor, self.admin = app.monitor, app.admin
        self.monitor.counts()
        self.viewer = App(url)

        @app.job("send-email", queue="emails")
        def email(to: str = "") -> str:
            current_job().progress(3, 4)
            return f"sent to {to}"

        @app.job("charge", queue="billing")
        def charge(error: str = "declined") -> None:
            raise PermanentFailure(error)

        self.email, self.charge = email, charge

    def add(self, job=None, *arguments, **options):
        return (job or self.email).using(**options).enqueue(*arguments).job_id

    def work(self):
        with Harness(self.app, store=self.store, raise_errors=False) as harness:
            harness.run()

    def states(self, *ids):
        return [self.monitor.job(job_id).state for job_id in ids]

    def close(self):
        self.viewer.close()
        self.store.close()


@pytest.fixture
def url(tmp_path):
    """For what does not depend on the store. A module that does overrides it."""
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def shop(url):
    yield (shop := Shop(url))
    shop.close()


@pytest.fixture(scope="session")
def server():
    with serving() as server:
        yield server


@pytest.fixture
def visit(server):
    """Serves an ASGI app, and gives a visitor to it."""
    visitor = Visitor(server.url)

    def serve(app):
        server.app = app
        return visitor

    yield serve
    visitor.client.close()


@pytest.fixture
def visitor(shop, visit):
    return visit(Dashboard(shop.viewer, authorize=lambda request: True))
