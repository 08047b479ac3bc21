"""A child at work. Plain handlers run on its main thread, and async ones on a loop beside it."""

import asyncio
import sys
import threading
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.failures import describe
from backwave.core.records import Claimer
from backwave.core.stop_signal import StopReason
from backwave.jobs import telemetry
from backwave.platforms import peak_memory
from backwave.worker.background_log import enable_log, logger
from backwave.worker.handlers import Handlers
from backwave.worker.isolation import forwarding, logs, wire
from backwave.worker.isolation.worker_link import Mirror, MirroredLease, WorkerLink
from backwave.worker.loops import new_loop, run_to_end
from backwave.worker.plan import Plan


class Runner:
    def __init__(self, link: WorkerLink) -> None:
        self._link = link
        self._lease: HeldLease | None = None
        self._told: StopReason | None = None
        self._opened: SimpleQueue[BaseException | None] = SimpleQueue()
        self._is_ready = False
        link.open(self._interrupt)

    def run(self, plan: Plan, worker: str) -> None:
        """Until the worker says to leave."""
        for store in (plan, *plan.shards.values()):
            store.claimer = Claimer(worker, plan.claimer.max_attempts)
        for each in plan.app_context.each_store():
            forwarding.forward(each.store, partial(self._link.call, "store", each.shard))
        loop, leave = new_loop(), asyncio.Event()
        thread = threading.Thread(
            target=self._run_loop, args=[loop, plan, leave], name="backwave-loop", daemon=True
        )
        thread.start()
        if (error := self._opened.get()) is not None:
            reason = f"The app's lifespan failed in a child process. {describe(error)}"
            self._link.send(wire.Refused(reason))
            return
        enable_log()
        logs.follow(self._link.call("log_settings"), partial(self._link.call, "log"))
        self._is_ready = True
        threads = threading.get_ident(), thread.ident or 0
        self._link.send(wire.Ready(*threads, peak_memory(), telemetry.reporters()))
        jobs = plan.app_context.jobs
        while type(order := self._link.next_order()) is wire.Run:
            lease = self._take(order)
            if jobs[lease.name].is_async:
                self._handlers.start([lease])
            else:
                self._done(self._handlers.run_here(lease))
        loop.call_soon_threadsafe(leave.set)
        thread.join()
        logger.flush()

    def _run_loop(self, loop: asyncio.AbstractEventLoop, plan: Plan, leave: asyncio.Event) -> None:
        async def serve() -> None:
            try:
                async with plan.lifespan():
                    self._handlers = Handlers(plan, self._feed)
                    self._opened.put(None)
                    await leave.wait()
            except BaseException as error:
                self._opened.put(error)
                if self._is_ready:
                    logger.exception("The app's lifespan failed as a child process ended.")

        run_to_end(loop.create_task(serve()))

    def _take(self, run: wire.Run) -> HeldLease:
        lease = MirroredLease(*run.lease)
        lease.shard = run.shard
        lease.mirror = Mirror(self._link, run.number)
        self._lease = lease  # First, so that either this thread or the link's passes the word on.
        if self._told:
            lease.stop.send(self._told)
        return lease

    def _interrupt(self, reason: StopReason) -> None:
        self._told = reason
        if lease := self._lease:
            lease.stop.send(reason)
            self._handlers.interrupt([lease])
            threading.Thread(target=telemetry.flush, daemon=True).start()

    def _feed(self, event: m.Event) -> None:
        if type(event) is m.Ended:
            self._done(event.outcomes[0])

    def _done(self, outcome: Outcome) -> None:
        self._lease = None
        for stream in (sys.stdout, sys.stderr):  # A later job may have this process killed.
            with suppress(Exception):
                stream.flush()
        ending = outcome.state, outcome.cause, outcome.output, outcome.detail, outcome.delay
        self._link.send(wire.Done(*ending, outcome.lease.progress, peak_memory()))
