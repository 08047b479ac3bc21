"""Find the files, and commit each one's row together with its job."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from .database import connection, execute
from .jobs import add_up, app, catalogue_file, write_report

BATCH = 500  # A job may have 1,000 parents, so the totals are added up in stages.


def find_files(folder: Path, skip: Collection[bytes] = ()) -> Iterator[bytes]:
    """Every path under `folder`, following no links. A closed folder stands for its contents."""
    folders = [os.fsencode(folder)]
    while folders:
        try:
            entries = list(os.scandir(current := folders.pop()))
        except OSError:
            yield current
            continue
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.path
            elif entry.name not in skip:
                folders.append(entry.path)


def enqueue_catalogue(run: str, paths: list[bytes], report: Path) -> int:
    """Enqueue a job for each file, and the report after them all. Returns the report's job id."""
    tx = connection()
    stage = []
    for batch in batches(list(enumerate(paths))):
        for number, path in batch:
            insert_row(run, number, path)
        calls = [catalogue_file.prepare(run, number, path) for number, path in batch]
        parents = [result.raise_for_status() for result in app.enqueue_many(calls, tx=tx)]
        stage.append(add_up.using(tx=tx, after=parents).enqueue())
        tx.commit()  # The rows and their jobs appear together, or not at all.
    while len(stage) > BATCH:
        stage = [add_up.using(after=parents).enqueue() for parents in batches(stage)]
    return write_report.using(after=stage).enqueue(run, bytes(report)).raise_for_status()


def enqueue_and_roll_back(run: str, evidence: Path) -> None:
    """Enqueue a job that would write `evidence`, and then think better of it."""
    insert_row(run, -1, b"rolled back")
    write_report.using(tx=connection(), tags=[run]).enqueue(run, bytes(evidence)).raise_for_status()
    connection().rollback()


def insert_row(run: str, number: int, path: bytes) -> None:
    execute("INSERT INTO catalogue_files (run, number, path) VALUES (?, ?, ?)", run, number, path)


def batches(items: list) -> list[list]:
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]
