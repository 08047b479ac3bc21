"""Carrying out the machine's store calls. Whatever happens, each is answered by one event."""

import logging
import time
from collections.abc import Collection, Sequence

from backwave.core import messages as m
from backwave.core.attempts import Outcome, hold
from backwave.core.errors import BackwaveError, ConfigurationError, SchemaError, StoreUnavailable
from backwave.core.records import Claimer, Reported
from backwave.jobs.app_context import AppContext
from backwave.jobs.log_filter import log_fields
from backwave.worker.maintenance import MaintenanceTask

_QUIET_SECONDS = 30
_NOT_ONE_JOBS_FAULT = (StoreUnavailable, SchemaError, ConfigurationError)


class StoreCalls:
    def __init__(
        self,
        app_context: AppContext,
        claimer: Claimer,
        maintenance: Sequence[MaintenanceTask],
        logger: "logging.Logger | logging.LoggerAdapter[logging.Logger] | None" = None,
        isolated: Collection[str] = (),
    ) -> None:
        self.fault: BaseException | None = None
        """What the last call that failed raised, until a claim or a heartbeat works again."""
        self._app_context = app_context
        self._claimer = claimer
        self._claimers = {m.Takes.ANY: claimer}
        for takes, wanted in ((m.Takes.ISOLATED, True), (m.Takes.UNISOLATED, False)):
            names = {
                x: most for x, most in claimer.max_attempts.items() if (x in isolated) is wanted
            }
            self._claimers[takes] = Claimer(claimer.worker, names)
        self._logger = logger or logging.getLogger("backwave")
        self._maintenance = {task.spec: task for task in maintenance}
        self._quiet_until: dict[type, float] = {}
        self._outage_logged = False

    def perform(self, call: m.Call) -> m.Answer:
        try:
            match call:
                case m.Claim():
                    answer: m.Answer = self._claim(call)
                case m.Release():
                    return self._release(call)
                case m.ListQueues(group):
                    return m.QueuesListed(group, self._app_context.engine.backend.waiting_queues())
                case m.Report():
                    return self._report(call)
                case m.Heartbeat():
                    answer = self._heartbeat(call)
                case m.MaintenanceSpec():
                    return self._maintenance[call].perform()
        except Exception as error:
            self.note_fault(error)
            return m.Failed(call)
        if self.fault is not None:
            self.fault = None
            if self._outage_logged:
                self._outage_logged = False
                self._logger.info("The store answers again.")
        return answer

    def _claim(self, claim: m.Claim) -> m.ClaimDone:
        app_context, claimer = self._app_context, self._claimers[claim.takes]
        engine, outcomes = app_context.engine, claim.report.outcomes if claim.report else []
        groups = engine.grouped(outcomes) if outcomes else ()
        claimed = engine.backend.claim(app_context.now(), claimer, claim.request, groups)
        if claimed.stale:
            self._log_stale(outcomes, claimed.stale)
        return m.ClaimDone(claim, claimed, hold(claimed.leases))

    def _release(self, release: m.Release) -> m.ReleaseDone:
        backend, now = self._app_context.engine.backend, self._app_context.now()
        backend.release_claims(now, self._claimer.worker, release.claims)
        return m.ReleaseDone(release)

    def _heartbeat(self, beat: m.Heartbeat) -> m.HeartbeatDone:
        attempts = {lease.id: lease.attempt for lease in beat.leases}
        renewed = self._app_context.engine.backend.heartbeat(
            self._app_context.now(), self._claimer.worker, attempts, beat.length, beat.progress
        )
        return m.HeartbeatDone(beat, renewed)

    def _report(self, report: m.Report) -> m.ReportDone:
        outcomes, locked = report.outcomes, []
        if enlisted := [each.lease.id for each in outcomes if each.lease.enlisted]:
            held = set(self._app_context.engine.backend.locked(enlisted))
            locked = [each for each in outcomes if each.lease.id in held]
            outcomes = [each for each in outcomes if each.lease.id not in held]
        reported = self._write(outcomes) if outcomes else Reported()
        if reported.stale:
            self._log_stale(outcomes, reported.stale)
        return m.ReportDone(report, reported, locked)

    def _log_stale(self, outcomes: list[Outcome], ids: list[int]) -> None:
        stale = set(ids)
        for lease in (each.lease for each in outcomes if each.lease.id in stale):
            if not lease.completing:  # Then its own transaction has written the outcome.
                self._logger.warning(
                    "Attempt %d at job %d (%r) no longer held its lease when it was reported.",
                    *(lease.attempt, lease.id, lease.name),
                    extra=log_fields(lease),
                )

    def _write(self, outcomes: list[Outcome]) -> Reported:
        """If the store refuses a batch, its halves are tried, so one outcome holds up no other."""
        engine, now = self._app_context.engine, self._app_context.now()
        try:
            return engine.report(now, self._claimer.worker, outcomes)
        except _NOT_ONE_JOBS_FAULT:
            raise
        except Exception:
            if len(outcomes) == 1:
                lease = outcomes[0].lease
                self._logger.exception(
                    "The store refused the outcome of job %d (%r), so its lease will expire.",
                    *(lease.id, lease.name),
                    extra=log_fields(lease),
                )
                return Reported()
        half = len(outcomes) // 2
        first, second = self._write(outcomes[:half]), self._write(outcomes[half:])
        return Reported(
            first.stale + second.stale,
            first.unsettled or second.unsettled,
            first.freed or second.freed,
        )

    def note_fault(self, error: BaseException) -> None:
        """Once for an outage, however many calls fail in it, and seldom if the store flickers."""
        self.fault = error
        outage, now = issubclass(type(error), StoreUnavailable), time.monotonic()
        if (outage and self._outage_logged) or now < self._quiet_until.get(type(error), 0):
            return
        self._quiet_until[type(error)] = now + _QUIET_SECONDS
        if outage:
            self._outage_logged = True
            self._logger.warning("%s The worker keeps trying.", error)
        elif issubclass(type(error), BackwaveError):
            self._logger.error("%s", error)
        else:
            self._logger.error("A store call failed, and will be tried again.", exc_info=error)
