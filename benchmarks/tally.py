"""Which jobs ran, how often and when: in shared memory, so that counting costs a worker little."""

import ctypes
import time
from collections.abc import Callable
from multiprocessing.sharedctypes import RawArray

from benchmarks.case import FAN, KEYS, RunFailed, Shape


class Tally:
    """Counts the runs of jobs 0 to `jobs - 1`, and times the start of one in every `stride`.

    `jobs` may be lowered later, where the number is not known at the start.
    """

    def __init__(self, jobs: int, stride: int = 1) -> None:
        self.jobs, self._stride = jobs, stride
        self._runs = RawArray(ctypes.c_uint8, jobs)
        self._starts = RawArray(ctypes.c_double, -(-jobs // stride))

    def handler(self) -> Callable[[int], None]:
        """The body of every job."""
        runs, starts, stride = memoryview(self._runs).cast("B"), self._starts, self._stride

        def count(n: int) -> None:
            if not n % stride:
                starts[n // stride] = time.monotonic()
            runs[n] += 1

        return count

    def waiting(self) -> int:
        """How many jobs have not run."""
        return bytes(self._runs).count(0, 0, self.jobs)

    def repeated(self) -> int:
        """How many jobs have run more than once."""
        return len(bytes(self._runs).translate(None, b"\0\1"))

    def starts(self) -> list[float]:
        """The timed jobs' starts on the machine's monotonic clock, in the order of enqueue."""
        return list(self._starts)

    def verify(self, shape: Shape = "independent") -> None:
        """Raise unless each job ran once, and after the jobs that it had to follow."""
        if wrong := self.jobs - bytes(self._runs).count(1):
            raise RunFailed(f"{wrong} of {self.jobs} jobs did not run exactly once")
        starts = self.starts()
        if shape == "ordered":
            if any(starts[key::KEYS] != sorted(starts[key::KEYS]) for key in range(KEYS)):
                raise RunFailed("a job overtook an earlier one with its key")
        elif shape == "fan-in":
            fans = (starts[first : first + FAN] for first in range(0, self.jobs, FAN))
            if any(fan[-1] < max(fan) for fan in fans):
                raise RunFailed("a job started before one of its parents")
