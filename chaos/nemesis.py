"""The faults. Each is over when its method returns, though its consequences may not be."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import psutil

from chaos.fleet import Fleet
from chaos.servers import Servers
from support.processes import Process
from support.waiting import wait_until

LEASE = 1.5
BAIT = "bait"
"""The isolated handler that takes this file adds its pid to the name, and hangs uncommitted."""
_PAST_THE_LEASE = LEASE + 0.5
_PAST_THE_DEADLINE = 12
"""Longer than a store waits for a reply."""


class Nemesis:
    """Deals every fault once, in an order that the seed decides, and then shuffles again."""

    def __init__(self, fleet: Fleet, servers: Servers, seed: int) -> None:
        self.dealt: Counter[str] = Counter()
        self._fleet = fleet
        self._servers = servers
        self._chance = random.Random(seed)
        self._deck: list[Callable[[], None]] = []
        self._faults = [
            self.kill_a_worker,
            self.kill_a_child,
            self.kill_a_child_before_its_commit,
            self.kill_a_producer,
            self.stop_a_worker,
            self.stop_a_producer,
            self.drop_connections,
            self.freeze_connections,
            self.lose_a_claims_reply,
            self.lose_an_outcomes_reply,
            self.lose_an_enqueues_reply,
            self.lose_an_effects_reply,
            self.crash_the_server,
        ]

    @property
    def has_dealt_all(self) -> bool:
        return all(fault.__name__ in self.dealt for fault in self._faults)

    def strike(self, fault: Callable[[], None] | None = None) -> None:
        if fault is None:
            self._deck = self._deck or self._chance.sample(self._faults, len(self._faults))
            fault = self._deck.pop()
        fault()
        self.dealt[fault.__name__] += 1

    def kill_a_worker(self) -> None:
        self._fleet.replace(self._chance.choice(self._fleet.workers))

    def kill_a_child(self) -> None:
        """A child that runs jobs, or the watchdog."""
        with suppress(psutil.NoSuchProcess):
            self._chance.choice(self._fleet.children()).kill()

    def kill_a_child_before_its_commit(self) -> None:
        folder = self._fleet.folder
        (folder / BAIT).touch()
        [taken] = wait_until(lambda: [*folder.glob(f"{BAIT}-*")], timeout=120)
        taken.unlink()
        for child in self._fleet.children():
            if taken.name == f"{BAIT}-{child.pid}":
                child.kill()

    def kill_a_producer(self) -> None:
        self._fleet.replace(self._chance.choice(self._fleet.producers))

    def stop_a_worker(self) -> None:
        _stop(self._chance.choice(self._fleet.workers), _PAST_THE_LEASE)

    def stop_a_producer(self) -> None:
        _stop(self._chance.choice(self._fleet.producers), 0.5)

    def drop_connections(self) -> None:
        self._servers.proxy.drop()

    def freeze_connections(self) -> None:
        """What was held is delivered in the end, however stale it is by then."""
        is_long = self.dealt[self.freeze_connections.__name__] % 4 == 3
        self._servers.proxy.freeze()
        time.sleep(_PAST_THE_DEADLINE if is_long else _PAST_THE_LEASE)
        self._servers.proxy.restore()

    def lose_a_claims_reply(self) -> None:
        self._cut_after(b".claim_jobs(")

    def lose_an_outcomes_reply(self) -> None:
        self._cut_after(b'"attempts":')

    def lose_an_enqueues_reply(self) -> None:
        self._cut_after(b"COMMIT WORK")

    def lose_an_effects_reply(self) -> None:
        self._cut_after(b"COMMIT\0")

    def crash_the_server(self) -> None:
        self._servers.primary.stop("immediate")
        self._servers.primary.start()

    def fail_over(self) -> None:
        self._servers.fail_over()

    def _cut_after(self, request: bytes) -> None:
        if not self._servers.proxy.cut_after(request).wait(120):
            raise TimeoutError(f"Nobody has sent {request!r} for two minutes.")


def _stop(process: Process, seconds: float) -> None:
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)
