"""Catalogue a folder with two workers, kill one part-way, and check that nothing was lost.

DATABASE_URL names the database; without it, a temporary SQLite file serves.
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from rich.progress import MofNCompleteColumn, Progress

from backwave import BackwaveError, JobInfo, JobState

from .database import TABLE, connection, execute, sqlite_path
from .jobs import Totals, app
from .producer import enqueue_and_roll_back, enqueue_catalogue, find_files

# A short lease, so that the killed worker's jobs come back within seconds.
OPTIONS = ["--lease=3", "--concurrency=8", "--log-level=warning"]


def catalogue(paths: list[bytes], report: Path, scratch: Path) -> bool:
    """Run the whole story, and say whether its checks held."""
    started, run, evidence = time.monotonic(), uuid.uuid4().hex, scratch / "rolled-back.csv"
    app.monitor.counts()  # The first use creates backwave's tables.
    execute(TABLE)
    connection().commit()

    enqueue_and_roll_back(run, evidence)
    report_id = enqueue_catalogue(run, paths, report)
    store = "SQLite" if sqlite_path() else "PostgreSQL"
    print(f"Committed {len(paths):,} rows and their jobs to {store}, and rolled one more back.")

    with worker() as first, worker() as second:
        job = watch(run, len(paths), report_id, [first, second])
    if job.state != JobState.SUCCEEDED:
        sys.exit(f"The report's job ended {job.state}: the workers' log above says why.")

    totals: Totals = job.output
    print(f"{totals.files:,} files hold {totals.lines:,} lines; {totals.unread:,} were not read.")
    print(f"{totals.rerun:,} jobs were interrupted and ran again.")
    print(f"Wrote {str(report)!r} after {time.monotonic() - started:.1f} s.")
    checks = {
        "every file was catalogued": sum(done_by(run).values()) == totals.files == len(paths),
        "the rolled-back job never ran": not evidence.exists() and not app.monitor.jobs(tag=run),
    }
    for claim, holds in checks.items():
        print("ok:" if holds else "FAILED:", claim)
    return all(checks.values())


@contextmanager
def worker() -> Iterator[subprocess.Popen]:
    backwave = Path(sysconfig.get_path("scripts"), "backwave")
    command = [backwave, "worker", "examples.catalogue.jobs:app", *OPTIONS]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            yield process
        finally:
            process.terminate()


def watch(run: str, files: int, report_id: int, workers: list[subprocess.Popen]) -> JobInfo:
    """Show progress until the report's job is final. A third of the way, kill the busier worker."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bar = progress.add_task("Cataloguing", total=files)
        while True:
            job, counts = app.monitor.job(report_id), done_by(run)
            progress.update(bar, completed=(done := sum(counts.values())))
            if len(workers) == 2 and done > files / 3:
                workers.sort(key=lambda process: counts.get(process.pid, 0))
                (victim := workers.pop()).kill()
                print(f"Killed worker {victim.pid} with SIGKILL after {done:,} files.")
            if job.state.is_final:
                return job
            if any(process.poll() is not None for process in workers):
                sys.exit("A worker stopped by itself: its log above says why.")
            time.sleep(0.1)


def done_by(run: str) -> dict[int, int]:
    """How many files each worker process has catalogued."""
    sql = "SELECT worker, count(*) FROM catalogue_files WHERE run = ? AND worker > 0 GROUP BY 1"
    counts = dict(execute(sql, run).fetchall())
    connection().commit()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.catalogue", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: Python's standard library")
    parser.add_argument("--report", type=Path, default="catalogue.csv", help="default: %(default)s")
    options = parser.parse_args()
    folder = (options.folder or Path(sysconfig.get_path("stdlib"))).absolute()
    skip = () if options.folder else (b"site-packages", b"__pycache__")
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
        parser.error(f"{str(folder)!r} is not a folder that you can read: name one that is.")

    print(f"Cataloguing {str(folder)!r}.")
    paths = list(find_files(folder, skip))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DATABASE_URL"] = os.getenv("DATABASE_URL") or f"sqlite:///{scratch}/jobs.db"
        try:
            options.report.open("a").close()  # Better refused now than after all the work.
            sys.exit(0 if catalogue(paths, options.report.absolute(), Path(scratch)) else 1)
        except (BackwaveError, OSError, psycopg.Error, sqlite3.Error) as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            app.close()


if __name__ == "__main__":
    main()
