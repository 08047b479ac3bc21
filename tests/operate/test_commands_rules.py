"""The commands for priorities, fairness, key rates, budgets, debounce and expiry."""

import functools
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_an_enqueue_takes_each_rule_and_the_listings_show_it(shop, cli):
    assert "priority" not in cli("jobs", "show", "shop:app", shop.add()).out
    assert cli("jobs", "list", "shop:app").rows[0] == [
        "id",
        "name",
        "queue",
        "state",
        "attempt",
        "due",
    ]
    options = ["--priority", -7, "--cost", "tokens=1200", "--cost", "a=b=1", "--limit-key", "k"]
    options += ["--expires-at", "2100-01-01T01:00:00+01:00", "--json"]
    job = shop.monitor.job(cli("enqueue", "shop:app", "charge", *options).json["job_id"])
    assert (job.priority, job.cost, job.limit_key) == (-7, {"tokens": 1200, "a=b": 1}, "k")
    assert job.expires_at == datetime(2100, 1, 1, tzinfo=UTC)
    for command in (["list", "shop:app"], ["show", "shop:app", job.id]):
        out = cli("jobs", *command).out
        assert " -7" in out and "a=b=1, tokens=1200" in out and "2100-01-01 00:00:00Z" in out
    assert cli("jobs", "list", "shop:app", "--json").json[0]["cost"] == job.cost

    assert (
        f"Job {job.id} has priority -100." in cli("jobs", "priority", "shop:app", job.id, -100).out
    )
    assert "from -100 to 100" in cli("jobs", "priority", "shop:app", job.id, 101, status=1).err
    shop.admin.cancel(job.id)
    assert "only a waiting job" in cli("jobs", "priority", "shop:app", job.id, 1, status=1).err
    assert shop.monitor.job(job.id).priority == -100


@on_sqlite
def test_a_debounced_enqueue_replaces_the_arguments(shop, cli):
    options = ("--debounce-key", "k", "--delay", 5, "--max-delay", 6, "--expires-in", 60)
    for to in ('["ada"]', '["bob"]'):
        cli("enqueue", "shop:app", "send-email", to, *options)
        shop.clock.advance(seconds=4)
    [job] = shop.monitor.jobs()
    assert (job.arguments, (job.due_at - job.enqueued_at).seconds) == ({"to": "bob"}, 6)
    assert (job.expires_at - job.enqueued_at).seconds == 64


@on_sqlite
def test_bad_input_says_why_and_changes_nothing(shop, cli):
    shop.admin.set_budget("tokens", 10, per=60)
    before = shop.monitor.budgets()
    enqueue = "enqueue shop:app charge"
    for line, status, message in [
        (f"{enqueue} --priority 101", 1, "from -100 to 100"),
        (f"{enqueue} --cost tokens", 2, "write BUDGET=N"),
        (f"{enqueue} --cost tokens=-1", 2, "write BUDGET=N"),
        (f"{enqueue} --cost a=1 --cost a=2", 2, "only once"),
        (f"{enqueue} --cost tokens=11", 1, "more than a whole budget"),
        (f"{enqueue} --expires-at 2100-01-01T00:00:00", 2, "with its zone"),
        (f"{enqueue} --expires-at 2100-01-01T00:00:00Z --expires-in 5", 1, "not both"),
        (f"{enqueue} --debounce-key k --unique-key k", 1, "cannot go with"),
        ("budgets set shop:app tokens 0", 2, "from 1 to 1,000,000,000,000"),
        ("budgets set shop:app tokens 5 --per 0", 1, "--per"),
        ("budgets set shop:app tokens none --per 5", 2, "has no period"),
        ("budgets set shop:app token 5", 1, "did you mean 'tokens'? If not, add --new."),
        ("budgets set shop:app other none", 1, "no budget 'other' to lift"),
        ("queues limit shop:app emails 5 --key-rate many", 2, "--key-rate"),
        ("queues fair shop:app email", 1, "did you mean 'emails'?"),
    ]:
        assert message in cli(*line.split(), status=status).err, line
    assert (shop.monitor.jobs(), shop.monitor.queues(), shop.monitor.budgets()) == ([], [], before)


