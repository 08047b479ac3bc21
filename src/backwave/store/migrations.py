"""Reading a store's migrations, and choosing the steps that lead from one version to another.

`sql/migrations/N/` holds the steps of version N, one a file, in the order of their names.
`sql/migrations/released.sha256` pins the files of every released version.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from importlib.resources.abc import Traversable
from typing import NamedTuple, TypeAlias

from backwave.core.errors import ConfigurationError, SchemaError

SCHEMA_VERSION = 2
"""The version of the schema that this release works on."""

SERVES_FROM = {1: 1, 2: 1}
"""For each version, the oldest whose code still works on it during a rolling deploy."""

FIRST_RECORDED = 2
"""The table `migration_steps` came with this version, so it lists no step of an earlier one."""

BACKFILL_BATCH = 5_000
LAST_ID = 2**63 - 1

Progress: TypeAlias = Callable[[str], object]
log_progress: Progress = logging.getLogger("backwave").info


class Kind(Enum):
    """How a step runs on a database that is in use. The value ends the name of its file."""

    INDEX = ".index.sql"
    """One CREATE INDEX IF NOT EXISTS or DROP INDEX IF EXISTS. PostgreSQL runs it concurrently."""
    BACKFILL = ".backfill.sql"
    """One statement on the job ids from `{first}` to `{last}`. Running it twice must do no harm."""
    TRANSACTION = ".sql"


class Step(NamedTuple):
    version: int
    name: str
    sql: str

    @property
    def kind(self) -> Kind:
        return next(kind for kind in Kind if self.name.endswith(kind.value))

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.sql.encode()).hexdigest()

    def between(self, first: int = 0, last: int = LAST_ID) -> str:
        """Return the step's SQL. For a backfill, it covers these job ids."""
        if self.kind is not Kind.BACKFILL:
            return self.sql
        return self.sql.replace("{first}", str(first)).replace("{last}", str(last))

    def __str__(self) -> str:
        return f"{self.version}/{self.name}"


class Version(NamedTuple):
    """A schema's version, and the oldest that it serves. Zeros if there is no schema."""

    number: int = 0
    serves_from: int = 0


class Recorded(NamedTuple):
    """A row of `migration_steps`."""

    version: int
    name: str
    checksum: str
    done: bool
    next_id: int
    """Where a backfill goes on."""


class Migrations(NamedTuple):
    steps: Sequence[Step]
    serves_from: dict[int, int]

    def until(self, target: int | None) -> "Migrations":
        """Those that lead to `target`. None is the newest version."""
        if target is None:
            return self
        if type(target) is not int or target not in self.serves_from:
            raise ConfigurationError(
                f"There is no schema version {target!r:.40}: "
                f"this release knows versions 1 to {self.newest}."
            )
        return self._replace(steps=[step for step in self.steps if step.version <= target])

    @property
    def newest(self) -> int:
        return self.steps[-1].version

    def ends_version(self, step: Step) -> bool:
        return step == [each for each in self.steps if each.version == step.version][-1]

    def pending(self, found: int, recorded: Iterable[Recorded]) -> list[Step]:
        """The steps that a database lacks. Raises `SchemaError` if it ran others than ours."""
        ours = {(step.version, step.name): step.checksum for step in self.steps}
        rows = {(row.version, row.name): row for row in recorded if row.version <= self.newest}
        # A framework's flush may have emptied the table, so a version with no rows is trusted.
        finished = {version for version, _ in rows if version <= found}
        for key in sorted(rows.keys() | {key for key in ours if key[0] in finished}):
            if key not in rows or rows[key].checksum != ours.get(key):
                raise SchemaError(EDITED.format("{}/{}".format(*key)))
        done = {key for key, row in rows.items() if row.done}
        return [s for s in self.steps if s.version > found and (s.version, s.name) not in done]


EDITED = (
    "Migration {} is not the one that this database ran, so nothing was changed. "
    "Migrate with the backwave that last migrated it, or with a later release, unedited."
)


def read(folder: Traversable, expand: Callable[[str], str] = str) -> Migrations:
    """Raises `SchemaError` if the files of a released version are not as they were released."""
    steps = [
        Step(version, file.name, expand(file.read_text(encoding="utf-8")))
        for version in SERVES_FROM
        for file in sql_files(folder / str(version))
    ]
    lines = (folder / "released.sha256").read_text(encoding="utf-8").splitlines()
    pinned = {(path, checksum) for checksum, path in map(str.split, lines)}
    released = {int(path.partition("/")[0]) for path, _ in pinned}
    present = {(str(step), step.checksum) for step in steps if step.version in released}
    for path, _ in sorted(pinned ^ present):
        raise SchemaError(
            f"Migration {path} has been edited since its release, so nothing was changed. "
            "Reinstall backwave, and make the change in a new version."
        )
    return Migrations(steps, SERVES_FROM)


def sql_files(folder: Traversable) -> list[Traversable]:
    files = (file for file in folder.iterdir() if file.name.endswith(".sql"))
    return sorted(files, key=lambda file: file.name)


def check_not_past(found: int, target: int | None) -> None:
    if target is not None and found > target:
        raise SchemaError(
            f"The backwave schema is at version {found} already, and no migration goes back to "
            f"version {target}, so nothing was changed. Name version {found} or a later one."
        )


def offline_sink(connection: object) -> Callable[[str], object] | None:
    """Return the SQL writer, if this is the mock connection of Alembic's offline mode."""
    kind = type(connection)
    if kind.__name__ == "MockConnection" and kind.__module__.startswith("sqlalchemy."):
        return connection.execute  # type: ignore[attr-defined, no-any-return]
    return None
