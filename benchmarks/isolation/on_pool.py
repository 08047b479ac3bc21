"""`multiprocessing.Pool`, which is handed one job at a time and stores nothing."""

import multiprocessing
import sys

from benchmarks.isolation import work

if __name__ == "__main__":
    jobs, loops, children = map(int, sys.argv[1:])
    with multiprocessing.Pool(children) as pool:
        pool.starmap(work.work, [(n, loops) for n in range(jobs)], chunksize=1)
