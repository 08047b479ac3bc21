"""`add_job` and `send_signal`, as a trigger or a service in another language calls them."""

import asyncio
import json
import re
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from psycopg import errors

from backwave import App, Bounds, HistoryPolicy, PostgresStore, Retry, current_job
from backwave.postgres import migrate
from support.apps import working
from support.postgres import url_with
from support.processes import ROOT
from support.waiting import wait_until
from tests.engine.stories import echo_job, last_detail, standing, stored, timeline
from tests.engine.test_options import PARENT, SAMPLES

SPANS = {"delay", "expires_in", "idempotency_ttl", "max_delay"}


@pytest.fixture
def app(pg_dsn):
    with PostgresStore(pg_dsn) as store:
        yield App(store)


@pytest.fixture
def db(pg_dsn):
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        yield connection


def add_job(db, name, payload=None, **options):
    def typed(option, value):
        if option in SPANS and isinstance(value, int):
            return timedelta(seconds=value)
        if option == "after" and isinstance(value, int):
            return [value]
        return json.dumps(value) if option in ("cost", "context") else value

    named = "".join(f", {option} => %s" for option in options)
    values = [name, payload, *(typed(*each) for each in options.items())]
    return db.execute(f"SELECT backwave.add_job(%s, %s{named})", values).fetchone()[0]


def send_signal(db, *values):
    marks = ", ".join(["%s"] * len(values))
    return db.execute(f"SELECT backwave.send_signal({marks})", values).fetchone()[0]


def test_a_triggers_job_and_hint_go_with_the_transaction(app, db, heard):
    echo = echo_job(app, queue="mail")
    db.execute("""
        CREATE TABLE orders (id integer, email text);
        CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM backwave.add_job(
                'echo', json_build_object('value', NEW), queue => 'mail',
                unique_key => NEW.email, tags => ARRAY[NEW.email, upper(NEW.email)]
            );
            RETURN NULL;
        END $$;
        CREATE TRIGGER tell AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION tell()
    """)
    with db.transaction(force_rollback=True):
        db.execute("INSERT INTO orders VALUES (1, 'a')")
    with db.transaction():
        db.execute("INSERT INTO orders VALUES (2, 'b'), (3, 'b'), (4, 'B')")
        assert (stored(app), heard()) == (0, [])
    assert heard() == ["mail"]

    app.run(burst=True)

    assert sorted(echo.ran, key=str) == [{"id": 2, "email": "b"}, {"id": 4, "email": "B"}]
    first = app.monitor.jobs()[-1]
    assert first.tags == ("b", "B")
    assert timeline(app, first.id) == ["pending", "leased", "succeeded"]


def test_each_option_is_stored_as_python_stores_it(app, db, clock):
    twin = App(app.store, clock=clock)
    parent = add_job(db, "parent")

    def rows(job_id, name):
        """With the name and the id blanked."""
        found = db.execute(
            "SELECT to_jsonb(j), to_jsonb(l), ARRAY(SELECT to_jsonb(k) FROM backwave.keys k "
            "WHERE k.name = j.name) FROM backwave.jobs j JOIN backwave.live l USING (id) "
            "WHERE id = %s",
            [job_id],
        ).fetchone()
        blanks = dict.fromkeys(["id", "name", "job_ids"])
        assert found[0]["name"] == name
        return [row | blanks for row in (*found[:2], *found[2])]

    for option, (given, _) in SAMPLES.items():
        options = {name: parent if value is PARENT else value for name, value in given.items()}
        in_sql = add_job(db, f"sql {option}", '{"a": 1}', **options)
        clock.now = app.monitor.job(in_sql).enqueued_at
        in_python = twin.job_named(option).using(**options).enqueue(a=1).job_id
        assert rows(in_sql, f"sql {option}") == rows(in_python, option)


def test_a_held_key_gives_the_holders_id(app, db, pg_dsn):
    echo = echo_job(app)
    for key in ("idempotency_key", "unique_key", "debounce_key"):
        holder = echo.using(**{key: "k"}).enqueue("first").job_id
        assert add_job(db, "echo", f'["{key}"]', **{key: "k"}) == holder
    with psycopg.connect(pg_dsn) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        add_job(db, "echo", '["newer"]', unique_key="newer")
        assert add_job(old, "echo", unique_key="newer") is None
    app.run(burst=True)
    assert sorted(echo.ran) == ["debounce_key", "first", "first", "newer"]


