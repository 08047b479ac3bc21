"""What holds for every kind of `tx=`."""

import asyncio
import itertools
import queue
import threading
from contextlib import contextmanager

import psycopg
import pytest

from backwave import (
    App,
    EnqueueStatus,
    NoOpenTransaction,
    Retry,
    SchemaError,
    StaleLease,
    UnsupportedTransaction,
    Workflow,
    current_job,
)
from backwave.postgres.listener import CHANNEL
from support.apps import open_store, working
from support.postgres import scratch_database
from tests.frameworks.handles import KINDS, rows

AWKWARD = "100% of :these ? $1 %s '\"\\ é \U0001f600"
numbers = itertools.count()


class RollBack(Exception):
    pass


class Place:
    """A database with a worker, which the whole module shares. Each test has a queue of its own."""

    def __init__(self, url):
        self.url = url
        self.app = App(open_store(url))
        self.held = queue.SimpleQueue()

        @self.app.job("note")
        def note(text: str): ...

        @self.app.job("hold", retry=Retry(max_attempts=1))
        def hold():
            self.held.put((current_job(), leave := threading.Event()))
            leave.wait(60)
            return "returned"

        self.note, self.hold = note, hold
        rows(url, "CREATE TABLE orders (name text)")

    def orders(self, name):
        return len(rows(self.url, f"SELECT 1 FROM orders WHERE name = '{name}'"))

    def texts(self, name):
        return [job.arguments["text"] for job in self.app.monitor.jobs(queue=name)][::-1]

    @contextmanager
    def running_job(self):
        self.hold.enqueue()
        job, leave = self.held.get(timeout=60)
        try:
            yield job
        finally:
            leave.set()


@pytest.fixture(scope="module")
def places(pg_server, tmp_path_factory):
    with scratch_database(pg_server) as dsn:
        pg, lite = Place(dsn), Place(f"sqlite:///{tmp_path_factory.mktemp('handles')}/shop.db")
        with pg.app.store, lite.app.store, working(pg.app), working(lite.app):
            yield {"postgres": pg, "sqlite": lite}


@pytest.fixture(scope="module")
def unmigrated(pg_server):
    with scratch_database(pg_server) as dsn:
        yield dsn


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def place(places, kind):
    return places[kind[0]]


@pytest.fixture
def handle(kind, place):
    opened = kind[1](place.url)
    with opened.closing:
        yield opened


@pytest.fixture
def name():
    return f"q{next(numbers)}"


@pytest.fixture
def note(place, handle, name):
    return place.note.using(tx=handle.tx, queue=name)


def only(test):
    return pytest.mark.parametrize("kind", [k for k in KINDS if test(*KINDS[k])], indirect=True)


def test_a_job_commits_and_rolls_back_with_the_callers_writes(place, handle, note, name):
    with pytest.raises(RollBack), handle.transaction():
        assert handle.call(note, "enqueue", "first in its transaction")
        handle.execute(f"INSERT INTO orders VALUES ('{name}')")
        raise RollBack
    assert (place.orders(name), place.texts(name)) == (0, [])

    with handle.transaction():
        handle.execute(f"INSERT INTO orders VALUES ('{name}')")
        assert handle.call(note, "enqueue", AWKWARD)
        assert place.texts(name) == []
    assert (place.orders(name), place.texts(name)) == (1, [AWKWARD])


def test_a_rolled_back_savepoint_takes_only_its_own_job(place, handle, note, name):
    with handle.transaction():
        handle.call(note, "enqueue", "before")
        with pytest.raises(RollBack), handle.savepoint():
            handle.call(note, "enqueue", "undone")
            raise RollBack
        with handle.savepoint():
            handle.call(note, "enqueue", "released")
    assert place.texts(name) == ["before", "released"]


def test_bulk_parents_tags_and_workflows(place, handle, note, name):
    app, flow = place.app, Workflow("flow")
    last = flow.add(note.prepare("last"), after=[flow.add(note.prepare("first"))])
    with handle.transaction():
        bulk = handle.call(app, "enqueue_many", [note.prepare(str(n)) for n in range(20)])
        child = handle.call(note.using(after=bulk[:2], tags=[AWKWARD]), "enqueue", "child")
        orphan = handle.call(note.using(after=2**40), "enqueue", "orphan")
        steps = handle.call(app, "enqueue_workflow", flow)
    assert place.texts(name) == [*map(str, range(20)), "child", "first", "last"]
    assert app.monitor.job(bulk[7]).arguments == {"text": "7"}
    stored = app.monitor.job(child)
    assert (stored.parents, stored.tags) == ((bulk[0].job_id, bulk[1].job_id), (AWKWARD,))
    assert orphan.status is EnqueueStatus.UNKNOWN_PARENT
    assert app.monitor.job(steps.job_id(last)).state == "awaiting_parents"


