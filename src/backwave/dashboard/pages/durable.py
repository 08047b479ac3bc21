"""A job's checkpoints, signals and children."""

import msgspec

from backwave.core.errors import InvalidArguments, OperationRefused
from backwave.core.states import JobState
from backwave.core.views import JobInfo
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import Done, Page
from backwave.jobs.durable.signals import SignalStatus
from backwave.monitor import CheckpointState
from backwave.monitor.samples import some_children

_LISTED = 200


def of_job(context: PageContext, job: JobInfo) -> dict[str, object]:
    """For the job's page. `?checkpoint=` and `?signal=` each name a large value to show."""
    monitor, request, job_id = context.app.monitor, context.request, job.id
    # A page stops refreshing once its job has succeeded, so that last reading must be new.
    fresh = job.state is JobState.SUCCEEDED or not request.is_refresh
    checkpoints = context.recent.read(monitor.checkpoints, job_id, fresh=fresh)
    signals = monitor.signals(job_id)
    key, name = request.text("checkpoint"), request.text("signal")
    whole_checkpoints = {x.key: x for x in monitor.checkpoints(job_id, key)} if key else {}
    whole_signals = {x.name: x for x in monitor.signals(job_id, name)} if name else {}
    return {
        "checkpoints": [whole_checkpoints.get(x.key, x) for x in checkpoints[-_LISTED:]],
        "checkpoint_count": len(checkpoints),
        "signals": [whole_signals.get(x.name, x) for x in signals[-_LISTED:]],
        "signal_count": len(signals),
        "awaited": [
            x.key for x in checkpoints if x.kind == "receive" and x.state is CheckpointState.WAITING
        ],
        "samples": some_children(monitor, job_id, checkpoints),
    }


def children(context: PageContext, job_id: int) -> Page:
    monitor, request, size = context.app.monitor, context.request, context.page_size
    key, state = request.required("name"), request.text("state")
    jobs = monitor.children(job_id, key, state, size + 1, request.number("after"))
    found = monitor.checkpoints(job_id, key)
    return Page(
        "children.html",
        {
            "job_id": job_id,
            "key": key,
            "chosen": state,
            "counts": (found and found[0].counts) or {},
            "jobs": jobs[:size],
            "later": jobs[size - 1].id if jobs[size:] else None,
        },
    )


def send_signal(context: PageContext, job_id: int) -> Done:
    name = context.request.form.get("name", "")
    status = context.app.signal(job_id, name, _value(context, "null")).status
    if status is SignalStatus.FINISHED:
        raise OperationRefused(f"Job {job_id} has finished, so the signal was not stored.")
    if status is SignalStatus.DUPLICATE:
        raise OperationRefused(
            f"Job {job_id} already has the signal {name!r}: replace its value on the job's page."
        )
    return Done(f"Sent job {job_id} the signal {name!r}.", f"/jobs/{job_id}")


def replace_signal(context: PageContext, job_id: int) -> Done:
    name = context.request.required("name")
    context.app.admin.replace_signal(job_id, name, _value(context))
    message = f"Replaced the signal {name!r} of job {job_id}. If the job failed on it, retry it."
    return Done(message, f"/jobs/{job_id}")


def restart(context: PageContext, job_id: int) -> Done:
    key = context.request.required("name")
    context.app.admin.retry(job_id, from_checkpoint=key)
    return Done(f"Job {job_id} will run again from {key!r}.", f"/jobs/{job_id}")


def _value(context: PageContext, default: str = "") -> object:
    try:
        return msgspec.json.decode(context.request.form.get("value", "").strip() or default)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArguments(
            f'Write the value as JSON, as in {{"ok": true}} or "yes" ({error}).'
        ) from None
