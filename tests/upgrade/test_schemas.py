"""A schema is the same whichever way it came about, and the release's tools leave it alone."""

import uuid
from contextlib import closing

import pytest

from backwave import App, postgres, sqlite
from support import release
from support.postgres import scratch_database, url_with
from tests.upgrade.catalogue import describe, query, run_script

GRANTS = """
    GRANT USAGE ON SCHEMA backwave TO {role};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA backwave TO {role};
    GRANT USAGE ON ALL SEQUENCES IN SCHEMA backwave TO {role};
"""
EXECUTE_GRANTS = """
    REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA backwave FROM PUBLIC;
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA backwave TO {role};
"""


def migrate(url, **options):
    if url.startswith("sqlite"):
        sqlite.migrate(url.removeprefix("sqlite:///"), **options)
    else:
        postgres.migrate(url, **options)


@pytest.fixture
def other_url(on_postgres, request, tmp_path):
    """A second empty database, on the same store."""
    if on_postgres:
        with scratch_database(request.getfixturevalue("pg_server")) as url:
            yield url
    else:
        yield f"sqlite:///{tmp_path / 'other.db'}"


def test_the_release_s_version_as_a_target_gives_what_the_release_installs(
    old, database_url, other_url
):
    migrate(other_url, target=release.SCHEMA_VERSION)

    assert describe(other_url) == describe(database_url)


def test_an_upgraded_schema_equals_a_fresh_one(old, database_url, other_url):
    migrate(other_url)
    assert describe(database_url) != describe(other_url)

    migrate(database_url)

    assert describe(database_url) == describe(other_url)


def test_the_release_s_migrations_change_nothing_on_today_s_schema(upgraded, old, database_url):
    before = describe(database_url)

    old("cli('migrate', url), cli('migrate', url, '--check')")
    old("with subject.open_store(url, auto_migrate=True) as other: App(other).monitor.counts()")
    run_script(database_url, old("cli('migrate', url, '--sql')"))

    assert describe(database_url) == before


@pytest.fixture
def roles(pg_server):
    """One that owns the schema, and one that works."""
    names = [f"{kind}_{uuid.uuid4().hex}" for kind in ("owner", "worker")]
    run_script(pg_server, "".join(f"CREATE ROLE {x} LOGIN PASSWORD 'secret';" for x in names))
    yield names
    run_script(pg_server, f"DROP ROLE {', '.join(names)}")


@pytest.mark.parametrize(
    ("grants", "by_superuser"),
    [(GRANTS, False), (GRANTS + EXECUTE_GRANTS, True)],
    ids=["tables", "functions"],
)
def test_an_upgrade_gives_what_is_new_the_owner_and_grants_of_the_rest(
    released, roles, pg_server, grants, by_superuser
):
    owner, worker = roles
    with scratch_database(pg_server) as fresh, scratch_database(pg_server) as upgraded:
        as_owner = {url: url_with(url, user=owner, password="secret") for url in (fresh, upgraded)}
        for url in as_owner:
            [(name,)] = query(url, "SELECT current_database()")
            run_script(url, f"GRANT CREATE ON DATABASE {name} TO {owner}")
        migrate(as_owner[fresh])
        released("import backwave.postgres; backwave.postgres.migrate(url)", url=as_owner[upgraded])
        for url in as_owner.values():
            run_script(url, grants.format(role=worker))

        migrate(upgraded if by_superuser else as_owner[upgraded])

        assert describe(upgraded) == describe(fresh)
        with closing(App(url_with(upgraded, user=worker, password="secret"))) as app:
            job = app.job("job")(do_nothing).using(priority=1, order_key="k").enqueue()
            app.run(burst=True)
            assert app.monitor.job(job).state == "succeeded"


def do_nothing() -> None:
    pass
