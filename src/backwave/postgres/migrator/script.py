"""Migration steps as one DO statement, which takes the migrators' lock and skips what is done."""

import functools
import re
import zlib
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby
from textwrap import indent

from backwave.postgres.names import qualify
from backwave.store import migrations
from backwave.store.migrations import FIRST_RECORDED, Kind, Migrations, Step
from backwave.store.sql_sections import sections

LOCK_TIMEOUT = 0.25
"""Seconds. The longest that enqueues and workers queue up behind one request for a lock."""
LOCK_PAUSE = 0.25
PATIENCE = 120.0
"""Seconds for which a step waits for other transactions to end."""

_SQL = files("backwave.postgres") / "sql"
_FUNCTIONS = "-- include: functions\n"
_ALTERED = re.compile(r"^ALTER TABLE (backwave\.\w+)", re.MULTILINE)
_INDEX = re.compile(r"^(CREATE|DROP) INDEX IF (?:NOT )?EXISTS (?:backwave\.)?(\w+)", re.MULTILINE)
_INDEXED = re.compile(r"\bON (backwave\.\w+)")
_PLACEHOLDER = re.compile(r"%|(?<![:\w]):(?=[\w$])|:(?=%)")  # What replaces a % starts like a name.


@functools.cache
def read_migrations() -> Migrations:
    return migrations.read(_SQL / "migrations", _with_functions)


def _with_functions(step: str) -> str:
    """The newest version installs today's functions. Its release freezes them into its step."""
    if _FUNCTIONS not in step:
        return step
    sources = migrations.sql_files(_SQL / "functions")
    text = "\n".join(source.read_text(encoding="utf-8") for source in sources)
    for name, fragment in reversed(sections(_SQL / "fragments.sql").items()):
        text = text.replace(f"{{{name}}}", fragment)
    return step.replace(_FUNCTIONS, text)


def template(file: str, /, **values: object) -> str:
    return (_SQL / "migrator" / f"{file}.sql").read_text(encoding="utf-8").format(**values)


def index_of(step: Step) -> tuple[str, str | None]:
    """The index that an index step is about, and its table if the step creates it."""
    [(verb, index)] = _INDEX.findall(step.sql)
    return index, _INDEXED.findall(step.sql)[0] if verb == "CREATE" else None


def whole(schema: str, known: Migrations) -> str:
    """Every step in one transaction, which asks for its locks again and again."""
    versions = [_version(known, [*steps]) for _, steps in groupby(known.steps, lambda s: s.version)]
    return around(schema, known, "".join(versions), round(PATIENCE / (LOCK_TIMEOUT + LOCK_PAUSE)))


def one_step(schema: str, known: Migrations, step: Step, work: str, done: bool = True) -> str:
    """`work` towards one step, with one try for its locks."""
    body = _locks([step]) + _recorded(step, work, done)
    if done and known.ends_version(step):
        body += _new_version(known, step.version)
    return around(schema, known, _block(f"v_found < {step.version}", _steps_table() + body), 1)


def around(schema: str, known: Migrations, steps: str, tries: int) -> str:
    recorded = (step for step in known.steps if step.version >= FIRST_RECORDED)
    text = template(
        "script",
        schema=schema,
        lock=zlib.crc32(b"backwave") << 31 | zlib.crc32(schema.encode()) >> 1,
        target=known.newest,
        checksums=", ".join(f"'{step.checksum}'" for step in recorded),
        edited=migrations.EDITED.format("$"),
        tries=max(1, tries),
        lock_timeout=f"{LOCK_TIMEOUT * 1000:.0f}ms",
        pause=LOCK_PAUSE,
        steps=steps,
        inherit_rights=indent(template("inherit_rights", schema=schema), " " * 8),
    )
    return qualify(text, schema)


def execute(sql: str) -> str:
    """The text holds no `%` or `:name`, which drivers and SQLAlchemy take for placeholders."""
    safe = _PLACEHOLDER.sub(lambda found: f"$step$ || chr({ord(found[0])}) || $step$", sql)
    return f"EXECUTE $step$\n{safe}$step$;\n"


def _version(known: Migrations, steps: Sequence[Step]) -> str:
    version = steps[0].version
    if version < FIRST_RECORDED:
        body = "".join(execute(step.sql) for step in steps)
    else:
        body = _steps_table() + _locks(steps)
        body += "".join(_recorded(step, work_of(step), done=True) for step in steps)
    return _block(f"v_found < {version}", body + _new_version(known, version))


def work_of(step: Step) -> str:
    """The whole of a step, inside a transaction."""
    if step.kind is not Kind.INDEX:
        return execute(step.between())
    index = f"backwave.{index_of(step)[0]}"
    half_built = (
        "EXISTS (SELECT FROM pg_catalog.pg_index "
        f"WHERE indexrelid = to_regclass('{index}') AND NOT indisvalid)"
    )
    return _block(half_built, f"DROP INDEX {index};\n") + execute(step.sql)


def _locks(steps: Sequence[Step]) -> str:
    """All are taken before any work is done, so that a try that fails has wasted none."""
    tables = ", ".join(dict.fromkeys(t for step in steps for t in _ALTERED.findall(step.sql)))
    if not tables:
        return ""
    # The first lock stops no enqueue. Only a wait past deadlock_timeout makes autovacuum give way.
    return (
        "PERFORM set_config('lock_timeout', '3s', true);\n"
        f"LOCK TABLE {tables} IN SHARE UPDATE EXCLUSIVE MODE;\n"
        f"PERFORM set_config('lock_timeout', '{LOCK_TIMEOUT * 1000:.0f}ms', true);\n"
        f"LOCK TABLE {tables} IN ACCESS EXCLUSIVE MODE;\n"
    )


def _steps_table() -> str:
    return _block("to_regclass('backwave.migration_steps') IS NULL", template("steps_table"))


def row_of(step: Step) -> str:
    return f"version = {step.version} AND name = '{step.name}'"


def _recorded(step: Step, work: str, done: bool) -> str:
    return _block(
        f"NOT EXISTS (SELECT FROM backwave.migration_steps WHERE {row_of(step)} AND done)",
        f"INSERT INTO backwave.migration_steps VALUES ({step.version}, '{step.name}', "
        f"'{step.checksum}')\nON CONFLICT DO NOTHING;\n{work}"
        + f"UPDATE backwave.migration_steps SET done = true WHERE {row_of(step)};\n"
        * done,
    )


def _new_version(known: Migrations, version: int) -> str:
    return (
        f"INSERT INTO backwave.schema_version VALUES ({version}, {known.serves_from[version]});\n"
    )


def _block(condition: str, body: str) -> str:
    return f"IF {condition} THEN\n{body}END IF;\n"
