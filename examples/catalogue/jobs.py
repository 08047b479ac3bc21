"""The app and its jobs. A worker imports this: `backwave worker examples.catalogue.jobs:app`."""

import csv
import hashlib
import os
import stat
from dataclasses import dataclass

from backwave import App, Retry, current_job

from .database import connection, execute, open_store

app = App(open_store, on_refusal="raise")
RETRY = Retry(max_attempts=8, backoff=0.2)


@dataclass
class Totals:
    files: int = 0
    lines: int = 0
    unread: int = 0
    rerun: int = 0


@app.job("catalogue.file", retry=RETRY)
def catalogue_file(run: str, number: int, path: bytes) -> Totals:
    """Fill in one file's row. If its worker dies, the job runs again and writes the same."""
    sha256, lines, problem = None, 0, None
    try:
        sha256, lines = read(path)
    except OSError as error:
        problem = error.strerror
    execute(
        "UPDATE catalogue_files SET sha256 = ?, lines = ?, problem = ?, worker = ?"
        " WHERE run = ? AND number = ?",
        *(sha256, lines, problem, os.getpid(), run, number),
    )
    connection().commit()
    return Totals(1, lines, unread=int(sha256 is None), rerun=int(current_job().attempt > 1))


@app.job("catalogue.add-up", retry=RETRY)
def add_up() -> Totals:
    """Sum the outputs of this job's parents, which arrive as their handlers' return type."""
    parts: list[Totals] = list(current_job().parent_outputs.values())
    return Totals(
        files=sum(part.files for part in parts),
        lines=sum(part.lines for part in parts),
        unread=sum(part.unread for part in parts),
        rerun=sum(part.rerun for part in parts),
    )


@app.job("catalogue.report", retry=RETRY)
def write_report(run: str, target: bytes) -> Totals:
    """Write the catalogue as CSV."""
    rows = execute(
        "SELECT path, sha256, lines, problem FROM catalogue_files WHERE run = ? ORDER BY path", run
    )
    with open(target, "w", newline="", encoding="utf-8") as file:
        report = csv.writer(file)
        report.writerow(["path", "sha256", "lines", "problem"])
        report.writerows([path.decode(errors="backslashreplace"), *rest] for path, *rest in rows)
    connection().commit()
    return add_up()  # A job is still an ordinary function.


def read(path: bytes) -> tuple[str, int]:
    """A file's SHA-256 and its number of newlines."""
    mode = os.lstat(path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # A pipe or a device may never end.
        raise OSError(None, "Symbolic link" if stat.S_ISLNK(mode) else "Not a regular file")
    digest, lines = hashlib.sha256(), 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
            lines += block.count(b"\n")
    return digest.hexdigest(), lines
