"""A version of the schema that does not exist yet, to try the migrators on."""

from collections.abc import Mapping
from types import ModuleType

from backwave.store.migrations import SCHEMA_VERSION, Migrations, Step

NEXT = SCHEMA_VERSION + 1


def with_next_version(
    reader: ModuleType, steps: Mapping[str, str], serves_from: int = SCHEMA_VERSION
) -> Migrations:
    """The migrations that a module's `read_migrations` gives, and then these, by file name."""
    known = reader.read_migrations()
    added = [Step(NEXT, name, sql) for name, sql in steps.items()]
    return Migrations([*known.steps, *added], known.serves_from | {NEXT: serves_from})