def test_any_json_arrives_as_it_was_written(app, db):
    echo = echo_job(app)
    values = ["a\nb\tc  d", 'q" \\', '\\" \\\\', "\0\1\2", "é😀", "\\ud800", "[{" * 99, 1e308, -0.5]
    values += [2**70, None, [], {"*": [1, {"k k": " "}]}, json.loads("[" * 63 + "]" * 63)]
    expected = {}
    for value in values:
        for ascii_only in (True, False):
            text = json.dumps({"value": value}, indent="\t", ensure_ascii=ascii_only)
            expected[add_job(db, "echo", f"\r\n {text}\n\t")] = value
    for payload, value in {"'7'": 7, "'[[7]]'::json": [7], "to_jsonb('x'::text)": "x"}.items():
        expected[db.execute(f"SELECT backwave.add_job('echo', {payload})").fetchone()[0]] = value
    expected[db.execute("SELECT backwave.add_job('echo')").fetchone()[0]] = None

    @app.job("exact")
    def exact(price: Decimal) -> str:
        return str(price)

    expected[add_job(db, "exact", '{"price": 0.10}')] = "0.10"
    app.run(burst=True)
    assert {job.id: job.output for job in app.monitor.jobs(state="succeeded")} == expected
    assert len(echo.ran) == len(expected) - 1


def test_what_cannot_be_stored_raises_and_stores_nothing(app, db):
    app.admin.set_budget("tokens", 10, per=60)
    later = datetime(2031, 1, 1, tzinfo=UTC)
    invalid, too_much = errors.InvalidParameterValue, errors.ProgramLimitExceeded
    for error, message, arguments in [
        (errors.InvalidTextRepresentation, "json", {"payload": "{'a': 1}"}),
        (errors.InvalidTextRepresentation, "json", {"payload": "{}\n{}"}),
        (errors.InvalidTextRepresentation, "json", {"payload": ""}),
        (invalid, "to_json", {"payload": 7}),
        (invalid, "surrogate", {"payload": '["\\ud800"]'}),
        (invalid, "too large for a float", {"payload": "[1e999]"}),
        (invalid, "64 deep", {"payload": "[" * 64 + "]" * 64}),
        (too_much, "over 65536 bytes", {"payload": json.dumps({"a": "é" * 40_000})}),
        (invalid, "wire name must not be empty", {"name": None}),
        (too_much, "max_wire_name_length", {"name": "n" * 129}),
        (invalid, "queue's name", {"queue": ""}),
        (invalid, "unique_key is 1026 bytes", {"unique_key": "é" * 513}),
        (invalid, "A tag", {"tags": ["a", None]}),
        (invalid, "64 tags", {"tags": [*map(str, range(65))]}),
        (invalid, "priority", {"priority": 101}),
        (invalid, "delay must be", {"delay": -1}),
        (invalid, "due_at must be", {"due_at": "infinity"}),
        (invalid, "not both", {"delay": 1, "due_at": later}),
        (invalid, "expire before", {"expires_in": 5, "delay": 5}),
        (invalid, "unique_until", {"unique_key": "u", "unique_until": "never"}),
        (invalid, "cannot go with", {"debounce_key": "d", "unique_key": "u"}),
        (invalid, "give a `debounce_key`", {"max_delay": 5}),
        (invalid, "cost must be", {"cost": {"tokens": 1.5}}),
        (invalid, "context must be", {"context": [1]}),
        (too_much, "whole budget", {"cost": {"tokens": 11}}),
        (too_much, "max_parents", {"after": [*range(1, 1_002)]}),
        (errors.ForeignKeyViolation, "parent", {"after": [-1], "unique_key": "u"}),
        (errors.ForeignKeyViolation, "parent", {"after": "{NULL}"}),
    ]:
        with pytest.raises(error, match=message):
            add_job(db, **{"name": "job"} | arguments)
    assert stored(app) == 0


def test_the_worker_gives_its_retries_and_timeout_and_names_a_misfit(app, db):
    @app.job("typed", retry=Retry(max_attempts=2, backoff=lambda _: 0), timeout=0.5)
    async def typed(order_id: int) -> None:
        assert current_job().context == {"tenant": 3}
        await asyncio.Event().wait()

    slow = add_job(db, "typed", '{"order_id": 7}', context={"tenant": 3})
    misfit = add_job(db, "typed", '{"order_id": "seven"}')
    app.run(burst=True)
    assert standing(app, slow) == standing(app, misfit) == ("dead_lettered", 2, 2)
    assert timeline(app, slow)[-1] == "dead_lettered:timeout"
    assert "$.order_id" in last_detail(app, misfit)


