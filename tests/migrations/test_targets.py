"""A target means the same for ever, and a migration that cannot be right changes nothing."""

import re
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

from backwave import ConfigurationError, SchemaError, postgres, sqlite
from backwave.cli import main
from backwave.postgres.migrator import script
from backwave.sqlite import migrator as sqlite_migrator
from backwave.store import migrations


class Database:
    def __init__(self, url):
        self.url, self.place = url, url.removeprefix("sqlite:///")
        self.on_sqlite = self.place != url
        self.api = sqlite if self.on_sqlite else postgres
        self.prefix = "backwave_" if self.on_sqlite else "backwave."

    def connect(self):
        return closing((sqlite3 if self.on_sqlite else psycopg).connect(self.place))

    def run(self, text):
        with self.connect() as connection:
            (connection.executescript if self.on_sqlite else connection.execute)(text)
            connection.commit()

    def versions(self):
        with self.connect() as connection:
            found = connection.execute(
                f"SELECT version FROM {self.prefix}schema_version ORDER BY 1"
            )
            return [version for (version,) in found]


@pytest.fixture
def database(database_url):
    return Database(database_url)


def test_a_target_stops_there_and_never_goes_back(database, capsys):
    assert main(["migrate", database.url, "--to", "1"]) == 0
    database.api.migrate(database.place, target=1)
    assert database.versions() == [1]
    with pytest.raises(SchemaError, match="is at version 1"):
        database.api.verify_schema(database.place)

    assert main(["migrate", database.url, "--to", "2"]) == 0
    assert "to go)" in capsys.readouterr().out
    with database.connect() as connection:
        for given in (database.place, connection):
            with pytest.raises(SchemaError, match="at version 2 already.*nothing was changed"):
                database.api.migrate(given, target=1)
    assert database.versions() == [1, 2]


@pytest.mark.parametrize("target", [0, -1, 99, "2", 2.0, True])
def test_an_unknown_target_is_refused_before_anything_is_opened(target, tmp_path):
    uses = {
        sqlite.migrate: [tmp_path / "new.db"],
        postgres.migrate: ["postgresql://127.0.0.1:1/nowhere"],
        sqlite.migration_sql: [],
        postgres.migration_sql: [],
    }
    for use, arguments in uses.items():
        with pytest.raises(ConfigurationError, match="no schema version.*knows versions 1 to 2"):
            use(*arguments, target=target)
    assert [*tmp_path.iterdir()] == []


@pytest.mark.unmigrated
def test_scripts_upgrade_and_may_be_run_again_in_any_order(database, make_store):
    first, newest = database.api.migration_sql(target=1), database.api.migration_sql()
    database.run(first)
    assert database.versions() == [1]
    for text in (newest, newest, first):
        database.run(text)
    assert database.versions() == [1, 2]
    database.api.migrate(database.place)


def test_a_script_holds_nothing_that_a_driver_takes_for_a_placeholder():
    for text in (postgres.migration_sql(), sqlite.migration_sql()):
        assert re.findall(r"%|(?<![:\w]):[\w$]+", text) == []


def test_an_upgrade_inside_a_transaction_is_undone_with_it(database):
    database.api.migrate(database.place, target=1)
    with database.connect() as connection:
        for end, versions in ((connection.rollback, [1]), (connection.commit, [1, 2])):
            connection.execute(f"UPDATE {database.prefix}queues SET paused = paused")
            database.api.migrate(connection)
            database.api.verify_schema(connection)
            end()
            assert database.versions() == versions


def test_a_step_that_differs_from_the_one_that_ran_is_refused(database, monkeypatch):
    database.api.migrate(database.place)
    reader = sqlite_migrator if database.on_sqlite else script
    known = reader.read_migrations()
    *others, last = known.steps
    edits = (
        [last._replace(sql=f"{last.sql}\n-- more")],
        [],
        [last, last._replace(name="99_new.sql")],
    )
    for edit in edits:
        edited = known._replace(steps=[*others, *edit])
        monkeypatch.setattr(reader, "read_migrations", lambda edited=edited: edited)
        with pytest.raises(SchemaError, match=r"Migration 2/\S+ is not the one"):
            database.api.migrate(database.place)
        if edit == edits[0] and not database.on_sqlite:
            with pytest.raises(psycopg.Error, match=f"Migration {last} is not the one"):
                database.run(postgres.migration_sql())


@pytest.mark.parametrize("store", [postgres, sqlite])
def test_a_released_file_may_not_be_edited_added_or_removed(store, tmp_path):
    folder = shutil.copytree(f"{store.__path__[0]}/sql/migrations", tmp_path / "copy")
    tables = folder / "1/01_tables.sql"
    original = tables.read_bytes()
    tables.write_bytes(original.replace(b"\n", b"\r\n"))  # As git may check it out on Windows.
    assert migrations.read(folder).newest == migrations.SCHEMA_VERSION
    for edit in (lambda: tables.write_bytes(original + b" "), tables.unlink):
        edit()
        with pytest.raises(SchemaError, match="1/01_tables.sql has been edited since its release"):
            migrations.read(folder)
    tables.write_bytes(original)
    (folder / "1/99_more.sql").write_text("SELECT 1;")
    with pytest.raises(SchemaError, match="1/99_more.sql has been edited"):
        migrations.read(folder)


def test_each_function_of_the_schema_has_one_file_named_for_it(pg_dsn):
    postgres.migrate(pg_dsn)
    with psycopg.connect(pg_dsn) as connection:
        installed = connection.execute(
            "SELECT proname FROM pg_proc WHERE pronamespace = 'backwave'::regnamespace"
        )
        names = sorted(name for (name,) in installed)
    files = migrations.sql_files(script._SQL / "functions")
    defined = [
        re.findall(r"CREATE OR REPLACE FUNCTION backwave\.(\w+)", f.read_text()) for f in files
    ]
    assert defined == [[file.name.removesuffix(".sql")] for file in files]
    assert sorted(name for [name] in defined) == names
