"""The handler of a durable job: steps, sleeps, signals and gathers, each held to the ledger."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

from backwave import ChildFailed, Job
from backwave.jobs.call import Call
from backwave.jobs.current import CurrentJob
from backwave.jobs.durable.errors import Suspended
from simulation.scenario import QUEUES
from simulation.timeline import MS, SECOND, fail
from simulation.world import World

_PARTS = ("step", "step", "step", "sleep", "receive", "receive", "gather", "gather")


def plot(random: Random) -> list[str]:
    """The keys of a story's parts. Each begins with its kind."""
    return [f"{random.choice(_PARTS)} {place}" for place in range(random.randint(1, 3))]


class Story:
    """One attempt. What it is given is judged only while it holds the job's lease."""

    def __init__(self, world: World, current: CurrentJob, declared: dict[str, Job]) -> None:
        self._world = world
        self._current = current
        self._declared = declared
        self._job = world.ledger.jobs[current.id]
        self._attempt = world.ledger.attempts[current.id, current.attempt]

    def run(self) -> None:
        try:
            for key in self._job.ticket.plot:
                getattr(self, f"_{key.split()[0]}")(key)
        except Suspended:
            self._attempt.act = "suspend"
            raise
        except Exception as error:
            self._world.ledger.seen["child failed"] += isinstance(error, ChildFailed)
            self._attempt.act = "raise"
            raise

    def _step(self, key: str) -> None:
        result = self._current.checkpoint(key, self._effect, key)
        self._world.ledger.seen["step replayed"] += result != self._current.attempt
        if not self._attempt.ended and str(result) != self._job.checkpoints[key].value:
            fail(f"{self._job} got {result} from {self._job.checkpoints[key]}.")

    def _effect(self, key: str) -> int:
        if not self._attempt.ended and key in self._job.checkpoints:
            fail(f"The stored checkpoint {key!r} of {self._job} ran again.")
        self._world.timeline.sleep(self._world.random.randint(0, 300 * MS))
        return self._current.attempt

    def _sleep(self, key: str) -> None:
        self._current.sleep(key, self._world.random.randint(0, 2 * SECOND) / SECOND)
        if not self._attempt.ended and self._job.checkpoints[key].state != "done":
            fail(f"{self._job} went on before the end of {key!r}.")

    def _receive(self, key: str) -> None:
        job, value = self._job, None
        with suppress(TimeoutError):
            timeout = self._world.random.choice((None, 0.3, 2))
            value = self._current.receive(key, int, timeout=timeout)
        if not self._attempt.ended:
            self._world.ledger.seen["timed out" if value is None else "signal received"] += 1
            timed_out = job.checkpoints[key].state == "timed_out"
            if value != (None if timed_out else job.signals[key].value):
                fail(f"{job} received {value} for {key!r}, of {job.signals}.")

    def _gather(self, key: str) -> None:
        lenient = self._job.ticket.number % 2 == 0
        outputs = self._current.gather(key, self._calls(), return_exceptions=lenient)
        if self._attempt.ended:
            return
        self._world.ledger.seen["gathered"] += 1
        for child, output in zip(self._job.checkpoints[key].children, outputs, strict=True):
            if isinstance(output, ChildFailed):
                is_right = lenient and (child.was_retried or child.row.state != "succeeded")
            else:
                is_right = child.row.output == str(output)
            if not is_right:
                fail(f"{self._job} gathered {output!r} from {child.row}.")

    def _calls(self) -> Iterator[Call]:
        """Each attempt would start other children, so a second set cannot pass for the first."""
        random, job = self._world.random, self._job
        names = ("quick", "frail", "once", "quick" if job.ticket.spawner else "story")
        for _ in range(random.randint(0, 3)):
            child = self._world.ledger.ticket(random.choice(names), random.choice(QUEUES))
            child.spawner = job
            child.priority, child.limit_key = job.priority, job.ticket.limit_key
            child.plot = plot(random) if child.name == "story" else []
            yield self._declared[child.name].using(queue=child.queue).prepare(child.number)
