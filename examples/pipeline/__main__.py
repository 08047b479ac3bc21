"""Publish a document, kill its worker in the middle of a paid call, and check the bill.

DATABASE_URL names the database; without it, a temporary SQLite file serves.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from backwave import BackwaveError, JobState

from . import provider
from .jobs import Verdict, app, publish, split

# A short lease, so that the killed worker's job comes back within seconds.
OPTIONS = ["--lease=3", "--log-level=warning"]
FAILED = {JobState.DEAD_LETTERED, JobState.CANCELLED}


def story() -> bool:
    """Run it all, and say whether the checks held."""
    job_id = publish.enqueue(1).job_id

    def wait_until(condition: Callable[[], bool], process: subprocess.Popen) -> None:
        while not condition():
            if process.poll() is not None or app.monitor.job(job_id).state in FAILED:
                sys.exit("The worker or the job stopped by itself: the log above says why.")
            time.sleep(0.05)

    def awaits_review() -> bool:
        job = app.monitor.job(job_id)
        return job.state == JobState.PENDING and job.due_at.timestamp() > time.time() + 86_400

    with worker() as first:
        wait_until(lambda: provider.SLOW in provider.books(), first)
        first.kill()
    print(
        f"Killed worker {first.pid} with SIGKILL, after the draft was paid for and before it came."
    )

    with worker() as second:
        wait_until(awaits_review, second)
        print(
            f"Job {job_id} waits up to three days for its review, and holds no slot. Approving it."
        )
        app.signal(job_id, "review", Verdict(ok=True))
        wait_until(lambda: app.monitor.job(job_id).state == JobState.SUCCEEDED, second)
    print(f"Published: {app.monitor.job(job_id).output}.")

    books = provider.books()
    for operation, (calls, charges) in books.items():
        print(f"{operation}: {calls} called, {charges} charged")
    charged = {operation: charges for operation, (_, charges) in books.items()}
    is_right = charged == {"embed": len(split(1)), "draft": 1, "post": 1}
    print("ok:" if is_right else "FAILED:", "nothing was paid for twice")
    return is_right


@contextmanager
def worker() -> Iterator[subprocess.Popen]:
    backwave = Path(sysconfig.get_path("scripts"), "backwave")
    command = [backwave, "worker", "examples.pipeline.jobs:app", *OPTIONS]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            yield process
        finally:
            process.terminate()


def main() -> None:
    argparse.ArgumentParser("python -m examples.pipeline", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DATABASE_URL"] = os.getenv("DATABASE_URL") or f"sqlite:///{scratch}/jobs.db"
        os.environ["PROVIDER_BOOKS"] = f"{scratch}/provider.db"
        try:
            sys.exit(0 if story() else 1)
        except BackwaveError as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            app.close()


if __name__ == "__main__":
    main()