def test_a_duplicate_leaves_the_transaction_usable(place, handle, note, name):
    first = place.note.using(queue=name, idempotency_key=name).enqueue("first")
    with handle.transaction():
        again = handle.call(note.using(idempotency_key=name), "enqueue", "again")
        handle.execute(f"INSERT INTO orders VALUES ('{name}')")
        handle.call(note, "enqueue", "next")
    assert (again.status, again.job_id) == (EnqueueStatus.DUPLICATE, first.job_id)
    assert (place.orders(name), place.texts(name)) == (1, ["first", "next"])


@only(lambda database, kind: database == "postgres")
def test_the_hint_is_sent_by_the_commit_alone(place, handle, note, name):
    def heard():
        listener.execute(f"NOTIFY {CHANNEL}, 'marker'")  # Notifications come in order of commit.
        notifies = listener.notifies(timeout=60)
        payloads = list(itertools.takewhile("marker".__ne__, (each.payload for each in notifies)))
        notifies.close()
        return payloads.count(name)

    with psycopg.connect(place.url, autocommit=True) as listener:
        listener.execute(f"LISTEN {CHANNEL}")
        with pytest.raises(RollBack), handle.transaction():
            handle.call(note, "enqueue", "undone")
            raise RollBack
        with handle.transaction():
            handle.call(note, "enqueue", "kept")
            assert heard() == 0
        assert heard() == 1


def test_a_write_that_would_commit_by_itself_is_refused(place, kind, name):
    handle = kind[1](place.url, autocommit=True)
    with handle.closing, pytest.raises(NoOpenTransaction, match="would commit by itself: ."):
        handle.call(place.note.using(tx=handle.tx, queue=name), "enqueue", "never")
    assert place.texts(name) == []


def test_mistakes_are_named_and_write_nothing(places, place, handle, note, name):
    [other] = set(places.values()) - {place}
    with handle.transaction():
        if handle.is_async:
            with pytest.raises(UnsupportedTransaction, match="is async: await .* `aenqueue`"):
                note.enqueue("never")
        else:
            with pytest.raises(UnsupportedTransaction, match="is synchronous.* without its `a`"):
                asyncio.run(note.aenqueue("never"))
        with pytest.raises(UnsupportedTransaction, match="is connected to .*, but the store is on"):
            handle.call(other.note.using(tx=handle.tx, queue=name), "enqueue", "never")
    assert place.texts(name) == other.texts(name) == []


def test_another_database_is_refused(place, kind, name, unmigrated, tmp_path):
    on_postgres = kind[0] == "postgres"
    url = unmigrated if on_postgres else f"sqlite:///{tmp_path}/other.db"
    error = SchemaError if on_postgres else UnsupportedTransaction
    handle = kind[1](url)
    with handle.closing, pytest.raises(error, match="right one|own file"), handle.transaction():
        handle.call(place.note.using(tx=handle.tx, queue=name), "enqueue", "never")
    assert place.texts(name) == []
    assert on_postgres or rows(url, "SELECT * FROM sqlite_master") == []


@only(lambda database, kind: kind.is_async)
def test_tasks_that_share_a_handle_take_turns(place, handle, note, name):
    async def together():
        keyed = note.using(unique_key=name)
        return await asyncio.gather(*(keyed.aenqueue(str(n)) for n in range(4)))

    with handle.transaction():
        results = handle.done(together())
    assert [bool(result) for result in results] == [True, False, False, False]
    assert place.texts(name) == ["0"]


def test_complete_in_commits_success_with_the_handlers_writes(place, handle, name):
    with place.running_job() as job:
        with handle.transaction():
            handle.execute(f"INSERT INTO orders VALUES ('{name}')")
            handle.call(job, "complete_in", handle.tx, AWKWARD)
            assert place.app.monitor.job(job.id).state == "leased"
        with pytest.raises(StaleLease), handle.transaction():
            handle.execute(f"INSERT INTO orders VALUES ('{name}')")
            handle.call(job, "complete_in", handle.tx, "twice")
    done = place.app.monitor.job(job.id)
    assert (done.state, done.output, place.orders(name)) == ("succeeded", AWKWARD, 1)


def test_complete_in_that_rolls_back_fails_the_attempt(place, handle):
    with place.running_job() as job, pytest.raises(RollBack), handle.transaction():
        handle.call(job, "complete_in", handle.tx)
        raise RollBack
    failed = place.app.wait(job.id, timeout=60)
    assert failed.state == "dead_lettered"
    assert "did not commit" in failed.error
