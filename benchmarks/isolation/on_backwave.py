"""backwave with its default settings. Run as a program, it enqueues."""

import os
import sys

from backwave import App
from benchmarks.isolation import work

app = App(os.environ["BENCH_URL"])
job = app.job("job", isolate=os.environ["BENCH_ISOLATED"] == "these jobs")(work.work)
if os.environ["BENCH_ISOLATED"] == "another job":
    app.job("other", isolate=True)(work.work)

if __name__ == "__main__":
    jobs, loops = map(int, sys.argv[1:])
    app.enqueue_many([job.prepare(n, loops) for n in range(jobs)])
