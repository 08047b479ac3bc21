"""Whether the live workers can run the jobs that wait."""

import shlex

from backwave import ConfigurationError
from backwave.app import app_context_of
from backwave.client import Client
from backwave.core.checks import nearest
from backwave.core.phrases import counted
from backwave.monitor import Hold, Obstacle
from backwave.store.findings import Finding


def queues(app: Client) -> list[Finding]:
    holds = [each for each in app.monitor.holds() if each.obstacle is not Obstacle.UNKNOWN_NAME]
    has_worker = bool(app.monitor.workers())
    findings = [Finding(_with_count(each), _fix(each, has_worker)) for each in holds]
    return findings or [Finding("Every queue that has unfinished jobs has a live worker.")]


def _with_count(hold: Hold) -> str:
    if hold.obstacle in (Obstacle.PAUSED, Obstacle.UNSERVED_QUEUE):
        return f"{hold.message} That holds {counted(hold.jobs or 0, 'job')}."
    is_named = repr(hold.queue) in hold.message
    return hold.message if is_named else f"In queue {hold.queue!r}: {hold.message}"


def _fix(hold: Hold, has_worker: bool) -> str | None:
    """None for what an operator has asked for, or what passes by itself."""
    serve = f"backwave worker APP --queues {shlex.quote(hold.queue)}"
    if hold.obstacle is Obstacle.UNSERVED_QUEUE:
        return f"Start one: {serve}"
    if hold.obstacle is Obstacle.LEASE_EXPIRED and not has_worker:
        return "Start one: backwave worker APP"
    if hold.obstacle is Obstacle.OLD_WORKERS:
        return f"Start a worker of this release: {serve}"
    if hold.obstacle is Obstacle.OVER_BUDGET:
        return (
            f"backwave budgets set TARGET NAME N, or: backwave jobs cancel TARGET {hold.job_ids[0]}"
        )
    return None


def names(app: Client) -> list[Finding]:
    """Where no worker serves a queue, its jobs' names are held against the app's own."""
    holds, workers = app.monitor.holds(), app.monitor.workers()
    unserved = {each.queue for each in holds if each.obstacle is Obstacle.UNSERVED_QUEUE}
    findings = []
    for hold in holds:
        if hold.name is not None and hold.queue not in unserved:
            known = {name for each in workers if each.serves(hold.queue) for name in each.names}
            findings.append(
                _unknown(hold.name, hold.queue, "none of its live workers knows", known)
            )
    if unserved and (declared := set(app_context_of(app).jobs)):
        findings += [
            _unknown(name, queue, "this app does not declare", declared)
            for name, queue in app.monitor.known().unfinished
            if queue in unserved and name not in declared
        ]
    findings += _unresolved(app)
    return findings or [Finding("No waiting job has a name that its workers do not know.")]


def _unknown(name: str, queue: str, who: str, known: set[str]) -> Finding:
    advice = nearest(name, known)
    return Finding(
        f"Queue {queue!r} has jobs named {name!r}, which {who}"
        + (f": {advice}" if advice.endswith("?") else "."),
        "Deploy a worker that declares that name, or: "
        f"backwave jobs cancel TARGET --name {shlex.quote(name)} --queue {shlex.quote(queue)}",
    )


def _unresolved(app: Client) -> list[Finding]:
    """A job whose annotations cannot be resolved can be neither enqueued nor run."""
    findings = []
    for spec in app_context_of(app).jobs.values():
        try:
            spec.codec  # noqa: B018 - An annotation that cannot be resolved raises here.
        except ConfigurationError as error:
            findings.append(Finding.of(error))
    return findings
