"""Whether the live workers can run the jobs that wait."""

import shlex

from backwave import App, ConfigurationError, JobState
from backwave.app import app_context_of
from backwave.core.checks import nearest
from backwave.core.phrases import counted
from backwave.store.findings import Finding

_WAITING = (JobState.PENDING, JobState.AWAITING_PARENTS, JobState.LEASED)


def queues(app: App) -> list[Finding]:
    findings = []
    for queue in app.monitor.queues():
        jobs = sum(queue.counts[state] for state in _WAITING)
        has = f"Queue {queue.name!r} has {counted(jobs, 'unfinished job')}"
        if jobs and not queue.workers:
            fix = f"Start one: backwave worker APP --queues {shlex.quote(queue.name)}"
            findings.append(Finding(f"{has}, and no live worker serves it.", fix))
        elif queue.paused:
            findings.append(Finding(f"{has}, and is paused."))
    return findings or [Finding("Every queue that has unfinished jobs has a live worker.")]


def names(app: App) -> list[Finding]:
    """Where no worker serves a queue, its jobs' names are held against the app's own."""
    workers = app.monitor.workers()
    findings = []
    for name, queue in app.monitor.known().unfinished:
        served = {name for each in workers if each.serves(queue) for name in each.names}
        known = served or set(app_context_of(app).jobs)
        if not known or name in known:
            continue
        who = "none of its live workers knows" if served else "this app does not declare"
        advice = nearest(name, known)
        findings.append(
            Finding(
                f"Queue {queue!r} has jobs named {name!r}, which {who}"
                + (f": {advice}" if advice.endswith("?") else "."),
                "Deploy a worker that declares that name, or: "
                f"backwave jobs cancel TARGET --name {shlex.quote(name)} "
                f"--queue {shlex.quote(queue)}",
            )
        )
    findings += _unresolved(app)
    return findings or [Finding("No waiting job has a name that its workers do not know.")]


def _unresolved(app: App) -> list[Finding]:
    """A job whose annotations cannot be resolved can be neither enqueued nor run."""
    findings = []
    for spec in app_context_of(app).jobs.values():
        try:
            spec.codec  # noqa: B018 - An annotation that cannot be resolved raises here.
        except ConfigurationError as error:
            findings.append(Finding.of(error))
    return findings