def test_the_bounds_history_and_hints_are_those_of_the_last_worker(app, db, pg_dsn, heard):
    options = {"bounds": Bounds(max_payload_bytes=20), "history": HistoryPolicy.OFF, "hints": False}
    large = json.dumps({"value": "x" * 20})
    with PostgresStore(pg_dsn, **options) as store:
        echo_job(strict := App(store))
        strict.run(burst=True)
    with pytest.raises(errors.ProgramLimitExceeded, match="over 20 bytes"):
        add_job(db, "echo", large)
    assert (timeline(app, add_job(db, "echo")), heard()) == ([], [])

    echo_job(app)
    app.run(burst=True)
    heard()
    assert (timeline(app, add_job(db, "echo", large)), heard()) == (["pending"], ["default"])


def test_the_defaults_before_any_worker_are_a_stores_defaults(app, db):
    echo_job(app)
    app.run(burst=True)
    assert db.execute("SELECT * FROM backwave.store_options").fetchall() == []


def test_the_clock_is_the_servers_at_the_call(app, db):
    with db.transaction():
        [(before,)] = db.execute("SELECT clock_timestamp()")
        job_id = add_job(db, "job", delay=5)
        [(after,)] = db.execute("SELECT clock_timestamp()")
    job = app.monitor.job(job_id)
    assert before < job.enqueued_at < after
    assert job.due_at - job.enqueued_at == timedelta(seconds=5)


def test_a_signal_wakes_its_job_with_the_commit(app, db):
    @app.job("review")
    def review() -> dict[str, bool]:
        return current_job().receive("verdict", dict[str, bool])

    job_id = add_job(db, "review")
    with working(app):
        wait_until(lambda: not app.monitor.job(job_id).has_due_time)
        with db.transaction(force_rollback=True):
            assert send_signal(db, job_id, "verdict", '{"ok": false}') == "ok"
        with db.transaction():
            assert send_signal(db, job_id, "verdict", '{\n  "ok": true\n}') == "ok"
            assert send_signal(db, job_id, "verdict", "1") == "duplicate"
        assert app.wait(job_id, timeout=60).output == {"ok": True}
    assert send_signal(db, job_id, "late") == "finished"


def test_a_signal_that_cannot_be_stored_raises(app, db, pg_dsn):
    with PostgresStore(pg_dsn, bounds=Bounds(max_signals_per_job=1)) as store:
        echo_job(strict := App(store))
        strict.run(burst=True)
    job_id = add_job(db, "echo")
    assert send_signal(db, job_id, "one") == "ok"
    for error, values in [
        (errors.ProgramLimitExceeded, (job_id, "two")),
        (errors.ForeignKeyViolation, (job_id + 1, "one")),
        (errors.ForeignKeyViolation, (None, "one")),
        (errors.InvalidParameterValue, (job_id, "")),
        (errors.InvalidTextRepresentation, (job_id, "one", "yes")),
    ]:
        with pytest.raises(error):
            send_signal(db, *values)


def test_the_documented_grant_is_enough_and_gives_nothing_else(app, db, pg_dsn):
    role = f"role_{uuid.uuid4().hex}"
    page = (ROOT / "docs" / "other-languages.md").read_text(encoding="utf-8")
    usage, *grants = re.findall(r"^GRANT .*;", page.replace("storefront", role), re.MULTILINE)
    db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; {usage}")
    try:
        with psycopg.connect(url_with(pg_dsn, user=role, password="secret"), autocommit=True) as it:
            with pytest.raises(errors.InsufficientPrivilege, match="add_job"):
                add_job(it, "job")
            with pytest.raises(errors.InsufficientPrivilege, match="send_signal"):
                send_signal(it, 1, "go")
            db.execute("".join(grants))
            parent = add_job(it, "job", unique_key="u", tags=["t"], order_key="o")
            assert send_signal(it, add_job(it, "job", after=parent), "go") == "ok"
            with pytest.raises(errors.InsufficientPrivilege, match="jobs"):
                it.execute("SELECT FROM backwave.jobs")
    finally:
        db.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert stored(app) == 2


def test_each_schema_has_its_own(app, db, pg_dsn):
    migrate(pg_dsn, schema="Billing")
    db.execute("""SELECT "Billing".add_job('job')""")
    with PostgresStore(pg_dsn, schema="Billing") as store:
        assert (stored(App(store)), stored(app)) == (1, 0)
