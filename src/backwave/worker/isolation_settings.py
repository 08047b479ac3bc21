"""Which of a worker's jobs run in children, and in how many."""

from dataclasses import dataclass

from backwave.jobs.spec import JobSpec
from backwave.platforms import usable_cores

MOST_CHILDREN = 1_024


@dataclass(frozen=True)
class Isolation:
    """What the app and the command line say. It costs nothing if no job is isolated."""

    app: object = None
    app_name: str | None = None
    children: int | None = None
    all_plain: bool = False
    processes: int = 1
    """How many workers share the machine's cores."""
    max_memory: int | None = None
    """A child that has held more bytes is replaced, after its job."""

    @property
    def count(self) -> int:
        return self.children or -(-usable_cores() // self.processes)

    def covers(self, spec: JobSpec) -> bool:
        return spec.isolate or (self.all_plain and not spec.is_async)
