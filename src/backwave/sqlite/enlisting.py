"""Making a caller's transaction ready for a script.

The caller may hold the file's only write lock, so nothing here uses a connection of the store's.
Nothing is remembered either, since whatever was seen or created may yet be rolled back.
"""

from backwave.core.errors import UnsupportedTransaction
from backwave.sqlite import faults, migrator
from backwave.sqlite.place import is_same_file
from backwave.store.migrations import SCHEMA_VERSION, Version
from backwave.store.scripts import Script


def join(path: str, auto_migrate: bool) -> Script[None]:
    try:
        yield migrator.sql.lock()
    except Exception as error:
        if not faults.lacks_table(error):
            raise  # The transaction is the caller's, and so are its lock timeouts.
        found = Version()
    else:
        found = yield from migrator.newest()
    _check_file(path, (yield migrator.sql.files())[0][2])
    if auto_migrate and found.number < SCHEMA_VERSION:
        yield from migrator.upgrade(path)
    else:
        migrator.check(found, path)


def _check_file(path: str, theirs: str) -> None:
    if is_same_file(path, theirs):
        return
    raise UnsupportedTransaction(
        f"The transaction is on {theirs or 'a database in memory'}, but the store is on {path}: "
        "give the store the application's own file, or leave out tx=."
    )
