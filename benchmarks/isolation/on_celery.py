"""Celery, set up so that a crash loses no job, and with no results. As a program, it enqueues."""

import os
import sys

from celery import Celery

from benchmarks.isolation import work

app = Celery(broker=os.environ["BENCH_URL"])
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1, task_ignore_result=True)
job = app.task(name="job")(work.work)

if __name__ == "__main__":
    jobs, loops = map(int, sys.argv[1:])
    for n in range(jobs):
        job.delay(n, loops)
