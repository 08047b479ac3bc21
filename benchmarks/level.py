"""Whether a soak stayed level."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, median


@dataclass(frozen=True)
class Sample:
    """One interval of a soak. Memory and tables (with their indexes) are in MiB."""

    rate: float
    backlog: int
    memory: float
    tables: dict[str, float]
    p50: float
    """From an enqueue to its handler, in milliseconds."""
    p99: float


def faults(samples: list[Sample], rate: float) -> list[str]:
    """Compare the last third with the middle third; the first is left for warming up.

    Vacuum makes sizes a sawtooth, so peaks are compared. Steady growth would raise them by half.
    """
    third = len(samples) // 3
    middle, last = samples[-2 * third : -third], samples[-third:]
    found = []

    def check(what: str, size: Callable[[Sample], float], factor: float, slack: float) -> None:
        before, after = max(map(size, middle)), max(map(size, last))
        if after > before * factor + slack:
            found.append(f"{what} grew from {before:,.1f} to {after:,.1f}")

    if (achieved := mean(sample.rate for sample in last)) < 0.97 * rate:
        found.append(f"throughput was {achieved:,.0f} jobs/s, short of {rate:,.0f}")
    for name in ("p50", "p99"):  # A checkpoint makes one interval's stand out, so not the peaks.
        before, after = (median(getattr(x, name) for x in part) for part in (middle, last))
        if after > before * 1.25 + 10:
            found.append(f"latency ({name}, ms) grew from {before:,.0f} to {after:,.0f}")
    check("the backlog", lambda sample: sample.backlog, 1.25, rate)
    check("worker memory (MiB)", lambda sample: sample.memory, 1.05, 2)
    for name in last[-1].tables:
        check(f"table {name} (MiB)", lambda sample, name=name: sample.tables[name], 1.25, 1)
    return found