@on_sqlite
def test_an_array_fills_the_parameters_that_a_decorated_handler_is_called_with(shop, cli):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function("session", *args, **kwargs)

        return wrapper

    def with_tenant(function):
        @functools.wraps(function)
        def wrapper(tenant: int, amount: Decimal):
            return tenant, function(amount)

        return wrapper

    @shop.app.job("supplied")
    @with_session
    def supplied(session, amount: Decimal, at: datetime | None = None): ...

    @shop.app.job("added")
    @with_tenant
    def added(amount: Decimal): ...

    for job, array, values in [(supplied, "[0.10]", ()), (added, "[7, 0.10]", (7,))]:
        cli("enqueue", "shop:app", job.name, array)
        job.enqueue(*values, Decimal("0.10"))
        direct, typed = shop.backend.reader.jobs(each.id for each in shop.monitor.jobs(limit=2))
        assert typed.payload == direct.payload
    refusal = cli("enqueue", "shop:app", "added", "[1, 2, 3]", status=1).err
    assert "does not fit job 'added'(tenant, amount): too many" in refusal


def test_fairness_and_key_rates_are_set_and_lifted(shop, cli):
    cli("queues", "limit", "shop:app", "emails", "--key-rate", 3, "--per", 60)
    assert (
        cli("queues", "fair", "shop:app", "emails").out
        == "Queue 'emails': key rate 3 per 60 s, fair.\n"
    )
    [queue] = cli("queues", "list", "shop:app", "--json").json
    assert [queue[x] for x in ("key_rate", "key_rate_per", "fair", "rate")] == [3, 60, True, None]
    cli("queues", "limit", "shop:app", "emails", "--key-rate", "none")
    assert "no limits" in cli("queues", "fair", "shop:app", "emails", "--off").out


def test_budgets_are_set_listed_and_lifted(shop, cli):
    assert "Budgets" not in cli("status", "shop:app").out
    assert "90,000 per 60 s" in cli("budgets", "set", "shop:app", "tokens", 90_000, "--per", 60).out
    shop.add(cost={"tokens": 1_200})
    shop.claim()
    row = ["tokens", "90000", "60", "s", "1200"]
    assert row in cli("budgets", "list", "shop:app").rows and row in cli("status", "shop:app").rows
    assert cli("status", "shop:app", "--json").json["budgets"][0]["spent"] == 1_200

    cli("budgets", "set", "shop:app", "tokens", 10**12)
    assert [(x.amount, x.per) for x in shop.monitor.budgets()] == [(10**12, timedelta(minutes=1))]
    cli("budgets", "set", "shop:app", "tokens", "none")
    assert cli("budgets", "list", "shop:app", "--json").json == []


def test_an_override_is_shown_until_the_declared_value_is_back(shop, cli):
    shop.app.queue("emails", limit=4, key_rate=3, per=60, fair=True)
    shop.app.budget("tokens", 100, per=60)
    shop.app.run(burst=True)
    assert "overrides" not in cli("status", "shop:app").out

    said = cli("queues", "limit", "shop:app", "emails", 4, "--key", 1, "--key-rate", 3).out
    assert "That overrides the code's key rate 3 per 60 s, until" in said
    shop.admin.set_fair("emails", False)
    assert "overrides" in cli("budgets", "set", "shop:app", "tokens", "none").out
    assert "key rate 3 per 60 s, fair\n" in cli("queues", "list", "shop:app").out
    [budget] = cli("budgets", "list", "shop:app", "--json").json
    assert budget["amount"] is None
    assert budget["overrides"] == [{"setting": "amount", "declared": 100, "declared_per": 60}]
    assert "amount 100 per 60 s" in cli("budgets", "list", "shop:app").out
    assert (
        cli("budgets", "set", "shop:app", "tokens", 100).out == "Budget 'tokens': 100 per 60 s.\n"
    )
