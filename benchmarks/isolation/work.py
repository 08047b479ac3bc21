"""The body of every job. It counts and times itself in a file, which any process can map."""

import mmap
import os
import struct
import time
from functools import cache
from pathlib import Path

from benchmarks.case import RunFailed

VARIABLE = "BENCH_RECORDS"
_RECORD = struct.Struct("qdd")
"""How often the job ran, when it started and when it ended."""


@cache
def _records() -> mmap.mmap:
    with open(os.environ[VARIABLE], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def work(n: int, loops: int) -> None:
    began, total = time.monotonic(), 0
    for number in range(loops):
        total += number * number
    records, place = _records(), n * _RECORD.size
    runs = _RECORD.unpack_from(records, place)[0]
    _RECORD.pack_into(records, place, runs + 1, began, time.monotonic())


class Records:
    def __init__(self, path: Path, jobs: int) -> None:
        self.path = path
        path.write_bytes(bytes(jobs * _RECORD.size))

    def waiting(self) -> int:
        return self.path.read_bytes()[:: _RECORD.size].count(0)

    def rate(self) -> float:
        """Jobs a second, from the first start to the last end. Each must have run once."""
        runs, starts, ends = zip(*_RECORD.iter_unpack(self.path.read_bytes()), strict=True)
        if wrong := len(runs) - runs.count(1):
            raise RunFailed(f"{wrong} of {len(runs)} jobs did not run exactly once")
        return len(runs) / (max(ends) - min(starts))
